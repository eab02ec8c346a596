"""The simulator's entry: checks a launch as the driver would, then runs its blocks."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.errors import KeyedError, LayoutError
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ptx.errors import PtxError, unsupported
from layoutsmt.ptx.inline import load_kernel
from layoutsmt.ptx.syntax import Kernel
from layoutsmt.ptx.types import Array
from layoutsmt.sim.arguments import Argument, bind
from layoutsmt.sim.batches import DoubtingLog, can_batch, run_batches
from layoutsmt.sim.decode import DecodedKernel, decode
from layoutsmt.sim.faults import DoubtError, Fault, FaultLog
from layoutsmt.sim.grid import run_grid
from layoutsmt.sim.lanes import WARPGROUP_WARPS, Dim3, coordinates
from layoutsmt.sim.machine.hierarchy import LaunchState
from layoutsmt.sim.machine.memory import Journal, Segment
from layoutsmt.sim.machine.setmaxnreg import REGISTER_COUNTS, SM_REGISTERS
from layoutsmt.sim.machine.symbols import ModuleVariables, Symbols
from layoutsmt.sim.profile.assembled import Assembly, Sass
from layoutsmt.sim.profile.batched import BatchProfiler, NoProfiler
from layoutsmt.sim.profile.counters import Profiler
from layoutsmt.sim.profile.lines import LineMetrics, by_line
from layoutsmt.sim.profile.metrics import InstructionMetrics, Merge, Observer, total
from layoutsmt.sim.racecheck.global_screen import ForgottenReadsError, GlobalScreen
from layoutsmt.sim.scheduler import CutShortError, StepBudget, Watch
from layoutsmt.text import quote

DEFAULT_MAX_STEPS = 10_000_000
MIN_BATCHED_WARPS = 2
# All of a grid's blocks, so many of them, or those with these numbers.
Blocks = int | Set[int] | None

# The limits of sm_90, from the CUDA C++ Programming Guide.
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_SHARED_BYTES = 227 * 1024
# A larger cluster launches only if the host opts in, which the PTX cannot show.
_MAX_CLUSTER_BLOCKS = 8
_MAX_NON_PORTABLE_CLUSTER_BLOCKS = 16
# How many values each directive may have.
_ARITIES = {
    **dict.fromkeys((".reqntid", ".maxntid", ".reqnctapercluster"), (1, 2, 3)),
    **dict.fromkeys((".minnctapersm", ".maxnctapersm", ".maxnreg", ".maxclusterrank"), (1,)),
    ".explicitcluster": (0,),
}


@dataclass(frozen=True, slots=True)
class Trace:
    """The outcome of one run.

    `wavefronts` is the total cost of its shared-memory instructions, and `ideal` what that would
    be with no bank conflict. `instructions` has the metrics of each memory instruction that ran.
    `blocks_run` of the grid's `blocks_total` blocks were started, for `steps` warp instructions.
    `merges` are the accesses that ptxas merged, or may merge. `printed` is the output of `printf`.
    `bulk_copies` counts TMA's copies, which have no metrics. `unassembled` is empty, unless the
    SASS may have other widths than were counted: then it says why no assembler ran.
    `assumptions` are what the checks for faults took for granted when they reached a limit.
    `entered` has the index of each statement from which some lanes ran on in a straight line.
    It `is_cut` if its caller stopped it before its end.
    """

    faults: list[Fault]
    wavefronts: int
    ideal: int
    instructions: tuple[InstructionMetrics, ...] = field(default=(), repr=False)
    merges: tuple[Merge, ...] = field(default=(), repr=False)
    blocks_run: int = 0
    blocks_total: int = 0
    steps: int = 0
    printed: str = field(default="", repr=False)
    bulk_copies: int = field(default=0, repr=False)
    unassembled: str = field(default="", repr=False)
    assumptions: tuple[str, ...] = field(default=(), repr=False)
    entered: frozenset[int] = field(default=frozenset(), repr=False, compare=False)
    is_cut: bool = field(default=False, repr=False)

    @property
    def excess(self) -> int:
        return self.wavefronts - self.ideal

    @property
    def lines(self) -> tuple[LineMetrics, ...]:
        return by_line(self.instructions)


def run_ptx(ptx: str, *, kernel: str | None = None, **launch: Any) -> Trace:
    """Calls `run_kernel` on PTX text. `kernel` is needed if the module has several."""
    return run_kernel(load_kernel(ptx, kernel), **launch)


def run_kernel(
    kernel: Kernel,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    cluster: int | Sequence[int] | None = None,
    shared_bytes: int = 0,
    args: Sequence[Argument] = (),
    max_steps: int = DEFAULT_MAX_STEPS,
    blocks: Blocks = None,
    observer: Observer | None = None,
    variables: Mapping[str, Array] | None = None,
    assemble: Callable[[], Sass] | None = None,
) -> Trace:
    """Runs a kernel from `load_kernel` on the CPU, and updates the arrays among `args` in place.

    `shared_bytes` is the dynamic shared memory. `max_steps` bounds the warp instructions of the
    whole launch. `blocks` runs only that many, rounded up to whole clusters and spread over the
    grid from its first block to its last. A set runs the clusters of those blocks, which are
    numbered with x fastest. `observer` is given each shared access that is counted. `variables`
    gives arrays to be the memory of `__constant__` and `__device__` variables, by their PTX names.

    `cluster` is the shape that the host gives with `cudaLaunchAttributeClusterDimension`.
    `assemble` lists the loads and stores in the kernel's SASS, so that they are counted at their
    real widths. It is called only if those can differ from the PTX's.

    What the kernel does wrong is returned as faults. Bad input raises `LayoutError`.
    """
    loaded = LoadedKernel(kernel, ModuleVariables(given=variables), assemble)
    launch = Launch(loaded, LaunchConfig(grid, block, cluster, shared_bytes), args)
    if not observer and launch.gains_from_batches(blocks):
        with suppress(DoubtError):
            # Blocks print in their order, which a batch would mix.
            if not (trace := launch.in_batches(blocks, max_steps)).printed:
                return trace
            launch.undo()
    return launch.by_warps(blocks, max_steps, observer)


class LoadedKernel:
    """A kernel that is decoded once, for any number of launches. See `run_kernel` for the rest."""

    def __init__(
        self,
        kernel: Kernel,
        variables: ModuleVariables | None = None,
        assemble: Callable[[], Sass] | None = None,
    ) -> None:
        self.kernel, self.assemble = kernel, assemble
        self.symbols = Symbols(kernel, variables)

    @cached_property
    def decoded(self) -> DecodedKernel:
        with np.errstate(all="ignore"):
            return decode(self.kernel, self.symbols)


class LaunchConfig(NamedTuple):
    """What the host gives at a launch. Without `is_cooperative`, `grid.sync()` traps."""

    grid: int | Sequence[int]
    block: int | Sequence[int]
    cluster: int | Sequence[int] | None = None
    shared_bytes: int = 0
    is_cooperative: bool = True


class Launch:
    """A launch that the driver would accept, with its arguments in `memory`.

    That has the module's variables, and any `others`: arrays that are reached by no argument.
    """

    def __init__(
        self,
        loaded: LoadedKernel,
        config: LaunchConfig,
        args: Sequence[Argument | bytes],
        others: Iterable[Segment] = (),
    ) -> None:
        kernel, symbols = loaded.kernel, loaded.symbols
        self.grid = _shape("grid", config.grid, _MAX_GRID)
        self.block = _shape("block", config.block, _MAX_BLOCK)
        self.shared_bytes = checked_count("shared_bytes", config.shared_bytes, minimum=0)
        if (threads := math.prod(self.block)) > _MAX_THREADS:
            raise LayoutError(f"a block has at most {_MAX_THREADS} threads, not {threads}")
        _check_directives(kernel, self.block)
        self.cluster = _cluster_shape(kernel, self.grid, config.cluster)
        self._loaded, self._decoded, self._footprint = loaded, loaded.decoded, symbols.footprint()
        if self._footprint.static_shared_bytes + self.shared_bytes > _MAX_SHARED_BYTES:
            raise LayoutError(
                f"static and dynamic shared memory exceed a block's {_MAX_SHARED_BYTES} bytes"
            )
        self.memory, self._workspace = symbols.memory.copy(), 0
        if symbols.syncs_grid and config.is_cooperative:
            # The driver's workspace has its own size, and then the grid's barrier.
            workspace = np.array([8, 0], np.uint32).view(np.uint8)
            self._workspace = self.memory.map("the grid's workspace", workspace)
        with np.errstate(all="ignore"):
            self.params = bind(kernel, symbols, self.memory, args)
        for segment in others:
            self.memory.add(segment)

    def by_warps(
        self,
        blocks: Blocks,
        max_steps: int,
        observer: Observer | None = None,
        watch: Watch | None = None,
    ) -> Trace:
        """Runs one warp at a time, which takes any kernel and explains each fault.

        A run that has a `watch` can be undone.
        """
        state = self._start(observer)
        budget = StepBudget(checked_count("max_steps", max_steps, 1), watch)
        self.memory.journal = Journal() if watch else None
        # Overflow and NaN are ordinary results on a GPU, and idle lanes compute on poison.
        with np.errstate(all="ignore"), suppress(CutShortError):
            run_grid(self._decoded, state, budget, _chosen_clusters(state, blocks))
        return self._trace(state, budget)

    def gains_from_batches(self, blocks: Blocks) -> bool:
        state = self._start(None)
        warps = len(_chosen_clusters(state, blocks)) * state.warps_per_block
        return warps >= MIN_BATCHED_WARPS and can_batch(self._decoded, state)

    def in_batches(
        self, blocks: Blocks, max_steps: int, watch: Watch | None = None, *, is_checked: bool = True
    ) -> Trace:
        """Runs many blocks at once, which can be undone. At a `DoubtError`, it has been."""
        budget = partial(StepBudget, checked_count("max_steps", max_steps, 1), watch)
        try:
            screen = GlobalScreen(keeps_reads=False) if is_checked else None
            return self._in_batches(blocks, budget(), screen)
        except ForgottenReadsError:
            self.undo()
            return self._in_batches(blocks, budget(), GlobalScreen(keeps_reads=True))

    def undo(self) -> Journal | None:
        """Puts global memory back as it was before the last run, and returns that one's stores."""
        journal, self.memory.journal = self.memory.journal, None
        if journal:
            journal.swap()
        return journal

    def redo(self, stores: Journal) -> None:
        """Undoes the last run, in favour of an earlier one."""
        self.undo()
        stores.swap()
        self.memory.journal = stores

    def _in_batches(self, blocks: Blocks, budget: StepBudget, screen: GlobalScreen | None) -> Trace:
        state, locations = self._start(None), self._loaded.kernel.locations
        profiler = BatchProfiler(locations) if screen else NoProfiler(locations, None)
        state = replace(state, profiler=profiler, log=DoubtingLog(state.log, self.grid))
        self.memory.journal, numbers = Journal(), _chosen_clusters(state, blocks)
        try:
            with np.errstate(all="ignore"), suppress(CutShortError):
                run_batches(self._decoded, state, budget, numbers, screen)
        except (DoubtError, LayoutError) as error:
            self.undo()
            raise (error if isinstance(error, DoubtError) else DoubtError(str(error))) from None
        return self._trace(state, budget)

    def _start(self, observer: Observer | None) -> LaunchState:
        kernel = self._loaded.kernel
        return LaunchState(
            *(self.grid, self.cluster, self.block),
            *(_entry_registers(kernel, self.block), self.shared_bytes, self._footprint),
            *(self.memory, self.params, self._workspace),
            *(Profiler(kernel.locations, observer), FaultLog(kernel.locations)),
        )

    def _trace(self, state: LaunchState, budget: StepBudget) -> Trace:
        instructions, merged, unassembled = _as_assembled(state.profiler, self._loaded.assemble)
        cost = total(instructions)
        return Trace(
            state.log.faults(),
            cost.wavefronts,
            cost.ideal,
            instructions=tuple(instructions),
            merges=tuple(sorted(merged, key=lambda x: min(part.site.line for part in x.parts))),
            blocks_run=budget.blocks_started,
            blocks_total=math.prod(self.grid),
            steps=min(budget.used, budget.limit),
            printed="".join(state.printed),
            bulk_copies=state.profiler.bulk_copies,
            unassembled=unassembled,
            assumptions=tuple(sorted(state.log.assumptions)),
            entered=frozenset(state.profiler.entered),
            is_cut=budget.is_cut,
        )


