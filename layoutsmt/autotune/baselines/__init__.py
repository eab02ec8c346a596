"""Other libraries' kernels, to time beside ours. Each is optional."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from layoutsmt.autotune.baselines.base import Library, Peer, UnavailableError
from layoutsmt.autotune.baselines.libraries import CUPY, DEVICE_COPY, NUMPY, TORCH, TRITON
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import Values

__all__ = ["GPU_LIBRARIES", "NUMPY", "TORCH", "ready_peers"]

GPU_LIBRARIES = (TORCH, TRITON, CUPY, DEVICE_COPY)

# A few roundings of a bf16: libraries add in their own order, and some round partial sums.
_TOLERANCE = 2**-6
_COMPARED_ELEMENTS = 1 << 20
_REASON_CHARS = 300


@contextmanager
def ready_peers(
    libraries: Iterable[Library], problem: Problem, inputs: Values, expected: Array
) -> Iterator[tuple[list[Peer], dict[str, str]]]:
    """The peers that have run once and given `expected`; and by library, why the rest have not."""
    peers, skipped = [], {}
    with ExitStack() as stack:
        for library in (x for x in libraries if problem.family in x.families):
            try:
                peer = library.peer(problem, inputs, stack)
                peer.launch()
                if peer.result and not agrees(peer.result(), expected):
                    raise UnavailableError("its result differs from the kernel's")
                peers.append(peer)
            except UnavailableError as reason:
                skipped[library.name] = str(reason)
            # Each library has errors of its own, and the other timings are still worth having.
            except Exception as error:
                skipped[library.name] = f"{type(error).__name__}: {error}"[:_REASON_CHARS]
        yield peers, skipped


def agrees(found: Array, expected: Array) -> bool:
    """Whether it is the answer to the same problem, which is less than being exact."""
    if found.size != expected.size or found.dtype != expected.dtype:
        return False
    sample: Array | slice = slice(None)
    if expected.size > _COMPARED_ELEMENTS:
        sample = np.random.default_rng(0).integers(expected.size, size=_COMPARED_ELEMENTS)
    ours, theirs = (x.reshape(-1)[sample].astype(np.float64) for x in (expected, found))
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return np.allclose(theirs, ours, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
