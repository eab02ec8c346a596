// Kernels that leave their shared memory and their shuffles to CUB and to cooperative groups.
#include <cooperative_groups.h>

#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

// The running sums of the sorted input, and then its total.
extern "C" __global__ void cub_sort_scan_sum(const int* x, int* y) {
  using Load = cub::BlockLoad<int, 64, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<int, 64, 4>;
  using Scan = cub::BlockScan<int, 64>;
  using Reduce = cub::BlockReduce<int, 64>;
  __shared__ union {
    Load::TempStorage load;
    Sort::TempStorage sort;
    Scan::TempStorage scan;
    Reduce::TempStorage reduce;
  } scratch;
  int items[4];
  Load(scratch.load).Load(x, items);
  __syncthreads();
  const int total = Reduce(scratch.reduce).Sum(items);
  __syncthreads();
  Sort(scratch.sort).Sort(items);
  __syncthreads();
  Scan(scratch.scan).InclusiveSum(items, items);
  for (int i = 0; i < 4; ++i) y[4 * threadIdx.x + i] = items[i];
  if (threadIdx.x == 0) y[256] = total;
}

// One atomic for all the lanes of a warp that have something to keep.
extern "C" __global__ void keep_positive(const float* x, float* kept, int* count) {
  const float value = x[threadIdx.x];
  if (value <= 0) return;
  const auto keepers = cooperative_groups::coalesced_threads();
  int first = 0;
  if (keepers.thread_rank() == 0) first = atomicAdd(count, keepers.size());
  kept[keepers.shfl(first, 0) + keepers.thread_rank()] = value;
}
