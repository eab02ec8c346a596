"""The driver's own copy, as a yardstick for kernels that are bound by memory."""

from contextlib import ExitStack
from functools import partial

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.calls import DEFAULT_STREAM, call, clean_up, owned
from layoutsmt.cuda.plan import Values
from layoutsmt.search.peers.peer import Library, Peer
from layoutsmt.search.trials import arrays


def _peer(problem: Problem, inputs: Values, stack: ExitStack) -> Peer:
    # A copy both reads and writes each byte.
    size_bytes = -(-problem.traffic_bytes // 2)
    source, target = (
        stack.enter_context(owned("cuMemAlloc", "cuMemFree", size_bytes)) for _ in range(2)
    )
    stack.callback(clean_up, "cuCtxSynchronize")
    # It moves noise too, since the power that memory draws depends on the data.
    data = arrays(inputs)[0]
    call("cuMemcpyHtoD", source, data.ctypes.data, min(size_bytes, data.nbytes))
    launch = partial(call, "cuMemcpyDtoDAsync", target, source, size_bytes, DEFAULT_STREAM)
    return Peer("device copy", launch, None)


DEVICE_COPY = Library("device copy", ("reduce", "copy"), _peer)
