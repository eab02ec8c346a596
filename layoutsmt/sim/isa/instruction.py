"""What an instruction decodes to, which is all that the scheduler knows of the instruction set."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.types import Array
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.lanes import ALL_LANES, LANE_BITS, Lanes, lanes_of
from layoutsmt.sim.machine.hierarchy import Warp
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
VectorReader = Callable[[Warp], list[Array]]
VectorWriter = Callable[[Warp, Lanes, Iterable[Array]], None]
Execute = Callable[[Warp, Lanes], Wait | None]
_Members = Callable[[Warp, Lanes], int]


@dataclass(frozen=True, slots=True)
class Collective:
    """Runs only once the live lanes among `members`, a bit mask, have all reached it."""

    members: _Members
    execute: Execute


@dataclass(frozen=True, slots=True)
class Exchange:
    """A shuffle, a vote or the like, whose lanes may meet from several instructions of `opcode`.

    `reads` give the member mask and then the operands. `combine` is given the lanes that have met
    and those values, and returns a value for each of `writes`.
    """

    opcode: Opcode
    reads: Sequence[Reader]
    combine: Callable[..., Sequence[Array]]
    writes: Sequence[Writer]

    def members(self, warp: Warp, lanes: Lanes) -> int:
        return named_bits(self.reads[0], warp, lanes)

    def execute(self, warp: Warp, lanes: Lanes) -> None:
        run_exchange(warp, [(self, lanes)])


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
    """An indirect branch. `split` gives each target that is taken, with the lanes that go there."""

    split: Callable[[Warp, Lanes], list[tuple[Lanes, int]]]


@dataclass(frozen=True, slots=True)
class Mergeable:
    """A plain shared load or store, which ptxas may merge with its neighbours."""

    site: Site
    execute: Execute


Action = Execute | Collective | Exchange | Elementwise | Mergeable | Jump | Switch


@dataclass(frozen=True, slots=True)
class DecodedInstruction:
    """An instruction as the scheduler runs it.

    `sources` are the slots of registers that must not await a wgmma's results. `batch` starts with
    this instruction, and may be run in its place.
    """

    line: int
    predicate: Reader | None
    members: _Members | None
    effect: Execute | Jump | Switch
    sources: tuple[int, ...] = ()
    exchange: Exchange | None = None
    batch: Batch | None = None


def named_bits(read_mask: Reader, warp: Warp, lanes: Lanes) -> int:
    """Returns the lanes that the running ones name in their member masks."""
    return int(np.bitwise_or.reduce(read_mask(warp)[lanes.ids]))


def run_exchange(warp: Warp, parts: Sequence[tuple[Exchange, Lanes]]) -> None:
    """Runs one exchange, in which each part's lanes use the operands of their own instruction."""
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


def no_effect(warp: Warp, lanes: Lanes) -> None:
    """Runs a hint, or a fence that orders nothing in shared memory."""


def live_warp(execute: Execute) -> Collective:
    """Wraps an `.aligned` instruction that all lanes must run together, unless they have exited."""

    def checked(warp: Warp, lanes: Lanes) -> Wait | None:
        _require_lanes(lanes, warp.live_bits, "the whole warp")
        return execute(warp, lanes)

    return Collective(lambda warp, lanes: ALL_LANES.bits, checked)


def whole_warp(execute: Execute) -> Collective:
    """Wraps an `.aligned` matrix instruction, which is undefined unless all 32 lanes run it."""

    def checked(warp: Warp, lanes: Lanes) -> Wait | None:
        _require_lanes(lanes, ALL_LANES.bits, "all 32 lanes")
        warp.clock.meet(lanes)
        return execute(warp, lanes)

    return Collective(lambda warp, lanes: ALL_LANES.bits, checked)


def matrix_transfer(execute: Execute) -> Collective:
    """Wraps a load or store by the warp as one. No lane owns a byte, so it is ordered with all."""

    def ordered(warp: Warp, lanes: Lanes) -> None:
        warp.clock.synchronise(lanes.bits)
        execute(warp, lanes)
        warp.clock.synchronise(lanes.bits)

    return whole_warp(ordered)


def _require_lanes(lanes: Lanes, bits: int, who: str) -> None:
    if lanes.bits != bits:
        message = f"this instruction needs {who}, but only {lanes.bits:#010x} run it"
        raise FatalFaultError("divergence", message)
