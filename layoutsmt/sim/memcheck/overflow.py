"""Finds an offset that wraps in 16 or 32 bits, and is then widened into an address.

The sums and products that lead to an address are also done exactly. Only the lanes in which that
matters keep a second value, so a wrap that a later one undoes, as in the compiler's reassociation,
leaves no trace.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from layoutsmt.ptx.definitions import Definitions
from layoutsmt.ptx.offsets import Offset, OffsetSlices, Step, Term
from layoutsmt.ptx.types import bit_width
from layoutsmt.sim.isa.instruction import Check
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.memory import Segment
from layoutsmt.sim.memcheck.roles import reading_lanes

# A generator's state would otherwise grow for ever.
_MAX_EXACT = 1 << 96


class _Wrap(NamedTuple):
    """The first result that did not fit."""

    true: int
    wrapped: int
    kind: str
    line: int


class _Exact(NamedTuple):
    """One lane's value. It has no `wrap` if it is right, but would be misread as signed."""

    value: int
    wrap: _Wrap | None


def overflow_checks(
    definitions: Definitions, operands: Sequence[Operands]
) -> Iterator[tuple[int, Check]]:
    """Yields statements with their checks."""
    slices, values = OffsetSlices(definitions), _ExactValues()
    # An access comes first, since a load may overwrite its own pointer.
    for offset in slices.offsets:
        yield offset.statement, values.access(operands[offset.statement], offset)
    for term, step in slices.steps:
        yield step.statement, values.follower(operands[step.statement], term, step)


class _ExactValues:
    """Keeps exact values by warp, term and lane. Most launches never have one."""

    def __init__(self) -> None:
        self._held: WeakKeyDictionary[Warp, dict[Term, dict[int, _Exact]]] = WeakKeyDictionary()
        self._has_any = False

    def follower(self, op: Operands, term: Term, step: Step) -> Check:
        """Builds what keeps a term's exact values up to date, as one statement writes it."""
        _, sources, function, types, result_type, may_wrap, scale_bits = step
        reads = [
            op.reader(*x, loose=True) for x in zip(op.statement.operands[1:], types, strict=False)
        ]
        half, kind = 1 << bit_width(result_type) + scale_bits - 1, result_type.replace("s", "i")
        lowest = -half if result_type[0] == "s" else 0

        def exact(machine: Sequence[int], known: Sequence[_Exact | None]) -> _Exact | None:
            if not function:
                return next(iter(known), None)
            wrapped = (function(*machine) - lowest) % (2 * half) + lowest
            true = function(*(y.value if y else x for x, y in zip(machine, known, strict=True)))
            if true == wrapped:
                return _Exact(true, None) if true >= half else None
            wraps = [x.wrap for x in known if x and x.wrap]
            # A negative intermediate is the cause only if nothing then grows too large.
            if not wraps or (may_wrap and true >= lowest + 2 * half and max(wraps).true < 0):
                wraps = [_Wrap(true >> scale_bits, wrapped >> scale_bits, kind, op.line)]
            return _Exact(max(-_MAX_EXACT, min(true, _MAX_EXACT)), max(wraps))

        def follow(warp: Warp, lanes: Lanes) -> None:
            suspects = []
            if may_wrap and function:
                results = function(*[read(warp).astype(np.int64) for read in reads])
                least, most = results.item(results.argmin()), results.item(results.argmax())
                if least < lowest or most >= half:
                    suspects = lanes.where((results < lowest) | (results >= half)).ids.tolist()
            if not (suspects or (self._has_any and self._held.get(warp))):
                return
            self._has_any, state = True, self._held.setdefault(warp, {})
            known = [state.get(x, {}) if x else {} for x in sources]
            kept = {x: y for x, y in state.pop(term, {}).items() if not lanes.mask[x]}
            if chosen := [x for x in {*suspects}.union(*known) if lanes.mask[x]]:
                columns = [read(warp).tolist() for read in reads]
                for lane in chosen:
                    if found := exact([x[lane] for x in columns], [x.get(lane) for x in known]):
                        kept[lane] = found
            if kept:
                state[term] = kept

        return follow

    def access(self, op: Operands, offset: Offset) -> Check:
        _, address, term, is_plain = offset
        read_address = None if address.coordinates else op.address(address)

        def check(warp: Warp, lanes: Lanes) -> None:
            state = self._held.get(warp) if self._has_any else None
            for lane, (value, wrap) in sorted(state.get(term, {}).items()) if state else ():
                if not (wrap and lanes.mask[lane] and reading_lanes(op, warp)[lane]):
                    continue
                is_certain, where = is_plain and wrap.true > wrap.wrapped, "a TMA coordinate"
                if read_address:
                    true, reached = value + address.offset_bytes, int(read_address(warp)[lane])
                    where = _damage(warp, true, reached, wrap, is_certain=is_certain)
                if where and (read_address or is_certain):
                    thread = warp.first_thread(1 << lane)
                    message = (
                        f"{thread} computes {wrap.true}, which wraps to {wrap.wrapped} as "
                        f"{wrap.kind}, and uses it in {where}"
                    )
                    warp.launch.log.report("overflow", message, wrap.line, op.line, (thread,))
                    return

        return check


def _damage(warp: Warp, true: int, reached: int, wrap: _Wrap, *, is_certain: bool) -> str:
    """Describes an address that a wrap has spoilt, or returns "" if the wrap may be meant.

    A ring buffer's index wraps in order to stay inside. A bug would have stayed inside without.
    """
    memory, shared = warp.launch.memory, warp.block.shared
    home = shared if _gap_bytes(shared, reached) == 0 else memory.nearest(reached)
    if _gap_bytes(home, reached):
        home = shared if _gap_bytes(shared, true) == 0 else memory.nearest(true) or home
    true_gap, gap = _gap_bytes(home, true), _gap_bytes(home, reached)
    if not (is_certain or true_gap < gap or (true_gap == 0 and wrap.true > wrap.wrapped)):
        return ""
    if home is None:
        return "an address"
    return f"an address: byte {reached - home.base} of {home.name}, not byte {true - home.base}"


def _gap_bytes(array: Segment | None, address: int) -> float:
    return math.inf if array is None else array.gap_bytes(address)
