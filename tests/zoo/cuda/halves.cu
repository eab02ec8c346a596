// 16-bit floats, on the ordinary cores and through wmma.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

__global__ void half2_axpy_relu(const half2* x, half2* y, float scale) {
  half2 sum = __hfma2(__float2half2_rn(scale), x[threadIdx.x], y[threadIdx.x]);
  y[threadIdx.x] = __hmul2(sum, __hgt2(sum, __float2half2_rn(0)));
}

// A warp for each row of 64.
__global__ void bf16_softmax(const __nv_bfloat162* x, __nv_bfloat162* y) {
  int at = 32 * threadIdx.y + threadIdx.x;
  __nv_bfloat162 peak = x[at];
  for (int step = 16; step; step /= 2) peak = __hmax2(peak, __shfl_xor_sync(~0u, peak, step));
  float2 pair = __bfloat1622float2(x[at]);
  float top = __hmax(peak.x, peak.y), low = __expf(pair.x - top), high = __expf(pair.y - top);
  float sum = low + high;
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  y[at] = __floats2bfloat162_rn(low / sum, high / sum);
}

// Four warps make a 32x32 tile of C = A B, all row-major, from padded shared tiles.
__global__ void wmma_gemm(const half* a, const half* b, float* c, int m, int n, int k) {
  __shared__ __align__(32) half left[32][40], right[32][40];
  int t = threadIdx.x, row = t / 64 * 16, column = t / 32 % 2 * 16;
  a += 32 * blockIdx.y * k, b += 32 * blockIdx.x, c += 32 * (blockIdx.y * n + blockIdx.x);
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a_part;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b_part;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 0);
  for (int start = 0; start < k; start += 32) {
    *(int4*)&left[t / 4][t % 4 * 8] = *(const int4*)&a[t / 4 * k + start + t % 4 * 8];
    *(int4*)&right[t / 4][t % 4 * 8] = *(const int4*)&b[(start + t / 4) * n + t % 4 * 8];
    __syncthreads();
    for (int step = 0; step < 32; step += 16) {
      wmma::load_matrix_sync(a_part, &left[row][step], 40);
      wmma::load_matrix_sync(b_part, &right[step][column], 40);
      wmma::mma_sync(sums, a_part, b_part, sums);
    }
    __syncthreads();
  }
  wmma::store_matrix_sync(&c[row * n + column], sums, n, wmma::mem_row_major);
}
