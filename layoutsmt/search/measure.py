"""Checks finalists on a GPU at the problem's full size, and times those that are right."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.driver import DriverError, Gpu, Launch
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.timing import time_launches
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.search.cases import fill_with_noise
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.peer import torch_peer
from layoutsmt.search.results import Baseline, Finalist, Funnel

# These are a generated kernel's fault. Any other failure is the machine's or the problem's.
_KERNEL_FAULTS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
}


def measure(
    gpu: Gpu, problem: Problem, finalists: Iterable[Finalist], funnel: Funnel
) -> tuple[list[Finalist], Baseline | None]:
    """The finalists that gave the right result, fastest first, and the peer timed among them."""
    doing = f"setting up {problem}"
    try:
        case = FAMILIES[problem.family].case(problem)
        output = case.poisoned_output()
        with gpu.resident(*case.inputs, output), ExitStack() as stack:
            right: list[tuple[Finalist, Launch]] = []
            for finalist in finalists:
                doing = f"checking {finalist.kernel.name}"
                launch = stack.enter_context(_prepared(gpu, finalist, case.inputs, output))
                output[...] = case.poisoned_output()
                launch.upload(output)
                launch()
                launch.download(output)
                if case.accepts(output):
                    right.append((finalist, launch))
                else:
                    funnel.drop("check", "a wrong result")
            if not right:
                return [], None

            doing = f"timing {problem}"
            launches = [launch for _, launch in right]
            for array in case.inputs:
                fill_with_noise(array)
            launches[0].upload(*case.inputs)
            peer = torch_peer(problem, case.inputs, output)
            timings = time_launches(gpu, [*launches, *([peer.launch] if peer else [])])
    except DriverError as error:
        kind = InternalError if error.code in _KERNEL_FAULTS else LayoutError
        raise kind(f"the GPU failed while {doing}: {error}") from error
    except MemoryError:
        raise LayoutError(f"{problem} does not fit in host memory; use smaller sizes") from None
    ranked = sorted(zip(timings, right, strict=False), key=lambda pair: pair[0].median_us)
    baseline = Baseline(peer.name, timings[-1]) if peer else None
    return [replace(finalist, timing=timing) for timing, (finalist, _) in ranked], baseline


def _prepared(
    gpu: Gpu, finalist: Finalist, inputs: Sequence[Array], output: Array
) -> AbstractContextManager[Launch]:
    kernel = finalist.kernel
    return gpu.prepare(
        finalist.build.cubin,
        kernel=kernel.entry,
        grid=finalist.grid,
        block=kernel.threads,
        shared_bytes=kernel.shared_bytes,
        args=kernel.arguments(inputs, output),
    )
