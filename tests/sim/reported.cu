// Kinds of bug that people have reported in public kernels, each restated as a small one.
// A twin is compiled broken and fixed. Its comment has words of the fault, and then the launch.
#include <cstdio>
#define TWIN(name, ...)                                                                      \
  template <bool BUG> __device__ __forceinline__ void name(float*, float*, int*, int);       \
  extern "C" __global__ void name##_broken(float* x, float* y, int* z, int n) {              \
    name<true>(x, y, z, n);                                                                  \
  }                                                                                          \
  extern "C" __global__ void name##_fixed(float* x, float* y, int* z, int n) {               \
    name<false>(x, y, z, n);                                                                 \
  }                                                                                          \
  template <bool BUG> __device__ __forceinline__ void name(float* x, float* y, int* z, int n)
#define T int(threadIdx.x)
#define B int(blockIdx.x)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

__device__ inline unsigned at(const void* p) { return __cvta_generic_to_shared(p); }
__device__ inline void proxy_fence() { PTX("fence.proxy.async;"); }
__device__ inline void arrive(long* b) { PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(at(b))); }
__device__ inline void init(long* b, int count) {
  if (T == 0) PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(at(b)), "r"(count));
  proxy_fence();
  __syncthreads();
}
__device__ inline void wait(long* b, int parity) {
  PTX("{.reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L;}",
      "r"(at(b)), "r"(parity));
}
__device__ inline void fill(float* stage, const float* from, long* b) {
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;", "r"(at(b)));
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];",
      "r"(at(stage)), "l"(from), "r"(at(b)));
}
__device__ inline float warp_sum(float v, unsigned mask = ~0u) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(mask, v, d);
  return v;
}

// race: fence and flag; grid=3 block=64
TWIN(split_k_semaphore) {
  if (T == 0) while (*(volatile int*)z != B) {}
  __syncthreads();
  ((volatile float*)y)[T] = BUG ? y[T] + x[T] + 1 : __ldcg(y + T) + x[T] + 1;
  if (!BUG) __threadfence();
  __syncthreads();
  if (T == 0) *(volatile int*)z = B + 1;
}

// race: fence and flag; grid=3 block=64
TWIN(ticket_before_barrier) {
  __shared__ bool is_last;
  atomicAdd(y + T, 1.f);
  if (!BUG) __syncthreads();
  __threadfence();
  if (T == 0) is_last = atomicInc((unsigned*)z, gridDim.x) == gridDim.x - 1;
  __syncthreads();
  if (is_last) __threadfence(), x[T] = y[T];
}

// race: fence and flag; grid=4 block=32
TWIN(scan_with_block_fence) {
  if (T) return;
  float before = 0;
  if (B) {
    while (!atomicAdd(z + B - 1, 0)) {}
    __threadfence();
    before = y[B - 1];
  }
  y[B] = before + 1;
  BUG ? __threadfence_block() : __threadfence();
  atomicExch(z + B, 1);
}

// race: reads what; grid=2 block=32
TWIN(flag_before_data) {
  volatile int* flag = z;
  if (B == 1 && T == 0) {
    if (!BUG) y[0] = 5;
    __threadfence();
    *flag = 1;
    if (BUG) y[0] = 5;
  } else if (T == 0) {
    while (!*flag) {}
    __threadfence();
    x[0] = y[0];
  }
}

// race: acquire or fence after the flag; grid=2 block=64
TWIN(flag_without_acquire) {
  if (B == 0) {
    y[T] = T + 1;
    __threadfence();
    __syncthreads();
    if (T == 0) *(volatile int*)z = 1;
  } else {
    if (T == 0) while (!*(volatile int*)z) {}
    if (T == 0 && !BUG) __threadfence();
    __syncthreads();
    x[T] = y[T];
  }
}

// race: fence and flag; grid=3 block=32
TWIN(unlock_without_fence) {
  if (T) return;
  while (atomicCAS(z, 0, 1)) {}
  __threadfence();
  y[0] += 1;
  if (!BUG) __threadfence();
  atomicExch(z, 0);
}

// race: overwrites what; grid=3 block=32
TWIN(maximum_set_in_kernel) {
  if (BUG && B == 0 && T == 0) *z = 0;
  atomicMax(z, T + B);
}

