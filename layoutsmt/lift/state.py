"""`State`: a thread's registers at one point of the kernel, and the conditions to get there."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations

from layoutsmt.poly.arithmetic import all_of, any_of, conjuncts, is_tautology, select
from layoutsmt.poly.terms import FALSE, Poly

# With more states than this, neighbours are merged, rather than the most alike.
_MAX_COMPARED = 12

# Conditions that all hold.
Path = tuple[Poly, ...]


@dataclass(slots=True)
class State:
    """A register equals the machine's value only modulo 2^width, so a sum needs no wrap.

    Two states that may meet have paths that exclude each other.
    """

    registers: dict[int, Poly]
    path: Path

    def under(self, *conditions: Poly) -> "State | None":
        """Returns a copy with a longer path, or None if that is plainly impossible."""
        path = narrowed(self.path, conditions)
        return None if path is None else State(dict(self.registers), path)

    def only(self, live: int) -> "State":
        """Keeps the registers whose bit is set, and the counts."""
        kept = {x: value for x, value in self.registers.items() if x < 0 or live >> x & 1}
        return State(kept, self.path)


def narrowed(path: Path, conditions: Iterable[Poly]) -> Path | None:
    """Adds conditions, or returns None if they plainly contradict the path."""
    added = [x for x in conjuncts(conditions) if x not in path]
    return None if any(x == FALSE or 1 - x in path for x in added) else (*path, *added)


def merged(states: list[State], undefined: Callable[[int], Poly]) -> State:
    """Joins the states that reach one point. `undefined` fills a register that only some have."""
    states = list(states)
    while len(states) > 1:
        candidates = range(max(len(states) - _MAX_COMPARED, 0), len(states))
        i, j = max(
            combinations(candidates, 2),
            key=lambda pair: len(set(states[pair[0]].path) & set(states[pair[1]].path)),
        )
        states[i] = _either(states[i], states.pop(j), undefined)
    return states[0]


def _either(a: State, b: State, undefined: Callable[[int], Poly]) -> State:
    common = set(a.path) & set(b.path)
    a, b = sorted((a, b), key=lambda state: len(state.path))
    is_a, is_b = (all_of(*(x for x in state.path if x not in common)) for state in (a, b))
    path = tuple(x for x in a.path if x in common)
    if not is_tautology(is_either := any_of(is_a, is_b)):
        path = narrowed(path, [is_either]) or path
    registers = a.registers | b.registers
    for x in registers:
        left, right = a.registers.get(x), b.registers.get(x)
        if left is not right:
            registers[x] = select(is_a, left or undefined(x), right or undefined(x))
    return State(registers, path)
