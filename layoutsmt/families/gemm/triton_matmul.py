# mypy: ignore-errors
# ruff: noqa: N803
"""The Triton baseline. It is a module of its own because importing it needs Triton."""

import triton
import triton.language as tl

# BLOCK_M, BLOCK_N, BLOCK_K, warps and stages. Triton skips those that do not fit.
_TILINGS = (
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
    (128, 128, 64, 4, 4),
    (64, 128, 128, 4, 4),
    (16, 64, 256, 4, 4),
)
_CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=w, num_stages=s)
    for m, n, k, w, s in _TILINGS
]


@triton.jit
def kernel(
    a,
    b,
    c,
    bias,
    out,
    alpha,
    beta,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    A_M: tl.constexpr,
    A_K: tl.constexpr,
    B_K: tl.constexpr,
    B_N: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    # Grouped rasterization with GROUP_M = 8, for reuse in L2.
    group_tiles = 8 * tl.cdiv(N, BLOCK_N)
    first_m, in_group = tl.program_id(0) // group_tiles * 8, tl.program_id(0) % group_tiles
    size_m = tl.minimum(tl.cdiv(M, BLOCK_M) - first_m, 8)
    row = ((first_m + in_group % size_m) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    column = (in_group // size_m * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    k = tl.arange(0, BLOCK_K)

    # Rows and columns past the edge wrap round, so that only a partial K tile needs masked loads.
    a_tile = a + row % M * A_M + k[None, :] * A_K
    b_tile = b + column % N * B_N + k[:, None] * B_K
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k_offset in range(0, K, BLOCK_K):
        if K % BLOCK_K == 0:
            a_values, b_values = tl.load(a_tile), tl.load(b_tile)
        else:
            a_values = tl.load(a_tile, mask=k[None, :] < K - k_offset, other=0.0)
            b_values = tl.load(b_tile, mask=k[:, None] < K - k_offset, other=0.0)
        acc = tl.dot(a_values, b_values, acc)
        a_tile += BLOCK_K * A_K
        b_tile += BLOCK_K * B_K

    inside, offset = (row < M) & (column < N), row * N + column
    acc *= alpha
    if c is not None:
        acc += beta * tl.load(c + offset, mask=inside).to(tl.float32)
    if bias is not None:
        acc += tl.load(bias + column % N).to(tl.float32)
    tl.store(out + offset, acc.to(out.dtype.element_ty), mask=inside)


_tuned = triton.autotune(_CONFIGS, key=["M", "N", "K", "A_M", "B_N"])(kernel)


def matmul(a, b, c, bias, out, alpha, beta):
    """out = alpha * a @ b + beta * c + bias, where `c` and `bias` may be None."""
    (m, k), (_, n) = a.shape, b.shape

    def grid(tile):
        return (triton.cdiv(m, tile["BLOCK_M"]) * triton.cdiv(n, tile["BLOCK_N"]),)

    _tuned[grid](a, b, c, bias, out, alpha, beta, m, n, k, *a.stride(), *b.stride())
