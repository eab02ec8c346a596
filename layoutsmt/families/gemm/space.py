"""The candidates and test case of a gemm.

The cost model of a gemm. `docs/gemm.md` lists its assumptions.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import Tensor
from layoutsmt.families.base import (
    Case,
    Family,
    Space,
    fused_values,
    numpy_type,
    points,
    small_integers,
)
from layoutsmt.families.cost import (
    BARRIER_CYCLES,
    LINE_BYTES,
    LOAD_LATENCY_CYCLES,
    l2_cycles,
    overlapped,
)
from layoutsmt.families.gemm.kernel import ELEMENT_BYTES, SLAB_STORE_ELEMENTS, GemmKernel
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.sm80 import MmaConfig, MmaGemm
from layoutsmt.families.gemm.sm90 import WGMMA_ROWS, WgmmaConfig, WgmmaGemm
from layoutsmt.hardware.banks import WAVEFRONT_BYTES
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.hardware.hopper import CHUNK_BYTES
from layoutsmt.integers import ceil_div

HOPPER = 90
# Assumed: the share of an H100's peak that mma.sync can reach.
_HOPPER_MMA_SHARE = 0.6


def cycles(kernel: MmaGemm | WgmmaGemm, device: Device, resident: int) -> float:
    """Those of the busiest SM. Its resident blocks hide each other's waits."""
    c = kernel.config
    tasks = ceil_div(kernel.tasks, device.multiprocessors)
    resident = min(resident, tasks)
    flops_per_cycle = 1e6 * device.tensor_tflops / device.clock_mhz / device.multiprocessors
    start = LOAD_LATENCY_CYCLES
    if isinstance(kernel, MmaGemm):
        flops_per_cycle *= _HOPPER_MMA_SHARE if device.arch.capability == HOPPER else 1
        run_bytes, stages_ahead = ELEMENT_BYTES * c.block_k, c.stages - 1.0
        # A narrow copy takes as long to issue as a wide one.
        fill_bytes = sum(kernel.copies) * kernel.threads * CHUNK_BYTES
        read_rows = kernel.math_warps * (kernel.warp_m + kernel.warp_n)
    else:
        # The group in flight holds a second stage, for about half of each step.
        run_bytes, stages_ahead = kernel.config.swizzle_bytes, c.stages - 1.5
        fill_bytes = kernel.stage_bytes
        read_rows = c.block_m // WGMMA_ROWS * c.warps_n * (WGMMA_ROWS + kernel.warp_n)
        # A persistent producer loads the next tile during this one's epilogue.
        start //= tasks if kernel.config.is_persistent else 1
    row_bytes = c.block_k * ELEMENT_BYTES
    fetched_rows = min(c.block_m, kernel.problem.m) + c.block_n // kernel.cluster_blocks
    step = overlapped(
        2 * c.block_m * c.block_n * c.block_k / flops_per_cycle,
        (fill_bytes + read_rows * row_bytes) / WAVEFRONT_BYTES,
        l2_cycles(fetched_rows * row_bytes, run_bytes),
        LOAD_LATENCY_CYCLES / stages_ahead / resident,
        _wave_rows(kernel, device) * row_bytes * device.clock_mhz / device.memory_gb_per_s / 1e3,
    )
    # A tensor core idles at a barrier unless it has another warp to turn to.
    step += BARRIER_CYCLES * SM_PARTITIONS / (kernel.math_warps * resident)
    element_bytes = kernel.target.dtype.bits // 8
    output_bytes = min(c.block_m, kernel.problem.m) * c.block_n * element_bytes
    store_bytes = element_bytes * (
        kernel.slab_columns if kernel.has_slabs else 4 * c.store_elements
    )
    ends = start + l2_cycles(output_bytes, store_bytes)
    if kernel.workspace:
        ends += l2_cycles(output_bytes, LINE_BYTES)
    return tasks * (ceil_div(kernel.steps, c.splits) * step + ends / resident)


