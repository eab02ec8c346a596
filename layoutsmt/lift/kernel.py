"""A lifted kernel: its arrays, and its accesses as polynomials of sizes, threads, loops and data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, IntEnum, auto

from layoutsmt.hardware.banks import Kind as BankKind
from layoutsmt.ir.kernel import Generated
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.poly.terms import Atom, Function, Poly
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
    """An allocation. `address` is where it starts in its state space, and includes `origin`.

    A global array's origin is its unknown base. Others lie where ptxas puts them, so theirs is
    always 0, and only says what a pointer was derived from.
    """

    name: str
    space: str
    size_bytes: Poly
    origin: Atom | None
    address: Poly
    contents: Elements | Sequence[Member] = ()
    described: Generated | None = None

    @property
    def is_of_integers(self) -> bool:
        return bool(self.described) and numpy_dtype(self.described.dtype.name).kind in "iu"


class Count(IntEnum):
    """What a thread has done so far. Each is kept like a register, so loops give it a formula."""

    BLOCK_BARRIERS = -1
    WARP_BARRIERS = -2
    # Shuffles, votes, `mma` and warp barriers, which every lane's earlier reads have fed.
    COLLECTIVES = -3
    COPIES = -4
    COMMITTED_GROUPS = -5
    # Lower bounds on the `cp.async` groups that are complete: now, and at the last barriers.
    LANDED_GROUPS = -6
    LANDED_FOR_WARP = -7
    LANDED_FOR_BLOCK = -8

    @property
    def is_lower_bound(self) -> bool:
        return self <= Count.LANDED_GROUPS


class Mode(Enum):
    READ = auto()
    WRITE = auto()
    # The write of a `cp.async`, which lasts until its group is waited for.
    COPY = auto()
    # Bulk copies, wgmma, mbarriers and the source of a `cp.async`, whose order is left to traces.
    ASYNC_READ = auto()
    ASYNC_WRITE = auto()

    @property
    def writes(self) -> bool:
        return self not in (Mode.READ, Mode.ASYNC_READ)


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """A statement, for all the threads and iterations in which each condition of `guard` holds.

    The guard may hold in more cases than occur, and never in fewer.
    """

    index: int
    line: int
    guard: tuple[Poly, ...]
    counts: Mapping[Count, Poly]
    counters: tuple[Atom, ...]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Access(Site):
    """A thread's access to `size_bytes` from `offset` in an array.

    `strength` is "" for a plain access, and else "volatile", or the scope of an atomic one.
    `values` are what a store writes, in equal parts. An access that is not `is_local_block` may be
    to another block of the cluster. One that `is_collective` is ordered with its whole warp's.
    """

    array: Array
    offset: Poly
    size_bytes: Poly
    align_bytes: int
    mode: Mode
    strength: str = ""
    bank_kind: BankKind | None = None
    values: tuple[Poly, ...] = ()
    is_local_block: bool = True
    is_collective: bool = False
    unused: tuple[bool, ...] = ()


@dataclass(frozen=True, slots=True)
class Goal:
    """A way through the kernel that some trace should take."""

    conditions: tuple[Poly, ...]
    is_of_loop: bool = False


@dataclass(slots=True)
class Records:
    """What a walk of the kernel has found. `gaps` are the statements that it could not model."""

    accesses: list[Access] = field(default_factory=list)
    barriers: list[Site] = field(default_factory=list)
    warp_barriers: list[Site] = field(default_factory=list)
    # The name of each barrier that adds to a `Count`, and of each other.
    counted: list[Poly] = field(default_factory=list)
    uncounted: list[Poly] = field(default_factory=list)
    goals: list[Goal] = field(default_factory=list)
    gaps: list[tuple[Site, str]] = field(default_factory=list)
    # Each load of shared or local memory that leads to an address, and its function.
    staged: list[tuple[Access, Function]] = field(default_factory=list)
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
