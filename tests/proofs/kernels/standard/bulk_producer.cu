// Sums of squares by column. The last warp feeds two consumer warps with the block's share of tiles.
constexpr int WIDTH = 64, STAGES = 2;
typedef unsigned long long barrier_t;

__device__ __forceinline__ unsigned smem(const void* p) { return __cvta_generic_to_shared(p); }
__device__ __forceinline__ void bar_init(barrier_t* bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(smem(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void bar_wait(barrier_t* bar, int parity) {
  unsigned done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                 "  selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(smem(bar)), "r"(parity) : "memory");
  } while (!done);
}
__device__ __forceinline__ void fetch(float* dst, const float* src, barrier_t* bar) {
  constexpr int BYTES = WIDTH * sizeof(float);
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(smem(bar)), "n"(BYTES) : "memory");
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(smem(dst)), "l"(src), "n"(BYTES), "r"(smem(bar)) : "memory");
}

extern "C" __global__ void squares(float* out, const float* in, int tiles) {
  __shared__ __align__(128) float ring[STAGES][WIDTH];
  __shared__ barrier_t full[STAGES], empty[STAGES];
  const int t = threadIdx.x, trips = (tiles + gridDim.x - 1 - blockIdx.x) / gridDim.x;
  if (t == 0) {
    for (int s = 0; s < STAGES; ++s) bar_init(&full[s], 1), bar_init(&empty[s], WIDTH);
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  __syncthreads();
  if (t == WIDTH) {
    for (int i = 0; i < trips; ++i) {
      int s = i % STAGES;
      if (i >= STAGES) bar_wait(&empty[s], (i / STAGES - 1) & 1);
      fetch(ring[s], in + (size_t)(blockIdx.x + i * gridDim.x) * WIDTH, &full[s]);
    }
  } else if (t < WIDTH) {
    auto take = [&](int i) {
      int s = i % STAGES;
      bar_wait(&full[s], i / STAGES & 1);
      float v = ring[s][t];
      asm volatile("fence.proxy.async;" ::: "memory");  // TMA refills the stage.
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(smem(&empty[s])) : "memory");
      return v * v;
    };
#if BUG
    float sum = take(0);
    for (int i = 1; i < trips; ++i) sum += take(i);
#else
    float sum = 0.f;
    for (int i = 0; i < trips; ++i) sum += take(i);
#endif
    out[blockIdx.x * WIDTH + t] = sum;
  }
}
