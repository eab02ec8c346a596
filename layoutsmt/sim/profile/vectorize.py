"""Finds the narrow shared loads, or stores, that ptxas may join into a wide one.

It joins neighbours in straight-line code whose addresses differ by a constant, if it can prove that
the first is aligned. Here neighbours are found in the text, and alignment is taken from the run.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from layoutsmt.ptx.syntax import Address, Group, Name, Number, Operand, Pair, Statement
from layoutsmt.sim.profile.metrics import InstructionMetrics, Merge, Metrics, Site, total

# Accesses of one width that ascend in address with no gap.
Run = tuple[Site, ...]

_WIDTHS_BYTES = (16, 8, 4, 2)
_ADDITIONS = frozenset(f"add.{kind}" for kind in ("s32", "u32", "s64", "u64"))
# No access moves past these.
_FENCES = frozenset(
    ("bar", "barrier", "bra", "brx", "call", "exit", "fence", "mbarrier", "membar", "ret", "atom")
)


class _Value(NamedTuple):
    """An unknown, plus a constant."""

    root: Hashable
    offset: int


class _Values:
    """What straight-line code has put in its registers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Value] = {}

    def of(self, statement: Statement, name: Name | None) -> _Value:
        entity = name and statement.scope.find(name.text)
        return self._known.get(entity, _Value(entity, 0))

    def step(self, statement: Statement) -> None:
        match statement.operands:
            case (Name() as target, Name() as source, Number(int(amount))) if (
                statement.opcode in _ADDITIONS and not statement.guard
            ):
                root, offset = self.of(statement, source)
                self._known[statement.scope.find(target.text)] = _Value(root, offset + amount)
            case (targets, *_):
                for name in _names(targets):
                    self._known[statement.scope.find(name.text)] = _Value(object(), 0)


def _names(operand: Operand) -> Iterator[Name]:
    if isinstance(operand, Pair):
        yield from (operand.first, operand.second)
    else:
        items = operand.items if isinstance(operand, Group) else (operand,)
        yield from (item for item in items if isinstance(item, Name))


def find_runs(
    statements: Sequence[Statement], sites: Mapping[int, Site], targets: Container[int | None]
) -> Iterator[Run]:
    """`sites` has the plain shared accesses and `targets` the labels, by statement index."""
    values = _Values()
    groups: dict[Hashable, dict[int, Site]] = defaultdict(dict)
    kind = None
    for index, statement in enumerate(statements):
        site = sites.get(index)
        # A load and a store may overlap, so neither passes the other.
        turns = site is not None and site.kind != kind
        if turns or index in targets or statement.opcode.partition(".")[0] in _FENCES:
            yield from _runs(groups.values())
            groups.clear()
        if index in targets:
            values = _Values()
        if site:
            kind, guard = site.kind, statement.guard
            (address,) = (item for item in statement.operands if isinstance(item, Address))
            root, offset = values.of(statement, address.base)
            key = root, site.width_bytes, guard, values.of(statement, guard)
            groups[key].setdefault(offset + address.offset_bytes, site)
        values.step(statement)
    yield from _runs(groups.values())


def _runs(groups: Iterable[Mapping[int, Site]]) -> Iterator[Run]:
    for by_offset in groups:
        run: list[Site] = []
        for offset, site in sorted(by_offset.items()):
            run.append(site)
            if offset + site.width_bytes not in by_offset:
                if len(run) > 1:
                    yield tuple(run)
                run = []


def _widths(run: Run, start: int) -> list[int]:
    """The bytes of each wider access that could begin here, widest first."""
    own = run[start].width_bytes
    return [width for width in _WIDTHS_BYTES if own < width <= own * (len(run) - start)]


def widenings(runs: Iterable[Run]) -> dict[Site, list[int]]:
    return {site: _widths(run, start) for run in runs for start, site in enumerate(run)}


def merges(
    runs: Iterable[Run],
    instructions: Iterable[InstructionMetrics],
    widened: Callable[[Site, int], Metrics | None],
) -> Iterator[Merge]:
    """Cuts each run into the widest accesses that were aligned every time."""
    by_site = {each.site: each for each in instructions}
    for run in runs:
        # A run that a fault cut short has nothing to compare.
        start = 0 if all(site in by_site for site in run) else len(run)
        while start < len(run):
            count = 1
            for width_bytes in _widths(run, start):
                if merged := widened(run[start], width_bytes):
                    count = width_bytes // run[start].width_bytes
                    parts = tuple(by_site[site] for site in run[start : start + count])
                    yield Merge(parts, width_bytes, total(parts), merged)
                    break
            start += count
