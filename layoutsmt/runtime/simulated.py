"""Runs a launch plan in the simulator: for `load` on the CPU, and for a search's checks."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Set
from threading import Lock

import numpy as np

from layoutsmt.cuda.loaded_plan import Binding
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import (
    OUTPUT,
    WORKSPACE,
    DenseTensor,
    KernelCall,
    LaunchPlan,
    Operand,
    Values,
)
from layoutsmt.errors import LayoutError
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.sim import DEFAULT_MAX_STEPS, Trace, run_ptx

# A call takes as long as its problem needs. A kernel that waits for ever is a deadlock fault.
_UNLIMITED_STEPS = 2**62
# The simulator's caches were not written for threads, which a loaded kernel must allow.
_SIMULATOR = Lock()


def traces(
    ptx: str,
    plan: LaunchPlan,
    values: Values,
    blocks: Callable[[KernelCall], Set[int]] | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Iterator[Trace]:
    """Runs each launch in turn on host arrays: its whole grid, or only the given `blocks`."""
    for call in plan.calls:
        yield run_ptx(
            ptx,
            kernel=call.entry,
            grid=call.grid,
            block=call.block,
            shared_bytes=call.shared_bytes,
            args=plan.arguments(call, values),
            blocks=blocks(call) if blocks else None,
            max_steps=max_steps,
        )


def poisoned(tensor: DenseTensor) -> Array:
    """Returns an array of NaN, or of all ones if it holds integers, to expose stale reads."""
    return (
        np.full(tensor.size_bytes, 0xFF, np.uint8)
        .view(numpy_dtype(tensor.dtype.name))
        .reshape(tensor.shape)
    )


class SimulatedPlan:
    """A plan with its PTX, which stands in for a `LoadedPlan`. `name` is for messages."""

    def __init__(self, name: str, ptx: str, plan: LaunchPlan) -> None:
        self._name, self._ptx, self.plan = name, ptx, plan

    def enqueue(self, bindings: tuple[Binding, ...], size: int | None, stream: int) -> None:
        """Runs the plan to its end on host addresses. After a fault, the output is as it was."""
        plan = self.plan if size is None else self.plan.resized(size)
        operands = zip(plan.operands.values(), bindings, strict=True)
        given = {x.name: _host_value(x, binding) for x, binding in operands}
        # On copies, inputs may overlap each other or be read-only, as they may on a GPU.
        values = {name: x if isinstance(x, float) else x.copy() for name, x in given.items()}
        if plan.workspace:
            values[WORKSPACE] = poisoned(plan.workspace)
        with _SIMULATOR:
            for trace in traces(self._ptx, plan, values, max_steps=_UNLIMITED_STEPS):
                if trace.faults:
                    raise LayoutError(
                        f"{self._name} has a fault in the simulator: {trace.faults[0]}"
                    )
        np.copyto(np.asarray(given[OUTPUT]), values[OUTPUT])


def _host_value(operand: Operand, binding: Binding) -> Array | float:
    """Returns a scalar, or a view of the caller's memory."""
    if isinstance(binding, bytes):
        return float(*struct.unpack("<f", binding))
    assert isinstance(operand, DenseTensor)
    stored, memory = operand.as_stored, (ctypes.c_char * operand.size_bytes).from_address(binding)
    array = np.frombuffer(memoryview(memory), numpy_dtype(stored.dtype.name)).reshape(stored.shape)
    # The padding of interleaved scales may hold anything.
    if stored.dtype.name == "ue4m3" and operand.interleaved_rows == 1 and np.signbit(array).any():
        raise LayoutError(f"{operand.name} has a negative scale, which ue4m3 cannot hold")
    return array
