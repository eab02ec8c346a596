"""Finds the narrow shared loads, or stores, that ptxas may vectorize into a wide one.

It merges neighbours in a basic block whose addresses differ by a constant, if it can prove that the
first is aligned. Here neighbours are found in the PTX, and alignment is taken from the run.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from layoutsmt.ptx.cfg import ControlFlowGraph
from layoutsmt.ptx.syntax import Address, Name, Number, Statement, names_in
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
    """A register's value, as an unknown plus a constant."""

    root: Hashable
    offset: int


class _Values:
    """Tracks what straight-line code has put in its registers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Value] = {}

    def of(self, statement: Statement, name: Name | None) -> _Value:
        entity = statement.find(name)
        return self._known.get(entity, _Value(entity, 0))

    def step(self, statement: Statement) -> None:
        match statement.operands:
            case (Name() as target, Name() as source, Number(int(amount))) if (
                statement.opcode.text in _ADDITIONS and not statement.predicate
            ):
                root, offset = self.of(statement, source)
                self._known[statement.find(target)] = _Value(root, offset + amount)
            case (targets, *_) if not isinstance(targets, Address):
                for name in names_in([targets]):
                    self._known[statement.find(name)] = _Value(object(), 0)


def find_runs(cfg: ControlFlowGraph, sites: Mapping[int, Site]) -> Iterator[Run]:
    """Yields the runs among `sites`, which are the plain shared accesses by statement index."""
    values = _Values()
    groups: dict[Hashable, dict[int, Site]] = defaultdict(dict)
    kind = None
    for index, statement in enumerate(cfg.statements):
        site = sites.get(index)
        # A load and a store may overlap, so neither passes the other.
        turns = site is not None and site.kind != kind
        if turns or index in cfg.targets or statement.opcode.mnemonic in _FENCES:
            yield from _runs(groups.values())
            groups.clear()
        if index in cfg.targets:
            values = _Values()
        if site:
            kind, predicate = site.kind, statement.predicate
            (address,) = statement.addresses
            root, offset = values.of(statement, address.base)
            key = root, site.width_bytes, predicate, values.of(statement, predicate)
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
    """Returns the bytes of each wider access that could begin at `start`, widest first."""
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
