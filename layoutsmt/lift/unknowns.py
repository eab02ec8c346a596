"""Values that are not modelled. Each is a call of an unknown function, at all that it depends on.

So a second thread, another lane and another iteration each get their own copy by substitution
alone, and a value that cannot differ between two threads is the same atom for both.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.poly.bitwise import bit_field
from layoutsmt.poly.terms import Atom, Function, Level, Poly, by_age, total

Range = tuple[int, int]
LANE_BITS = WARP_LANES.bit_length() - 1


def signed_range(bits: int) -> Range:
    return (0, 1) if bits == 1 else (-1 << bits - 1, (1 << bits - 1) - 1)


class Unknowns:
    """Makes unknown values. `counters` are those of the loops around the current statement."""

    def __init__(self, launch: SymbolicLaunch) -> None:
        self.counters: tuple[Atom, ...] = ()
        self._blocks, self._thread_bits = launch.block_symbols, launch.thread_bits
        self._results: dict[Hashable, Poly] = {}

    def of_block(self) -> list[Atom]:
        return [*self._blocks, *self.counters]

    def of_warp(self) -> list[Atom]:
        return [*self._thread_bits[LANE_BITS:], *self.of_block()]

    def of_thread(self) -> list[Atom]:
        return [*self._thread_bits, *self.of_block()]

    def fresh(self, name: str, limits: Range, symbols: Iterable[Atom] | None = None) -> Poly:
        """Returns a new unknown, which by default may differ in each thread and iteration."""
        return Function(name, *limits)(
            *self.arguments(self.of_thread() if symbols is None else symbols)
        )

    def result(
        self,
        name: str,
        operation: Hashable,
        limits: Range,
        inputs: Sequence[Poly],
        ignored: Atom | None = None,
    ) -> Poly:
        """Returns the result of a pure operation, which is known not to depend on `ignored`."""
        if (key := (operation, limits, *inputs)) not in self._results:
            symbols = frozenset[Atom]().union(*(x.symbols for x in inputs)) - {ignored}
            self._results[key] = self.fresh(name, limits, symbols)
        return self._results[key]

    def arguments(self, symbols: Iterable[Atom]) -> tuple[Poly, ...]:
        """Lists the symbols that vary, with the thread's bits first, as one number."""
        chosen = {x for x in symbols if x.level > Level.LAUNCH}
        thread = total(x.poly * (1 << at) for at, x in enumerate(self._thread_bits) if x in chosen)
        return thread, *(x.poly for x in sorted(chosen - set(self._thread_bits), key=by_age))

    def bound(self, symbols: Iterable[Atom], args: Sequence[Poly]) -> Mapping[Atom, Poly]:
        """Undoes `arguments`: gives each symbol its value in the args of some call."""
        _, *others = self.arguments(symbols := list(symbols))
        bits = {
            x: bit_field(args[0], at, 1) for at, x in enumerate(self._thread_bits) if x in symbols
        }
        return bits | {x.atom: value for x, value in zip(others, args[1:], strict=True)}
