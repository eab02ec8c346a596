"""The metrics that a run reports for its memory instructions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from layoutsmt.hardware.banks import BANK_BYTES, BANKS, Kind
from layoutsmt.ptx.debug_info import Location
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.types import Addresses
from layoutsmt.sim.lanes import Dim3

SECTOR_BYTES = 32


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """A memory instruction in the PTX. `kind` names its bank rule; an atomic's is "st"."""

    line: int
    opcode: Opcode
    kind: Kind
    width_bytes: int
    used: tuple[bool, ...] = ()
    """For a vector load with elements that nothing reads, whether each is read."""
    is_resized: bool = False
    """Whether `width_bytes` is not the opcode's, since ptxas merged or narrowed the access."""

    @property
    def narrowest_bytes(self) -> int:
        """The least that ptxas may load at once: one element, or a half of a 64-bit one."""
        element_bytes = self.width_bytes // self.opcode.vector
        may_narrow = self.opcode.mnemonic == "ld" and (self.used or element_bytes > BANK_BYTES)
        return min(element_bytes, BANK_BYTES) if may_narrow else self.width_bytes

    def used_offsets(self, width_bytes: int) -> list[int]:
        """Returns where each piece of that width begins that holds an element which is read.

        Of a 64-bit element, the low half is taken. The high one has the same conflicts.
        """
        used = self.used or (True,) * self.opcode.vector
        starts = (self.width_bytes // len(used) * at for at, x in enumerate(used) if x)
        return sorted({start - start % width_bytes for start in starts})

    def describe(self) -> str:
        if not self.is_resized:
            return str(self.opcode)
        return f"{self.opcode} (assembled as {self.kind.upper()}S.{8 * self.width_bytes})"


@dataclass(frozen=True, slots=True)
class SharedAccess:
    """One warp's execution of a shared-memory instruction, as an observer is given it.

    `addresses` has one entry for each of the active `lanes`, in bytes from the start of the
    block's shared memory. `epoch` counts the block barriers that the warp has waited at.
    """

    site: Site
    location: Location | None
    block: Dim3
    warp: int
    lanes: Addresses
    addresses: Addresses
    epoch: int


Observer = Callable[[SharedAccess], None]


@dataclass(frozen=True, slots=True)
class Execution:
    """One warp instruction and its cost. `addresses` are as in `SharedAccess`."""

    block: Dim3
    warp: int
    lanes: tuple[int, ...]
    addresses: tuple[int, ...]
    ways: int
    wavefronts: int
    ideal: int

    @property
    def banks(self) -> tuple[int, ...]:
        """The first bank of each active lane."""
        return tuple(address // BANK_BYTES % BANKS for address in self.addresses)


@dataclass(frozen=True, slots=True)
class Metrics:
    """Totals over warp instructions.

    For shared memory: `executions`, `wavefronts` and `ideal`, with the `worst` execution, which
    is the first with the most excess. For global memory: `requests`, the 32-byte `sectors` that
    they fetch, the distinct `used_bytes` in those, and the `ideal_sectors` that could hold them.
    """

    executions: int = 0
    wavefronts: int = 0
    ideal: int = 0
    worst: Execution | None = None
    requests: int = 0
    sectors: int = 0
    ideal_sectors: int = 0
    used_bytes: int = 0
    ways: int = 0
    """The conflict degree of the worst phase of any execution, which need not be `worst`."""

    @property
    def excess(self) -> int:
        return self.wavefronts - self.ideal

    @property
    def fetched_bytes(self) -> int:
        return self.sectors * SECTOR_BYTES

    def __add__(self, other: "Metrics") -> "Metrics":
        executions = filter(None, (self.worst, other.worst))
        return Metrics(
            self.executions + other.executions,
            self.wavefronts + other.wavefronts,
            self.ideal + other.ideal,
            max(executions, key=lambda each: each.wavefronts - each.ideal, default=None),
            self.requests + other.requests,
            self.sectors + other.sectors,
            self.ideal_sectors + other.ideal_sectors,
            self.used_bytes + other.used_bytes,
            max(self.ways, other.ways),
        )

    def divided(self, count: int) -> "Metrics":
        """Returns one of `count` equal shares of the shared-memory totals."""
        executions, wavefronts = self.executions // count, self.wavefronts // count
        return replace(
            self, executions=executions, wavefronts=wavefronts, ideal=self.ideal // count
        )


@dataclass(frozen=True, slots=True)
class InstructionMetrics:
    """The metrics of one PTX instruction, over all its executions."""

    site: Site
    location: Location | None
    metrics: Metrics
    stack: tuple[Location, ...] = ()
    """Its inline stack, innermost first."""
    stack_inferred: bool = False
    """Whether the PTX leaves its callers open, so that `stack` is only the likeliest."""

    @property
    def place(self) -> str:
        return str(self.location or f"PTX line {self.site.line}")

    @property
    def figures(self) -> Metrics:
        """An alias of `metrics`, which is part of the public interface."""
        return self.metrics


@dataclass(frozen=True, slots=True)
class Merge:
    """Neighbouring shared accesses that ptxas merged, or may merge, into one of `width_bytes`.

    `separate` is their cost as the PTX has them, and `merged` is that of the wide instruction. All
    other metrics count the wide one if it `is_assembled`, and else the `parts`, which ascend in
    address.
    """

    parts: tuple[InstructionMetrics, ...]
    width_bytes: int
    separate: Metrics
    merged: Metrics
    is_assembled: bool = False


def total(instructions: Iterable[InstructionMetrics]) -> Metrics:
    return sum((each.metrics for each in instructions), Metrics())
