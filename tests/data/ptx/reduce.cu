// Reduces each row of a 16-bit matrix, two rows to a block and two warps to a row.
// The test defines TYPE "f16" or "bf16", the instruction COMBINE, and its IDENTITY.
typedef unsigned short u16;

__device__ __forceinline__ float combine(float a, float b) {
  asm(COMBINE " %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ __forceinline__ float widen(u16 bits) {
  float value;
  asm("cvt.f32." TYPE " %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

extern "C" __global__ void reduce(const uint4* __restrict__ in, u16* out, int rows, int columns) {
  __shared__ float partial[2][2];
  const int row = blockIdx.x * 2 + threadIdx.y, lane = threadIdx.x % 32;
  float value = IDENTITY;
  if (row < rows)
    for (int i = threadIdx.x; i < columns / 8; i += 64) {
      const uint4 vector = in[(long long)row * (columns / 8) + i];
      const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
      for (unsigned word : words)
        value = combine(value, combine(widen(word), widen(word >> 16)));
    }
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  if (lane == 0) partial[threadIdx.y][threadIdx.x / 32] = value;
  __syncthreads();
  if (row >= rows || threadIdx.x) return;
  asm("cvt.rn." TYPE ".f32 %0, %1;"
      : "=h"(out[row]) : "f"(combine(partial[threadIdx.y][0], partial[threadIdx.y][1])));
}
