"""What claims are about: buffers, accesses, permutes and pairs. Each is one table of a spec.

A warp reads a column of a padded tile:

>>> from layoutsmt.hardware.instructions import INSTRUCTIONS
>>> tile = Storage("tile", Buffer((32, 33), "f32"))
>>> load = Access("load", tile, INSTRUCTIONS["ld"], at=(LANE, 0), bytes_per_lane=4)
>>> label(load), load.byte_address
('access.load', 132 * lane)

To add an opt-in claim, add a field that is an `option` or a `count`, such as `max_sectors`.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, get_args

from layoutsmt.errors import LayoutError, require
from layoutsmt.expr.tree import Expr, Int, all_of, index, lt, variable
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.descriptors import CHUNK_BYTES, Major, mode_swizzle, mode_text
from layoutsmt.hardware.instructions import MemoryInstruction, copy_name
from layoutsmt.hardware.tcgen05 import SCALE_FORMATS, CopyShape
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ir.options import count, option
from layoutsmt.ir.permute_schedule import PermuteSchedule
from layoutsmt.layout.arithmetic import Intermediate
from layoutsmt.layout.axis import MEMORY, TMEM_LANES, Axis
from layoutsmt.layout.buffer import Buffer, require_exact_span
from layoutsmt.layout.indexing import Shape, constant, flatten
from layoutsmt.layout.tirx.layouts import SwizzleLayout

LANE = index("lane", WARP_LANES)
# What a kernel's own column and id of scale factors depend on.
STAGE, STEP = variable("stage", 0), variable("step", 0)

INDEX_RANGES = {
    "i32": (-(2**31), 2**31 - 1),
    "u32": (0, 2**32 - 1),
    "i64": (-(2**63), 2**63 - 1),
    "u64": (0, 2**64 - 1),
}
_INDEX_TYPES = {"int": "i32", "int32": "i32", "uint32": "u32", "int64": "i64", "uint64": "u64"}

# The memory that an option needs, and what to say on any other.
_BANKS = "shared", "only shared memory has banks"
_SECTORS = "global", 'only global memory has sectors; set scope = "global"'


class _Swizzled:
    """What has one of the hardware's swizzle modes."""

    __slots__ = ()
    swizzle_bytes: int
    atom_bytes: int

    @property
    def swizzle(self) -> SwizzleLayout:
        return mode_swizzle(self.swizzle_bytes, self.atom_bytes)

    @property
    def mode(self) -> str:
        return mode_text(self.swizzle_bytes, self.atom_bytes)


def _byte_offset(kind: str, name: str) -> int | None:
    return option(
        None, f"The descriptor's {kind} byte offset. It is derived if left out.", name=name
    )


def _atom() -> int:
    text = "The bytes that the 128-byte swizzle keeps together. The default is 16."
    return option(CHUNK_BYTES, text, name="atom")


def _mma_rows() -> int | None:
    text = "Says that dimension 0 is one MMA's (rows, K step), with the rows fastest as in CuTe."
    return count(None, text)


@dataclass(frozen=True, slots=True)
class Tma(_Swizzled):
    """The box and the swizzle mode with which TMA copies a buffer. An empty box is derived."""

    box: tuple[int, ...]
    swizzle_bytes: int
    atom_bytes: int = _atom()
    mma_rows: int | None = _mma_rows()


@dataclass(frozen=True, slots=True)
class MatrixDescriptor(_Swizzled):
    """The descriptor through which a tensor core reads a buffer in shared memory."""

    instruction: ClassVar[str]

    major: Major
    swizzle_bytes: int
    lbo_bytes: int | None = _byte_offset("leading", "lbo")
    sbo_bytes: int | None = _byte_offset("stride", "sbo")
    atom_bytes: int = _atom()
    mma_rows: int | None = _mma_rows()


@dataclass(frozen=True, slots=True)
class Wgmma(MatrixDescriptor):
    instruction: ClassVar[str] = "wgmma"


@dataclass(frozen=True, slots=True)
class Umma(MatrixDescriptor):
    instruction: ClassVar[str] = "tcgen05.mma"


