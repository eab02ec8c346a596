"""Solves for an XOR map with z3.

Two lanes of a phase conflict if their offsets differ, but not in the bits that pick a bank. Under a
map that is linear over GF(2), that depends only on the XOR of the two. So thousands of pairs give a
few distinct constraints on the map's columns, and unsat proves that no map of the form works.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import accumulate
from operator import or_, xor

import numpy as np

from layoutsmt.expr import gf2
from layoutsmt.expr.tree import Expr, Int, all_of, index, le, ne
from layoutsmt.hardware.banks import BANK_BYTES, is_merged
from layoutsmt.integers import ceil_div
from layoutsmt.solver.decide import find
from layoutsmt.synth.swizzle.candidates import Field, Remap, XorMap
from layoutsmt.synth.swizzle.patterns import AccessPattern

_FAMILY = "an XOR map"

# The bits in which two offsets' fields differ, those in which their banks do, and the bank count.
_Constraint = tuple[int, int, int]


def xor_maps(
    patterns: Sequence[AccessPattern], unit_bytes: int, extents: Sequence[int], line_bytes: int
) -> Iterator[Remap]:
    """Yields at most one map of each form, for a dense layout of `extents` units, fastest first.

    Raises `UndecidedError` if z3 gives up.
    """
    size, line = int(np.prod(extents)), line_bytes // unit_bytes
    # The number of a line of banks picks a shuffle within it.
    forms: list[tuple[tuple[Field, ...], int]] = [
        ((Field(line, ceil_div(size, line)),), min(line, size & -size))
    ]
    if size.bit_count() > 1:
        # The coordinates pick a shuffle within each power-of-two run of a row.
        run, starts = extents[0] & -extents[0], np.cumprod(extents).tolist()
        digits = Field(run, extents[0] // run), *map(Field, starts, extents[1:])
        forms.append((digits, min(line, run)))
    for fields, reach in forms:
        constraints = _constraints(patterns, unit_bytes, fields)
        if (columns := _solve(constraints, _unknown_columns(fields, reach))) is not None:
            yield Remap(_FAMILY, unit_bytes, XorMap(fields, columns))
    if size.bit_count() == 1 and size > line and len({p.rule.banks for p in patterns}) == 1:
        yield from _any_linear_map(patterns, unit_bytes, Field(1, size))


def _any_linear_map(
    patterns: Sequence[AccessPattern], unit_bytes: int, whole: Field
) -> Iterator[Remap]:
    """Solves for the bank bits alone. Any rows that make the matrix invertible can follow them."""
    found = _constraints(patterns, unit_bytes, (whole,))
    slots = patterns[0].rule.banks * BANK_BYTES // unit_bytes
    unknowns = _unknown_columns((whole,), slots)
    constraints = frozenset((difference, 0, slots) for difference, _, _ in found)
    if (columns := _solve(constraints, unknowns, _is_echelon(unknowns))) is None:
        return
    rows: list[int] = []
    for row in (*_transposed(columns, whole.bits), *gf2.units(whole.bits)):
        if row not in gf2.Span.of(rows):
            rows.append(row)
    changes = map(xor, _transposed(rows, whole.bits), gf2.units(whole.bits))
    yield Remap(_FAMILY, unit_bytes, XorMap((whole,), tuple(changes)))


def _is_echelon(columns: Sequence[Expr]) -> Int:
    """Requires each column to have only bits that earlier ones have, or to be the next bit alone.

    An invertible change of the bank bits keeps every conflict, and brings any map to this form.
    Without it z3 must refute each map once for each such change: ten million times for 32 banks.
    """
    used = accumulate(columns, or_, initial=0)
    return all_of(*(le(column, bits + 1) for column, bits in zip(columns, used, strict=False)))


def _transposed(vectors: Sequence[int], bits: int) -> list[int]:
    return [sum((v >> bit & 1) << k for k, v in enumerate(vectors)) for bit in range(bits)]


def _constraints(
    patterns: Sequence[AccessPattern], unit_bytes: int, fields: Sequence[Field]
) -> frozenset[_Constraint]:
    constraints: set[_Constraint] = set()
    for pattern in patterns:
        rule = pattern.rule
        slots = rule.banks * BANK_BYTES // unit_bytes
        units, within = np.divmod(pattern.offsets_bytes, unit_bytes)
        features = np.zeros_like(units)
        for field in reversed(fields):
            features = features << field.bits | units // field.divisor % field.extent
        keys, parts = features * slots + units % slots, within // rule.chunk_bytes
        merged = is_merged(rule, pattern.offsets_bytes, pattern.active)
        for is_double in np.unique(merged):
            rows, lanes = merged == is_double, np.arange(rule.lanes)
            for partner in (lanes ^ step for step in rule.phases(bool(is_double))[0][1:]):
                # Lanes at different places within their units are in different banks anyway.
                may_clash = pattern.active & pattern.active[:, partner] & rows[:, None]
                may_clash &= (parts == parts[:, partner]) & (units != units[:, partner])
                differences = np.unique((keys ^ keys[:, partner])[may_clash]).tolist()
                constraints |= {(x // slots, x % slots, slots) for x in differences}
    return frozenset(constraints)


def _unknown_columns(fields: Sequence[Field], reach: int) -> tuple[Expr, ...]:
    return tuple(index(f"column[{bit}]", reach) for bit in range(sum(x.bits for x in fields)))


@lru_cache(maxsize=256)  # The search for a clash and for a compromise ask the same again.
def _solve(
    constraints: frozenset[_Constraint], columns: tuple[Expr, ...], form: Int = 1
) -> tuple[int, ...] | None:
    """Solves for the columns, minimising from the last so that high bits go unused."""

    def image(difference: int) -> Int:
        chosen: list[Int] = [x for bit, x in enumerate(columns) if difference >> bit & 1]
        return reduce(xor, chosen, 0)

    are_apart = (ne(image(bits) % slots, banks) for bits, banks, slots in sorted(constraints))
    model = find(all_of(form, *are_apart), columns[::-1]).model
    return model.each(columns) if model else None
