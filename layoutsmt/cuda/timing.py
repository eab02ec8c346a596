"""Times GPU work with CUDA events, with an L2 flush before each launch."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from layoutsmt.cuda.calls import DEFAULT_STREAM, call, owned
from layoutsmt.cuda.compile import compile_cuda
from layoutsmt.cuda.driver import Gpu
from layoutsmt.errors import LayoutError
from layoutsmt.integers import ceil_div

FLUSH_KERNEL = "flush_l2"
FLUSH_SOURCE = """
// The buffer holds zeros, but the compiler cannot know that, and so keeps the load.
extern "C" __global__ void flush_l2(uint4* buffer) {
  uint4& vector = buffer[blockIdx.x * blockDim.x + threadIdx.x];
  const uint4 x = vector;
  if (x.x | x.y | x.z | x.w) vector.x = 0;
}
"""
FLUSH_THREADS = 512
FLUSH_BLOCK_BYTES = 16 * FLUSH_THREADS

# Flushing this much also keeps the GPU busy while Python enqueues the timed work. An idle GPU
# would record the first event at once, and Python's own delay would count as the kernel's.
_MIN_BYTES = 256 * 2**20
_WORD_BYTES = 4
_US_PER_MS = 1000

_compile_once = cache(compile_cuda)


@dataclass(frozen=True)
class Timing:
    """The measured time of one launch."""

    median_us: float
    spread_us: float
    """The interquartile range."""
    samples: int
    """How many launches were timed."""

    @classmethod
    def of(cls, times_us: Sequence[float]) -> Self:
        lower, median, upper = np.percentile(times_us, (25, 50, 75))
        return cls(float(median), float(upper - lower), len(times_us))

    def ties(self, other: "Timing") -> bool:
        """Says whether the difference is inside the noise, which is half of each one's spread."""
        return abs(self.median_us - other.median_us) <= (self.spread_us + other.spread_us) / 2


def time_launches(
    gpu: Gpu, launches: Sequence[Callable[[], object]], *, samples: int = 50, warmup: int = 10
) -> list[Timing]:
    """Times callables that enqueue work on the default stream, such as a `GpuLaunch`.

    They take turns, for `warmup` untimed rounds and then `samples` timed ones, so that a drift in
    clocks or temperature affects all alike.
    """
    if samples < 1 or warmup < 0:
        raise LayoutError(f"use samples >= 1 and warmup >= 0, not {samples} and {warmup}")
    with gpu, ExitStack() as stack:
        flush = _l2_flush(gpu, stack)

        def event() -> Any:
            return stack.enter_context(owned("cuEventCreate", "cuEventDestroy", 0))

        rounds = [[(event(), event()) for _ in launches] for _ in range(samples)]
        # Warm-up rounds do the same work, on events that the first timed round records again.
        for events in [rounds[0]] * warmup + rounds:
            for launch, (start, end) in zip(launches, events, strict=True):
                flush()
                call("cuEventRecord", start, DEFAULT_STREAM)
                launch()
                call("cuEventRecord", end, DEFAULT_STREAM)
        call("cuCtxSynchronize")
        return [
            Timing.of([_US_PER_MS * call("cuEventElapsedTime", *pair) for pair in pairs])
            for pairs in zip(*rounds, strict=True)
        ]


def _l2_flush(gpu: Gpu, stack: ExitStack) -> Callable[[], None]:
    """Returns a function that enqueues one flush on the default stream, until the stack unwinds.

    A memset alone leaves L2 full of dirty lines, and the next kernel would pay to write them back.
    Reading the buffer afterwards replaces them with clean ones.
    """
    blocks = ceil_div(max(2 * gpu.l2_bytes, _MIN_BYTES), FLUSH_BLOCK_BYTES)
    size_bytes = blocks * FLUSH_BLOCK_BYTES
    buffer = stack.enter_context(owned("cuMemAlloc", "cuMemFree", size_bytes))
    cubin, args = _compile_once(FLUSH_SOURCE, gpu.arch).cubin, [np.uint64(int(buffer))]
    read = stack.enter_context(
        gpu.prepare(cubin, kernel=FLUSH_KERNEL, grid=blocks, block=FLUSH_THREADS, args=args)
    )

    def flush() -> None:
        call("cuMemsetD32Async", buffer, 0, size_bytes // _WORD_BYTES, DEFAULT_STREAM)
        read()

    return flush
