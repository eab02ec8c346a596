"""Guesses the narrow shared loads, or stores, that ptxas may vectorize, for when it cannot be run.

It merges neighbours in a basic block whose addresses differ by a constant, if it can prove that the
first is aligned. Here neighbours are found in the PTX, and alignment is taken from the run.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from layoutsmt.ptx.cfg import ControlFlowGraph
from layoutsmt.ptx.syntax import Address, Name, Number, Statement, names_in
from layoutsmt.sim.profile.assembled import Resizings
from layoutsmt.sim.profile.metrics import InstructionMetrics, Merge, Site, total

# Accesses of one width that ascend in address with no gap.
Run = tuple[Site, ...]
# What straight-line code has put in each register, as an unknown plus a constant.
_Values = dict[Hashable, tuple[Hashable, int]]

_WIDTHS_BYTES = (16, 8, 4, 2)
_ADDITIONS = frozenset(f"add.{kind}" for kind in ("s32", "u32", "s64", "u64"))
# The opcodes that no access may be moved past.
_FENCES = frozenset(
    ("bar", "barrier", "bra", "brx", "call", "exit", "fence", "mbarrier", "membar", "ret", "atom")
)


def _value(known: _Values, statement: Statement, name: Name | None) -> tuple[Hashable, int]:
    entity = statement.find(name)
    return known.get(entity, (entity, 0))


def _propagate(known: _Values, statement: Statement) -> None:
    """Follows the addition of a constant. Any other result is a new unknown."""
    match statement.operands:
        case (Name() as target, Name() as source, Number(int(amount))) if (
            statement.opcode in _ADDITIONS and not statement.predicate
        ):
            root, offset = _value(known, statement, source)
            known[statement.find(target)] = root, offset + amount
        case (targets, *_) if not isinstance(targets, Address):
            for name in names_in([targets]):
                known[statement.find(name)] = object(), 0


def find_runs(cfg: ControlFlowGraph, sites: Mapping[int, Site]) -> Iterator[Run]:
    """Yields the runs among `sites`, which are the plain shared accesses by statement index."""
    known: _Values = {}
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
            known.clear()
        if site:
            kind, predicate = site.kind, statement.predicate
            (address,) = statement.addresses
            root, offset = _value(known, statement, address.base)
            key = root, site.width_bytes, predicate, _value(known, statement, predicate)
            groups[key].setdefault(offset + address.offset_bytes, site)
        _propagate(known, statement)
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


def _wider_widths(run: Run, start: int) -> list[int]:
    """Returns the bytes of each wider access that could begin at `start`, widest first."""
    own = run[start].width_bytes
    return [width for width in _WIDTHS_BYTES if own < width <= own * (len(run) - start)]


def merges(
    runs: Iterable[Run], instructions: Iterable[InstructionMetrics], resized: Resizings
) -> Iterator[Merge]:
    """Cuts each run into the widest accesses that were aligned every time."""
    by_site = {each.site: each for each in instructions}
    for run in runs:
        # A run that a fault cut short has nothing to compare.
        start = 0 if all(site in by_site for site in run) else len(run)
        while start < len(run):
            count = 1
            for width_bytes in _wider_widths(run, start):
                if (wide := resized.get((run[start], width_bytes))) and set(wide.digests) == {0}:
                    count = width_bytes // run[start].width_bytes
                    parts = tuple(by_site[site] for site in run[start : start + count])
                    yield Merge(parts, width_bytes, total(parts), wide.metrics)
                    break
            start += count
