// Kernels whose addresses depend on data. With BUG set, each has the fault that it names.

// BUG: the search may look at the entry after the last.
extern "C" __global__ void lower_bound(int* out, const float* sorted, const float* keys, int n,
                                       int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  int lo = 0, hi = n;
  while (lo < hi) {
    const int mid = (lo + hi + BUG) / 2;
    if (sorted[mid] < keys[i]) lo = mid + 1; else hi = mid - BUG;
  }
  out[i] = lo;
}

// BUG: a sequence whose length is a multiple of the page's reads one page too many.
extern "C" __global__ void paged_sum(float* out, const float* cache, const int* pages,
                                     const int* lengths, int most) {
  const int sequence = blockIdx.x, length = lengths[sequence];
  float sum = 0;
  for (int p = 0; p < (length + 15 + BUG) / 16; ++p) {
    const float* page = cache + (size_t)pages[sequence * most + p] * 16 * 32;
    for (int row = 0; row < min(16, length - 16 * p + BUG); ++row) sum += page[32 * row + threadIdx.x];
  }
  out[32 * sequence + threadIdx.x] = sum;
}

// The indices pass through shared memory. BUG: padding, which is -1, is not skipped.
extern "C" __global__ void bag(float* out, const float* table, const int* ids, int n, int d) {
  __shared__ int staged[64];
  const int t = threadIdx.x, first = 64 * blockIdx.x;
  staged[t] = first + t < n ? ids[first + t] : -1;
  __syncthreads();
  for (int c = t; c < d; c += 64) {
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < 64; ++i)
      if (BUG || staged[i] >= 0) sum += table[(size_t)staged[i] * d + c];
    out[(size_t)blockIdx.x * d + c] = sum;
  }
}

// One lane loads the index for its warp. BUG: every warp of a block writes the same row.
extern "C" __global__ void gather(float* out, const float* table, const long long* ids, int n,
                                  int d) {
  const int row = blockIdx.x * 2 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= n) return;
  int id = lane == 0 ? ids[row] : 0;
  id = __shfl_sync(0xffffffffu, id, 0);
  for (int c = lane; c < d; c += 32) out[(size_t)(BUG ? blockIdx.x : row) * d + c] = table[(size_t)id * d + c];
}

// Open addressing. BUG: the probe does not wrap round.
extern "C" __global__ void find(int* out, const int* slots, const int* keys, unsigned capacity) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, key = keys[i];
  unsigned at = (key * 2654435761u >> 7) % capacity;
  for (int tries = 0; tries < capacity && slots[at] != key; ++tries)
    at = BUG || at + 1 < capacity ? at + 1 : 0;
  out[i] = at;
}

struct Image { const float* pixels; int height, width; };

// The coordinates come from floats. BUG: only one side of the image is tested.
extern "C" __global__ void sample(float* out, Image image, const float2* points) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const int x = floorf(points[i].x), y = floorf(points[i].y);
  float sum = 0;
  for (int dy = 0; dy < 2; ++dy)
    if ((BUG || x >= 0) && x < image.width && y + dy >= 0 && y + dy < image.height)
      sum += image.pixels[(y + dy) * image.width + x];
  out[i] = sum;
}

__device__ __noinline__ int bucket(unsigned char byte) { return (byte + BUG) / 16; }

// A local array, and a call that is not inlined. BUG: the last byte has no bucket.
extern "C" __global__ void tally(int* out, const unsigned char* bytes, int n) {
  int counts[16] = {};
  for (int i = threadIdx.x; i < n; i += blockDim.x) ++counts[bucket(bytes[i])];
  for (int b = 0; b < 16; ++b) atomicAdd(&out[b], counts[b]);
}
