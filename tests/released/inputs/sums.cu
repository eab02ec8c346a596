extern "C" __global__ void sums(float* out) {
  __shared__ float rows[32][4];
  for (int i = 0; i < 4; ++i) (&rows[0][0])[32 * i + threadIdx.x] = i;
  __syncthreads();
  float* row = rows[threadIdx.x];
  out[threadIdx.x] = row[0] + row[1] + row[2] + row[3] + rows[threadIdx.x % 2 * 8][0];
}
