// C = A B^T in 64x64x32 tiles: cp.async into swizzled shared memory, then ldmatrix and mma.sync.
#include <cute/tensor.hpp>

using namespace cute;

extern "C" __global__ void cute_gemm(const half_t* a, const half_t* b, float* c, int m, int n, int k) {
  auto swizzled = composition(Swizzle<2, 3, 3>{}, Layout<Shape<_64, _32>, Stride<_32, _1>>{});
  __shared__ __align__(128) half_t a_bytes[64 * 32], b_bytes[64 * 32];
  Tensor a_shared = make_tensor(make_smem_ptr(a_bytes), swizzled);
  Tensor b_shared = make_tensor(make_smem_ptr(b_bytes), swizzled);

  Tensor a_all = make_tensor(make_gmem_ptr(a), make_shape(m, k), make_stride(k, _1{}));
  Tensor b_all = make_tensor(make_gmem_ptr(b), make_shape(n, k), make_stride(k, _1{}));
  Tensor c_all = make_tensor(make_gmem_ptr(c), make_shape(m, n), make_stride(n, _1{}));
  Tensor a_tiles = local_tile(a_all, Shape<_64, _32>{}, make_coord(blockIdx.x, _));
  Tensor b_tiles = local_tile(b_all, Shape<_64, _32>{}, make_coord(blockIdx.y, _));
  Tensor c_tile = local_tile(c_all, Shape<_64, _64>{}, make_coord(blockIdx.x, blockIdx.y));

  auto fill = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, half_t>{},
                              Layout<Shape<_32, _4>, Stride<_4, _1>>{}, Layout<Shape<_1, _8>>{});
  auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}, Layout<Shape<_2, _2>>{},
                            Tile<_32, _32, _16>{});
  auto read_a = make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma);
  auto read_b = make_tiled_copy_B(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma);
  auto my_fill = fill.get_slice(threadIdx.x);
  auto my_mma = mma.get_slice(threadIdx.x);
  auto my_a = read_a.get_slice(threadIdx.x);
  auto my_b = read_b.get_slice(threadIdx.x);

  Tensor a_registers = my_mma.partition_fragment_A(a_shared);
  Tensor b_registers = my_mma.partition_fragment_B(b_shared);
  Tensor sums = my_mma.partition_fragment_C(c_tile);
  clear(sums);
  for (int step = 0; step < size<2>(a_tiles); ++step) {
    copy(fill, my_fill.partition_S(a_tiles(_, _, step)), my_fill.partition_D(a_shared));
    copy(fill, my_fill.partition_S(b_tiles(_, _, step)), my_fill.partition_D(b_shared));
    cp_async_fence();
    cp_async_wait<0>();
    __syncthreads();
    copy(read_a, my_a.partition_S(a_shared), my_a.retile_D(a_registers));
    copy(read_b, my_b.partition_S(b_shared), my_b.retile_D(b_registers));
    gemm(mma, a_registers, b_registers, sums);
    __syncthreads();
  }
  copy(sums, my_mma.partition_C(c_tile));
}
