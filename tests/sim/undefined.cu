// Kernels that read undefined values. Each is right if `wrong` is 0, and otherwise uses one.
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) extern "C" __global__ void name(float* out, int wrong)
#define T threadIdx.x

// Only the first 20 entries are written.
__device__ __forceinline__ float ragged(float* out) {
  __shared__ float s[32];
  if (T < 20) s[T] = out[T];
  __syncwarp();
  return ((volatile float*)s)[T];
}

KERNEL(selected) {
  float v = 2 * ragged(out);
  out[T] = T < 20 + wrong ? v : 0;
}

KERNEL(times_zero) {
  float v = ragged(out);
  out[T] = wrong ? v * (T < 20 ? 1.f : out[32]) : 0;
}

KERNEL(maximum) {
  float v = fmaxf(ragged(out), 5);
  if (T < 20 + wrong) out[T] = v;
}

KERNEL(as_an_address) {
  int at = __float_as_int(ragged(out)) & 31;
  if (T < 20 + wrong) out[32 + T] = out[at];
}

KERNEL(deciding_a_store) {
  bool is_large = ragged(out) > 3;
  if (is_large & (T < 20 + wrong)) out[T] = 1;
}

KERNEL(through_a_branching_function) {
  float v = powf(ragged(out), out[32]) + log1pf(ragged(out + 32));
  asm volatile("" : "+f"(v));
  if (T < 20 + wrong) out[T] = v;
}

KERNEL(through_shared_memory) {
  __shared__ float staged[32];
  staged[T] = ragged(out) + 1;
  __syncwarp();
  if (T < 20) out[T] = staged[19 - T + wrong];
}

KERNEL(overwritten) {
  __shared__ float staged[32];
  staged[T] = ragged(out);
  __syncwarp();
  if (T < 12 - wrong) staged[20 + T] = 0;
  __syncwarp();
  out[T] = staged[31 - T];
}

KERNEL(through_a_shuffle) {
  out[T] = __shfl_sync(~0u, ragged(out), T % 20 + wrong);
}

KERNEL(through_a_vote) {
  unsigned votes = __ballot_sync(~0u, ragged(out) > 0);
  out[T] = __popc(votes & (1 << (20 + wrong)) - 1);
}

KERNEL(half_of_a_pair) {
  __half2 pair = __floats2half2_rn(1, ragged(out));
  pair = __hmul2(pair, pair);
  asm volatile("" : "+r"(*(unsigned*)&pair));
  out[T] = wrong ? __high2float(pair) : __low2float(pair);
}

KERNEL(local_array) {
  float own[16];
  for (int i = 0; i < 8 + (int)out[63]; ++i) own[i] = out[i];
  out[32 + T % 16] = own[T % 8 + 8 * wrong];
}

KERNEL(bins_never_cleared) {
  __shared__ int bins[32];
  if (T < 32 - wrong) bins[T] = 0;
  __syncwarp();
  atomicAdd(&bins[31 - T], 1);
  __syncwarp();
  out[T] = bins[T];
}

KERNEL(added_atomically) {
  float v = ragged(out);
  if (T < 20 + wrong) atomicAdd(out + 40, v);
}

KERNEL(padded_struct) {
  struct Padded { int key; char flag; };
  __shared__ __align__(8) Padded s[32];
  s[T].flag = 1;
  if (!wrong) s[T].key = T;
  __syncwarp();
  ((int2*)out)[T] = ((int2*)s)[31 - T];
}

KERNEL(padding_in_a_sum) {
  struct Padded { int key; char flag; };
  __shared__ Padded s[32];
  s[T].key = T;
  s[T].flag = 1;
  __syncwarp();
  out[T] = ((volatile int*)s)[2 * T + wrong] + 1;
}

KERNEL(rows_of_a_product) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) __half a[16][16], b[16][16];
  __shared__ __align__(32) float c[16][16];
  for (int i = T; i < 256; i += 32) {
    if (i / 16 < 11) a[i / 16][i % 16] = 1;
    if (i % 16 < 5) b[i / 16][i % 16] = 1;
  }
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, __half, row_major> left;
  fragment<matrix_b, 16, 16, 16, __half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sums;
  fill_fragment(sums, 0);
  load_matrix_sync(left, a[0], 16);
  load_matrix_sync(right, b[0], 16);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(c[0], sums, 16, mem_row_major);
  if (T < 11 + wrong) out[T] = c[T][T % 5];
}

KERNEL(zero_filled_gather) {
  __shared__ __align__(16) float tile[32];
  const float* source = out + (__float_as_int(ragged(out)) & 31);
  unsigned target = __cvta_generic_to_shared(tile + T), size = T < 20 + wrong ? 4 : 0;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(target), "l"(source), "r"(size));
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[32 + T] = tile[T];
}

KERNEL(lanes_that_exited) {
  if (T >= 20) return;
  float v = __shfl_down_sync(0xfffff, out[T], 4);
  if (T < 16 + wrong) out[32 + T] = v;
}

KERNEL(lanes_outside_the_mask) {
  out[32 + T] = __shfl_xor_sync(T < 16 ? 0xffff : 0xffff0000, out[T], 8 << wrong);
}
