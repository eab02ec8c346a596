"""The candidates for a problem: every combination of these values, sensible or not."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from layoutsmt.codegen.gemm import GemmConfig
from layoutsmt.codegen.gemm_mma import MmaConfig, MmaGemm
from layoutsmt.codegen.gemm_wgmma import WgmmaGemm
from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problems import Gemm, Problem, Reduce
from layoutsmt.codegen.reduce import ReduceConfig, RowReduce
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch

_HOPPER = 90
_SIDES = (64, 128, 256)
_DEPTHS = (32, 64)
# A band is about as tall as the patch of D that the resident blocks cover is wide.
_BAND_ROWS = 2048

# A key that is a tuple names fields that vary together.
_Space = dict[str | tuple[str, ...], tuple[Any, ...]]

_MMA: _Space = {
    "block_m": _SIDES,
    "block_n": _SIDES,
    "block_k": _DEPTHS,
    ("warps_m", "warps_n"): ((2, 2), (2, 4), (4, 2)),
    "stages": (2, 3, 4, 5),
    ("swizzle_bytes", "padding_bytes"): ((0, 0), (0, 16), (32, 0), (64, 0), (128, 0)),
    "copy_bytes": (8, 16),
}
_WGMMA: _Space = {
    "block_m": _SIDES,
    "block_n": (*_SIDES, 192),
    "block_k": (*_DEPTHS, 128),
    ("warps_m", "warps_n"): ((4, 1), (8, 1), (4, 2)),
    "stages": (2, 3, 4, 5, 6, 8),
    "swizzle_bytes": (32, 64, 128),
}
_REDUCE: _Space = {
    "threads": (128, 256, 512, 1024),
    "row_threads": tuple(1 << bits for bits in range(11)),
    "vector_bytes": (2, 4, 8, 16),
    "unroll": (1, 2, 4, 8),
}


def candidates(problem: Problem, arch: Arch) -> list[Kernel]:
    if isinstance(problem, Reduce):
        return [RowReduce(problem, ReduceConfig(**x), arch) for x in _points(_REDUCE)]
    if arch.capability == _HOPPER:
        return [WgmmaGemm(problem, GemmConfig(**_banded(x)), arch) for x in _points(_WGMMA)]
    return [MmaGemm(problem, MmaConfig(**_banded(x)), arch) for x in _points(_MMA)]


def require_tiling(problem: Problem) -> None:
    """Refuses a gemm that not even the smallest tile divides."""
    if not isinstance(problem, Gemm):
        return
    grains = min(_SIDES), min(_SIDES), min(_DEPTHS)
    padded = [-(-size // grain) * grain for size, grain in zip(problem.shape, grains, strict=True)]
    if tuple(padded) != problem.shape:
        raise LayoutError(
            f"no tile divides {problem}: m and n must be multiples of {grains[0]}, and k of "
            f"{grains[2]}; pad it to m = {padded[0]}, n = {padded[1]}, k = {padded[2]}"
        )


def _points(space: _Space) -> Iterator[dict[str, int]]:
    for choices in product(*space.values()):
        point: dict[str, int] = {}
        for key, choice in zip(space, choices, strict=True):
            point.update([(key, choice)] if isinstance(key, str) else zip(key, choice, strict=True))
        yield point


def _banded(point: dict[str, int]) -> dict[str, int]:
    return point | {"band_tiles": _BAND_ROWS // point["block_m"]}
