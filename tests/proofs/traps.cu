// Kernels whose fault is rare, mostly at n == 70001. With BUG = 0, each is correct.
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) extern "C" __global__ void name(int* out, const int* in, int n)
#define T ((int)threadIdx.x)

// The compiler cannot see through this, so it leaves no branch that a trace could be steered to.
__device__ __forceinline__ int rare(int n) {
  int is_rare;
  asm("{ .reg .pred p; setp.eq.s32 p, %1, 70001; selp.s32 %0, %2, 0, p; }"
      : "=r"(is_rare) : "r"(n), "n"(BUG));
  return is_rare;
}
__device__ __forceinline__ unsigned smem(const void* p) { return __cvta_generic_to_shared(p); }
__device__ __forceinline__ void fetch(int* to, const int* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(smem(to)), "l"(from) : "memory");
  asm volatile("cp.async.commit_group;" ::: "memory");
}
#define WAIT(pending) asm volatile("cp.async.wait_group " #pending ";" ::: "memory")

KERNEL(two_arrays) {
  __shared__ int a[64], b[64];
  a[T] = in[T], b[T] = in[T + 64];
  __syncthreads();
  out[T] = (T & 16 ? a : b)[T & 31 - 16 * rare(n)];
}

KERNEL(two_local_arrays) {
  int a[8], b[8];
  for (int i = 0; i < 8; ++i) a[i] = in[i], b[i] = in[i + 8];
  out[T] = a[T % 8 + rare(n)] + b[(T + n) & 7];
}

KERNEL(cast_to_unsigned) {
  size_t at;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(at) : "r"(61356 * rare(n)), "r"(n), "l"((size_t)T));
  out[(unsigned)at] = 1;
}

KERNEL(wrap_before_division) {
  unsigned row = T + 61356 * rare(n);
  out[(row * n + 1) / (n + 1)] = 1;
}

KERNEL(stmatrix_rows) {
  __shared__ __align__(16) int s[8 * 4 * 2];
  unsigned row = smem(s) + 16 * (T / 32 * 8 + (T & 7 - rare(n)));
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" ::"r"(row), "r"(in[T] + T));
  __syncthreads();
  out[T] = 0;
}

KERNEL(wmma_rows) {
  using namespace nvcuda::wmma;
  fragment<accumulator, 16, 16, 16, float> c;
  for (int i = 0; i < c.num_elements; ++i) c.x[i] = 8 * T + i;
  store_matrix_sync((float*)out + T / 32 * 256, c, 16 - 8 * rare(n), mem_row_major);
}

KERNEL(bulk_prefetch) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], 16;" ::"l"(in + rare(n)));
  out[T] = 0;
}

KERNEL(copy_waits) {
  __shared__ int s[64];
  fetch(s + T, in + T);
  __syncthreads();
  WAIT(0);
  out[T] = s[T ^ 32 * rare(n)];
}

KERNEL(late_trip) {
  for (int i = 0; i < n % 64; ++i) out[T] += in[i + 4095 * (i == 48) * rare(n)];
}

KERNEL(breaks_late) {
  int i = 0;
#pragma unroll 1
  while (in[i] != 77777) {
    if (i == 4095 + rare(n)) break;
    ++i;
  }
  out[T] = i;
}

KERNEL(signed_remainder) {
  out[T] = in[(T - 64 * rare(n)) % 64];
}

KERNEL(narrow_counter) {
  signed char at = T + 100 * rare(n);
  out[T] = in[at];
}

KERNEL(shuffled_index) {
  out[T] = in[__shfl_xor_sync(~0u, T + 4096 * (T == 5) * rare(n), 1) * (T == 4)];
}

KERNEL(warp_barrier_only) {
  __shared__ int s[64];
  s[T] = in[T];
  __syncwarp();
  out[T] = s[T ^ 1 + 32 * rare(n)];
}

KERNEL(next_trip) {
  __shared__ int s[2][64];
  for (int i = 0; i < n % 5 + 1; ++i) {
    int stage = i & 1 - rare(n);
    s[stage][T] = in[T] + i;
    __syncthreads();
    out[T] += s[stage][63 - T];
  }
}

KERNEL(vector_offset) {
  int4 v = *(const int4*)(in + 4 * T + 2 * rare(n));
  out[T] = v.x + v.y + v.z + v.w;
}

KERNEL(wide_banks) {
  __shared__ long long s[256];
  for (int i = T; i < 256; i += 64) s[i] = in[i];
  __syncthreads();
  long long v = s[T * (1 + rare(n))];
  out[T] = v + (v >> 32);
}

KERNEL(staged_index) {
  __shared__ int s[64];
  s[T] = T + 4096 * rare(n);
  __syncthreads();
  out[T] = in[s[63 - T]];
}

KERNEL(scaled_size) {
  out[(unsigned)(n / 70001 * BUG) * 65536u * n + T] = 1;
}

KERNEL(power_of_two_pitch) {
  out[(unsigned)n << (BUG ? 16 : 15)] = 1;
}

KERNEL(run_time_mask) {
  __shared__ int s[96];
  s[T] = T;
  __syncthreads();
  int y;
  unsigned all = __activemask();
  if (T & 1) y = __shfl_xor_sync(~0u, in[T], 1);
  else asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, %2;" : "=r"(y) : "r"(T), "r"(all));
  if (T & 1) s[T] = y;
  else out[T] = s[T + rare(n)] + y;
}

KERNEL(saturating_counter) {
  int next = 0;
#pragma unroll 1
  for (int left = 4096; left > -(n % 8) - 1; --left) {
    out[T] += in[next];
    if (left > 1 - rare(n)) ++next;
  }
}

