"""The entry point: checks a launch as the driver would, then runs its clusters one by one.

Lays out the caller's arguments as a kernel's parameters.

What the directives before a kernel's body demand of its launch.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.errors import UnsupportedPtxError, bad_ptx, unsupported
from layoutsmt.ptx.inline import link
from layoutsmt.ptx.parser import parse
from layoutsmt.ptx.syntax import Kernel, Variable
from layoutsmt.ptx.types import DTYPES, Array, poison
from layoutsmt.sim.decode import Program, decode
from layoutsmt.sim.faults import FatalFaultError, Fault, distinct
from layoutsmt.sim.machine.memory import WINDOWS, GlobalMemory, Segment
from layoutsmt.sim.machine.setmaxnreg import REGISTER_COUNTS, SM_REGISTERS, WARPGROUP_WARPS
from layoutsmt.sim.machine.tma import TENSOR_MAP_BYTES, TensorMap
from layoutsmt.sim.machine.warp import Cluster, Launch
from layoutsmt.sim.profile.counters import WavefrontCounter
from layoutsmt.sim.profile.metrics import (
    Dim3,
    InstructionMetrics,
    LineMetrics,
    Merge,
    Observer,
    by_line,
)
from layoutsmt.sim.profile.vectorize import merges, widenings
from layoutsmt.sim.scheduler import StepBudget, run_cluster
from layoutsmt.sim.symbols import Symbols
from layoutsmt.text import quote

Argument = Array | TensorMap | int | float | np.generic

_POINTER_TYPES = ("u64", "s64", "b64")


class Bound(NamedTuple):
    params: Segment
    memory: GlobalMemory
    tensor_maps: dict[int, TensorMap]


def bind(kernel: Kernel, symbols: Symbols, args: Sequence[Argument]) -> Bound:
    if not isinstance(args, list | tuple):
        raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
    if len(args) != len(kernel.params):
        raise LayoutError(
            f"kernel {quote(kernel.name)} takes {len(kernel.params)} arguments, not {len(args)}"
        )
    bound = Bound(Segment("the parameters", 0, poison(symbols.param_bytes)), symbols.memory, {})
    for index, (param, value) in enumerate(zip(kernel.params, args, strict=True)):
        name, offset = f"args[{index}]", symbols.addresses[param]
        if isinstance(value, TensorMap):
            encoded = _tensor_map(name, value, param, offset, bound)
        elif isinstance(value, np.ndarray):
            encoded = _array(name, value, param, bound.memory)
        else:
            encoded = _scalar(name, value, param)
        bound.params.data[offset : offset + len(encoded)] = np.frombuffer(encoded, np.uint8)
    return bound


def _mismatch(name: str, what: str, param: Variable) -> LayoutError:
    declared = f".{param.type_name}" + ("" if param.count is None else f"[{param.count}]")
    return LayoutError(f"{name} is {what}, but the parameter {quote(param.name)} is a {declared}")


def _is_pointer(param: Variable) -> bool:
    return param.count is None and param.type_name in _POINTER_TYPES


def _tensor_map(name: str, value: TensorMap, param: Variable, offset: int, bound: Bound) -> bytes:
    """A map is opaque to the kernel, so it is known by its address and its bytes stay poison."""
    if value.swizzle_bytes > value.box_row_bytes:
        raise UnsupportedPtxError(
            f"{name}: a box whose rows ({value.box_row_bytes} bytes) are narrower than its "
            f"swizzle ({value.swizzle_bytes}) is not modelled; make them equal"
        )
    if param.size_bytes == TENSOR_MAP_BYTES:
        bound.tensor_maps[WINDOWS["param"] + offset] = value
        return b""
    if not _is_pointer(param):
        raise _mismatch(name, "a tensor map", param)
    address = bound.memory.map(name, poison(TENSOR_MAP_BYTES))
    bound.tensor_maps[address] = value
    return address.to_bytes(param.size_bytes, "little")


def _array(name: str, array: Array, param: Variable, memory: GlobalMemory) -> bytes:
    if not _is_pointer(param):
        raise _mismatch(name, "an array", param)
    if array.dtype.hasobject or not array.dtype.isnative or not array.itemsize:
        raise LayoutError(f"{name} has the dtype {array.dtype}, which a GPU cannot read")
    if not array.flags.c_contiguous:
        raise LayoutError(f"{name} is not C-contiguous; pass numpy.ascontiguousarray of it")
    data = np.asarray(array).reshape(-1).view(np.uint8)
    return memory.map(name, data).to_bytes(param.size_bytes, "little")


def _scalar(name: str, value: object, param: Variable) -> bytes:
    type_name = param.type_name if param.count is None else ""
    is_integer = isinstance(value, int | np.integer | np.bool_)
    if isinstance(value, int | np.integer | np.bool_) and type_name[:1] in ("u", "s", "b"):
        # Compilers declare signed parameters as unsigned, so either reading is accepted.
        bits = 8 * param.size_bytes
        if not -(2 ** (bits - 1)) <= int(value) < 2**bits:
            raise _mismatch(name, f"an integer of more than {bits} bits", param)
        return (int(value) % (1 << bits)).to_bytes(param.size_bytes, "little")
    if isinstance(value, int | float | np.integer | np.floating) and type_name in ("f32", "f64"):
        try:
            return bytes(np.array(float(value), DTYPES[type_name]).data)
        except OverflowError:
            raise _mismatch(name, "too large for a float", param) from None
    # Half floats and structs have no parameter type of their own: they travel as bits.
    takes_bits = type_name[:1] in ("", "b") or param.size_bytes == 2
    if isinstance(value, np.generic) and takes_bits and value.nbytes == param.size_bytes:
        return np.asarray(value).tobytes()
    raise _mismatch(name, "an integer" if is_integer else f"a {type(value).__name__}", param)


# A larger cluster launches only if the host opts in, which the PTX cannot show.
_MAX_CLUSTER_BLOCKS = 8
# How many values each directive may have.
_ARITIES = {
    **dict.fromkeys((".reqntid", ".maxntid", ".reqnctapercluster"), (1, 2, 3)),
    **dict.fromkeys((".minnctapersm", ".maxnctapersm", ".maxnreg", ".maxclusterrank"), (1,)),
    ".explicitcluster": (0,),
}


def check_directives(kernel: Kernel, block: Dim3) -> None:
    for directive, values in kernel.directives.items():
        if directive not in _ARITIES:
            raise unsupported(kernel.line, f"the directive {quote(directive)}")
        if len(values) not in _ARITIES[directive] or 0 in values:
            raise bad_ptx(kernel.line, f"{directive} cannot have the values {quote(values)}")
        if directive == ".reqntid" and block != (required := _padded(values)):
            raise LayoutError(f"the kernel's .reqntid needs the block {required}, not {block}")
        if directive == ".maxntid" and (threads := math.prod(block)) > (most := math.prod(values)):
            raise LayoutError(f"the kernel's .maxntid allows {most} threads, not {threads}")


def cluster_shape(kernel: Kernel, grid: Dim3) -> Dim3:
    """In blocks. A kernel that asks for no cluster runs in clusters of one."""
    directives = kernel.directives
    if ".explicitcluster" in directives and ".reqnctapercluster" not in directives:
        raise LayoutError(
            "the kernel leaves its cluster's shape open; use __cluster_dims__(x, y, z)"
        )
    shape = _padded(directives.get(".reqnctapercluster", ()))
    most = min((_MAX_CLUSTER_BLOCKS, *directives.get(".maxclusterrank", ())))
    if math.prod(shape) > most:
        raise LayoutError(f"a cluster has at most {most} blocks, not {math.prod(shape)}")
    if any(extent % size for extent, size in zip(grid, shape, strict=True)):
        raise LayoutError(f"the grid {grid} is not a multiple of the kernel's cluster, {shape}")
    return shape


def entry_registers(kernel: Kernel, block: Dim3) -> int:
    """The most registers that a thread can start with. The assembler may give it fewer."""
    directives = kernel.directives
    if ".maxnreg" in directives:
        return min(round_up(directives[".maxnreg"][0], REGISTER_COUNTS.step), _share(block, 1))
    if bounds := directives.get(".maxntid") or directives.get(".reqntid"):
        return _share(bounds, *directives.get(".minnctapersm", (1,)))
    return _share(block, 1)


def _share(block: tuple[int, ...], blocks_per_sm: int) -> int:
    # The assembler budgets for whole warpgroups: it gives 288 threads as few as it gives 384.
    threads = blocks_per_sm * round_up(math.prod(block), WARPGROUP_WARPS * WARP_LANES)
    fitting = (count for count in REGISTER_COUNTS if count * threads <= SM_REGISTERS)
    return max(fitting, default=REGISTER_COUNTS.start)


def _padded(values: tuple[int, ...]) -> Dim3:
    x, y, z = (*values, 1, 1, 1)[:3]
    return x, y, z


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
    be with no bank conflict. `instructions` has the figures of each memory instruction that ran.
    `blocks_run` of the grid's `blocks_total` blocks were started, for `steps` warp instructions.
    `merges` are the accesses that ptxas may join. `printed` is the output of `printf`.
    `bulk_copies` counts TMA's copies, which have no figures.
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

    @property
    def excess(self) -> int:
        return self.wavefronts - self.ideal

    @property
    def lines(self) -> tuple[LineMetrics, ...]:
        return by_line(self.instructions)


def run_ptx(
    ptx: str,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    shared_bytes: int = 0,
    args: Sequence[Argument] = (),
    kernel: str | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    blocks: int | Set[int] | None = None,
    observer: Observer | None = None,
    variables: Mapping[str, Array] | None = None,
) -> Trace:
    """Runs a kernel on the CPU, and updates the arrays among `args` in place.

    `shared_bytes` is the dynamic shared memory. `kernel` is needed if the module has several.
    `max_steps` bounds the warp instructions of the whole launch. `blocks` runs only that many,
    rounded up to whole clusters and spread over the grid from its first block to its last.
    A set runs the clusters of those blocks, which are numbered with x fastest.
    `observer` is given each shared access that is counted. `variables` gives arrays to be the
    memory of `__constant__` and `__device__` variables, by their names in the PTX.

    What the kernel does wrong is returned as faults. Bad input raises `LayoutError`.
    """
    if not isinstance(ptx, str):
        raise LayoutError(f"the PTX must be a str, not {type(ptx).__name__}")
    grid_shape = _shape("grid", grid, _MAX_GRID)
    block_shape = _shape("block", block, _MAX_BLOCK)
    shared_bytes = checked_count("shared_bytes", shared_bytes, minimum=0)
    budget = StepBudget(checked_count("max_steps", max_steps, minimum=1))
    entry = link(_select(parse(ptx), kernel))
    if (threads := math.prod(block_shape)) > _MAX_THREADS:
        raise LayoutError(f"a block has at most {_MAX_THREADS} threads, not {threads}")
    check_directives(entry, block_shape)
    shapes = grid_shape, cluster_shape(entry, grid_shape), block_shape
    # Overflow and NaN are ordinary results on a GPU, and idle lanes compute on poison.
    with np.errstate(all="ignore"):
        symbols = Symbols(entry, variables)
        program = decode(entry, symbols)
        if program.footprint.static_shared_bytes + shared_bytes > _MAX_SHARED_BYTES:
            raise LayoutError(
                f"static and dynamic shared memory exceed a block's {_MAX_SHARED_BYTES} bytes"
            )
        bound = bind(entry, symbols, args)
        registers = entry_registers(entry, block_shape)
        locations = Locations(ptx)
        counter = WavefrontCounter(locations, widenings(program.runs), observer)
        footprint = program.footprint
        launch = Launch(*shapes, registers, shared_bytes, footprint, *bound, counter, locations)
        blocks_run = _run_grid(program, launch, budget, _chosen_clusters(launch, blocks))
    instructions = counter.instructions()
    return Trace(
        distinct(_located(fault, locations) for fault in launch.log.faults()),
        *counter.totals(),
        instructions=instructions,
        merges=tuple(merges(program.runs, instructions, counter.widened)),
        blocks_run=blocks_run,
        blocks_total=math.prod(grid_shape),
        steps=min(budget.used, budget.limit),
        printed="".join(launch.printed),
        bulk_copies=counter.bulk_copies,
    )


def _located(fault: Fault, locations: Locations) -> Fault:
    source, other_source = locations.text(fault.line), locations.text(fault.other_line)
    return replace(fault, source=source, other_source=other_source)


def _run_grid(program: Program, launch: Launch, budget: StepBudget, clusters: Iterable[int]) -> int:
    """Returns the number of blocks that it started."""
    size, started = math.prod(launch.cluster), 0
    try:
        for number in clusters:
            started += size
            run_cluster(program, Cluster(launch, number), budget)
    except FatalFaultError as fault:
        launch.log.report(fault.kind, str(fault), None, fault.other_line, fault.threads)
    return started


def _chosen_clusters(launch: Launch, blocks: int | Set[int] | None) -> Iterable[int]:
    count = math.prod(launch.clusters)
    if blocks is None:
        return range(count)
    if not isinstance(blocks, Set):
        return _spread(
            ceil_div(checked_count("blocks", blocks, 1), math.prod(launch.cluster)), count
        )
    if not blocks or not all(0 <= block < math.prod(launch.grid) for block in blocks):
        raise LayoutError(f"blocks must name some of the grid's {math.prod(launch.grid)}")
    (nx, ny, _), (cx, cy, cz) = launch.grid, launch.cluster
    places = ((b % nx // cx, b // nx % ny // cy, b // (nx * ny) // cz) for b in blocks)
    return sorted({x + nx // cx * (y + ny // cy * z) for x, y, z in places})


def _spread(wanted: int, count: int) -> Iterator[int]:
    """Evenly spaced numbers below `count`. The last is among them, since it has the ragged edge."""
    wanted = min(wanted, count)
    return (step * (count - 1) // max(wanted - 1, 1) for step in range(wanted))


def checked_count(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise LayoutError(f"{name} must be an integer of at least {minimum}, not {quote(value)}")
    return int(value)


def _shape(name: str, value: object, limits: Dim3) -> Dim3:
    extents = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(extents) <= 3:
        raise LayoutError(f"{name} must have one to three extents, not {len(extents)}")
    x, y, z = (checked_count(f"an extent of {name}", item, 1) for item in (*extents, 1, 1)[:3])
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
