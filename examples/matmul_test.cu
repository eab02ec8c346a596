// An ordinary test of matmul.cu, which knows nothing of layoutsmt.
#include <cstdio>

#include "matmul.cu"

int main() {
  const int M = 320, N = 192, K = 128;
  half *A, *B;
  float* D;
  cudaMallocManaged(&A, M * K * sizeof(half));
  cudaMallocManaged(&B, N * K * sizeof(half));
  cudaMallocManaged(&D, M * N * sizeof(float));
  // Small integers make the sums exact.
  for (int i = 0; i < M * K; ++i) A[i] = i % 5 - 2;
  for (int i = 0; i < N * K; ++i) B[i] = i % 7 - 3;

  matmul<<<dim3(N / 64, M / 64), 128>>>(D, A, B, N, K);
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;

  int wrong = 0;
  for (int m = 0; m < M; ++m)
    for (int n = 0; n < N; ++n) {
      float sum = 0;
      for (int k = 0; k < K; ++k) sum += float(A[m * K + k]) * float(B[n * K + k]);
      wrong += D[m * N + n] != sum;
    }
  printf("%d wrong\n", wrong);
  return wrong != 0;
}
