"""Rolls a statement's unrolled copies back into loops, and gives each its tile's coordinates."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from layoutsmt.emit.formulas import of_table, thread, tidy
from layoutsmt.emit.patterns import Names, Pattern
from layoutsmt.expr.fit_tables import table_strides
from layoutsmt.expr.tree import substitute
from layoutsmt.hardware.instructions import MemoryInstruction
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage
from layoutsmt.layout.indexing import unflatten
from layoutsmt.ptx.debug_info import Locations

_MAX_ROLLED_POINTS = 1 << 18


def rolled(
    patterns: Iterable[Pattern], locations: Locations, names: Names
) -> Iterator[tuple[Pattern, list[int]]]:
    """Joins the patterns of one source line that differ only in their addresses.

    Each comes with the lines of PTX that it stands for.
    """
    groups: dict[Hashable, list[Pattern]] = defaultdict(list)
    for x in sorted(patterns, key=lambda x: x.line):
        rest = x.opcode, x.width_bytes, x.when, x.loops, x.remarks, x.may_conflict
        groups[locations.stack(x.line), rest].append(x)
    for group in groups.values():
        distinct = {x.address: x for x in group}
        for found, copies in _rolled([*distinct.values()], names):
            addresses = {x.address for x in copies}
            yield found, [x.line for x in group if x.address in addresses]


def _rolled(copies: Sequence[Pattern], names: Names) -> Iterator[tuple[Pattern, Sequence[Pattern]]]:
    if len(copies) == 1:
        yield copies[0], copies
    elif found := _strided(copies, names) or _swizzled(copies, names):
        yield found, copies
    else:
        yield from _rolled(copies[: len(copies) // 2], names)
        yield from _rolled(copies[len(copies) // 2 :], names)


def _strided(copies: Sequence[Pattern], names: Names) -> Pattern | None:
    """Finds the loops of copies that are a constant apart."""
    first = copies[0]
    shifts = [shift for x in copies if isinstance(shift := x.address - first.address, int)]
    if len(shifts) < len(copies) or not (digits := table_strides(np.sort(shifts), len(shifts))):
        return None
    loops = [Loop(_counter(names, at), x[1]) for at, x in enumerate(reversed(digits))]
    steps = (loop.variable * x[2] for loop, x in zip(loops, reversed(digits), strict=True))
    address = sum(steps, first.address + min(shifts))
    return replace(first, address=address, loops=(*first.loops, *loops))


def _swizzled(copies: Sequence[Pattern], names: Names) -> Pattern | None:
    """Finds the loop of copies that are an XOR apart. The compiler may have reordered them."""
    first, tables = copies[0], [x.table[0] for x in copies if x.table]
    if len(tables) < len(copies) or len(tables) * tables[0].size > _MAX_ROLLED_POINTS:
        return None
    joined = replace(first, loops=(*first.loops, Loop(_counter(names, 0), len(copies))))
    values = np.stack(sorted(tables, key=lambda x: x.flat[0]), axis=-2)
    address = of_table(values, joined.axes)
    return None if address is None else replace(joined, address=address)


def _counter(names: Names, depth: int) -> str:
    return names("ijk"[min(depth, 2)], depth)


def access_of(name: str, pattern: Pattern, storage: Storage) -> Access:
    """Returns an access to be written out. It may use `tid`, which only the reader knows."""
    buffer, opcode = storage.buffer, pattern.opcode
    matrices = opcode.vector if pattern.kind.endswith("matrix") else 0
    address = pattern.address
    # What threads that never take part would compute need not clutter the formula.
    if pattern.table and not matrices:
        last = int(np.nonzero(pattern.table[1])[-1].max())
        address = substitute(address, {thread(pattern.threads): thread(last + 1)})
    offset = tidy((address - buffer.base) // (buffer.dtype.bits // 8))
    at = unflatten(offset, cast(tuple[int, ...], buffer.shape))
    access = Access(
        name,
        storage,
        MemoryInstruction(pattern.kind, matrices, opcode.has("trans")),
        tuple(tidy(x, by_warp=True) for x in at),
        pattern.width_bytes,
        IterationDomain(pattern.threads, pattern.loops, tidy(pattern.when, by_warp=True)),
        merged=pattern.is_merged,
    )
    # The loops say nothing of barriers, so a write that may repeat must not count as a race.
    used = pattern.table and pattern.table[0][pattern.table[1]]
    return replace(access, overlap=access.is_write and (used is None or _repeats(used)))


def _repeats(addresses: np.ndarray) -> bool:
    return len(np.unique(addresses)) < len(addresses)