// race: reads what; grid=2 block=32
TWIN(shift_in_place) { (BUG ? x : y)[32 * B + T + 32] = x[32 * B + T + 64 * (1 - B)] + 1; }

// race: no barrier; grid=1 block=64
TWIN(read_back_in_another_layout) {
  y[T] = T;
  if (!BUG) __syncthreads();
  x[T] = y[T % 8 * 8 + T / 8];
}

// race: reads what; grid=2 block=32
TWIN(scatter_add) {
  float* sum = y + (T + 32 * B) % 48;
  if (BUG) *sum += 1; else atomicAdd(sum, 1.f);
}

// race: overwrites what; grid=1 block=128
TWIN(first_of_four_readers) {
  x[T] = y[0];
  if (!BUG) __syncthreads();
  else if (T >= 32) PTX("bar.sync 1, 96;");
  if (T == 127) y[0] = n + 1;
}

// race: overwrites what; grid=2 block=32 n=30
TWIN(vector_tail_into_next_row) {
  for (int i = T; i < (BUG ? (n + 3) / 4 * 4 : n); i += 32) y[B * n + i] = B + 1;
}

// race: scope; grid=2 block=32
TWIN(block_scope_atomic) { BUG ? atomicAdd_block(z, 1) : atomicAdd(z, 1); }

// out-of-bounds: local array; grid=1 block=32 n=20
TWIN(top_k_on_the_stack) {
  float scores[BUG ? 16 : 32];
  int ids[32];
  for (int i = 0; i < n; ++i) scores[i] = x[i], ids[i] = z[i];
  y[T] = scores[T % n] + ids[(T + 1) % n];
}

// out-of-bounds: local; grid=1 block=32 n=8
TWIN(local_read_one_past) {
  float a[8], b[8];
  for (int i = 0; i < n; ++i) a[i] = x[i], b[i] = x[i + 8];
  y[T] = a[T % (n + BUG)] + b[T % n];
}

// out-of-bounds: 'counts'; grid=1 block=64
TWIN(bins_masked_too_wide) {
  __shared__ int counts[32], offsets[64];
  if (T < 32) counts[T] = 0;
  offsets[T] = T;
  __syncthreads();
  atomicAdd(counts + (T + z[T] & (BUG ? 63 : 31)), 1);
  __syncthreads();
  y[T] = counts[T % 32] + offsets[63 - T];
}

// out-of-bounds: 'sums'; grid=1 block=256
TWIN(more_warps_than_slots) {
  __shared__ float sums[BUG ? 4 : 8], squares[8];
  float v = warp_sum(x[T]);
  if (T % 32 == 0) sums[T / 32] = v, squares[T / 32] = v * v;
  __syncthreads();
  y[T] = sums[T % 4] + squares[T % 8];
}

// out-of-bounds: at byte -4; grid=1 block=32
TWIN(halo_before_the_array) {
  __shared__ float weights[32], tile[32];
  weights[T] = x[T], tile[T] = x[T + 32];
  __syncthreads();
  y[T] = weights[31 - T] * tile[BUG ? T - 1 : max(T - 1, 0)];
}

// out-of-bounds: 'total'; grid=1 block=32 n=1
TWIN(scalar_used_as_array) {
  __shared__ float total[1], tile[32];
  tile[T] = x[T];
  if (T == 0) total[0] = 1;
  __syncthreads();
  y[T] = tile[31 - T] / total[BUG ? T * n : 0];
}

// out-of-bounds: 'keys'; grid=1 block=32
TWIN(copy_of_a_padded_tile) {
  __shared__ alignas(16) float keys[BUG ? 120 : 128], values[128];
  PTX("cp.async.cg.shared.global [%0], [%1], 16;", "r"(at(keys + 4 * T)), "l"(x + 4 * T));
  values[T] = 1;
  PTX("cp.async.wait_all;");
  __syncthreads();
  y[T] = keys[T] + values[31 - T];
}

// overflow: as u32; grid=1 block=32 n=1525202
TWIN(unsigned_token_row) {
  unsigned width = 2816 + z[0];
  int token = z[T] + n;
  y[(BUG ? token * width : size_t(token) * width) + T] = 1;
}

