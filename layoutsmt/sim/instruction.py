"""A decoded instruction: all that the scheduler knows about the instruction set.

Runs a shuffle, a vote or the like, among lanes that have met at one instruction or several.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from layoutsmt.ptx.types import Array
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.machine.lanes import LANE_BITS, Lanes, lanes_of
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.profile.metrics import Site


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


def named_bits(read_mask: Reader, warp: Warp, lanes: Lanes) -> int:
    """The lanes that the running ones name in their member masks."""
    return int(np.bitwise_or.reduce(read_mask(warp)[lanes.ids]))


def at_one_instruction(exchange: Exchange) -> Collective:
    return Collective(
        lambda warp, lanes: named_bits(exchange.reads[0], warp, lanes),
        lambda warp, lanes: run_exchange(warp, [(exchange, lanes)]),
    )


def run_exchange(warp: Warp, parts: Sequence[tuple[Exchange, Lanes]]) -> None:
    """Each part's lanes read and write the operands of their own instruction."""
    (first, met), *others = parts
    values = [read(warp) for read in first.reads]
    for exchange, lanes in others:
        pairs = zip(exchange.reads, values, strict=True)
        values = [np.where(lanes.mask, read(warp), value) for read, value in pairs]
        met = lanes_of(met.bits | lanes.bits)
    if strangers := met.where(values[0] & LANE_BITS == 0).bits:
        message = f"lanes {strangers:#010x} run this, but are not in its member mask"
        raise FatalFaultError("divergence", message)
    warp.clock.meet(met)
    results = first.combine(met, *values)
    for exchange, lanes in parts:
        for write, result in zip(exchange.writes, results, strict=True):
            write(warp, lanes, result)
