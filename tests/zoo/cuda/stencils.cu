// Neighbourhoods, with zeros beyond the edges.

__constant__ float weights[3][3];

__global__ void convolve(const float* in, float* out, int rows, int columns) {
  __shared__ float tile[10][18];
  int top = 8 * blockIdx.y, left = 16 * blockIdx.x;
  for (int i = 16 * threadIdx.y + threadIdx.x; i < 10 * 18; i += 128) {
    int y = top + i / 18 - 1, x = left + i % 18 - 1;
    tile[i / 18][i % 18] = 0 <= y && y < rows && 0 <= x && x < columns ? in[y * columns + x] : 0;
  }
  __syncthreads();
  int y = top + threadIdx.y, x = left + threadIdx.x;
  if (y >= rows || x >= columns) return;
  float sum = 0;
  for (int i = 0; i < 3; ++i)
    for (int j = 0; j < 3; ++j) sum += weights[i][j] * tile[threadIdx.y + i][threadIdx.x + j];
  out[y * columns + x] = sum;
}

// One block of 8x4x4 threads.
__global__ void laplace(const double* in, double* out) {
  __shared__ double cube[4][4][8];
  int x = threadIdx.x, y = threadIdx.y, z = threadIdx.z, at = (4 * z + y) * 8 + x;
  cube[z][y][x] = in[at];
  __syncthreads();
  double sum = -6 * cube[z][y][x];
  if (x > 0) sum += cube[z][y][x - 1];
  if (x < 7) sum += cube[z][y][x + 1];
  if (y > 0) sum += cube[z][y - 1][x];
  if (y < 3) sum += cube[z][y + 1][x];
  if (z > 0) sum += cube[z - 1][y][x];
  if (z < 3) sum += cube[z + 1][y][x];
  out[at] = sum;
}

__device__ __noinline__ void insertion_sort(float* values, int count) {
  for (int i = 1; i < count; ++i) {
    float held = values[i];
    int j = i;
    for (; j > 0 && values[j - 1] > held; --j) values[j] = values[j - 1];
    values[j] = held;
  }
}

__global__ void median(const float* in, float* out, int n) {
  int i = blockDim.x * blockIdx.x + threadIdx.x;
  if (i >= n) return;
  float window[5];
  for (int j = -2; j <= 2; ++j) window[j + 2] = 0 <= i + j && i + j < n ? in[i + j] : 0;
  insertion_sort(window, 5);
  out[i] = window[2];
}