// overflow: as i32; grid=1 block=32 n=32769
TWIN(page_offset_wraps_twice) {
  int page = z[0] + n, stride = 131072 + z[1];
  y[T] = x[(BUG ? page * stride : long(page) * stride) + T];
}

// overflow: as u32; grid=4194305 block=32 n=32
TWIN(heads_by_division) {
  unsigned i = blockIdx.x * 128 + T, token = i / 16 / n, head = i / 16 % n;
  y[(BUG ? token * n * 128 : size_t(token) * n * 128) + head * 128 + i % 16] = 1;
}

// overflow: as u32; grid=16777217 block=256
TWIN(thread_index_of_a_huge_grid) {
  size_t i = BUG ? blockIdx.x * blockDim.x + threadIdx.x : size_t(blockIdx.x) * blockDim.x + T;
  y[i] = 1;
}

// overflow: wraps; grid=1048577 block=32 n=4096
TWIN(long_offset_kept_in_an_int) {
  long offset = long(B) * n;
  y[(BUG ? int(offset) : offset) + T] = 1;
}

// overflow: wraps; grid=1048577 block=32 n=4096
TWIN(offset_in_packs) {
  ((float4*)y)[(BUG ? blockIdx.x * n / 4 : size_t(B) * n / 4) + T] = {};
}

// overflow: wraps; grid=1048577 block=32 n=4096
TWIN(offset_in_groups) {
  y[(BUG ? blockIdx.x * n / 128 : size_t(B) * n / 128) + T] = 1;
}

// overflow: wraps; grid=16777217 block=256 n=1000
TWIN(index_split_into_row_and_column) {
  size_t i = BUG ? blockIdx.x * blockDim.x + threadIdx.x : size_t(blockIdx.x) * blockDim.x + T;
  y[i / n * 1024 + i % n] = 1;
}

// overflow: wraps; grid=1048577 block=32 n=4096
TWIN(scale_of_a_group) {
  unsigned size = 128 + z[0];
  y[32l * B + T] = x[BUG ? blockIdx.x * n / size : size_t(B) * n / size];
}

// unwritten: shared; grid=1 block=64
TWIN(accumulator_never_zeroed) {
  __shared__ float sum;
  if (!BUG && T == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, x[T]);
  __syncthreads();
  if (T == 0) *y = sum;
}

// unwritten: shared; grid=1 block=32 n=40
TWIN(fewer_threads_than_experts) {
  __shared__ int counts[64];
  for (int i = T; i < (BUG ? 32 : n); i += 32) counts[i] = 0;
  __syncthreads();
  atomicAdd(counts + (T + 8) % n, 1);
  __syncthreads();
  for (int i = T; i < n; i += 32) atomicAdd(z + i, counts[i]);
}

// unwritten: shared; grid=1 block=96
TWIN(maximum_over_absent_warps) {
  __shared__ float tops[32];
  if (T % 32 == 0) tops[T / 32] = x[T];
  __syncthreads();
  float top = BUG || T % 32 < blockDim.x / 32 ? tops[T % 32] : -1e30f;
  for (int d = 16; d; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
  y[T] = top;
}

// unwritten: shared; grid=1 block=32 n=6
TWIN(argmax_over_unused_slots) {
  __shared__ float scores[8];
  if (T < (BUG ? n : 8)) scores[T] = x[T];
  __syncthreads();
  int best = 0;
  for (int i = 1; i < 8; ++i) if (scores[i] > scores[best]) best = i;
  y[T] = x[best];
}

// unwritten: shared; grid=1 block=32 n=20
TWIN(garbage_times_zero) {
  __shared__ float values[32];
  if (T < n || !BUG) values[T] = x[T];
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 32; ++i) sum += (i < n ? x[i + T] : 0) * values[i];
  y[T] = sum;
}

// unwritten: local; grid=1 block=32 n=4
TWIN(local_sums_never_zeroed) {
  float sums[16];
  for (int i = 0; i < (BUG ? n - 1 : n); ++i) sums[i] = 0;
  for (int i = 0; i < n; ++i) sums[(i + T) % n] += x[i];
  y[T] = sums[T % n];
}

// unwritten: prints; grid=1 block=32
TWIN(sum_that_is_only_printed) {
  __shared__ float sums[32];
  if (T < 31 || !BUG) sums[T] = x[T];
  __syncwarp();
  float sum = warp_sum(sums[31 - T]);
  if (T == 0) printf("%d %f\n", T, sum);
}

