// C = A * B with A (M, K) and C (M, N), by cp.async, ldmatrix and mma.sync.
// A block of four warps makes a 32x32 tile. The test defines:
//   TYPE "f16" or "bf16"; COPY_BYTES 4, 8 or 16; B_IS_KN, for B as (K, N) instead of (N, K).
typedef unsigned short u16;
constexpr int TILE = 32, PITCH = 40, STAGES = 3, STAGE_BYTES = 2 * TILE * PITCH * 2;
extern __shared__ __align__(1024) unsigned char smem[];

__device__ __forceinline__ void copy_tile(unsigned to, const u16* from, int pitch) {
  constexpr int PER_COPY = COPY_BYTES / 2, PER_ROW = TILE / PER_COPY;
  for (int i = threadIdx.x; i < TILE * PER_ROW; i += blockDim.x) {
    int row = i / PER_ROW, column = i % PER_ROW * PER_COPY;
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to + 2 * (row * PITCH + column)),
                 "l"(from + (long long)row * pitch + column), "n"(COPY_BYTES));
  }
}

extern "C" __global__ void __launch_bounds__(128)
    gemm(const u16* a, const u16* b, u16* c, int n, int k) {
  const unsigned base = __cvta_generic_to_shared(smem);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, steps = k / TILE;
  const int row0 = blockIdx.x * TILE, column0 = blockIdx.y * TILE;
  auto fetch = [&](int step) {
    if (step < steps) {
      unsigned to = base + step % STAGES * STAGE_BYTES;
      copy_tile(to, a + row0 * k + step * TILE, k);
      if (B_IS_KN) copy_tile(to + STAGE_BYTES / 2, b + step * TILE * n + column0, n);
      else copy_tile(to + STAGE_BYTES / 2, b + column0 * k + step * TILE, k);
    }
    asm volatile("cp.async.commit_group;");
  };
  float sum[2][4] = {};
  for (int step = 0; step < STAGES - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    fetch(step + STAGES - 1);
    const unsigned tile_a = base + step % STAGES * STAGE_BYTES, tile_b = tile_a + STAGE_BYTES / 2;
#pragma unroll
    for (int depth = 0; depth < TILE; depth += 16) {
      unsigned x[4], y[2];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                   : "r"(tile_a + 2 * ((warp / 2 * 16 + lane % 16) * PITCH + depth + lane / 16 * 8)));
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const int column = warp % 2 * 16 + 8 * j;
        if (B_IS_KN)
          asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                       : "=r"(y[0]), "=r"(y[1])
                       : "r"(tile_b + 2 * ((depth + lane) * PITCH + column)));
        else
          for (int half = 0; half < 2; ++half)
            asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                         : "=r"(y[half])
                         : "r"(tile_b + 2 * ((column + lane) * PITCH + depth + 8 * half)));
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sum[j][0]), "+f"(sum[j][1]), "+f"(sum[j][2]), "+f"(sum[j][3])
                     : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    unsigned pair;
    asm("cvt.rn." TYPE "x2.f32 %0, %1, %2;"
        : "=r"(pair) : "f"(sum[i / 2][i % 2 * 2 + 1]), "f"(sum[i / 2][i % 2 * 2]));
    const int row = row0 + warp / 2 * 16 + i % 2 * 8 + lane / 4;
    *(unsigned*)(c + row * n + column0 + warp % 2 * 16 + i / 2 * 8 + lane % 4 * 2) = pair;
  }
}