def _wave_rows(kernel: MmaGemm | WgmmaGemm, device: Device) -> float:
    """The distinct rows of A and B that one block on each SM reads, and so takes from memory."""
    c, problem = kernel.config, kernel.problem
    tiles = max(min(kernel.tasks, device.multiprocessors) // c.splits, 1)
    tiles_m, tiles_n = ceil_div(problem.m, c.block_m), ceil_div(problem.n, c.block_n)
    height = min(max(c.band_tiles, tiles / tiles_n), tiles_m, tiles)
    return c.splits * (min(height * c.block_m, problem.m) + tiles / height * c.block_n)


# A band is about as tall as the patch of D that the resident blocks cover is wide.
_BAND_ROWS = 2048
# Up to this, a problem may not fill even the rows of one wgmma.
_SKINNY = 64
# For A in a check, where an epilogue would overflow or saturate. Powers of two keep sums exact.
_SCALES = tuple(sign * 2.0**-bits for bits in (0, 4, 8, 12) for sign in (1, -1))
_ENOUGH_TELLING = 0.25
_CORNER = 32

MMA_SPACE: Space = {
    "block_m": (16, 32, 64, 128, 256),
    "block_n": (64, 128, 256),
    "block_k": (32, 64, 128),
    ("warps_m", "warps_n"): ((2, 2), (2, 4), (4, 2), (1, 4), (1, 2)),
    "stages": (2, 3, 4, 5),
    "is_padded": (False, True),
    "copy_bytes": (16, 8),
    "band_rows": (_BAND_ROWS,),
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
        (True, _BAND_ROWS, 1, 1),
        (True, _BAND_ROWS, 2, 1),
        (True, 1, 1, 1),
        (False, _BAND_ROWS, 1, 1),
        *((False, _BAND_ROWS, 1, splits) for splits in (2, 4, 8)),
    ),
}


def _candidates(problem: Gemm, device: Device) -> Iterator[GemmKernel]:
    widths = _widest_bytes(problem.a), _widest_bytes(problem.b)
    has_tma = device.arch.capability == HOPPER and min(widths) == CHUNK_BYTES
    if has_tma:
        for point in _points(WGMMA_SPACE, problem, device):
            yield WgmmaGemm(problem, WgmmaConfig(**point), device.arch)
    if not has_tma or min(problem.m, problem.n) <= _SKINNY:
        for point in _points(MMA_SPACE, problem, device):
            # Under a limit that neither pitch reaches, the kernel would be the same again.
            if (limit := point.pop("copy_bytes")) == CHUNK_BYTES or limit < max(widths):
                a_bytes, b_bytes = (min(limit, width) for width in widths)
                config = MmaConfig(**point, copy_a_bytes=a_bytes, copy_b_bytes=b_bytes)
                yield MmaGemm(problem, config, device.arch)


def _points(space: Space, problem: Gemm, device: Device) -> Iterator[dict[str, Any]]:
    """With the fields that follow from the problem. K is split only if tiles are few."""
    for point in points(space):
        tiles = ceil_div(problem.m, point["block_m"]) * ceil_div(problem.n, point["block_n"])
        if point["splits"] == 1 or tiles < 2 * device.multiprocessors:
            point["band_tiles"] = ceil_div(point.pop("band_rows"), point["block_m"])
            yield point | {"store_elements": store_elements(problem, point["splits"])}


def store_elements(problem: Gemm, splits: int) -> int:
    """The widest. Pairs of f32 already fill whole sectors, so they gain nothing from slabs."""
    is_narrow = splits == 1 and problem.out_dtype.bits == 8 * ELEMENT_BYTES
    if is_narrow and problem.n % SLAB_STORE_ELEMENTS == 0:
        return SLAB_STORE_ELEMENTS
    return 2 - problem.n % 2


def _widest_bytes(matrix: Tensor) -> int:
    pitch_bytes = matrix.shape[1] * ELEMENT_BYTES
    return min(pitch_bytes & -pitch_bytes, CHUNK_BYTES)


def _cases(problem: Gemm) -> list[Case]:
    rng = np.random.default_rng(0)
    a, b = (small_integers(rng, x.shape).astype(np.float32) for x in (problem.a, problem.b))
    product = (a.T if problem.layout[0] == "t" else a) @ (b.T if problem.layout[1] == "t" else b)
    operands = fused_values(rng, problem.inputs[2:])
    values = {"x": product}
    for x in problem.fusion.variables:
        operand = np.asarray(operands[x.name])
        values[x.name] = operand[:, None] if x.axes == ("row",) else operand
    scale = max(_SCALES, key=lambda x: min(_telling_share(problem, values, x), _ENOUGH_TELLING))
    a *= scale
    # A sum of terms that cancel is +0, whatever the sign of the scale.
    values["x"] = product * scale + 0.0
    kind = numpy_type(problem.dtype)
    inputs = {"a": a.astype(kind), "b": b.astype(kind), **operands}
    return [Case.of(inputs, *problem.fusion.evaluate(values), problem.output)]


def _telling_share(problem: Gemm, values: Mapping[str, Array], scale: float) -> float:
    """Of a corner of D with A scaled: the part that is finite, and changes if a product is lost."""
    corner = {name: x[(slice(_CORNER),) * x.ndim] for name, x in values.items()}
    kind = numpy_type(problem.out_dtype)
    with np.errstate(all="ignore"):
        right, wrong = (
            problem.fusion.evaluate(corner | {"x": x * scale})[0].astype(kind).astype(np.float32)
            for x in (corner["x"], corner["x"] - 1)
        )
    return float(np.mean(np.isfinite(right) & (right != wrong)))


FAMILY = Family(Gemm.of, _candidates, cycles, _cases, (MmaConfig, WgmmaConfig))
