// C = A * B^T with f16 A (M, K) and B (16, K), and f32 C. A block makes 64 rows of C.
// Each block of a pair loads its own A, and multicasts half of B to both.
// The first warpgroup loads, and the second multiplies.
struct __align__(64) TensorMap { unsigned long long opaque[16]; };
constexpr int STAGES = 2, DEPTH = 16, A_BYTES = 64 * 32, B_BYTES = 16 * 32;
constexpr int STAGE_BYTES = A_BYTES + B_BYTES, RELEASING_BLOCKS = 2;
extern __shared__ __align__(1024) unsigned char smem[];

__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release.aligned;\n"
               "barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

__device__ __forceinline__ void wait(unsigned barrier, unsigned parity) {
  for (unsigned done = 0; !done;)
    asm volatile("{\n.reg .pred p;\n"
                 "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;\n"
                 "selp.u32 %0, 1, 0, p;\n}" : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
}

__device__ __forceinline__ void release(unsigned barrier, unsigned rank) {
  asm volatile("{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
               "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [remote];\n}"
               ::"r"(barrier), "r"(rank) : "memory");
}

__device__ __forceinline__ unsigned long long descriptor(unsigned address) {
  return (address & 0x3FFFF) >> 4 | 1ull << 16 | 16ull << 32 | 3ull << 62;
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(256, 2)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* c, int k) {
  __shared__ unsigned long long barriers[2 * STAGES];
  const unsigned base = __cvta_generic_to_shared(smem), rank = __clusterRelativeBlockRank();
  const unsigned full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
  const int thread = threadIdx.x % 128, steps = k / DEPTH;
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(full + 8 * stage));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty + 8 * stage),
                   "r"(RELEASING_BLOCKS));
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  sync_cluster();  // start
  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    for (int step = 0; thread == 0 && step < steps; ++step) {
      const unsigned stage = step % STAGES, to = base + stage * STAGE_BYTES, at = full + 8 * stage;
      const unsigned short mask = 3;
      wait(empty + 8 * stage, step / STAGES & 1 ^ 1);
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at),
                   "r"(STAGE_BYTES) : "memory");
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                   "[%0], [%1, {%2, %3}], [%4];"
                   ::"r"(to), "l"(&a), "r"(step * DEPTH), "r"(blockIdx.x * 64), "r"(at) : "memory");
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                   ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
                   ::"r"(to + A_BYTES + rank * B_BYTES / 2), "l"(&b), "r"(step * DEPTH),
                     "r"(rank * 8), "r"(at), "h"(mask) : "memory");
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
    float d[8];
    for (int step = 0; step < steps; ++step) {
      const unsigned stage = step % STAGES, tile = base + stage * STAGE_BYTES;
      wait(full + 8 * stage, step / STAGES & 1);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %10, 0;\n"
                   "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 "
                   "{%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, p, 1, 1, 0, 0;\n}"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]),
                     "+f"(d[6]), "+f"(d[7])
                   : "l"(descriptor(tile)), "l"(descriptor(tile + A_BYTES)), "r"(step));
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      if (thread < 2) release(empty + 8 * stage, thread);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      asm volatile("" : "+f"(d[i])::"memory");
      const int row = blockIdx.x * 64 + thread / 32 * 16 + i / 2 % 2 * 8 + thread % 32 / 4;
      c[row * 16 + i / 4 * 8 + thread % 4 * 2 + i % 2] = d[i];
    }
  }
  sync_cluster();  // end
}