@dataclass(frozen=True, slots=True)
class Scales:
    """Says that a buffer has the scale factors of a block-scaled `tcgen05.mma`, for A or for B.

    `column`, from the base, and `scale_id` are the kernel's own, in terms of `STAGE` and `STEP`.
    """

    format: str
    operand: str = option("a", "Whose scales these are. The default is a.", choices=("a", "b"))
    m: int = option(128, "The MMA's M, over both blocks of a pair. The default is 128.")
    cta_group: int = option(1, "The blocks that share an MMA. The default is the least for m.")
    n: int | None = count(None, "The MMA's N. By default it is the rows of one MMA's scales of B.")
    column: Int | None = None
    scale_id: Int | None = None

    @property
    def per_step(self) -> int:
        """The scales of a row that one instruction reads."""
        return SCALE_FORMATS[self.format][1]

    @property
    def is_folded(self) -> bool:
        """Whether the second half of the rows is in lanes 64 and up."""
        return (self.operand, self.m, self.cta_group) == ("b", 128, 2)

    def rows(self, total: Int) -> int:
        """Returns the rows that one instruction reads of a block's `total`."""
        if self.operand == "a":
            return self.m // self.cta_group
        return self.n or constant(total, "B's N")

    def pitch(self, total: Int) -> int:
        """Returns the rows from one MMA to the next. N = 192 is padded to whole chunks."""
        rows = self.rows(total)
        is_padded = self.operand == "b" and isinstance(total, int) and total % rows != 0
        return round_up(rows, TMEM_LANES) if is_padded else rows


# The fields of a buffer that say which hardware reads or writes it. A view inherits none.
HARDWARE_KEYS = ("tma", "wgmma", "umma", "scales")


class ViewChain(NamedTuple):
    """Derives a view from the buffer named `parent`, whatever layout that has.

    A chain that `replaces_layout` names offsets in the storage, and not its parent's elements.
    """

    parent: str
    apply: Callable[[Buffer], Buffer]
    replaces_layout: bool = False


class After(NamedTuple):
    """Places a buffer at the first multiple of `align_bytes` past the end of `parent`."""

    parent: str
    align_bytes: int


@dataclass(frozen=True, slots=True)
class Storage:
    """A named buffer, and what is claimed of it.

    `view_of` names the buffer at the start of its chain of views. `neighbours` are the buffers of
    its pool that it must not meet. Shared memory's size is counted from `start`, which is 0 unless
    only the allocation's alignment is known. The base may stand for a `printed_address`, from
    which it differs by whole periods of every swizzle.

    `view` and `after` record how the buffer was derived from another, so that it can be derived
    again when `fix` changes that one. No claim reads them.
    """

    name: str
    buffer: Buffer
    capacity: Int | None = None
    _: KW_ONLY
    overlap: bool = option(False, "Lets elements share a location.")
    index_type: str | None = option(
        None,
        "Adds the claim no-overflow: offsets fit i32, u32, i64 or u64.",
        "TYPE",
        choices=tuple(INDEX_RANGES),
        aliases=_INDEX_TYPES,
    )
    tma: Tma | None = None
    wgmma: Wgmma | None = None
    umma: Umma | None = None
    scales: Scales | None = None
    view_of: str | None = None
    view: ViewChain | None = field(default=None, compare=False)
    pool: str | None = None
    after: After | None = field(default=None, compare=False)
    # Hashing these would make a pool cost its square.
    neighbours: "tuple[Storage, ...] | None" = field(default=None, hash=False)
    start: Int = 0
    printed_address: int | None = None

    @property
    def has_room_below(self) -> bool:
        """Whether offsets may be negative: a printed pointer may be inside an allocation."""
        return self.printed_address is not None

    @property
    def descriptor(self) -> MatrixDescriptor | None:
        return self.wgmma or self.umma

    @property
    def owner(self) -> str:
        """The name of the buffer that owns the storage."""
        return self.view_of or self.name

    def shares_memory(self, other: "Storage") -> bool:
        return self.owner == other.owner or (self.pool is not None and self.pool == other.pool)

    def allocated(self) -> Int:
        """Counts the elements from the base to the end. A view ends where its own elements do."""
        if self.capacity is not None and not self.view_of:
            return self.capacity
        try:
            require_exact_span(self.buffer)
            return self.buffer.elem_offset + self.buffer.layout.span(MEMORY)
        except LayoutError as error:
            remedy = "give the access an `at`" if self.view_of else f"give {self.name} a capacity"
            raise LayoutError(f"{error}; {remedy}") from None


@dataclass(frozen=True, slots=True)
class Loop:
    name: str
    extent: Int

    @property
    def variable(self) -> Expr:
        return index(self.name, self.extent)


