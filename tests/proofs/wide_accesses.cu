// Each kernel is right until WRONG moves one of its accesses, and then only at large sizes.
extern "C" __global__ void wide(float* x, int n) {
  int i = 32 * blockIdx.x + threadIdx.x;
  float* at = x + 8 * i + (WRONG == 1 && i == 5000 ? 4 : 0);
  if (8 * i + (WRONG == 2 && n > 70000 ? 1 : 8) <= n - 4)
    asm volatile("st.global.v8.f32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1};" ::"l"(at), "f"(1.f));
}

extern "C" __global__ void zeros(float* x, int n) {
  __shared__ __align__(8) float tile[32];
  unsigned at = __cvta_generic_to_shared(tile);
  long long bytes = n == 77777 ? (WRONG == 1 ? 124 : WRONG == 2 ? 136 : 64) : 128;
  tile[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("st.bulk.shared::cta [%0], %1, 0;" ::"r"(at), "l"(bytes));
  __syncthreads();
  if (blockIdx.x == 0) x[threadIdx.x] = tile[threadIdx.x];
}

extern "C" __global__ void bytes(float* x, int n) {
  __shared__ uint4 rows[16];
  unsigned a, b, row = threadIdx.x + (WRONG == 2 && n == 77777);
  if (threadIdx.x < 16) rows[threadIdx.x] = {};
  __syncthreads();
  asm volatile("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%0, %1}, [%2];"
               : "=r"(a), "=r"(b)
               : "r"(unsigned(__cvta_generic_to_shared(rows + row))));
  if (blockIdx.x == 0) x[threadIdx.x] = a + b;
}

// The stolen block's index is outside the array only in a large grid.
extern "C" __global__ void steals(float* x, int n) {
  __shared__ uint4 response;
  __shared__ unsigned long long barrier;
  if (threadIdx.x) return;
  unsigned stolen = 0;
  asm volatile(
      "{ .reg .pred p; .reg .b128 r; mbarrier.init.shared.b64 [%2], 1;"
      "mbarrier.arrive.expect_tx.shared.b64 _, [%2], 16;"
      "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128"
      " [%1], [%2];"
      "wait: mbarrier.try_wait.parity.shared.b64 p, [%2], 0; @!p bra wait;"
      "ld.shared.b128 r, [%1]; clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r;"
      "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %0, r; }"
      : "+r"(stolen)
      : "r"(unsigned(__cvta_generic_to_shared(&response))),
        "r"(unsigned(__cvta_generic_to_shared(&barrier)))
      : "memory");
  x[stolen == 301 ? n : blockIdx.x] = 1;
}
