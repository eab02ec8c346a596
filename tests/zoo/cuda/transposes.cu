// Each block of 32x8 threads moves a 32x32 tile of a matrix with any number of rows and columns.

__global__ void naive(const float* in, float* out, int rows, int columns) {
  int x = 32 * blockIdx.x + threadIdx.x;
  for (int y = 32 * blockIdx.y + threadIdx.y; y < min(rows, 32 * (blockIdx.y + 1)); y += 8)
    if (x < columns) out[x * rows + y] = in[y * columns + x];
}

template <typename Index>
__device__ void through_tile(const float* in, float* out, int rows, int columns, Index index) {
  __shared__ float tile[32 * 33];
  int left = 32 * blockIdx.x, top = 32 * blockIdx.y, x = threadIdx.x;
  for (int y = threadIdx.y; y < 32; y += 8)
    if (top + y < rows && left + x < columns) tile[index(y, x)] = in[(top + y) * columns + left + x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8)
    if (left + y < columns && top + x < rows) out[(left + y) * rows + top + x] = tile[index(x, y)];
}

__global__ void dense(const float* in, float* out, int rows, int columns) {
  through_tile(in, out, rows, columns, [](int r, int c) { return 32 * r + c; });
}

__global__ void padded(const float* in, float* out, int rows, int columns) {
  through_tile(in, out, rows, columns, [](int r, int c) { return 33 * r + c; });
}

__global__ void swizzled(const float* in, float* out, int rows, int columns) {
  through_tile(in, out, rows, columns, [](int r, int c) { return 32 * r + (c ^ r); });
}
