// Each kernel is right if `wrong` is 0. With 1, it overruns an array or wraps an offset.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#define T int(threadIdx.x)
#define OVERRUN(name) extern "C" __global__ void name(int* out, int wrong, int one)
// `big` has 8 GiB. `n` is 65536.
#define WRAP(name) extern "C" __global__ void name(char* big, int wrong, unsigned n)
#define ARRAYS(type, count)                                             \
  __shared__ __align__(128) type a[count], b[count], c[count];          \
  for (int i = T; i < count; i += 32) a[i] = b[i] = c[i] = type(i);     \
  __syncwarp();                                                         \
  out[32 + T] = int(a[31 - T]) + int(b[31 - T]) + int(c[31 - T]);       \
  __syncwarp();

__device__ __noinline__ int fetch(const int* p, int i) { return p[i]; }

OVERRUN(store_past) { ARRAYS(int, 32) *(volatile int*)&b[T + wrong] = 1; }
OVERRUN(load_before) { ARRAYS(int, 32) out[T] = b[T - wrong]; }
OVERRUN(atomic_past) { ARRAYS(int, 32) atomicAdd(&b[T + wrong], 1); }
OVERRUN(swizzled) { ARRAYS(int, 32) out[T] = *(int*)(size_t(b + T + 32 * wrong) ^ 16); }
OVERRUN(rounded_up) { ARRAYS(int, 64) out[T] = ((int*)(size_t(b + one) + 127 & ~127))[T + wrong]; }
OVERRUN(through_a_call) { ARRAYS(int, 32) out[T] = fetch(b, T + wrong) + fetch(out, 32 + T); }
OVERRUN(rebased) { ARRAYS(int, 32) out[T] = b[(a + T * one + wrong) - a]; }
OVERRUN(chosen_by_lane) { ARRAYS(int, 32) out[T] = (T & one ? a : b)[T + wrong]; }
OVERRUN(shared_or_global) { ARRAYS(int, 32) out[T] = (T & one ? b : out + 32)[T + wrong * T % 2]; }
OVERRUN(prefetched) {
  ARRAYS(int, 64)
  int next = b[T], sum = 0;
#pragma unroll 1
  for (int i = 1; i <= 2 * one + wrong; ++i) {
    sum += next;
    next = ((volatile int*)b)[(32 * i + T) % 96];
  }
  out[T] = sum;
}
OVERRUN(double_buffer) {
  ARRAYS(int, 32)
  int *from = a, *to = b;
#pragma unroll 1
  for (int i = 0; i < 3 * one; ++i) {
    to[T] = from[31 - T + (i == 2) * wrong];
    __syncwarp();
    int* other = from;
    from = to, to = other;
  }
  out[T] = from[T];
}
OVERRUN(into_dynamic) {
  extern __shared__ int rest[];
  __shared__ int first[32];
  first[T] = rest[T] = T;
  __syncwarp();
  out[T] = first[T + wrong] + rest[31 - T];
}
OVERRUN(out_of_dynamic) {
  extern __shared__ int rest[];
  __shared__ int first[32];
  first[T] = rest[T] = T;
  __syncwarp();
  out[T] = first[31 - T] + rest[T - wrong];
}
OVERRUN(copied) {
  ARRAYS(int, 32)
  __pipeline_memcpy_async(&b[T + wrong], &out[T], 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
}
OVERRUN(matrix_rows) {
  ARRAYS(int, 32)
  unsigned row = __cvta_generic_to_shared(b + 4 * (T + wrong)), value;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(value) : "r"(row));
  out[T] = value;
}
OVERRUN(matrix_in_memory) {
  using namespace nvcuda::wmma;
  ARRAYS(float, 256)
  fragment<accumulator, 16, 16, 16, float> sums;
  load_matrix_sync(sums, b + 8 * wrong, 16, mem_row_major);
  store_matrix_sync((float*)out, sums, 16, mem_row_major);
}
OVERRUN(local_arrays) {
  int a[8], b[8], c[8];
  for (int i = 0; i < 8; ++i) a[i] = b[i] = c[i] = out[32 + i];
  b[T % 8 + wrong] = 1;
  out[T] = a[T % 8] + b[7 - T % 8] + c[T % 8];
}
OVERRUN(local_members) {
  struct { int x[4], y[4]; } s[2];
  int after[4];
  for (int i = 0; i < 4; ++i)
    s[0].x[i] = s[0].y[i] = s[1].x[i] = s[1].y[i] = after[i] = out[32 + i];
  out[T] = fetch(s[1].y, -12 * one) + fetch(s[0].x, 15 + wrong) + fetch(after + 4, -one);
}

WRAP(unsigned_product) {
  unsigned row = n + T;
  wrong ? (void)(big[row * n] = 1) : (void)(*(volatile char*)&big[size_t(row) * n] = 1);
}
WRAP(signed_product) { (big + (1ull << 32))[int(n / 2 - 32 + wrong + T) * int(n)] = 1; }
WRAP(running_offset) {
  unsigned at = T;
#pragma unroll 1
  for (int i = 0; i < 4 + wrong; ++i, at += n << 14) big[at] = 1;
}
WRAP(joined_by_or) { big[(n - 1 + wrong) << 16 | T] = 1; }
WRAP(packed) { big[((n - 1 + wrong) * n + T * 8) / 8] = 1; }
WRAP(narrowed) {
  long long at = (long long)(n - 1 + wrong) * n + T;
  asm volatile("" : "+l"(at));
  big[unsigned(at)] = 1;
}
WRAP(narrowed_to_int) {
  long long at = (long long)(n / 2 - 1 + wrong) * n + T;
  asm volatile("" : "+l"(at));
  (big + (1ull << 32))[int(at)] = 1;
}
WRAP(short_counter) {
#pragma unroll 1
  for (unsigned short at = 30000 + T, end = n + 464 + 1000 * wrong + T; at != end; at += 1000)
    big[at] = 1;
}
__device__ __noinline__ void mark(char* big, unsigned at) { big[at] = 1; }
WRAP(passed_on) { mark(big, (n - 1 + wrong) * n + T); }

// These wrap on purpose, or not at all.
extern "C" __global__ void meant(char* big, int minus, unsigned n) {
  unsigned hash = (n + T) * (n + 77) * 40503u, state = T;
  volatile char* table = big;
  table[hash % 1000] + table[hash % 7] + table[hash % n] + table[hash >> 20] + table[hash & 1023];
  table[n + hash % 7] + table[hash % 19 + T] + table[int(hash) % 7 + n] + table[hash % 3 * n];
  table[hash % (n + 1) + hash / (n + 1) % 64] + table[int(hash) % 1000 + 1000];
  table[(unsigned long long)hash * n >> 32] + table[(unsigned short)hash];
  table[T + n * 1024 + minus];
  table[(T - n) * n + n * n] + table[unsigned(T * minus) + (n << 14) * 3];
  for (int i = 0; i < n / 8192; ++i) table[(state = state * 1664525u + 1013904223u) % 12345];
  for (int i = minus + T; i < 64; i += n * 64)
    if (i >= 0) table[i];
  if (T > 32) table[n * n + T];
}
