"""A decoded instruction: all that the scheduler knows about the instruction set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layoutsmt.ptx.figures import Site
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.scalars import Array


@dataclass(frozen=True, slots=True)
class Wait:
    """Ends the warp's turn, and holds the lanes until `is_over`.

    A wait that the hardware may abandon has a `time_out`, which gives the lanes that outcome.
    """

    is_over: Callable[[], bool]
    describe: Callable[[], str]
    time_out: Callable[[], None] | None = None


# Lets every other warp run first.
YIELD = Wait(lambda: True, lambda: "its turn")
# Also lets the rest of its own warp take a step, since one of those lanes may hold the lock.
SPIN = Wait(lambda: True, lambda: "a lock")

Reader = Callable[[Warp], Array]
Writer = Callable[[Warp, Lanes, Array], None]
Execute = Callable[[Warp, Lanes], Wait | None]
Members = Callable[[Warp, Lanes], int]


@dataclass(frozen=True, slots=True)
class Collective:
    """Runs only once the live lanes among `members`, a bit mask, have all reached it."""

    members: Members
    execute: Execute


@dataclass(frozen=True, slots=True)
class Exchange:
    """A collective whose members may meet from different instructions with the same `opcode`.

    `reads` give the member mask and then the operands. `combine` is given the lanes that have met
    and those values, and returns a value for each of `writes`.
    """

    opcode: str
    reads: Sequence[Reader]
    combine: Callable[..., Sequence[Array]]
    writes: Sequence[Writer]


@dataclass(frozen=True, slots=True)
class Elementwise:
    """Arithmetic whose `function` takes arrays of any length, so that neighbours can run as one."""

    function: Callable[..., Array]
    reads: Sequence[Reader]
    write: Writer

    def execute(self, warp: Warp, lanes: Lanes) -> None:
        self.write(warp, lanes, self.function(*[read(warp) for read in self.reads]))


@dataclass(frozen=True, slots=True)
class Batch:
    """Has the effect of `count` instructions in a row."""

    count: int
    execute: Execute


@dataclass(frozen=True, slots=True)
class Jump:
    """Goes to an instruction's index, or with no target ends the thread."""

    target: int | None


@dataclass(frozen=True, slots=True)
class Switch:
    """Sends each lane to one of `targets`. `split` gives the lanes that go to each."""

    targets: tuple[int, ...]
    split: Callable[[Warp, Lanes], list[tuple[Lanes, int]]]


@dataclass(frozen=True, slots=True)
class Mergeable:
    """A plain shared load or store, which the assembler may join with its neighbours."""

    site: Site
    execute: Execute


Action = Execute | Collective | Exchange | Elementwise | Mergeable | Jump | Switch


@dataclass(frozen=True, slots=True)
class Instruction:
    """`sources` are the slots of registers that must not await a wgmma's results.

    `batch` starts with this instruction, and may be run in its place.
    """

    line: int
    guard: Reader | None
    members: Members | None
    effect: Execute | Jump | Switch
    sources: tuple[int, ...] = ()
    exchange: Exchange | None = None
    batch: Batch | None = None