@dataclass(frozen=True, slots=True)
class IterationDomain:
    """Each thread of a block takes part at each value of the loops where the predicate holds.

    `steps` is the arithmetic of that predicate, `when`, as it was written.
    """

    threads: int = count(
        WARP_LANES,
        "Threads in the block. The default is one warp.",
        "COUNT",
        most=MAX_BLOCK_THREADS,
    )
    loops: tuple[Loop, ...] = ()
    when: Int = 1
    steps: tuple[Intermediate, ...] = ()
    lanes: int = WARP_LANES

    @property
    def lane(self) -> Expr:
        return index("lane", self.lanes)

    @property
    def warp(self) -> Expr:
        return index("warp", ceil_div(self.threads, self.lanes))

    @property
    def tid(self) -> Int:
        return self.lanes * self.warp + self.lane

    @property
    def step(self) -> Int:
        """The flat index of the iteration, with the last loop fastest."""
        return flatten([x.variable for x in self.loops], [x.extent for x in self.loops])

    @property
    def variables(self) -> tuple[Expr, ...]:
        """The loops, the warp and the lane, in the order in which witnesses are minimised."""
        return (*(loop.variable for loop in self.loops), self.warp, self.lane)

    @property
    def exists(self) -> Int:
        """The bounds that the variables' ranges lack: a partial warp, or a symbolic extent."""
        symbolic = [lt(x.variable, x.extent) for x in self.loops if isinstance(x.extent, Expr)]
        return all_of(lt(self.tid, self.threads) if self.threads % self.lanes else 1, *symbolic)

    @property
    def active(self) -> Int:
        return all_of(self.exists, self.when)


@dataclass(frozen=True, slots=True)
class Access:
    """One instruction of a kernel. Each thread moves `bytes_per_lane` from the element `at`.

    `address` is the kernel's own offset of that element. It stands alone if `at` is empty. `steps`
    and `address_steps` are the arithmetic of the two, as it was written. A barrier follows each
    iteration of the first `synced_loops` loops. `source` is its place in the kernel, as `k.cu:12`.

    In tensor memory a whole warp has one `at`, and `address` counts as `lane << 16 | column` does.
    """

    name: str
    storage: Storage
    instruction: MemoryInstruction
    at: Shape
    bytes_per_lane: int
    domain: IterationDomain = IterationDomain()
    _: KW_ONLY
    steps: tuple[Intermediate, ...] = ()
    address: Int | None = None
    address_steps: tuple[Intermediate, ...] = ()
    fragment: Buffer | None = None
    synced_loops: int = 0
    along: int | None = None
    source: str | None = None
    max_ways: int | None = count(
        None, "Tolerates bank conflicts of up to this many ways.", "WAYS", scope=_BANKS
    )
    max_sectors: int | None = count(
        None,
        "Adds the claim coalesced: a warp's instruction touches at most this many sectors.",
        "COUNT",
        scope=_SECTORS,
    )
    overlap: bool = option(False, "Lets threads write the same bytes.")
    merged: bool = option(False, "Says that the compiler makes this vector of narrower accesses.")
    covers: bool = option(False, "Claims that every element is touched.", metavar="")
    half_split: int | None = option(
        None, "The immHalfSplitoff of a 16x32bx2: columns from one half warp to the other.", least=0
    )

    @property
    def buffer(self) -> Buffer:
        return self.storage.buffer

    @property
    def elements_per_lane(self) -> int:
        return 8 * self.bytes_per_lane // self.buffer.dtype.bits

    @property
    def is_write(self) -> bool:
        # cp.async reads its global side.
        is_shared = self.buffer.scope == "shared"
        return self.instruction.writes_shared if is_shared else self.instruction.kind == "st"

    @property
    def active(self) -> Int:
        """Whether the thread gives an address."""
        domain = self.domain
        lanes = self.instruction.address_lanes or domain.lanes
        return all_of(domain.active, lt(domain.lane, lanes) if lanes < domain.lanes else 1)

    @property
    def bit_address(self) -> Int:
        if self.at or self.address is None:
            return self.buffer.bit_address(self.at)
        return 8 * self.buffer.base + self.buffer.dtype.bits * self.address

    @property
    def byte_address(self) -> Int:
        return self.bit_address // 8

    @property
    def place(self) -> Shape:
        """The first element's coordinates, or else its offset."""
        return self.at if self.at or self.address is None else (self.address,)

    @property
    def values(self) -> tuple[Int, ...]:
        """All that a thread computes, with the steps that were simplified away."""
        steps = (*self.domain.steps, *self.steps, *self.address_steps)
        own = [] if self.address is None else [self.address]
        return (self.domain.when, *self.at, *own, *(step.value for step in steps))


