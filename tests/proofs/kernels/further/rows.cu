// Kernels that work along the rows of a matrix. With BUG set, each has the fault that it names.

__device__ __forceinline__ float warp_sum(float v) {
  for (int d = 16; d > 0; d >>= 1) v += __shfl_xor_sync(0xffffffffu, v, d);
  return v;
}

// BUG: the partial sums are reused before every warp has read them.
extern "C" __global__ void layer_norm(float* y, const float* x, const float* gain, int cols) {
  __shared__ float partial[4];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  x += (size_t)blockIdx.x * cols, y += (size_t)blockIdx.x * cols;
  float stats[2];
#pragma unroll
  for (int pass = 0; pass < 2; ++pass) {
    float sum = 0;
    for (int c = threadIdx.x; c < cols; c += blockDim.x)
      sum += pass ? (x[c] - stats[0]) * (x[c] - stats[0]) : x[c];
    sum = warp_sum(sum);
    if (lane == 0) partial[warp] = sum;
    __syncthreads();
    stats[pass] = warp_sum(lane < 4 ? partial[lane] : 0.f) / cols;
    if (!BUG) __syncthreads();
  }
  for (int c = threadIdx.x; c < cols; c += blockDim.x)
    y[c] = (x[c] - stats[0]) * rsqrtf(stats[1] + 1e-5f) * gain[c];
}

// One warp to a row, four floats at a time. BUG: it takes any pitch for a multiple of 4.
extern "C" __global__ void gemv(float* y, const float* a, const float* x, int rows, int cols) {
  const int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= rows) return;
  const float* line = a + (size_t)row * cols;
  const int quads = BUG || cols % 4 == 0 ? cols / 4 : 0;
  float sum = 0;
  for (int q = lane; q < quads; q += 32) {
    float4 u = ((const float4*)line)[q], v = ((const float4*)x)[q];
    sum += u.x * v.x + u.y * v.y + u.z * v.z + u.w * v.w;
  }
  for (int c = 4 * quads + lane; c < cols; c += 32) sum += line[c] * x[c];
  sum = warp_sum(sum);
  if (lane == 0) y[row] = sum;
}

// Rotates pairs that are half a head apart. BUG: threads of both halves rotate the same pair.
extern "C" __global__ void rope(float* q, const float* turns, const int* position, int heads,
                                int half) {
  const int token = blockIdx.x;
  const float* turn = turns + (size_t)position[token] * 2 * half;
  for (int i = threadIdx.x; i < heads * half + BUG; i += blockDim.x) {
    const int head = i / half % heads, at = i % half;
    float* pair = q + ((size_t)token * heads + head) * 2 * half + at;
    const float a = pair[0], b = pair[half];
    pair[0] = a * turn[at] - b * turn[half + at];
    pair[half] = b * turn[at] + a * turn[half + at];
  }
}

// Splits (batch, time, 3, heads, d) into three of (batch, heads, time, d). BUG: an index is swapped.
extern "C" __global__ void split_heads(float* q, float* k, float* v, const float* in, int batch,
                                       int time, int heads, int d) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= batch * heads * time * d) return;
  const int b = i / (heads * time * d), rest = i % (heads * time * d);
  const int h = rest / (time * d), t = rest % (time * d) / d, c = rest % d;
  const int from = ((b * time + (BUG ? h : t)) * 3 * heads + h) * d + c;
  q[i] = in[from], k[i] = in[from + heads * d], v[i] = in[from + 2 * heads * d];
}

// A grid-stride loop that the compiler unrolls. BUG: the stride leaves out the grid.
extern "C" __global__ void scale(float* x, int n) {
  const int stride = BUG ? blockDim.x : blockDim.x * gridDim.x;
#pragma unroll 4
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += stride) x[i] *= 2;
}

// Each block of a column takes a slice of the rows. BUG: the last slice is not clipped.
extern "C" __global__ void column_sums(float* sums, const float* x, int rows, int cols) {
  const int col = blockIdx.x * blockDim.x + threadIdx.x;
  const int slice = (rows + gridDim.y - 1) / gridDim.y, first = blockIdx.y * slice;
  const int last = BUG ? first + slice : min(first + slice, rows);
  if (col >= cols) return;
  float sum = 0;
  for (const float *p = x + (size_t)first * cols + col, *end = x + (size_t)last * cols; p < end;
       p += cols)
    sum += *p;
  atomicAdd(&sums[col], sum);
}

// BUG: the offset is computed in 32 bits, and wraps back into the array.
extern "C" __global__ void row_heads(char* out, const char* x, unsigned pitch) {
  out[blockIdx.x] = x[BUG ? blockIdx.x * pitch : (size_t)blockIdx.x * pitch];
}
