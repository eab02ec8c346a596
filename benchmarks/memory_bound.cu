// Kernels that do little but touch memory, where the checks of a trace cost the most.
#define KERNEL extern "C" __global__ void

KERNEL saxpy(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += 2 * x[i];
}

KERNEL copy(const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = x[i];
}

// A matrix of 256 columns, by blocks of 256 threads.
KERNEL transpose(const float* x, float* y, int n) {
  __shared__ float tile[32][33];
  int lane = threadIdx.x % 32, row = blockIdx.x / 8 * 32, column = blockIdx.x % 8 * 32;
  for (int i = threadIdx.x / 32; i < 32; i += 8) tile[i][lane] = x[(row + i) * 256 + column + lane];
  __syncthreads();
  for (int i = threadIdx.x / 32; i < 32; i += 8)
    y[(column + i) * (n / 256) + row + lane] = tile[lane][i];
}

// A warp for each row. The exponentials are stored, and then divided in place.
KERNEL softmax(const float* x, float* y, int n) {
  int width = n / gridDim.x, start = blockIdx.x * width;
  float top = -1e30f, sum = 0;
  for (int i = threadIdx.x; i < width; i += 32) top = fmaxf(top, x[start + i]);
  for (int d = 16; d; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
  for (int i = threadIdx.x; i < width; i += 32) sum += y[start + i] = __expf(x[start + i] - top);
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  for (int i = threadIdx.x; i < width; i += 32) y[start + i] /= sum;
}

KERNEL histogram(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd((int*)y + int(x[i] * 255), 1);
}

// Threads share bytes of global memory, so the race detector must order every access.
KERNEL reverse(const float* x, float* y, int n) {
  for (int start = blockIdx.x * 256; start < n; start += gridDim.x * 256) {
    float value = y[start + 255 - threadIdx.x] + x[start + threadIdx.x];
    __syncthreads();
    y[start + threadIdx.x] = value;
  }
}

// A tree in shared memory, by blocks of 256 threads.
KERNEL reduce(const float* x, float* y, int n) {
  __shared__ float sums[256];
  sums[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
  for (int d = 128; d; d /= 2) {
    __syncthreads();
    if (threadIdx.x < d) sums[threadIdx.x] += sums[threadIdx.x + d];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = sums[0];
}

// The square of a 256x256 matrix, with a thread for each element of a 32x32 tile.
KERNEL tiled_gemm(const float* x, float* y, int n) {
  __shared__ float left[32][32], right[32][32];
  int i = threadIdx.x / 32, j = threadIdx.x % 32;
  int row = blockIdx.x / 8 * 32 + i, column = blockIdx.x % 8 * 32 + j;
  float sum = 0;
  for (int start = 0; start < 256; start += 32) {
    left[i][j] = x[row * 256 + start + j];
    right[i][j] = x[(start + i) * 256 + column];
    __syncthreads();
    for (int k = 0; k < 32; ++k) sum += left[i][k] * right[k][j];
    __syncthreads();
  }
  y[row * 256 + column] = sum;
}
