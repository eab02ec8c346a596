"""The entry point: checks a launch as the driver would, then runs its clusters one by one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.ptx.arguments import Argument, bind
from layoutsmt.ptx.directives import check_directives, cluster_shape, entry_registers
from layoutsmt.ptx.faults import FatalFaultError, Fault
from layoutsmt.ptx.locations import source_location
from layoutsmt.ptx.machine import Cluster, Dim3, Launch
from layoutsmt.ptx.parser import parse
from layoutsmt.ptx.program import Program, decode
from layoutsmt.ptx.scheduler import StepBudget, run_cluster
from layoutsmt.ptx.symbols import Symbols
from layoutsmt.ptx.syntax import Kernel

DEFAULT_MAX_STEPS = 10_000_000

# The limits of sm_90, from the CUDA C++ Programming Guide.
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_SHARED_BYTES = 227 * 1024


@dataclass(frozen=True, slots=True)
class Trace:
    """The outcome of one run.

    `wavefronts` is the total cost of its shared-memory instructions, and `ideal` what that would
    be with no bank conflict.
    """

    faults: list[Fault]
    wavefronts: int
    ideal: int


def run_ptx(
    ptx: str,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    shared_bytes: int = 0,
    args: Sequence[Argument] = (),
    kernel: str | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Trace:
    """Runs a kernel on the CPU, and updates the arrays among `args` in place.

    `shared_bytes` is the dynamic shared memory. `kernel` is needed if the module has several.
    `max_steps` bounds the warp instructions of the whole launch.

    What the kernel does wrong is returned as faults. Bad input raises `LayoutError`.
    """
    if not isinstance(ptx, str):
        raise LayoutError(f"the PTX must be a str, not {type(ptx).__name__}")
    grid_shape = _shape("grid", grid, _MAX_GRID)
    block_shape = _shape("block", block, _MAX_BLOCK)
    shared_bytes = _count("shared_bytes", shared_bytes, minimum=0)
    budget = StepBudget(_count("max_steps", max_steps, minimum=1))
    entry = _select(parse(ptx), kernel)
    if (threads := math.prod(block_shape)) > _MAX_THREADS:
        raise LayoutError(f"a block has at most {_MAX_THREADS} threads, not {threads}")
    check_directives(entry, block_shape)
    shapes = grid_shape, cluster_shape(entry, grid_shape), block_shape
    # Overflow and NaN are ordinary results on a GPU, and idle lanes compute on poison.
    with np.errstate(all="ignore"):
        symbols = Symbols(entry)
        program = decode(entry, symbols)
        if program.footprint.static_shared_bytes + shared_bytes > _MAX_SHARED_BYTES:
            raise LayoutError(
                f"static and dynamic shared memory exceed a block's {_MAX_SHARED_BYTES} bytes"
            )
        bound = bind(entry, symbols, args)
        registers = entry_registers(entry, block_shape)
        launch = Launch(*shapes, registers, shared_bytes, program.footprint, *bound)
        _run_grid(program, launch, budget)
    faults = [replace(item, source=source_location(ptx, item.line)) for item in launch.log.faults()]
    return Trace(faults, *launch.counter.totals())


def _run_grid(program: Program, launch: Launch, budget: StepBudget) -> None:
    try:
        for number in range(math.prod(launch.clusters)):
            run_cluster(program, Cluster(launch, number), budget)
    except FatalFaultError as fault:
        launch.log.report(fault.kind, str(fault))


def _count(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise LayoutError(f"{name} must be an integer of at least {minimum}, not {quote(value)}")
    return int(value)


def _shape(name: str, value: object, limits: Dim3) -> Dim3:
    extents = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(extents) <= 3:
        raise LayoutError(f"{name} must have one to three extents, not {len(extents)}")
    x, y, z = (_count(f"an extent of {name}", item, 1) for item in (*extents, 1, 1)[:3])
    if any(extent > limit for extent, limit in zip((x, y, z), limits, strict=True)):
        raise LayoutError(f"{name} exceeds the largest extents, {limits}")
    return x, y, z


def _select(kernels: dict[str, Kernel], name: str | None) -> Kernel:
    if not kernels:
        raise LayoutError("the PTX has no kernel (.entry)")
    if name is None:
        if len(kernels) > 1:
            raise LayoutError(f"choose a kernel; the PTX has {', '.join(kernels)}"[:400])
        return next(iter(kernels.values()))
    if not isinstance(name, str) or name not in kernels:
        raise unknown_name("kernel", str(name), kernels)
    return kernels[name]
