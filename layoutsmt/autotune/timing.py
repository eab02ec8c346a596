"""The two things that are done with kernels on a GPU: check one, and time several together.

Both take only data that can be pickled, and no part of the generator.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layoutsmt.cuda.driver import DriverError, Gpu, GpuLaunch
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import OUTPUT, WORKSPACE, DenseTensor, LaunchPlan, Scalar, Values
from layoutsmt.cuda.timing import Timing, time_launches
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families.reference import Case, fill_with_noise, numpy_type

# These are a generated kernel's fault. Any other failure is the machine's or the problem's.
_KERNEL_FAULTS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
    "CUDA_ERROR_HARDWARE_STACK_ERROR",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    "CUDA_ERROR_INVALID_CLUSTER_SIZE",
    "CUDA_ERROR_INVALID_PC",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
    "CUDA_ERROR_LAUNCH_TIMEOUT",
}
_SCALAR = 0.5


class KernelFaultError(InternalError):
    @property
    def code(self) -> str:
        return str(self.args[0])


class Entrant(NamedTuple):
    cubin: bytes
    plan: LaunchPlan
    roundings: int = 0


class Rounds(NamedTuple):
    warmup: int = 10
    timed: int = 50


@dataclass(frozen=True, slots=True)
class _Launches:
    launches: Sequence[GpuLaunch]

    def __call__(self) -> None:
        for launch in self.launches:
            launch()


def is_right(gpu: Gpu, entrant: Entrant, case: Case) -> bool:
    """Runs it once, into an output and a workspace that hold no earlier kernel's work."""
    case = case.allowing(entrant.roundings)
    output = case.blank_output()
    _run(gpu, entrant, case.values(entrant.plan, output), output)
    return case.accepts(output)


def output_of(gpu: Gpu, entrant: Entrant, inputs: Values) -> Array:
    """An output that is read starts at zero."""
    output = _zeros(entrant.plan.output)
    _run(gpu, entrant, _values(entrant.plan, inputs, output), output)
    return output


def time_together(
    gpu: Gpu,
    entrants: Sequence[Entrant],
    inputs: Values,
    others: Sequence[Callable[[], object]],
    rounds: Rounds,
) -> tuple[list[Timing], list[Timing]]:
    """The times of one problem's entrants, and of the others that took turns with them."""
    output = _zeros(entrants[0].plan.output)
    with ExitStack() as stack:
        ours = [
            stack.enter_context(_prepared(gpu, x, _values(x.plan, inputs, output)))
            for x in entrants
        ]
        launches: list[Callable[[], object]] = [*ours, *others]
        timings = time_launches(gpu, launches, samples=rounds.timed, warmup=rounds.warmup)
    return timings[: len(ours)], timings[len(ours) :]


def noise(plan: LaunchPlan) -> Values:
    """Inputs for timing."""
    inputs: dict[str, Array | float] = {}
    for x in plan.inputs:
        if isinstance(x, Scalar):
            inputs[x.name] = _SCALAR if x.default is None else x.default
        else:
            inputs[x.name] = array = _zeros(x)
            fill_with_noise(array)
    return inputs


def arrays(values: Values) -> list[Array]:
    return [x for x in values.values() if isinstance(x, np.ndarray)]


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Says what was being done when the GPU failed, and whose fault that is."""
    try:
        yield
    except DriverError as error:
        if error.code in _KERNEL_FAULTS:
            raise KernelFaultError(error.code) from error
        raise LayoutError(f"the GPU failed while {doing}: {error}") from error
    except MemoryError:
        raise LayoutError(f"host memory ran out while {doing}; use smaller sizes") from None


def _run(gpu: Gpu, entrant: Entrant, values: Values, output: Array) -> None:
    with _prepared(gpu, entrant, values) as run:
        run()
        run.launches[-1].download(output)


@contextmanager
def _prepared(gpu: Gpu, entrant: Entrant, values: Values) -> Iterator[_Launches]:
    cubin, plan, _ = entrant
    with ExitStack() as stack:
        prepared = (
            gpu.prepare(
                cubin,
                kernel=call.entry,
                grid=call.grid,
                block=call.block,
                shared_bytes=call.shared_bytes,
                args=plan.arguments(call, values),
            )
            for call in plan.calls
        )
        yield _Launches([stack.enter_context(launch) for launch in prepared])


def _values(plan: LaunchPlan, inputs: Values, output: Array) -> Values:
    workspace = {WORKSPACE: _zeros(plan.workspace)} if plan.workspace else {}
    return {**inputs, OUTPUT: output, **workspace}


def _zeros(tensor: DenseTensor) -> Array:
    return np.zeros(tensor.shape, numpy_type(tensor.dtype))