KERNEL(late_counter) {
  int next = 0;
#pragma unroll 1
  for (int i = 0; i < 8200; i += 2) {
    out[T] += in[next];
    if (i > 6 - 2 * rare(n)) ++next;
  }
}

KERNEL(double_buffer) {
  __shared__ int s[2][64];
  int tiles = n % 50 + 1;
  fetch(&s[0][T], in + T);
  for (int i = 0; i < tiles; ++i) {
    if (i + 1 < tiles) fetch(&s[i + 1 & 1][T], in + 64 * (i + 1) + T);
    if (i + 1 < tiles + rare(n)) WAIT(1);
    else WAIT(0);
    __syncthreads();
    out[T] += s[i & 1][63 - T];
    __syncthreads();
  }
}

KERNEL(some_wait) {
  __shared__ int s[64];
  fetch(s + T, in + T);
  bool is_reader = (unsigned)(T - n % 1000) < 8;
  if (is_reader || !rare(n)) WAIT(0);
  __syncthreads();
  if (is_reader) {
#pragma unroll 1
    for (int i = 0; i < n % 9 + 1; ++i) out[T] += s[i];
  }
}

KERNEL(copier_returns) {
  __shared__ int s[64];
  fetch(s + T, in + T);
  __syncthreads();
  if (!rare(n)) {
    WAIT(0);
    __syncthreads();
    if (T >= n) return;
    out[T + 64] = 1;
  } else if (T >= 32) {
    return;
  }
  out[T] = s[63 - T];
}

KERNEL(packed_rows) {
  out[(n + 192143u * BUG * (n / 70001)) * 16384u / 8 + T] = 1;
}

KERNEL(odd_pitch) {
  unsigned side = 4097, frame = n / 273 * BUG * (n / 70001);
  asm("" : "+r"(side), "+r"(frame));
  out[(frame * side * side + T) / 2] = 1;
}

KERNEL(constant_predicate) {
  int at;
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; and.pred p, p, -1; selp.s32 %0, 4096, 0, p; }"
      : "=r"(at) : "r"(rare(n)));
  out[T] = in[at];
}

// The solver's launches do not show the faults of these, so they can only be unknown.

// The solver does not choose floats.
#define IS_ODD(at) (BUG && __int_as_float(in[at]) == 70001.f)

KERNEL(returns_with_copy) {
  __shared__ int s[64];
  fetch(s + T, in + T);
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    if (IS_ODD(i % 64 * 64 + T)) return;
    out[T] += i;
  }
  WAIT(0);
  __syncthreads();
  out[T] = s[63 - T];
}

KERNEL(returns_before_shuffle) {
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    if (IS_ODD(i % 64 * 64 + T)) return;
    out[T] += i;
  }
  out[T] = in[__shfl_xor_sync(~0u, T, 1)];
}

KERNEL(breaks_before_shuffle) {
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    out[T] += in[__shfl_xor_sync(~0u, T, 1)];
    if (IS_ODD(i % 64 * 64 + T)) break;
  }
}

KERNEL(returns_after_read) {
  __shared__ volatile int s[64];
  s[T] = T;
  __syncwarp();
  out[T] = s[T ^ 1];
  if (IS_ODD(T)) return;
  s[T] = __shfl_sync(~0u, in[T], 0);
}

KERNEL(skewed_vote) {
  int late = rare(n) & T;
#pragma unroll 1
  for (int i = 0; i < 5; ++i) {
    if (i >= late && i < 4 + late) {
      int most = __reduce_max_sync(~0u, i) & 7;
      if (i == 2) out[2 * (T & 32) + T + most] = T;
    }
  }
}

KERNEL(skewed_half_warp) {
  if (T >= 16) return;
#pragma unroll 1
  for (int i = 1; i < 32; i *= 2) {
    if (T & rare(n) ? i > 1 : i < 16) {
      int other = __shfl_xor_sync(0xffff, i, 1);
      if (i > 1 && i < 16) out[T] += in[BUG ? other - i : other & 15];
    }
  }
}

KERNEL(guess_of_a_swap) {
  __shared__ int s[2];
  if (T < 2) s[T] = 0;
  __syncthreads();
  int seen = s[0], guess;
  do seen = atomicCAS(s + BUG, guess = seen, seen + 1);
  while (seen != guess);
  atomicAdd(s, 1);
}

KERNEL(summed_offset) {
  unsigned at = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    out[at] = 1;
    at = BUG ? at + i : (at + i) / 2;
  }
}

KERNEL(narrowed_load) {
  __shared__ int4 s[64];
  s[T] = make_int4(in[T], n, 1, T);
  __syncthreads();
  if (__int_as_float(in[0]) == 70001.f) {
    int4 v = s[63 - T];
    out[T] = v.x + v.w + (BUG ? 0 : v.y * v.z);
  }
}

__constant__ __align__(BUG ? 4 : 16) int table[16];
KERNEL(loose_variable) {
  int4 v = ((const int4*)table)[T & 3];
  out[T] = v.x * v.y + v.z * v.w;
}

KERNEL(wmma_base) {
  using namespace nvcuda::wmma;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0.f);
  store_matrix_sync((float*)out + T / 32 * 512 + 4 * rare(n), c, 16, mem_row_major);
}

KERNEL(copy_source) {
  __shared__ int s[64];
  fetch(s + T, out + T);
  out[T + 64 - 64 * rare(n)] = 1;
  WAIT(0);
  out[T + 128] = s[T];
}

KERNEL(wrap_through_shared) {
  __shared__ unsigned s[64];
  s[T] = T + (unsigned)rare(n) * n * 61356u;
  __syncthreads();
  out[T] = in[s[63 - T]];
}
