"""A GEMM's search space: which mainloops are tried. Each lists its own candidates."""

from collections.abc import Iterator

from layoutsmt.families.gemm import (
    mainloop_sm80,
    mainloop_sm90,
    mainloop_sm90_fp8,
    mainloop_sm100,
    mainloop_sm100_scaled,
)
from layoutsmt.families.gemm.kernel import GemmKernel, widest_bytes
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.devices import Device

# Up to this M or N, a problem may not fill even one wgmma or tcgen05.mma, so mma.sync is tried too.
_SKINNY = 64


def candidates(problem: Gemm, device: Device) -> Iterator[GemmKernel]:
    if problem.scales:
        mainloop = mainloop_sm90_fp8 if device.arch.has("wgmma") else mainloop_sm100_scaled
        yield from mainloop.candidates(problem, device)
        return
    is_aligned_for_tma = min(widest_bytes(problem.a), widest_bytes(problem.b)) == CHUNK_BYTES
    can_use_sm90 = is_aligned_for_tma and device.arch.has("wgmma")
    can_use_sm100 = is_aligned_for_tma and device.arch.has("tensor memory")
    if can_use_sm90:
        yield from mainloop_sm90.candidates(problem, device)
    if can_use_sm100:
        yield from mainloop_sm100.candidates(problem, device)
    if not (can_use_sm90 or can_use_sm100) or min(problem.m, problem.n) <= _SKINNY:
        yield from mainloop_sm80.candidates(problem, device)
