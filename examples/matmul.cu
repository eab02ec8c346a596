// The tutorial's kernel: D = A * B^T on tensor cores. Its result is right, but its shared tiles are
// row-major, so every ldmatrix has an 8-way bank conflict.
// A (M, K) and B (N, K) are f16, and D (M, N) is f32. M, N and K are multiples of 64.
// A block of 128 threads computes a 64x64 tile of D, and each warp 16 rows of that.
#include <cuda_fp16.h>

// The address of element (r, c) of a shared tile.
#define AT(tile, r, c) (&tile[r][c])

#define LDMATRIX_X4(regs, pointer)                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(regs[0]), "=r"(regs[1]), "=r"(regs[2]), "=r"(regs[3])  \
               : "r"((unsigned)__cvta_generic_to_shared(pointer)) : "memory")

__device__ void mma_m16n8k16(float* d, const unsigned* a, const unsigned* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__global__ void matmul(float* D, const half* A, const half* B, int N, int K) {
  __shared__ __align__(128) half a[64][64], b[64][64];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int top = 64 * blockIdx.y, left = 64 * blockIdx.x;
  float acc[8][4] = {};

  for (int k0 = 0; k0 < K; k0 += 64) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      int r = 16 * i + threadIdx.x / 8, c = 8 * (threadIdx.x % 8);
      *(uint4*)AT(a, r, c) = *(const uint4*)&A[(top + r) * K + k0 + c];
      *(uint4*)AT(b, r, c) = *(const uint4*)&B[(left + r) * K + k0 + c];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 64; k += 16) {
      unsigned fa[4], fb[4];
      LDMATRIX_X4(fa, AT(a, 16 * warp + lane % 16, k + 8 * (lane / 16)));
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        LDMATRIX_X4(fb, AT(b, 16 * n + 8 * (lane / 16) + lane % 8, k + 8 * (lane / 8 % 2)));
        mma_m16n8k16(acc[2 * n], fa, fb);
        mma_m16n8k16(acc[2 * n + 1], fa, fb + 2);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int n = 0; n < 8; ++n) {
    float* out = &D[(top + 16 * warp + lane / 4) * N + left + 8 * n + 2 * (lane % 4)];
    *(float2*)out = {acc[n][0], acc[n][1]};
    *(float2*)(out + 8 * N) = {acc[n][2], acc[n][3]};
  }
}
