// C = A * B^T with A (M, K), B (N, K) and f32 C, by TMA and wgmma.
// Two warpgroups make a 128x24 tile, and one lane of a ninth warp feeds them. The test defines:
//   TYPE "f16" or "bf16"; SWIZZLE 0, 32, 64 or 128; PENDING, the wgmma groups left in flight;
//   RELEASERS, the threads of a warpgroup that release a stage (1 or 4).
struct __align__(64) TensorMap { unsigned long long opaque[16]; };
constexpr int ROWS = 128, COLUMNS = 24, STAGES = 3;
// Unswizzled, a box is one 16-byte column of core matrices, and a stage holds two of them.
constexpr int BOX_BYTES = SWIZZLE ? SWIZZLE : 16, BOXES = SWIZZLE ? 1 : 2;
constexpr int ROW_BYTES = BOX_BYTES * BOXES, DEPTH = ROW_BYTES / 2;
constexpr int A_BYTES = ROWS * ROW_BYTES, B_BYTES = COLUMNS * ROW_BYTES;
constexpr int STAGE_BYTES = A_BYTES + 32 * ROW_BYTES;
extern __shared__ __align__(1024) unsigned char smem[];

__device__ __forceinline__ void wait(unsigned barrier, unsigned parity) {
  for (unsigned done, tries = 0;; ++tries) {
    asm volatile("{\n.reg .pred p;\nmbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                 "selp.u32 %0, 1, 0, p;\n}" : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
    if (done) return;
    if (tries > 1 << 20) __trap();
  }
}

__device__ __forceinline__ void load(unsigned to, const TensorMap& map, int x, int y, unsigned at) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(at) : "memory");
}

__device__ __forceinline__ unsigned long long descriptor(unsigned address, int box_rows) {
  constexpr unsigned long long MODE = SWIZZLE == 128 ? 1 : SWIZZLE == 64 ? 2 : SWIZZLE ? 3 : 0;
  const unsigned long long leading = SWIZZLE ? 1 : box_rows, stride = 8 * BOX_BYTES / 16;
  return (address & 0x3FFFF) >> 4 | leading << 16 | stride << 32 | MODE << 62;
}

extern "C" __global__ void __launch_bounds__(288)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* c, int n,
         int k) {
  __shared__ unsigned long long barriers[2 * STAGES];
  const unsigned base = __cvta_generic_to_shared(smem);
  const unsigned full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
  const int thread = threadIdx.x, steps = k / DEPTH;
  if (thread == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(full + 8 * stage));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty + 8 * stage),
                   "r"(2 * RELEASERS));
    }
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async;" ::: "memory");
  }
  __syncthreads();
  if (thread == 256) {
    for (int step = 0; step < steps; ++step) {
      const unsigned stage = step % STAGES, to = base + stage * STAGE_BYTES, at = full + 8 * stage;
      wait(empty + 8 * stage, step / STAGES & 1 ^ 1);
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at),
                   "r"(A_BYTES + B_BYTES) : "memory");
      for (int box = 0; box < BOXES; ++box) {
        load(to + box * A_BYTES / 2, a, step * DEPTH + 8 * box, blockIdx.x * ROWS, at);
        load(to + A_BYTES + box * B_BYTES / 2, b, step * DEPTH + 8 * box, blockIdx.y * COLUMNS, at);
      }
    }
  } else if (thread < 256) {
    auto release = [&](int step) {
      if (step >= 0 && thread % (128 / RELEASERS) == 0)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty + 8 * (step % STAGES))
                     : "memory");
    };
    float d[COLUMNS / 2];
    for (int step = 0; step < steps; ++step) {
      const unsigned tile = base + step % STAGES * STAGE_BYTES;
      wait(full + 8 * (step % STAGES), step / STAGES & 1);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int offset = 0; offset < ROW_BYTES; offset += 32)
        asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %14, 0;\n"
                     "wgmma.mma_async.sync.aligned.m64n24k16.f32." TYPE "." TYPE
                     " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11}, %12, %13, p, 1, 1, 0, 0;\n}"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]),
                       "+f"(d[6]), "+f"(d[7]), "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11])
                     : "l"(descriptor(tile + thread / 128 * 64 * BOX_BYTES + offset, ROWS)),
                       "l"(descriptor(tile + A_BYTES + offset, COLUMNS)), "r"(step + offset));
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
      release(step - PENDING);
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; ++i) {
      asm volatile("" : "+f"(d[i])::"memory");
      const int row = blockIdx.x * ROWS + thread / 32 * 16 + i / 2 % 2 * 8 + thread % 32 / 4;
      c[row * n + blockIdx.y * COLUMNS + i / 4 * 8 + thread % 4 * 2 + i % 2] = d[i];
    }
  }
  __syncthreads();
}