def _as_assembled(
    profiler: Profiler, assemble: Callable[[], Sass] | None
) -> tuple[Sequence[InstructionMetrics], Iterable[Merge], str]:
    """Returns the instructions, their merges, and the reason if they are only the PTX's."""
    instructions, cause = profiler.instructions(), "no assembler was given"
    assembly = Assembly(instructions, profiler.resized)
    if not assembly.may_differ():
        return instructions, (), ""
    if assemble:
        try:
            return *assembly.recount(assemble()), ""
        except LayoutError as error:
            cause = str(error)
    return instructions, assembly.guess(), cause


def _chosen_clusters(launch: LaunchState, blocks: Blocks) -> Sequence[int]:
    count = math.prod(launch.clusters)
    if blocks is None:
        return range(count)
    if not isinstance(blocks, Set):
        wanted = min(ceil_div(checked_count("blocks", blocks, 1), math.prod(launch.cluster)), count)
        # They are evenly spaced, and the last is among them, since it has the ragged edge.
        return [step * (count - 1) // max(wanted - 1, 1) for step in range(wanted)]
    if not blocks or not all(0 <= block < math.prod(launch.grid) for block in blocks):
        raise LayoutError(f"blocks must name some of the grid's {math.prod(launch.grid)}")
    (nx, ny, _), (cx, cy, cz) = launch.clusters, launch.cluster
    places = (coordinates(block, launch.grid) for block in blocks)
    return sorted({x // cx + nx * (y // cy + ny * (z // cz)) for x, y, z in places})


def checked_count(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise LayoutError(f"{name} must be an integer of at least {minimum}, not {quote(value)}")
    return int(value)


def _shape(name: str, value: object, limits: Dim3) -> Dim3:
    extents = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(extents) <= 3:
        raise LayoutError(f"{name} must have one to three extents, not {len(extents)}")
    shape = _padded([checked_count(f"an extent of {name}", item, 1) for item in extents])
    if any(extent > limit for extent, limit in zip(shape, limits, strict=True)):
        raise LayoutError(f"{name} exceeds the largest extents, {limits}")
    return shape


def _check_directives(kernel: Kernel, block: Dim3) -> None:
    for directive, values in kernel.directives.items():
        if directive not in _ARITIES:
            raise unsupported(kernel.line, f"the directive {quote(directive)}")
        if len(values) not in _ARITIES[directive] or 0 in values:
            raise PtxError(f"{directive} cannot have the values {quote(values)}", kernel.line)
        if directive == ".reqntid" and block != (required := _padded(values)):
            raise LayoutError(f"the kernel's .reqntid needs the block {required}, not {block}")
        if directive == ".maxntid" and (threads := math.prod(block)) > (most := math.prod(values)):
            raise LayoutError(f"the kernel's .maxntid allows {most} threads, not {threads}")


def _cluster_shape(kernel: Kernel, grid: Dim3, given: int | Sequence[int] | None) -> Dim3:
    """Returns a cluster's extents in blocks, which are all 1 if nothing asks for any."""
    directives = kernel.directives
    declared = directives.get(".reqnctapercluster", ())
    if given is None and not declared and ".explicitcluster" in directives:
        raise KeyedError(("cluster",), "the kernel leaves its cluster's shape open; give it")
    shape = _padded(declared) if given is None else _shape("cluster", given, _MAX_GRID)
    if declared and shape != _padded(declared):
        cause = f"the kernel's __cluster_dims__ are {_padded(declared)}, not {shape}"
        raise KeyedError(("cluster",), cause)
    most = _MAX_CLUSTER_BLOCKS if given is None else _MAX_NON_PORTABLE_CLUSTER_BLOCKS
    most = min((most, *directives.get(".maxclusterrank", ())))
    if math.prod(shape) > most:
        raise LayoutError(f"a cluster has at most {most} blocks, not {math.prod(shape)}")
    if any(extent % size for extent, size in zip(grid, shape, strict=True)):
        raise LayoutError(f"the grid {grid} is not a multiple of the kernel's cluster, {shape}")
    return shape


def _entry_registers(kernel: Kernel, block: Dim3) -> int:
    """Returns the most registers that a thread can start with. ptxas may give it fewer."""
    directives = kernel.directives
    if ".maxnreg" in directives:
        limit = round_up(directives[".maxnreg"][0], REGISTER_COUNTS.step)
        return min(limit, _register_share(block, 1))
    if bounds := directives.get(".maxntid") or directives.get(".reqntid"):
        return _register_share(bounds, *directives.get(".minnctapersm", (1,)))
    return _register_share(block, 1)


def _register_share(block: tuple[int, ...], blocks_per_sm: int) -> int:
    # ptxas budgets for whole warpgroups: it gives 288 threads as few as it gives 384.
    threads = blocks_per_sm * round_up(math.prod(block), WARPGROUP_WARPS * WARP_LANES)
    fitting = (count for count in REGISTER_COUNTS if count * threads <= SM_REGISTERS)
    return max(fitting, default=REGISTER_COUNTS.start)


def _padded(values: Sequence[int]) -> Dim3:
    x, y, z = (*values, 1, 1, 1)[:3]
    return x, y, z
