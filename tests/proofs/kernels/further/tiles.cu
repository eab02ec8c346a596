// Kernels that stage tiles in shared memory. With BUG set, each has the fault that it names.
#include <cuda_fp16.h>
#include <mma.h>

// BUG: the rows have no padding.
extern "C" __global__ void transpose(float* out, const float* in, int rows, int cols) {
  __shared__ float tile[32][BUG ? 32 : 33];
  const int r0 = 32 * blockIdx.y, c0 = 32 * blockIdx.x, x = threadIdx.x;
  for (int y = threadIdx.y; y < 32; y += blockDim.y)
    if (r0 + y < rows && c0 + x < cols) tile[y][x] = in[(size_t)(r0 + y) * cols + c0 + x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += blockDim.y)
    if (c0 + y < cols && r0 + x < rows) out[(size_t)(c0 + y) * rows + r0 + x] = tile[x][y];
}

// A 3 x 3 blur with clamped edges. BUG: the clamp lets one row too many through.
extern "C" __global__ void blur(float* out, const float* in, int h, int w) {
  __shared__ float tile[10][34];
  const int y0 = 8 * blockIdx.y, x0 = 32 * blockIdx.x, t = 32 * threadIdx.y + threadIdx.x;
  for (int i = t; i < 10 * 34; i += 256) {
    const int y = min(max(y0 + i / 34 - 1, 0), h - 1 + BUG), x = min(max(x0 + i % 34 - 1, 0), w - 1);
    tile[i / 34][i % 34] = in[y * w + x];
  }
  __syncthreads();
  const int y = y0 + threadIdx.y, x = x0 + threadIdx.x;
  float sum = 0;
  for (int i = 0; i < 9; ++i) sum += tile[threadIdx.y + i / 3][threadIdx.x + i % 3];
  if (y < h && x < w) out[y * w + x] = sum / 9;
}

// Tiles are taken in bands of 8 rows, with two buffers. BUG: the last band is taken to be whole.
extern "C" __global__ void banded_matmul(float* c, const float* a, const float* b, int m, int n,
                                         int k) {
  __shared__ float as[2][16][16], bs[2][16][16];
  const int tx = threadIdx.x, ty = threadIdx.y, tiles_m = m / 16, tiles_n = n / 16;
  const int first = blockIdx.x / (8 * tiles_n) * 8, within = blockIdx.x % (8 * tiles_n);
  const int band = BUG ? 8 : min(tiles_m - first, 8);
  const int row = 16 * (first + within % band) + ty, col = 16 * (within / band) + tx;
  float sum = 0;
  for (int k0 = 0, now = 0; k0 < k; k0 += 16, now ^= 1) {
    as[now][ty][tx] = a[row * k + k0 + tx], bs[now][ty][tx] = b[(k0 + ty) * n + col];
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += as[now][ty][i] * bs[now][i][tx];
  }
  c[row * n + col] = sum;
}

// Sorts each run of 64 keys. BUG: there is no barrier after the steps that span two warps.
extern "C" __global__ void bitonic(int* keys) {
  __shared__ int s[64];
  const int t = threadIdx.x;
  s[t] = keys[64 * blockIdx.x + t];
  __syncthreads();
  for (int size = 2; size <= blockDim.x; size <<= 1)
    for (int step = size / 2; step > 0; step >>= 1) {
      const int other = t ^ step;
      if (other > t && (s[t] > s[other]) == !(t & size)) {
        const int kept = s[t];
        s[t] = s[other], s[other] = kept;
      }
      if (BUG) __syncwarp(); else __syncthreads();
    }
  keys[64 * blockIdx.x + t] = s[t];
}

// The last steps stay within one warp. BUG: its lanes are taken to run in step.
extern "C" __global__ void tree_sum(float* out, const float* x, int n) {
  extern __shared__ float s[];
  const int t = threadIdx.x;
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + t; i < n; i += gridDim.x * blockDim.x) sum += x[i];
  s[t] = sum;
  __syncthreads();
  for (int half = blockDim.x / 2; half >= 32; half /= 2) {
    if (t < half) s[t] += s[t + half];
    __syncthreads();
  }
  if (t >= 32) return;
  for (int half = 16; half > 0; half /= 2) {
    if (t < half) s[t] += s[t + half];
    if (!BUG) __syncwarp();
    asm volatile("" ::: "memory");
  }
  if (t == 0) out[blockIdx.x] = s[0];
}

// Copies run two tiles ahead, through a ring of three. BUG: the wait leaves one group too many.
extern "C" __global__ void ring(float* out, const float* x, int tiles) {
  __shared__ __align__(16) float stage[3][256];
  const int t = threadIdx.x;
  int write = 0, read = 0;
  auto fetch = [&](int tile) {
    const unsigned to = __cvta_generic_to_shared(&stage[write][4 * t]);
    if (tile < tiles)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to),
                   "l"(x + ((size_t)blockIdx.x * tiles + tile) * 256 + 4 * t) : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
    write = write == 2 ? 0 : write + 1;
  };
  fetch(0), fetch(1);
  float sum = 0;
  for (int tile = 0; tile < tiles; ++tile, read = read == 2 ? 0 : read + 1) {
    asm volatile("cp.async.wait_group %0;" ::"n"(1 + BUG) : "memory");
    __syncthreads();
    fetch(tile + 2);
    for (int i = 0; i < 4; ++i) sum += stage[read][64 * i + t];
  }
  out[64 * blockIdx.x + t] = sum;
}

// Row i attends to tiles 0 to i, so the inner loop's trips vary. BUG: a tile is refilled too soon.
extern "C" __global__ void causal(float* out, const float* x, int tiles) {
  __shared__ float s[64];
  const int t = threadIdx.x;
  for (int i = blockIdx.x; i < tiles; i += gridDim.x) {
    float sum = 0;
    for (int j = 0; j <= i; ++j) {
      s[t] = x[64 * j + t];
      __syncthreads();
      sum += s[63 - t];
      if (!BUG || j < i) __syncthreads();
    }
    out[64 * i + t] = sum;
  }
}

// One warp to a 16 x 16 tile. BUG: B is read with A's pitch.
extern "C" __global__ void warp_matmul(float* c, const half* a, const half* b, int n, int k) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0.f);
  const int row = 16 * blockIdx.y, col = 16 * blockIdx.x;
#pragma unroll 1
  for (int k0 = 0; k0 < k; k0 += 16) {
    load_matrix_sync(left, a + row * k + k0, k);
    load_matrix_sync(right, b + k0 * n + col, BUG ? k : n);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c + row * n + col, sum, n, mem_row_major);
}
