// A block-scaled gemm for sm_100a, kept short: it has no TMA, no pipeline and no ragged edges.
//
//   D(M, N) = (A * scale_a)(M, K) * (B * scale_b)(N, K)^T
//
// A and B are e4m3, each 32 elements along K have a scale in e8m0, and D is f32. All are row-major,
// and M, N and K are multiples of 128. A block of 128 threads computes 128 x 128 of D.
//
// With FENCE_PROXY set to 0, the tensor core may read shared memory before the stores land there.
#ifndef FENCE_PROXY
#define FENCE_PROXY 1
#endif

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr int TILE = 128, MMA_K = 32;
// Tensor memory: the accumulator, then 4 columns for each operand's scales.
constexpr int SCALE_A_COLUMN = TILE, SCALE_B_COLUMN = TILE + 4, COLUMNS = 256;
// N >> 3, scales in e8m0, and M >> 4. Zeros elsewhere say e4m3 and K-major.
constexpr u32 INSTRUCTION = TILE >> 3 << 17 | 1 << 23 | TILE >> 4 << 24;

struct Operand {
  alignas(1024) uint4 tile[TILE][8];  // Rows of 128 bytes, with the 128-byte swizzle.
  u32 scales[32][4];                  // Row r has its four scales in word [r % 32][r / 32].
};

__device__ u32 shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// `sbo` is the distance in bytes between groups of 8 rows. Mode 2 is the 128-byte swizzle.
__device__ u64 descriptor(const void* start, u64 sbo, u64 mode) {
  return (shared(start) & 0x3ffff) >> 4 | sbo >> 4 << 32 | 1ull << 46 | mode << 61;
}

// Copies 128 x 128 elements and their scales, which start at `row` and `k0`, to shared memory.
__device__ void load(Operand& to, const u8* matrix, const u8* scales, u64 row, int k0, int k) {
  const int t = threadIdx.x;
  for (int r = t / 8; r < TILE; r += 16) {
    to.tile[r][t % 8 ^ r % 8] = reinterpret_cast<const uint4*>(matrix + (row + r) * k + k0)[t % 8];
  }
  const int r = t / 4 + 32 * (t % 4);
  to.scales[t / 4][t % 4] = *reinterpret_cast<const u32*>(scales + ((row + r) * k + k0) / 32);
}

// Each of the 32 rows of 16 bytes goes to one lane in every quarter of tensor memory.
__device__ void copy_scales(u32 tmem, const Operand& from) {
  asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;"
               :: "r"(tmem), "l"(descriptor(from.scales, 128, 0)) : "memory");
}

// Step `k` takes 32 bytes of each row, and byte `k` of each cell of scales.
__device__ void mma(u32 tmem, const Operand& a, const Operand& b, u32 k, bool accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %6, 0;\n"
               "tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale [%0], %1, %2, %3, [%4], [%5], p; }"
               :: "r"(tmem), "l"(descriptor(&a.tile[0][2 * k], 1024, 2)),
                  "l"(descriptor(&b.tile[0][2 * k], 1024, 2)), "r"(INSTRUCTION | k << 29 | k << 4),
                  "r"(tmem + SCALE_A_COLUMN), "r"(tmem + SCALE_B_COLUMN), "r"(int(accumulate))
               : "memory");
}

// A barrier that orders tcgen05 operations too.
__device__ void sync_block() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  __syncthreads();
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

__global__ void mxfp8_gemm(float* d, const u8* a, const u8* b, const u8* scale_a, const u8* scale_b,
                           int n, int k) {
  __shared__ Operand a_tile, b_tile;
  __shared__ u64 done;
  __shared__ u32 allocation;
  const int warp = threadIdx.x / 32;
  const u64 top = TILE * blockIdx.y, left = TILE * blockIdx.x;

  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(shared(&done)) : "memory");
  }
  __syncwarp();
  if (warp == 0) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                 :: "r"(shared(&allocation)), "n"(COLUMNS) : "memory");
    asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
  }
  sync_block();
  const u32 tmem = allocation;

  for (int k0 = 0; k0 < k; k0 += TILE) {
    load(a_tile, a, scale_a, top, k0, k);
    load(b_tile, b, scale_b, left, k0, k);
    // tcgen05.cp and .mma read through the async proxy.
    if (FENCE_PROXY) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    sync_block();
    if (threadIdx.x == 0) {
      copy_scales(tmem + SCALE_A_COLUMN, a_tile);
      copy_scales(tmem + SCALE_B_COLUMN, b_tile);
      for (int step = 0; step < TILE / MMA_K; ++step) mma(tmem, a_tile, b_tile, step, k0 || step);
      asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                   :: "r"(shared(&done)) : "memory");
    }
    // Everyone waits for the MMAs, since the next loads overwrite their operands.
    asm volatile("{ .reg .pred p;\n"
                 "RETRY: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                 "@!p bra RETRY; }"
                 :: "r"(shared(&done)), "r"(k0 / TILE % 2) : "memory");
  }

  // Row r of the accumulator is in lane r, and a warp reaches only its own 32 lanes.
  sync_block();
  for (int column = 0; column < TILE; column += 4) {
    float4 x;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x4.b32 {%0, %1, %2, %3}, [%4];\n"
                 "tcgen05.wait::ld.sync.aligned;"
                 : "=f"(x.x), "=f"(x.y), "=f"(x.z), "=f"(x.w)
                 : "r"(tmem + (32 * warp << 16) + column) : "memory");
    *reinterpret_cast<float4*>(d + (top + threadIdx.x) * n + left + column) = x;
  }
  sync_block();
  if (warp == 0) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" :: "r"(tmem), "n"(COLUMNS));
  }
}
