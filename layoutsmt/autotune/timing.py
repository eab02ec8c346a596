"""What a GPU worker runs: it checks one kernel at full size, or times several in turns.

The worker keeps the current problem's inputs on the GPU from one call to the next.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from importlib import metadata

import numpy as np

from layoutsmt.autotune.results import Baseline, CompiledKernel, Failure, FinalTimes, GpuModel
from layoutsmt.autotune.settings import Rounds
from layoutsmt.cuda.calls import DriverError
from layoutsmt.cuda.driver import Gpu, GpuLaunch, open_gpu
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import OUTPUT, WORKSPACE, DenseTensor, LaunchPlan, Scalar, Values
from layoutsmt.cuda.timing import Timing, time_launches
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import ready_baselines
from layoutsmt.families.reference import Case, noise, numpy_type
from layoutsmt.processes import T

# The driver errors that are a kernel's fault. Any other is the machine's or the problem's.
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
_SCALAR_INPUT = 0.5


class KernelFaultError(InternalError):
    """A generated kernel faulted. The one argument is the driver's error code."""


def describe() -> GpuModel | None:
    torch = None
    with suppress(metadata.PackageNotFoundError):
        torch = metadata.version("torch")
    gpu = open_gpu()
    return GpuModel(gpu.name, gpu.arch, gpu.multiprocessors, torch) if gpu else None


def with_gpu(work: Callable[[Gpu], T]) -> T:
    return work(_gpu())


def set_up(compiled: CompiledKernel) -> None:
    """Makes the inputs. numpy may take minutes, which must not count against a kernel."""
    problem = compiled.kernel.problem
    if problem.as_json() == _INPUTS.problem:
        return
    with _explained(f"setting up {problem}"):
        _INPUTS.problem = None
        _INPUTS.on_gpu.close()
        _INPUTS.noise, cases = _noise(compiled.plan), FAMILIES[problem.family].cases(problem)
        # Working out a blank output takes far longer than copying one.
        _INPUTS.cases = [replace(case, initial=case.blank_output()) for case in cases]
        # Later cases are uploaded one at a time, since together they may not fit.
        inputs = *_INPUTS.noise.values(), *cases[0].inputs.values()
        arrays = [x for x in inputs if isinstance(x, np.ndarray)]
        _INPUTS.on_gpu.enter_context(_gpu().resident(*arrays))
        _INPUTS.problem = problem.as_json()


def trial(compiled: CompiledKernel, rounds: Rounds) -> Timing | Failure:
    """Checks a kernel on every case, and times it."""
    with _explained("running a kernel"):
        if not all(_is_right(compiled, case) for case in _INPUTS.cases):
            return Failure("a wrong result")
        return _time([compiled], [], rounds)[0]


def final(
    kernels: Sequence[CompiledKernel], libraries: Sequence[str], rounds: Rounds
) -> FinalTimes | Failure:
    """Times kernels known to be right, in turns with the baselines that agree with them."""
    first, problem = kernels[0], kernels[0].kernel.problem
    known = FAMILIES[problem.family].baselines
    builders = {name: known[name] for name in libraries if name in known}
    with _explained(f"timing {problem}"):
        expected = _run(first, _timing_values(first.plan, _zeros(first.plan.output)))
        with ready_baselines(builders, problem, _INPUTS.noise, expected) as (ready, skipped):
            timings = _time(kernels, [x.launch for x in ready], rounds)
    baselines = map(Baseline, (x.name for x in ready), timings[len(kernels) :])
    return FinalTimes(tuple(timings[: len(kernels)]), tuple(baselines), skipped)


class _Inputs:
    """The current problem's inputs: `cases` to check a kernel, and `noise` to time it."""

    problem: object = None
    cases: Sequence[Case]
    noise: Values
    on_gpu = ExitStack()


_INPUTS = _Inputs()


@cache
def _gpu() -> Gpu:
    if (gpu := open_gpu()) is None:
        raise LayoutError(
            "a worker cannot open the GPU; see that no other process has it to itself"
        )
    # It stays entered, or the driver would destroy the context between two problems.
    return gpu.__enter__()


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    """Says what was being done when the GPU failed, and whose fault that is."""
    try:
        yield
    except DriverError as error:
        if error.code in _KERNEL_FAULTS:
            raise KernelFaultError(error.code) from error
        raise LayoutError(f"the GPU failed while {doing}: {error}") from error
    except MemoryError:
        raise LayoutError(f"host memory ran out while {doing}; use smaller sizes") from None


def _is_right(compiled: CompiledKernel, case: Case) -> bool:
    """Runs a kernel once, into an output and a workspace that hold no earlier kernel's work."""
    case = case.allowing(compiled.kernel.roundings)
    return case.accepts(_run(compiled, case.values(compiled.plan, case.blank_output())))


def _run(compiled: CompiledKernel, values: Values) -> Array:
    with ExitStack() as stack:
        _launch_all(launches := _prepare(compiled, values, stack))
        launches[-1].download(output := np.asarray(values[OUTPUT]))
    return output


def _time(
    kernels: Sequence[CompiledKernel], others: Sequence[Callable[[], object]], rounds: Rounds
) -> list[Timing]:
    """Times the kernels, and then the others, all taking turns."""
    output = _zeros(kernels[0].plan.output)
    with ExitStack() as stack:
        prepared = [_prepare(x, _timing_values(x.plan, output), stack) for x in kernels]
        ours = [partial(_launch_all, x) for x in prepared]
        return time_launches(_gpu(), [*ours, *others], samples=rounds.timed, warmup=rounds.warmup)


def _prepare(compiled: CompiledKernel, values: Values, stack: ExitStack) -> list[GpuLaunch]:
    launches = (
        _gpu().prepare(
            compiled.cubin,
            kernel=call.entry,
            grid=call.grid,
            block=call.block,
            shared_bytes=call.shared_bytes,
            args=compiled.plan.arguments(call, values),
        )
        for call in compiled.plan.calls
    )
    return [stack.enter_context(launch) for launch in launches]


def _launch_all(launches: Sequence[GpuLaunch]) -> None:
    for launch in launches:
        launch()


def _noise(plan: LaunchPlan) -> Values:
    inputs: dict[str, Array | float] = {}
    for x in plan.inputs:
        if isinstance(x, Scalar):
            inputs[x.name] = _SCALAR_INPUT if x.default is None else x.default
        else:
            inputs[x.name] = noise(x)
    return inputs


def _timing_values(plan: LaunchPlan, output: Array) -> Values:
    workspace = {WORKSPACE: _zeros(plan.workspace)} if plan.workspace else {}
    return {**_INPUTS.noise, OUTPUT: output, **workspace}


def _zeros(tensor: DenseTensor) -> Array:
    return np.zeros(tensor.shape, numpy_type(tensor.dtype))
