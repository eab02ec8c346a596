extern "C" __global__ void smooth(float* out, const float* in, int n) {
  __shared__ float tile[128 + 2];  // Each output is the mean of three inputs.
  int t = threadIdx.x, i = 128 * blockIdx.x + t;
  tile[t] = i < n ? in[i] : 0;
  if (t < 2) tile[128 + t] = blockIdx.x + 1 < gridDim.x ? in[i + 128] : 0;
  __syncthreads();
  if (i < n) {
    out[i] = (tile[t] + tile[t + 1] + tile[t + 2]) / 3;
  }
}
