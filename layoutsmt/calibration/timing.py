"""How many cycles an SM spends on each instruction of a pattern, when it does nothing else."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from layoutsmt.calibration.kernel import KERNEL, SOURCE_BYTES, probe_source, unroll
from layoutsmt.calibration.patterns import Pattern, Probe
from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.nvrtc import compile_cuda
from layoutsmt.hardware.banks import WARP_LANES

_IDLE = -1
_DRIFT_BYTES = 0


class Effort(NamedTuple):
    """The warps hide latency, and the rounds dwarf the few hundred cycles of starting and stopping.

    The least of the launches counts, since a cold cache or another process only adds cycles.
    """

    warps: int = 32
    rounds: int = 256
    launches: int = 5


def time_patterns(
    gpu: Gpu, probe: Probe, patterns: Iterable[Pattern], effort: Effort
) -> dict[Pattern, float]:
    """Cycles per warp instruction. One block runs, so one SM's pipe and one clock are used."""
    threads = effort.warps * WARP_LANES
    instructions = effort.warps * effort.rounds * unroll(probe)
    offsets_bytes = np.zeros(WARP_LANES, np.int32)
    starts, ends = np.zeros(threads, np.int64), np.zeros(threads, np.int64)
    source, sink = np.zeros(SOURCE_BYTES, np.uint8), np.zeros(threads, np.uint32)
    cubin = compile_cuda(probe_source(probe), gpu.arch).cubin
    with gpu.prepare(
        cubin,
        kernel=KERNEL,
        grid=1,
        block=threads,
        args=[offsets_bytes, source, starts, ends, sink, effort.rounds, _DRIFT_BYTES],
    ) as launch:

        def elapsed_cycles() -> int:
            launch()
            launch.download(starts, ends)
            return int(ends.max() - starts.min())

        def cycles(pattern: Pattern) -> float:
            offsets_bytes[:] = _offsets_bytes(pattern)
            launch.upload(offsets_bytes)
            return min(elapsed_cycles() for _ in range(effort.launches)) / instructions

        return {pattern: cycles(pattern) for pattern in dict.fromkeys(patterns)}


def _offsets_bytes(pattern: Pattern) -> list[int]:
    # A whole warp must run a matrix instruction, and sm_75 wants a valid address from every lane.
    unused = 0 if pattern.probe.instruction.matrices else _IDLE
    return [unused if address is None else address for address in pattern.addresses_bytes]
