"""What claims are about. Each class is one kind of table in a spec."""

from dataclasses import dataclass, field

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Expr, Int, all_of, index, lt
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.hopper import Major
from layoutsmt.hardware.instructions import Instruction
from layoutsmt.integers import ceil_div
from layoutsmt.ir.permute_schedule import PermuteSchedule
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.elements import require_exact_span
from layoutsmt.layout.function import Intermediate
from layoutsmt.layout.indexing import Shape, flatten

LANE = index("lane", WARP_LANES)


@dataclass(frozen=True, slots=True)
class Tma:
    box: tuple[int, ...]
    swizzle_bytes: int


@dataclass(frozen=True, slots=True)
class Wgmma:
    """An offset that is None is derived from the layout."""

    major: Major
    swizzle_bytes: int
    lbo_bytes: int | None = None
    sbo_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Storage:
    """A named buffer, and what is claimed of it. `capacity` is in elements.

    `view_of` names the buffer at the start of its chain of views. `neighbours` are the buffers of
    its pool that it must not meet. Shared memory's size is counted from `start`, which is 0 unless
    only the allocation's alignment is known. The base may stand for a `printed_address`, from
    which it differs by whole periods of every swizzle.
    """

    name: str
    buffer: Buffer
    capacity: Int | None = None
    overlap: bool = False
    index_type: str | None = None
    tma: Tma | None = None
    wgmma: Wgmma | None = None
    view_of: str | None = None
    pool: str | None = None
    # Hashing these would make a pool cost its square.
    neighbours: "tuple[Storage, ...] | None" = field(default=None, hash=False)
    start: Int = 0
    printed_address: int | None = None

    @property
    def has_room_below(self) -> bool:
        """For negative offsets: a printed pointer may be into the middle of an allocation."""
        return self.printed_address is not None

    @property
    def owner(self) -> str:
        return self.view_of or self.name

    def shares_memory(self, other: "Storage") -> bool:
        return self.owner == other.owner or (self.pool is not None and self.pool == other.pool)

    def allocated(self) -> Int:
        """The elements from its base to its end. A view ends where its own elements do."""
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
    """Who takes part: each thread of a block, at each value of the loops, where `when` holds.

    `steps` is the arithmetic of `when`, as it was written.
    """

    threads: int = WARP_LANES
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
        """Counts the values of the loops, the last fastest."""
        return flatten([x.variable for x in self.loops], [x.extent for x in self.loops])

    @property
    def variables(self) -> tuple[Expr, ...]:
        """From the slowest to the fastest, which is the order in which witnesses are minimised."""
        return (*(loop.variable for loop in self.loops), self.warp, self.lane)

    @property
    def exists(self) -> Int:
        """What the variables' ranges do not already say: a partial warp, or a symbolic extent."""
        symbolic = [lt(x.variable, x.extent) for x in self.loops if isinstance(x.extent, Expr)]
        return all_of(lt(self.tid, self.threads) if self.threads % self.lanes else 1, *symbolic)

    @property
    def active(self) -> Int:
        return all_of(self.exists, self.when)


@dataclass(frozen=True, slots=True)
class Access:
    """One instruction of a kernel. Each thread moves `bytes_per_lane` from the element `at`.

    `address` is the kernel's own offset of that element. It stands alone if `at` is empty. A
    barrier follows each step of the first `synced_loops` loops.
    """

    name: str
    storage: Storage
    instruction: Instruction
    at: Shape
    bytes_per_lane: int
    domain: IterationDomain = IterationDomain()
    along: int | None = None
    max_ways: int | None = None
    overlap: bool = False
    covers: bool = False
    steps: tuple[Intermediate, ...] = ()
    address: Int | None = None
    fragment: Buffer | None = None
    synced_loops: int = 0
    max_sectors: int | None = None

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
        """What names the first element: its coordinates, or else its offset."""
        return self.at if self.at or self.address is None else (self.address,)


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
    in_place: bool = False
    barrier: bool = True
    steps: tuple[Intermediate, ...] = ()


@dataclass(frozen=True, slots=True)
class SynthesizedPermute:
    """A permute whose schedule was found. All loads come first, then a barrier, then all stores."""

    name: str
    src: Storage
    dst: Storage
    plan: PermuteSchedule
    in_place: bool = False

    @property
    def load_bytes(self) -> int:
        return len(self.plan.loads[0]) * self.src.buffer.dtype.bits // 8

    @property
    def store_bytes(self) -> int:
        return len(self.plan.stores[0]) * self.dst.buffer.dtype.bits // 8


@dataclass(frozen=True, slots=True)
class Equal:
    name: str
    a: Storage
    b: Storage


Subject = Storage | Access | Permute | SynthesizedPermute | Equal

TABLES: dict[type[Subject], str] = {
    Storage: "buffer",
    Access: "access",
    Permute: "permute",
    SynthesizedPermute: "permute",
    Equal: "equal",
}


def label(subject: Subject) -> str:
    """The subject's table in a spec, such as `access.load_a`."""
    return f"{TABLES[type(subject)]}.{subject.name}"
