// D = A B + C in one wmma step, with the inputs in column-major order.
#include <cuda_bf16.h>
#include <mma.h>

using namespace nvcuda::wmma;

#define WMMA(name, Stored, Element, Sum, M, N, K)                                              \
  extern "C" __global__ void name(const Stored* a, const Stored* b, const Sum* c, Sum* d) {    \
    fragment<matrix_a, M, N, K, Element, col_major> left;                                      \
    fragment<matrix_b, M, N, K, Element, col_major> right;                                     \
    fragment<accumulator, M, N, K, Sum> sums;                                                  \
    load_matrix_sync(left, a, M);                                                              \
    load_matrix_sync(right, b, K);                                                             \
    load_matrix_sync(sums, c, M, mem_col_major);                                               \
    mma_sync(sums, left, right, sums);                                                         \
    store_matrix_sync(d, sums, N, mem_row_major);                                              \
  }

WMMA(wmma_bf16, __nv_bfloat16, __nv_bfloat16, float, 32, 8, 16)
WMMA(wmma_s8, signed char, signed char, int, 32, 8, 16)
WMMA(wmma_f16, half, half, half, 8, 32, 16)
WMMA(wmma_tf32, float, precision::tf32, float, 16, 16, 8)
WMMA(wmma_f64, double, double, double, 8, 8, 4)
