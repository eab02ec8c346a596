// The textbook transpose. With no padding, a warp reads a column of the tile from one bank.
#ifndef PAD
#define PAD 0
#endif

template <int TILE>
__global__ void transpose(float* out, const float* in, int n) {
  __shared__ float tile[TILE][TILE + PAD];
  int x = threadIdx.x, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
  for (int y = threadIdx.y; y < TILE; y += blockDim.y)
    tile[y][x] = in[(top + y) * n + left + x];
  __syncthreads();
  for (int y = threadIdx.y; y < TILE; y += blockDim.y)
    out[(left + y) * n + top + x] = tile[x][y];
}