// absent-lane: has exited; grid=1 block=32 n=20
TWIN(return_before_the_reduction) {
  if (BUG && T >= n) return;
  float v = warp_sum(T < n ? x[T] : 0);
  if (T == 0) *y = v;
}

// absent-lane: takes no part; grid=1 block=32 n=4
TWIN(reduction_under_a_ballot) {
  unsigned mask = __ballot_sync(~0u, T < n);
  float v = x[T];
  if (T < n) for (int d = BUG ? 16 : n / 2; d; d /= 2) v += __shfl_xor_sync(mask, v, d);
  __syncthreads();
  if (T == 0) *y = v;
}

// absent-lane: does not have; grid=1 block=48
TWIN(warp_total_from_lane_31) {
  int v = z[T] + 1, last = BUG ? 31 : min(31, blockDim.x - 1 - (T & ~31));
  unsigned mask = __activemask();
  for (int d = 1; d < 32; d *= 2) {
    int below = __shfl_up_sync(mask, v, d);
    if (T % 32 >= d) v += below;
  }
  y[T] = __shfl_sync(mask, v, last);
}

// One stage, with a producer warp. `consume(k)` reads it and arrives at `empty`.
template <class F> __device__ void pipeline(float* stage, long* full, long* empty, float* x, F consume) {
  init(full, 1), init(empty, 64);
  for (int k = 0; k < 3; ++k) {
    if (T == 64) wait(empty, ~k & 1), fill(stage, x + 64 * k, full);
    if (T < 64) wait(full, k & 1), consume(k);
  }
}
#define STAGE __shared__ alignas(128) float stage[64]; __shared__ long full, empty; float sum = 0

// unfenced: TMA overwrite; grid=1 block=96
TWIN(fence_before_the_read) {
  STAGE;
  pipeline(stage, &full, &empty, x, [&](int) {
    if (BUG) proxy_fence();
    float v = stage[T];
    if (!BUG) proxy_fence();
    arrive(&empty);
    sum += v;
  });
  y[T] = sum;
}

// unfenced: TMA overwrite; grid=1 block=96
TWIN(fence_after_the_release) {
  STAGE;
  pipeline(stage, &full, &empty, x, [&](int) {
    float v = stage[T];
    if (!BUG) proxy_fence();
    arrive(&empty);
    if (BUG) proxy_fence();
    sum += v;
  });
  y[T] = sum;
}

// unfenced: TMA overwrite; grid=1 block=96 n=1
TWIN(fence_in_one_warp) {
  STAGE;
  pipeline(stage, &full, &empty, x, [&](int) {
    float v = stage[T];
    if (!BUG || T / 32 == n) proxy_fence();
    arrive(&empty);
    sum += v;
  });
  y[T] = sum;
}

// unfenced: TMA overwrite; grid=1 block=96
TWIN(fence_of_global_memory) {
  STAGE;
  pipeline(stage, &full, &empty, x, [&](int) {
    float v = stage[T];
    if (BUG) PTX("fence.proxy.async.global;"); else proxy_fence();
    arrive(&empty);
    sum += v;
  });
  y[T] = sum;
}

// unfenced: TMA overwrite; grid=1 block=96
TWIN(amax_before_the_release) {
  STAGE;
  pipeline(stage, &full, &empty, x, [&](int) {
    sum = fmaxf(sum, stage[T]);
    if (!BUG) proxy_fence();
    arrive(&empty);
  });
  y[T] = sum;
}

// unfenced: stored; grid=1 block=64
TWIN(zeros_under_a_tma_load) {
  STAGE;
  init(&full, 1);
  stage[T] = 0;
  if (!BUG) proxy_fence();
  __syncthreads();
  if (T == 0) fill(stage, x, &full);
  wait(&full, 0);
  y[T] = stage[T];
}

// race: TMA store; grid=1 block=64
TWIN(tile_reused_before_the_store_is_waited_for) {
  STAGE;
  stage[T] = x[T];
  proxy_fence();
  __syncthreads();
  if (T == 0) {
    PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;", "l"(y), "r"(at(stage)));
    PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");
  }
  if (!BUG) __syncthreads();
  stage[T] = 1;
}
