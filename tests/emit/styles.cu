// One kernel for each form of address that `--emit-spec` states, and one that it cannot.
#ifdef HALVES
#include <cuda_fp16.h>
#endif

#define TILE 16
const int tid_limit = 100;

__global__ void tiled(float* c, const float* a, const float* b, int n) {
  __shared__ float as[TILE][TILE], bs[TILE][TILE + 1];
  int x = threadIdx.x, y = threadIdx.y;
  float sum = 0;
  for (int k = 0; k < n; k += TILE) {
    as[y][x] = a[y * n + k + x];
    bs[y][x] = b[(k + y) * n + x];
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += as[y][i] * bs[i][x];
    __syncthreads();
  }
  c[y * n + x] = sum;
}

__global__ void interleaved(float* x) {
  extern __shared__ float sums[];
  unsigned t = threadIdx.x;
  sums[t] = x[t];
  __syncthreads();
  for (unsigned s = 1; s < blockDim.x; s *= 2) {
    if (2 * s * t < blockDim.x) sums[2 * s * t] += sums[2 * s * t + s];
    __syncthreads();
  }
  x[0] = sums[0];
}

__global__ void swizzled(float* x) {
  __shared__ float ring[3][32][32];
  int c = threadIdx.x % 32, w = threadIdx.x / 32;
  for (int stage = 0; stage < 3; ++stage)
    for (int r = w; r < 32; r += 4) ring[stage][r][c ^ r] = x[32 * r + c];
  __syncthreads();
  for (int stage = 0; stage < 3; ++stage)
    for (int r = w; r < 32; r += 4) x[32 * r + c] += ring[stage][c][r ^ c];
}

__global__ void rotated(float* x) {
  __shared__ float tile[32][32];
  int c = threadIdx.x, r = threadIdx.y;
  tile[r][(c + r) % 32] = x[32 * r + c];
  __syncthreads();
  x[32 * r + c] = tile[c][(c + r) % 32];
}

__global__ void ragged(float* x) {
  __shared__ float tile[9][13];
  int t = threadIdx.x;
  if (t < tid_limit) tile[t / 12][t % 12] = x[t];
  __syncthreads();
  if (t < 96) x[t] = tile[t % 8][t / 8];
}

#ifdef HALVES
__global__ void tensor(float* c, const half* a) {
  __shared__ __align__(16) half tile[16][64];
  for (int i = threadIdx.x; i < 128; i += 32) ((uint4*)tile)[i] = ((const uint4*)a)[i];
  __syncwarp();
  unsigned r0, r1, lane = threadIdx.x, sum = 0;
  for (int k = 0; k < 8; ++k) {
    unsigned at = __cvta_generic_to_shared(&tile[lane % 16][8 * k]);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r0), "=r"(r1) : "r"(at) : "memory");
    sum += r0 + r1;
  }
  c[lane] = sum;
}
#endif

__global__ void halo(float* x) {
  __shared__ float line[128];
  int t = threadIdx.x;
  line[t] = x[t];
  __syncthreads();
  if (t >= 3) x[t] = line[t - 3];
  if (t < 120) x[t] += line[119 - t];
}

__device__ __noinline__ float exchange(float value, int from) {
  __shared__ double2 slots[64];
  slots[threadIdx.x] = {value, value};
  __syncthreads();
  return slots[from].x * slots[from].y;
}

__global__ void called(float* x) { x[threadIdx.x] = exchange(x[threadIdx.x], 63 - threadIdx.x); }

__global__ void skipping(float* x, const int* length) {
  __shared__ float tile[4][32];
  if (blockIdx.x >= length[0]) return;
#pragma unroll 1
  for (int r = 0; r < length[1]; ++r) tile[r][threadIdx.x] = x[r];
  __syncwarp();
  x[threadIdx.x + 4] = tile[threadIdx.x % 4][threadIdx.x / 4];
}

__global__ void swapping(float* x) {
  __shared__ float tile[32][32], other[32][32];
  int c = threadIdx.x, r = threadIdx.y;
  tile[r][c] = x[c];
  other[r][c] = x[r];
  __syncthreads();
#pragma unroll 1
  for (int k = 0; k < 2; ++k) x[32 * r + c] += (k ? tile : other)[c][r];
}

// This `tile` has as many bytes as the one in `ragged`.
__global__ void records(float* x) {
  __shared__ float3 tile[39];
  if (threadIdx.x < 39) tile[threadIdx.x] = {x[0], x[1], x[2]};
  __syncthreads();
  x[threadIdx.x + 3] = tile[threadIdx.x / 2].y;
}

__global__ void gather(float* x, const int* index) {
  __shared__ float table[256];
  table[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = table[index[threadIdx.x]];
}

__global__ void searching(float* x, const int* index) {
  __shared__ float table[256];
  table[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  int at = 0;
#pragma unroll 1
  while (at < 8 && index[at]) ++at;
  x[threadIdx.x] = table[at];
}

__global__ void spilled(float* x, const int* index) {
  __shared__ float table[256];
  table[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  int own[8];
  for (int i = 0; i < 8; ++i) own[i] = index[i];
  x[threadIdx.x] = table[own[threadIdx.x % 8]];
}

__global__ void filtering(float* x, const int* index) {
  __shared__ float table[256];
  table[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  if (threadIdx.x <= index[0]) x[threadIdx.x] = table[255 - threadIdx.x];
}
