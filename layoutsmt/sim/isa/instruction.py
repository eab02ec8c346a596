"""What an instruction decodes to, which is all that the scheduler knows of the instruction set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.types import Array
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.lanes import LANE_BITS, Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.undefined import Origin, UndefinedRead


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
# The same, for lanes that have polled in vain.
POLL = Wait(lambda: True, lambda: "a flag or lock in memory that nothing changes")
# Also lets the rest of its own warp take a step, since one of those lanes may hold the lock.
SPIN = Wait(POLL.is_over, POLL.describe)
# A loop may just happen to read one value again, and lanes that get ahead do not reconverge.
POLLS_BEFORE_SPIN = 4

Reader = Callable[[Warp], Array]
Writer = Callable[[Warp, Lanes, Array], None]
VectorReader = Callable[[Warp], list[Array]]
Execute = Callable[[Warp, Lanes], Wait | None]
Check = Callable[[Warp, Lanes], None]


@dataclass(frozen=True, slots=True)
class Aligned:
    """An `.aligned` instruction, which the warp's lanes must run together.

    A matrix instruction is undefined unless all 32 run it. Others do without those that exited.
    """

    run: Execute
    is_matrix: bool = True

    def members(self, warp: Warp, lanes: Lanes) -> int:
        return lanes.whole_warps.bits & (-1 if self.is_matrix else warp.live_bits)

    def execute(self, warp: Warp, lanes: Lanes) -> Wait | None:
        if lanes.bits != self.members(warp, lanes):
            who = "all 32 lanes" if self.is_matrix else "the whole warp"
            message = f"this instruction needs {who}, but only {lanes.bits:#010x} run it"
            raise FatalFaultError("divergence", message)
        if self.is_matrix:
            warp.clock.meet(lanes)
        return self.run(warp, lanes)


@dataclass(frozen=True, slots=True)
class Exchange:
    """A shuffle, vote or reduction. Its lanes may come from divergent instructions of `opcode`.

    `reads` give the member mask and then the operands. `combine` is given the lanes that have met
    and those values, and returns a value for each of `writes`. A shuffle's `source_lanes` is given
    the same, and returns the lane that each lane reads.
    """

    opcode: Opcode
    reads: Sequence[Reader]
    combine: Callable[..., Sequence[Array]]
    writes: Sequence[Writer]
    source_lanes: Callable[..., Array] | None = None

    def members(self, warp: Warp, lanes: Lanes) -> int:
        return lanes.named_bits(self.reads[0](warp))

    def execute(self, warp: Warp, lanes: Lanes) -> None:
        run_exchange(warp, [(self, lanes)])


@dataclass(frozen=True, slots=True)
class Elementwise:
    """Arithmetic whose `function` takes arrays of any length, so that neighbours can run as one."""

    function: Callable[..., Array]
    reads: Sequence[Reader]
    write: Writer

    def execute(self, warp: Warp, lanes: Lanes) -> None:
        # Most have two sources, where a comprehension costs as much as the arithmetic.
        if len(reads := self.reads) == 2:
            self.write(warp, lanes, self.function(reads[0](warp), reads[1](warp)))
        else:
            self.write(warp, lanes, self.function(*[read(warp) for read in reads]))


@dataclass(frozen=True, slots=True)
class Fused:
    """Runs `count` consecutive `Elementwise` instructions in one numpy call."""

    count: int
    execute: Execute


@dataclass(frozen=True, slots=True)
class Jump:
    """A branch. `split` pairs lanes with the index that they go to, or with None if they exit."""

    split: Callable[[Warp, Lanes], Sequence[tuple[Lanes, int | None]]]


EXIT = Jump(lambda warp, lanes: [(lanes, None)])


Action = Execute | Aligned | Exchange | Elementwise | Jump


@dataclass(frozen=True, slots=True)
class DecodedInstruction:
    """An instruction as the scheduler runs it.

    A `collective` runs only once the live lanes among its `members` have all reached it. `sources`
    are the slots of registers that must not await a wgmma's results. `fused` starts with this
    instruction, and may be run in its place. `checks` run first, for the same lanes.
    """

    line: int
    predicate: Reader | None
    effect: Execute | Jump
    collective: Aligned | Exchange | None = None
    sources: tuple[int, ...] = ()
    fused: Fused | None = None
    checks: tuple[Check, ...] = ()


def run_exchange(warp: Warp, parts: Sequence[tuple[Exchange, Lanes]]) -> None:
    """Runs one exchange, in which each part's lanes use the operands of their own instruction."""
    (first, met), *others = parts
    values = [read(warp) for read in first.reads]
    for exchange, lanes in others:
        pairs = zip(exchange.reads, values, strict=True)
        values = [np.where(lanes.mask, read(warp), value) for read, value in pairs]
        met = met.of(met.bits | lanes.bits)
    if strangers := met.where(values[0] & warp.widened(LANE_BITS) == 0).bits:
        message = f"lanes {strangers:#010x} run this, but are not in its member mask"
        raise FatalFaultError("divergence", message)
    warp.clock.meet(met)
    results = first.combine(met, *values)
    if first.source_lanes and (met is not met.whole_warps or np.count_nonzero(~values[0])):
        _note_absent(warp, met, values[0], first.source_lanes(met, *values))
    for exchange, lanes in parts:
        for write, result in zip(exchange.writes, results, strict=True):
            write(warp, lanes, result)


def _note_absent(warp: Warp, met: Lanes, masks: Array, sources: Array) -> None:
    """Notes the lanes that shuffle from one that is not there, or not in their member mask."""
    if (readers := met.where(masks & met.active_masks & LANE_BITS[sources % WARP_LANES] == 0)).bits:
        thread, source = warp.first_thread(readers.bits), int(sources[readers.ids[0]])
        if warp.live_bits >> source & 1:
            why = "takes no part"
        else:
            why = "has exited" if warp.exited_bits >> source & 1 else "the block does not have"
        message = f"{thread} shuffles from lane {source}, which {why}"
        origin = Origin("absent-lane", warp.launch.log.line, thread, message)
        flags = np.ones((len(readers.ids), 4), np.bool_)
        warp.launch.undefined_reads.append(UndefinedRead(readers.ids, flags, origin))


def no_effect(warp: Warp, lanes: Lanes) -> None:
    """Runs a hint, or a fence that orders nothing in shared memory."""


def matrix_transfer(execute: Execute) -> Aligned:
    """Wraps a matrix load or store. No lane owns a byte, so it acts between two `__syncwarp`s."""

    def ordered(warp: Warp, lanes: Lanes) -> None:
        warp.clock.synchronise(lanes.bits)
        execute(warp, lanes)
        warp.clock.synchronise(lanes.bits)

    return Aligned(ordered)
