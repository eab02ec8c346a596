// C = A B on the ordinary cores, all row-major.
#include <cuda_pipeline.h>

template <typename T>
__device__ void tiled(const T* a, const T* b, T* c, int m, int n, int k) {
  __shared__ T left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = 16 * blockIdx.y + y, column = 16 * blockIdx.x + x;
  T sum = 0;
  for (int start = 0; start < k; start += 16) {
    left[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
    right[y][x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

__global__ void sgemm_tiled(const float* a, const float* b, float* c, int m, int n, int k) {
  tiled(a, b, c, m, n, k);
}

__global__ void dgemm_tiled(const double* a, const double* b, double* c, int m, int n, int k) {
  tiled(a, b, c, m, n, k);
}

// 64 threads, each with 4x4 sums of a 32x32 tile. A is stored transposed, for vector reads.
__global__ void sgemm_blocked(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ __align__(16) float left[8][32], right[8][32];
  int t = threadIdx.x, row = t / 8 * 4, column = t % 8 * 4;
  a += 32 * blockIdx.y * k, b += 32 * blockIdx.x, c += 32 * (blockIdx.y * n + blockIdx.x);
  float sums[4][4] = {};
  for (int start = 0; start < k; start += 8) {
    float4 piece = *(const float4*)&a[t / 2 * k + start + t % 2 * 4];
    float parts[] = {piece.x, piece.y, piece.z, piece.w};
    for (int i = 0; i < 4; ++i) left[t % 2 * 4 + i][t / 2] = parts[i];
    *(float4*)&right[t / 8][column] = *(const float4*)&b[(start + t / 8) * n + column];
    __syncthreads();
    for (int step = 0; step < 8; ++step)
      for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) sums[i][j] += left[step][row + i] * right[step][column + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; ++i)
    *(float4*)&c[(row + i) * n + column] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
}

// The next tiles are in flight while these are multiplied.
__global__ void sgemm_pipelined(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float left[2][16][16], right[2][16][16];
  int x = threadIdx.x, y = threadIdx.y, row = 16 * blockIdx.y + y, column = 16 * blockIdx.x + x;
  auto fetch = [&](int tile) {
    if (16 * tile < k) {
      __pipeline_memcpy_async(&left[tile % 2][y][x], &a[row * k + 16 * tile + x], 4);
      __pipeline_memcpy_async(&right[tile % 2][y][x], &b[(16 * tile + y) * n + column], 4);
    }
    __pipeline_commit();
  };
  float sum = 0;
  fetch(0);
  for (int tile = 0; 16 * tile < k; ++tile) {
    fetch(tile + 1);
    __pipeline_wait_prior(1);
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += left[tile % 2][y][i] * right[tile % 2][i][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
