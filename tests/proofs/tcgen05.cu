// A ring of operands and accumulators. With BUG, one address is wrong once n is large.
__device__ void wait(unsigned bar, int parity) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
               "@!p bra again;}" ::"r"(bar), "r"(parity) : "memory");
}

__global__ void ring(float* out, int n) {
  extern __shared__ __align__(1024) unsigned smem[];
  // Two stages of 4 KB, after the mbarrier and the address of tensor memory.
  unsigned bar = __cvta_generic_to_shared(smem), t = threadIdx.x;
  for (int i = t; i < 2048; i += 128) smem[256 + i] = 0;
  asm volatile("fence.proxy.async;" ::: "memory");
  if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(bar) : "memory");
  if (t < 32)
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 64;" ::"r"(bar + 8)
                 : "memory");
  __syncthreads();
  unsigned tmem = smem[2], late = n > 777;
#pragma unroll 1
  for (int i = 0; i < n % 5; ++i) {
    unsigned d = tmem + 32 * (i % 2), stage = bar + 1024 + 4096 * (i % 2), value;
    unsigned long long tile = 0x401000080000ull;  // No swizzle, LBO 128 and SBO 256.
    tile |= (stage + 16 * late * (BUG == 1)) >> 4 & 0x3fff;
    if (t == 0) {
      // M is 128, and N is 32.
      asm volatile("tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %1, 0x08080010, 0;"
                   "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%2];"
                   ::"r"(d + (BUG == 2) * late * (i % 2)), "l"(tile), "r"(bar) : "memory");
    }
    wait(bar, i % 2);
    unsigned quarter = t / 32 >> (BUG == 3) * late, column = 31 + (BUG == 4) * late * (i % 2);
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];"
                 "tcgen05.wait::ld.sync.aligned;"
                 : "=r"(value) : "r"((BUG == 5 ? 32 * (i % 2) : d) + (quarter << 21) + column) : "memory");
    out[t] = __uint_as_float(value);
    __syncthreads();
  }
  __syncthreads();
  if (t < 32) asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 64;" ::"r"(tmem));
}
