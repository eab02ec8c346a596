# mypy: ignore-errors
# ruff: noqa: N803
"""A tiled matmul in Triton, which reads a kernel's text from its file. This needs Triton."""

import triton
import triton.language as tl

# Rows, columns and depth of a tile; warps; stages. Triton passes over those that do not fit.
_TILINGS = (
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
    (128, 128, 64, 4, 4),
    (64, 128, 128, 4, 4),
    (16, 64, 256, 4, 4),
)
_CONFIGS = [
    triton.Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": depth}, num_warps=w, num_stages=s)
    for rows, columns, depth, w, s in _TILINGS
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
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    # Blocks go down a band of 8 tiles before they move right, for reuse in L2.
    band_tiles = 8 * tl.cdiv(N, COLUMNS)
    first, place = tl.program_id(0) // band_tiles * 8, tl.program_id(0) % band_tiles
    height = tl.minimum(tl.cdiv(M, ROWS) - first, 8)
    row = ((first + place % height) * ROWS + tl.arange(0, ROWS))[:, None]
    column = (place // height * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    depth = tl.arange(0, DEPTH)

    # Rows and columns past the edge wrap round, so that only a ragged K needs masked loads.
    a_tile = a + row % M * A_M + depth[None, :] * A_K
    b_tile = b + column % N * B_N + depth[:, None] * B_K
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(0, K, DEPTH):
        if K % DEPTH == 0:
            left, right = tl.load(a_tile), tl.load(b_tile)
        else:
            left = tl.load(a_tile, mask=depth[None, :] < K - done, other=0.0)
            right = tl.load(b_tile, mask=depth[:, None] < K - done, other=0.0)
        total = tl.dot(left, right, total)
        a_tile += DEPTH * A_K
        b_tile += DEPTH * B_K

    inside, offset = (row < M) & (column < N), row * N + column
    total *= alpha
    if c is not None:
        total += beta * tl.load(c + offset, mask=inside).to(tl.float32)
    if bias is not None:
        total += tl.load(bias + column % N).to(tl.float32)
    tl.store(out + offset, total.to(out.dtype.element_ty), mask=inside)


_tuned = triton.autotune(_CONFIGS, key=["M", "N", "K", "A_M", "B_N"])(kernel)


def matmul(a, b, c, bias, out, alpha, beta):
    """out = alpha * a @ b + beta * c + bias, where `c` and `bias` may be None."""
    (m, k), (_, n) = a.shape, b.shape

    def grid(tile):
        return (triton.cdiv(m, tile["ROWS"]) * triton.cdiv(n, tile["COLUMNS"]),)

    _tuned[grid](a, b, c, bias, out, alpha, beta, m, n, k, *a.stride(), *b.stride())
