// Sums, scans, histograms and a sort, in blocks of 128 threads.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

constexpr int THREADS = 128;
constexpr unsigned WARP = 0xffffffff;

__device__ float own_sum(const float* x, int n) {
  float sum = 0;
  for (int i = THREADS * blockIdx.x + threadIdx.x; i < n; i += THREADS * gridDim.x) sum += x[i];
  return sum;
}

__device__ float warp_sum(float value) {
  for (int step = 16; step; step /= 2) value += __shfl_down_sync(WARP, value, step);
  return value;
}

__global__ void sum_tree(const float* x, float* total, int n) {
  extern __shared__ float sums[];
  int t = threadIdx.x;
  sums[t] = own_sum(x, n);
  for (int step = blockDim.x / 2; step; step /= 2) {
    __syncthreads();
    if (t < step) sums[t] += sums[t + step];
  }
  if (t == 0) atomicAdd(total, sums[0]);
}

// The last warp needs only its own barrier.
__global__ void sum_warp_tail(const float* x, float* total, int n) {
  __shared__ float sums[THREADS];
  int t = threadIdx.x;
  sums[t] = own_sum(x, n);
  __syncthreads();
  if (t >= 32) return;
  float sum = sums[t] + sums[t + 32] + sums[t + 64] + sums[t + 96];
  for (int step = 16; step; step /= 2) {
    sums[t] = sum;
    __syncwarp();
    sum += sums[t ^ step];
    __syncwarp();
  }
  if (t == 0) atomicAdd(total, sum);
}

__global__ void sum_shuffle(const float* x, float* total, int n) {
  __shared__ float sums[THREADS / 32];
  float sum = warp_sum(own_sum(x, n));
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 32) sum = warp_sum(threadIdx.x < THREADS / 32 ? sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) atomicAdd(total, sum);
}

__global__ void sum_atomic(const float* x, float* total, int n) {
  __shared__ float sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, own_sum(x, n));
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, sum);
}

__global__ void sum_groups(const float* x, float* total, int n) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  float sum = own_sum(x, n);
  for (int step = tile.size() / 2; step; step /= 2) sum += tile.shfl_xor(sum, step);
  if (tile.thread_rank() == 0) atomicAdd(total, sum);
}

__device__ unsigned finished;
__device__ float partial[8];

// The block that finishes last adds up the others' sums.
__global__ void sum_last_block(const float* x, float* total, int n) {
  float sum = warp_sum(own_sum(x, n));
  if (threadIdx.x % 32 == 0) atomicAdd(&partial[blockIdx.x], sum);
  __threadfence();
  __syncthreads();
  bool is_last = threadIdx.x == 0 && atomicInc(&finished, gridDim.x) == gridDim.x - 1;
  if (__syncthreads_or(is_last) && threadIdx.x < 32) {
    sum = warp_sum(threadIdx.x < gridDim.x ? __ldcg(&partial[threadIdx.x]) : 0);
    if (threadIdx.x == 0) *total = sum;
  }
}

// Blelloch's two sweeps over 256 values.
__global__ void scan_tree(const int* x, int* y) {
  __shared__ int sums[2 * THREADS];
  int t = threadIdx.x;
  sums[t] = x[t], sums[t + THREADS] = x[t + THREADS];
  for (int step = 1; step <= THREADS; step *= 2) {
    __syncthreads();
    if (int i = 2 * step * (t + 1) - 1; i < 2 * THREADS) sums[i] += sums[i - step];
  }
  for (int step = THREADS / 2; step; step /= 2) {
    __syncthreads();
    if (int i = 2 * step * (t + 1) - 1; i + step < 2 * THREADS) sums[i + step] += sums[i];
  }
  __syncthreads();
  y[t] = sums[t], y[t + THREADS] = sums[t + THREADS];
}

__global__ void scan_shuffle(const int* x, int* y) {
  __shared__ int totals[THREADS / 32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int2 pair = ((const int2*)x)[threadIdx.x];
  int sum = pair.x + pair.y;
  for (int step = 1; step < 32; step *= 2)
    if (int lower = __shfl_up_sync(WARP, sum, step); lane >= step) sum += lower;
  if (lane == 31) totals[warp] = sum;
  __syncthreads();
  for (int i = 0; i < warp; ++i) sum += totals[i];
  ((int2*)y)[threadIdx.x] = {sum - pair.y, sum};
}

__global__ void histogram_shared(const unsigned char* x, unsigned* counts, int n) {
  __shared__ unsigned own[256];
  for (int i = threadIdx.x; i < 256; i += THREADS) own[i] = 0;
  __syncthreads();
  for (int i = THREADS * blockIdx.x + threadIdx.x; i < n; i += THREADS * gridDim.x)
    atomicAdd(&own[x[i]], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += THREADS)
    if (own[i]) atomicAdd(&counts[i], own[i]);
}

// One lane counts for all those with its value.
__global__ void histogram_match(const unsigned char* x, unsigned* counts, int n) {
  for (int start = THREADS * blockIdx.x; start < n; start += THREADS * gridDim.x) {
    int i = start + threadIdx.x;
    unsigned active = __ballot_sync(WARP, i < n);
    if (i >= n) break;
    unsigned peers = __match_any_sync(active, x[i]);
    if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(&counts[x[i]], __popc(peers));
  }
}

__global__ void sort_bitonic(const int* x, int* y) {
  __shared__ int keys[THREADS];
  int t = threadIdx.x;
  keys[t] = x[t];
  __syncthreads();
  for (int run = 2; run <= THREADS; run *= 2)
    for (int step = run / 2; step; step /= 2) {
      if (int other = t ^ step; other > t && (keys[t] > keys[other]) == !(t & run)) {
        int held = keys[t];
        keys[t] = keys[other], keys[other] = held;
      }
      __syncthreads();
    }
  y[t] = keys[t];
}
