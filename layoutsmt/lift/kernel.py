"""A lifted kernel: its arrays, its accesses and its barriers, in polynomials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, IntEnum, auto

from layoutsmt.hardware.banks import Kind as BankKind
from layoutsmt.ir.kernel import Generated
from layoutsmt.lift.sizes import integer_range
from layoutsmt.poly.arithmetic import div
from layoutsmt.poly.terms import FALSE, Atom, Function, Poly
from layoutsmt.sim import TensorMap

# A pointer is this many times its array's origin, plus a number. cudaMalloc aligns to it.
ORIGIN_WEIGHT = 256


class UnliftableError(Exception):
    """Something at a line of the PTX has no model. The message says what."""

    def __init__(self, line: int, what: str) -> None:
        super().__init__(what)
        self.line = line


@dataclass(frozen=True, slots=True)
class Elements:
    """The contents of an array at the launch, as a function of the flat index."""

    function: Function
    element_bytes: int


@dataclass(frozen=True, slots=True)
class Member:
    """A parameter or a field, whose value is known modulo its size."""

    offset_bytes: int
    size_bytes: int
    value: Poly | TensorMap


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """An allocation. `address` is where it starts in its state space, with a term for its origin.

    A global array's origin is its unknown base. Others lie where ptxas puts them, so theirs is
    always 0, and only says what a pointer was derived from. Only `align_bytes` of a base's
    alignment is certain.
    """

    name: str
    space: str
    size_bytes: Poly
    address: Poly
    contents: Elements | Sequence[Member] = ()
    described: Generated | None = None
    align_bytes: int = ORIGIN_WEIGHT
    is_constant: bool = False

    @property
    def is_of_integers(self) -> bool:
        return self.described is not None and integer_range(self.described.dtype) is not None


# An access through a pointer that came from no array can only be in bounds by never running.
NOWHERE = Array("no array that is known", "global", FALSE, FALSE)


@dataclass(frozen=True, slots=True)
class Allocation:
    """The columns of tensor memory that one `tcgen05.alloc` gives a block.

    `is_made` has the conditions of its guard that do not depend on the thread.
    """

    first: Poly
    columns: int
    is_made: Poly


class Count(IntEnum):
    """What a thread has done so far. Each is kept like a register, so loops give it a formula."""

    BLOCK_BARRIERS = -1
    WARP_BARRIERS = -2
    # Shuffles, votes, `mma` and warp barriers, which every lane's earlier reads have fed.
    COLLECTIVES = -3
    MATRIX_STORES = -4
    COPIES = -5
    COMMITTED_GROUPS = -6
    # Lower bounds on the `cp.async` groups that are complete: this thread's now, and the
    # copier's at the last barriers.
    LANDED_GROUPS = -7
    LANDED_FOR_WARP = -8
    LANDED_FOR_BLOCK = -9

    @property
    def is_lower_bound(self) -> bool:
        return self <= Count.LANDED_GROUPS


class Mode(Enum):
    READ = auto()
    WRITE = auto()
    # The two sides of a `cp.async`, which last until its group is waited for.
    COPY_READ = auto()
    COPY_WRITE = auto()
    # Bulk copies, wgmma, tcgen05 and mbarriers, whose order is left to traces.
    ASYNC_READ = auto()
    ASYNC_WRITE = auto()

    @property
    def writes(self) -> bool:
        return self in (Mode.WRITE, Mode.COPY_WRITE, Mode.ASYNC_WRITE)

    @property
    def is_copy(self) -> bool:
        return self in (Mode.COPY_READ, Mode.COPY_WRITE)


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """A statement, for all the threads and iterations in which each condition of `guard` holds.

    The guard may hold in more cases than occur, and never in fewer. But it has each thread bit
    on which getting here depends, if only as an unknown's argument.
    """

    index: int
    line: int
    guard: tuple[Poly, ...]
    counts: Mapping[Count, Poly]
    counters: tuple[Atom, ...]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Access(Site):
    """A thread's access to `size_bytes` from `offset` in an array.

    A pointer that may be into several arrays gives one for each, with the same `execution`.
    `strength` is "" for a plain access, and else "volatile", or the scope of an atomic one.
    `values` are what a store writes, in equal parts. An access that is not `is_local_block` is
    to another block of the cluster. One that `is_collective` is ordered with its whole warp's.
    `unused` says of each element of a vector load whether nothing reads it.
    """

    array: Array
    offset: Poly
    size_bytes: Poly
    align_bytes: int
    mode: Mode
    execution: object = field(default_factory=object)
    strength: str = ""
    bank_kind: BankKind | None = None
    values: tuple[Poly, ...] = ()
    is_local_block: bool = True
    is_collective: bool = False
    unused: tuple[bool, ...] = ()

    def widened(self, width_bytes: int) -> "Access":
        """Returns the aligned vector that holds this access."""
        start = self.array.address.constant
        offset = width_bytes * div(start + self.offset, width_bytes) - start
        return replace(self, offset=offset, size_bytes=Poly.of(width_bytes))


def common_guard(sites: Sequence[Site]) -> tuple[Poly, ...]:
    return tuple(x for x in sites[0].guard if all(x in other.guard for other in sites))


def by_execution(accesses: Iterable[Access]) -> list[list[Access]]:
    """Groups the accesses that share one trip through the block's banks."""
    found: dict[object, list[Access]] = {}
    for x in (x for x in accesses if x.bank_kind and x.is_local_block):
        found.setdefault(x.execution, []).append(x)
    return list(found.values())


# Each load that leads to an address, from memory that the kernel writes, and its function.
Staged = list[tuple[Access, Function]]


@dataclass(frozen=True, slots=True)
class Goal:
    """A way through the kernel that some trace should take."""

    conditions: tuple[Poly, ...]
    is_of_loop: bool = False


@dataclass(frozen=True, slots=True)
class Offset:
    """Part of a global offset, whose wrap would not show there. It must be within `limits`."""

    site: Site
    value: Poly
    limits: tuple[int, int]


@dataclass(slots=True)
class Records:
    """What a walk of the kernel has found. `gaps` are the statements that it could not model."""

    accesses: list[Access] = field(default_factory=list)
    barriers: list[Site] = field(default_factory=list)
    warp_barriers: list[Site] = field(default_factory=list)
    collectives: list[Site] = field(default_factory=list)
    # The conditions of guards that describe a loop's registers, and keep no thread away.
    facts: list[Poly] = field(default_factory=list)
    offsets: list[Offset] = field(default_factory=list)
    # Shared accesses whose array is inferred from their address, since their pointer was lost.
    strays: list[Site] = field(default_factory=list)
    # The name of each barrier that adds to a `Count`, and of each other.
    counted: list[Poly] = field(default_factory=list)
    uncounted: list[Poly] = field(default_factory=list)
    goals: list[Goal] = field(default_factory=list)
    gaps: list[tuple[Site, str]] = field(default_factory=list)
    staged: Staged = field(default_factory=list)
    tensor_stores: list[Array] = field(default_factory=list)

    @property
    def may_miscount(self) -> bool:
        """Whether a thread can complete a barrier that others count, and not count it itself."""
        return any(
            x.lo <= y.constant <= x.hi for x in set(self.uncounted) for y in set(self.counted)
        )

    def extend(self, other: "Records") -> None:
        for each in fields(self):
            getattr(self, each.name).extend(getattr(other, each.name))
