"""The search space of a GEMM: tile shapes, warp layouts, pipeline stages, clusters and split-K."""

from collections.abc import Iterator
from typing import Any

from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.families.base import Space, points
from layoutsmt.families.gemm.kernel import ELEMENT_BYTES, SHARED_EPILOGUE_ELEMENTS, GemmKernel
from layoutsmt.families.gemm.mainloop_sm80 import MmaConfig, MmaGemm
from layoutsmt.families.gemm.mainloop_sm90 import WgmmaConfig, WgmmaGemm
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.devices import Device
from layoutsmt.integers import ceil_div

# A rasterization group is about as tall as the patch of D that one wave covers is wide.
_GROUP_ROWS = 2048
# Up to this M or N, a problem may not fill even one wgmma, so mma.sync is tried too.
_SKINNY = 64

MMA_SPACE: Space = {
    "block_m": (16, 32, 64, 128, 256),
    "block_n": (64, 128, 256),
    "block_k": (32, 64, 128),
    ("warps_m", "warps_n"): ((2, 2), (2, 4), (4, 2), (1, 4), (1, 2)),
    "stages": (2, 3, 4, 5),
    "is_padded": (False, True),
    "copy_bytes": (16, 8),
    "band_rows": (_GROUP_ROWS,),
    "splits": (1, 2, 4, 8),
}
WGMMA_SPACE: Space = {
    "block_m": (64, 128, 256),
    "block_n": (64, 128, 192, 256),
    "block_k": (32, 64, 128),
    ("warps_m", "warps_n", "producer_warps"): ((4, 1, 1), (8, 1, 4), (8, 1, 1), (4, 2, 4)),
    "stages": (2, 3, 4, 5, 6, 8),
    "swizzle_bytes": (128, 64),
    ("is_persistent", "band_rows", "cluster_blocks", "splits"): (
        (True, _GROUP_ROWS, 1, 1),
        (True, _GROUP_ROWS, 2, 1),
        (True, 1, 1, 1),
        (False, _GROUP_ROWS, 1, 1),
        *((False, _GROUP_ROWS, 1, splits) for splits in (2, 4, 8)),
    ),
}


def candidates(problem: Gemm, device: Device) -> Iterator[GemmKernel]:
    widths = _widest_bytes(problem.a), _widest_bytes(problem.b)
    can_use_sm90 = (
        device.arch.has("wgmma") and device.arch.has("TMA") and min(widths) == CHUNK_BYTES
    )
    if can_use_sm90:
        for point in _points(WGMMA_SPACE, problem, device):
            yield WgmmaGemm(problem, WgmmaConfig(**point), device.arch)
    if not can_use_sm90 or min(problem.m, problem.n) <= _SKINNY:
        for point in _points(MMA_SPACE, problem, device):
            # A narrower copy gives a different kernel only if some pitch allows a wider one.
            if (limit := point.pop("copy_bytes")) == CHUNK_BYTES or limit < max(widths):
                a_bytes, b_bytes = (min(limit, width) for width in widths)
                config = MmaConfig(**point, copy_a_bytes=a_bytes, copy_b_bytes=b_bytes)
                yield MmaGemm(problem, config, device.arch)


def _points(space: Space, problem: Gemm, device: Device) -> Iterator[dict[str, Any]]:
    """Adds the fields that follow from the problem. Split-K is tried only if tiles are few."""
    for point in points(space):
        tiles = ceil_div(problem.m, point["block_m"]) * ceil_div(problem.n, point["block_n"])
        if point["splits"] == 1 or tiles < 2 * device.multiprocessors:
            point["band_tiles"] = ceil_div(point.pop("band_rows"), point["block_m"])
            yield point | {"store_elements": _store_elements(problem, point["splits"])}


def _store_elements(problem: Gemm, splits: int) -> int:
    """Picks the widest store. Pairs of f32 fill whole sectors, so staging them gains nothing."""
    is_narrow = splits == 1 and problem.out_dtype.bits == 8 * ELEMENT_BYTES
    if is_narrow and problem.n % SHARED_EPILOGUE_ELEMENTS == 0:
        return SHARED_EPILOGUE_ELEMENTS
    return 2 - problem.n % 2


def _widest_bytes(matrix: DenseTensor) -> int:
    """Returns the widest vector that every row of the matrix is aligned to."""
    pitch_bytes = matrix.shape[1] * ELEMENT_BYTES
    return min(pitch_bytes & -pitch_bytes, CHUNK_BYTES)
