"""The claim `disjoint`: a buffer's bytes, from first to last, meet no other buffer of its pool."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from layoutsmt.claims.inquiry import Inquiry, Twin
from layoutsmt.expr.interval import Bound
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, bounds, le, lt, variable
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import Storage
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer, Element, any_element
from layoutsmt.layout.dtype import PADDED_GROUP_BYTES
from layoutsmt.solver.decide import Deadline, UndecidedError, rules_out


class _Run(NamedTuple):
    """A byte range of a buffer, counted from the start of its pool, valid where `exists` holds."""

    exists: Int
    first: Int
    last: Int


class _Reach(NamedTuple):
    """A buffer's runs, with bounds on their first and last bytes."""

    storage: Storage
    runs: tuple[_Run, ...]
    first: Bound
    last: Bound


def disjoint(inquiry: Inquiry, storage: Storage, neighbours: Sequence[Storage]) -> Finding:
    # With a bound on it, z3 may use bit-vectors, which a swizzle of addresses needs.
    highest = max(bounds(storage.start + run.last).hi for run in _runs(storage))
    byte = variable("shared byte", 0, max(highest, 0))
    for other in neighbours:
        # Were they not named apart, the two buffers' unknowns would be the same ones.
        inside_both = _spans(storage, byte, "mine"), _spans(other, byte, "theirs")
        if model := inquiry.find(*inside_both, order=[byte]):
            message = (
                f"{storage.name}, from byte {model(storage.buffer.base)}, and {other.name}, from "
                f"byte {model(other.buffer.base)}, both take byte {model(byte)}; move one with "
                "`after`, or name the other in `aliases` if that is meant"
            )
            return inquiry.refuted(model, message, {"other": other.name, "address": model(byte)})
    return inquiry.proved(f"it meets no other buffer of the pool {storage.pool}, aliases aside")


def _spans(storage: Storage, byte: Expr, name: str) -> Int:
    """Returns the condition that the buffer starts by this byte, and does not end before it."""
    buffer = storage.buffer
    element = any_element(buffer)
    _, lowest, highest = _run_of(buffer, element)
    first, last = (Twin(element.variables, f"{name} {end}") for end in ("first", "last"))
    starts = all_of(first(element.exists), le(first(lowest), byte))
    ends = all_of(last(element.exists), le(byte, last(highest)))
    if storage.capacity is not None:
        starts = any_of(starts, le(buffer.base, byte))
        ends = any_of(ends, lt(8 * (byte - buffer.base), storage.capacity * buffer.dtype.bits))
    return all_of(starts, ends)


def _run_of(buffer: Buffer, element: Element, start: Int = 0) -> _Run:
    """Returns an element's bytes, from `start`. A padded one takes its whole group."""
    bit = buffer.bit_address_of_offset(element.unswizzled.get(MEMORY, 0))
    if buffer.dtype.is_padded:
        first = bit // 8 // PADDED_GROUP_BYTES * PADDED_GROUP_BYTES - start
        return _Run(element.exists, first, first + PADDED_GROUP_BYTES - 1)
    bit -= 8 * start
    return _Run(element.exists, bit // 8, (bit + buffer.dtype.bits - 1) // 8)


def _runs(placed: Storage) -> tuple[_Run, ...]:
    buffer = placed.buffer
    elements = _run_of(buffer, any_element(buffer), placed.start)
    if placed.capacity is None:
        return (elements,)
    base = buffer.base - placed.start
    return elements, _Run(1, base, base + (placed.capacity * buffer.dtype.bits - 1) // 8)


class Spacing:
    """Rules out overlaps from per-buffer bounds, to spare a pool a solver query for each pair.

    `placed` gives a buffer an unknown start if only its pool's alignment is known.
    """

    def __init__(self, setting: Setting, placed: Callable[[Storage], Storage]) -> None:
        self._setting, self._placed = setting, placed
        # By identity, since hashing a layout for each pair would cost as much as is saved.
        self._reaches: dict[int, _Reach] = {}
        self._slots: dict[tuple[int, Int | None], bool] = {}
        self._never = cache(self._rules_out)

    def near(self, storage: Storage) -> list[Storage]:
        """Lists the neighbours that the buffer may meet, in order. It meets none of the others."""
        neighbours = storage.neighbours or ()
        is_tmem = storage.buffer.scope == "tmem"
        if is_tmem or any(x.buffer.align != storage.buffer.align for x in neighbours):
            return list(neighbours)
        mine, others = self._reach(storage), map(self._reach, neighbours)
        near = [x.storage for x in others if x.first <= mine.last and mine.first <= x.last]
        # A claim's obligations must stand alone, and the queries about slots serve many claims.
        if len(near) <= 2 or self._setting.keeps_obligations:
            return near
        slotted = self._slotted([storage, *near])
        return [x for x in near if id(x) not in slotted] if id(storage) in slotted else near

    def _slotted(self, storages: Sequence[Storage]) -> set[int]:
        """Finds the buffers that stay between their own base and the next, and so never meet.

        That needs the bases to be in order. It helps where bounds overlap, as with symbols.
        """
        ordered = sorted(storages, key=lambda x: bounds(x.buffer.base).lo)
        bases = [x.buffer.base for x in ordered]
        if not all(self._never(lt(b, a)) for a, b in pairwise(bases)):
            return set()
        slots = zip(ordered, [*bases[1:], None], strict=True)
        return {id(storage) for storage, end in slots if self._stays(storage, end)}

    def _stays(self, storage: Storage, end: Int | None) -> bool:
        if (key := (id(storage), end)) not in self._slots:
            base = storage.buffer.base
            strays = (
                all_of(x.exists, any_of(lt(x.first, base), 0 if end is None else le(end, x.last)))
                for x in self._reach(storage).runs
            )
            self._slots[key] = self._never(any_of(*strays))
        return self._slots[key]

    def _rules_out(self, condition: Int) -> bool:
        deadline = Deadline.after(self._setting.timeout_s)
        try:
            return rules_out(all_of(self._setting.given, condition), deadline)
        except UndecidedError:
            return False

    def _reach(self, storage: Storage) -> _Reach:
        if id(storage) not in self._reaches:
            runs = _runs(self._placed(storage))
            first = min(bounds(x.first).lo for x in runs)
            last = max(bounds(x.last).hi for x in runs)
            self._reaches[id(storage)] = _Reach(storage, runs, first, last)
        return self._reaches[id(storage)]