@dataclass(frozen=True, slots=True)
class Permute:
    """At each step, a thread loads `src[at]` and stores it to `dst[store_at]`.

    `steps` is the arithmetic of both, as it was written.
    """

    name: str
    src: Storage
    dst: Storage
    at: Shape
    store_at: Shape
    domain: IterationDomain
    load_bytes: int
    store_bytes: int
    in_place: bool = option(False, "The buffers share their storage.")
    barrier: bool = option(
        True, "All loads come first, then a barrier, then all stores. The default is true."
    )
    steps: tuple[Intermediate, ...] = ()


@dataclass(frozen=True, slots=True)
class UnscheduledPermute:
    """A permute with no `at`. `synth.permute` finds its schedule, and any width that is None."""

    name: str
    src: Storage
    dst: Storage
    threads: int = WARP_LANES
    load_bytes: int | None = None
    store_bytes: int | None = None
    in_place: bool = False


@dataclass(frozen=True, slots=True)
class SynthesizedPermute:
    """A permute whose schedule was found. All loads come first, then a barrier, then all stores."""

    name: str
    src: Storage
    dst: Storage
    schedule: PermuteSchedule
    in_place: bool = False

    @property
    def threads(self) -> int:
        return self.schedule.threads

    @property
    def load_bytes(self) -> int:
        return len(self.schedule.loads[0]) * self.src.buffer.dtype.bits // 8

    @property
    def store_bytes(self) -> int:
        return len(self.schedule.stores[0]) * self.dst.buffer.dtype.bits // 8


@dataclass(frozen=True, slots=True)
class TmemCopy(_Swizzled):
    """`tcgen05.cp` fills `dst`, in tensor memory, from `src`, or from each stage of it."""

    atom_bytes = CHUNK_BYTES

    name: str
    src: Storage
    dst: Storage
    shape: CopyShape
    swizzle_bytes: int = 0
    lbo_bytes: int | None = _byte_offset("leading", "lbo")
    sbo_bytes: int | None = _byte_offset("stride", "sbo")

    @property
    def op(self) -> str:
        return copy_name(self.shape, self.src.buffer.dtype)


@dataclass(frozen=True, slots=True)
class Equal:
    """Two buffers that are claimed to put every element in the same place."""

    name: str
    a: Storage
    b: Storage


AnyPermute = Permute | UnscheduledPermute | SynthesizedPermute
Subject = Storage | Access | AnyPermute | TmemCopy | Equal

TABLES: dict[type[Subject], str] = {
    Storage: "buffer",
    Access: "access",
    **dict.fromkeys(get_args(AnyPermute), "permute"),
    TmemCopy: "permute",
    Equal: "equal",
}


def table_path(subject: Subject) -> tuple[str, str]:
    """Returns the path of the subject's table in a spec, such as `("access", "load_a")`."""
    return TABLES[type(subject)], subject.name


def label(subject: Subject) -> str:
    """Returns the name by which reports know the subject, such as `access.load_a`."""
    return ".".join(table_path(subject))


def storages_of(subject: Subject) -> tuple[Storage, ...]:
    """Returns the buffers that a subject is about."""
    return (subject,) if isinstance(subject, Storage) else tuple(_storage_fields(subject).values())


def with_storages(subject: Subject, storages: Mapping[str, Storage]) -> Subject:
    """Returns the subject with each of its buffers replaced by the one of that name."""
    new: dict[str, Any] = {key: storages[x.name] for key, x in _storage_fields(subject).items()}
    return storages[subject.name] if isinstance(subject, Storage) else replace(subject, **new)


def _storage_fields(subject: Subject) -> dict[str, Storage]:
    return {x.name: getattr(subject, x.name) for x in fields(subject) if x.type is Storage}


def thread_axis(axis: Axis, lanes: int) -> tuple[int, int | None]:
    """Returns the threads in one step along a fragment's axis, and the steps until it wraps."""
    axes = {
        "laneid": (1, lanes),
        "tid_in_wg": (1, 4 * lanes),
        "tx": (1, None),
        "wid_in_wg": (lanes, 4),
        "warpid": (lanes, None),
        "wgid": (4 * lanes, None),
    }
    require(
        axis.name in axes, f"a fragment is on m and the thread axes of one block, not on {axis}"
    )
    return axes[axis.name]


def require_fragment(buffer: Buffer, lanes: int) -> None:
    """Raises unless the buffer is in the registers of one block's threads."""
    scope = buffer.scope
    require(scope == "register", f"a fragment is a buffer of registers, but this one is {scope}")
    for axis in buffer.axes:
        if axis != MEMORY:
            thread_axis(axis, lanes)
