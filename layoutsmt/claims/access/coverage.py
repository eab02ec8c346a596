"""The claim `covers`: every element is touched.

"For every element there is a thread" needs a quantifier, on which solvers give up. So the claim is
proved by counting, or by a formula for the thread that touches each element, or by listing them.
With data, the threads are listed in the formula, and the solver picks the contents.
"""

from collections.abc import Iterator
from itertools import islice, product
from math import prod

import numpy as np

from layoutsmt.claims.access.addressing import moved
from layoutsmt.claims.inquiry import Inquiry, Twin
from layoutsmt.claims.witness import byte_text, element_text
from layoutsmt.expr import tree
from layoutsmt.expr.data import entries
from layoutsmt.expr.evaluate import all_points, count_points, evaluate, tabulate
from layoutsmt.expr.tree import Expr, Int, all_of, le, lt, ne, negate, same, substitute, variables
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Access
from layoutsmt.layout.index_map.inverse import solved
from layoutsmt.layout.indexing import Shape, any_index
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model

MAX_LISTED = 1 << 24
_MAX_CORNERS = 16
_MAX_SAMPLES = 256
_MAX_UNROLLED = 1 << 12
# The solver gets a fact for each pair of entries.
_MAX_ENTRIES = 256


def covers(inquiry: Inquiry, access: Access) -> Finding:
    needs = ["aligned", "injective", *["contiguous"] * (access.elements_per_lane != 1)]
    is_regular = bool(access.at) and all(x in inquiry.premises for x in needs)
    if gap := uncovered(inquiry, access, is_regular):
        model, at = gap
        address = model(access.buffer.bit_address(at))
        message = f"no thread touches element {element_text(model, at)}, at {byte_text(address)}"
        witness = {"for": {}, "tids": [], "at": model.each(at), "address": address // 8}
        return inquiry.refuted(model, message, witness | {"data": model.data})
    return inquiry.proved("every element is touched")


def uncovered(inquiry: Inquiry, access: Access, is_regular: bool) -> tuple[Model, Shape] | None:
    """Returns an element that no thread touches, or None if there is none.

    `is_regular` says that vectors are aligned and contiguous, and the layout is injective.
    """
    size, total = tree.product(access.buffer.shape), _elements_moved(access)
    shortage = inquiry.find(lt(total, size)) if total is not None else None
    if is_regular and total is not None and not shortage and inquiry.rules_out(_repeats(access)):
        return None
    if entries(access.active, access.bit_address, *access.place):
        return _gap_in_some_data(inquiry, access, shortage)
    if inquiry.setting.symbols and not shortage and _is_covered_by_inversion(inquiry, access):
        return None
    samples, are_all = _samples(inquiry, access, shortage)
    gap = None
    for fixed in samples:
        is_listed, gap = _listed_gap(inquiry, access, fixed)
        are_all &= is_listed
        if gap or not is_listed:
            break
    if are_all and not gap:
        inquiry.method = "exhaustive"
        return None
    for model, at in [gap] if gap else _likely_gaps(inquiry, access, Model(samples[0])):
        if _is_untouched(inquiry, access, model, at):
            inquiry.method = "exhaustive" if gap else inquiry.method
            return model, at
    if not inquiry.setting.symbols and _is_covered_by_inversion(inquiry, access):
        return None
    raise UndecidedError("counting does not settle coverage, and there are too many cases to list")


def _gap_in_some_data(
    inquiry: Inquiry, access: Access, shortage: Model | None
) -> tuple[Model, Shape] | None:
    """Is exact if the threads are few. Else it tries only the likeliest values of the symbols."""
    fixed, symbols = dict[Expr, int](), inquiry.setting.symbols
    counts = {x: x.range.hi + 1 for x in _used_variables(access)}
    if is_partial := prod(counts.values()) > _MAX_UNROLLED:
        hint = shortage or inquiry.find(_repeats(access)) or inquiry.sample()
        fixed = {x: hint(x) for x in symbols}
        counts |= {x.variable: hint(x.extent) for x in access.domain.loops if x.variable in counts}
    if prod(counts.values()) <= _MAX_UNROLLED:
        at, exists = any_index("at", access.buffer.shape)
        misses = substitute(negate(all_of(access.active, _touches(access, at))), fixed)
        threads = product(*(range(int(count)) for count in counts.values()))
        is_gap = all_of(*(substitute(misses, dict(zip(counts, x, strict=True))) for x in threads))
        if len(read := entries(is_gap)) <= _MAX_ENTRIES:
            is_fixed = same(list(fixed), list(fixed.values()))
            if model := inquiry.find(is_fixed, exists, is_gap, order=at):
                return Model(model.values, model.reads(*read)), at
            if not is_partial:
                return None
    raise UndecidedError("counting does not settle coverage, and there is too much data to list")


def _samples(
    inquiry: Inquiry, access: Access, shortage: Model | None
) -> tuple[list[dict[Expr, int]], bool]:
    """Returns values of the symbols at which to seek a gap, and whether they stand for all."""
    symbols, given = inquiry.setting.symbols, inquiry.setting.given
    shape = access.buffer.shape
    any_address = access.buffer.bit_address(any_index("at", shape)[0])
    is_symbolic = inquiry.is_symbolic(*shape, access.active, access.bit_address, any_address)
    first = shortage or inquiry.sample()
    if shortage or not is_symbolic:
        return [{symbol: first(symbol) for symbol in symbols}], not is_symbolic
    # Near the smallest values, since a tail's mask goes wrong within one tile of them.
    reach = int(_MAX_SAMPLES ** (1 / len(symbols)))
    is_few = count_points(symbols) <= _MAX_SAMPLES
    ranges = [
        range(int(x.range.lo), int(x.range.hi) + 1)
        if is_few
        else range(first(x), int(min(x.range.hi + 1, first(x) + reach)))
        for x in symbols
    ]
    samples = (dict(zip(symbols, values, strict=True)) for values in product(*ranges))
    return [sample for sample in samples if Model(sample)(given)], is_few


def _is_covered_by_inversion(inquiry: Inquiry, access: Access) -> bool:
    """Solves `at` for the thread and the step, and proves that they touch any given element."""
    buffer, count = access.buffer, access.elements_per_lane
    if not access.at:
        return False
    place = tree.index("place in vector", count)
    unknowns = (*_used_variables(access), place)
    target, exists = any_index("target", buffer.shape)
    for dim in reversed(range(len(target) if count > 1 else 1)):
        at = moved(access.at, dim, place)
        guess = solved(unknowns, at, target)
        touches = substitute(
            all_of(access.active, same(at, target)), dict(zip(unknowns, guess, strict=True))
        )
        in_range = all_of(*map(tree.within, guess, (x.range for x in unknowns)))
        is_apart = ne(buffer.bit_address(at), access.bit_address + place * buffer.dtype.bits)
        if inquiry.rules_out(exists, negate(all_of(in_range, touches))) and (
            count == 1 or inquiry.rules_out(access.active, tree.inside(at, buffer.shape), is_apart)
        ):
            return True
    return False


def _used_variables(access: Access) -> list[Expr]:
    """Lists the variables that the coordinates or predicate use. The rest only repeat accesses."""
    used = variables(access.active, *access.place)
    return [x for x in access.domain.variables if x in used]


def _elements_moved(access: Access) -> Int | None:
    """Counts the elements that are moved, if the mask is simple enough to count."""
    domain = access.domain
    symbolic = {x.variable: x.extent for x in domain.loops if isinstance(x.extent, Expr)}
    ranges = [lt(x, extent) for x, extent in symbolic.items()]
    mask = substitute(access.active, {x: 1 for x in ranges if isinstance(x, Expr)})
    masked = variables(mask)
    is_constant = set(masked) <= set(domain.variables) - set(symbolic)
    if not is_constant or entries(mask) or count_points(masked) > MAX_LISTED:
        return None
    count = sum(int(evaluate([mask], points)[0].sum()) for points in all_points(masked))
    free = [symbolic.get(x, x.range.hi + 1) for x in _used_variables(access) if x not in masked]
    extents = [tree.maximum(e, 0) if isinstance(e, Expr) else int(e) for e in free]
    return count * access.elements_per_lane * tree.product(extents)


def _repeats(access: Access) -> Int:
    used_variables = _used_variables(access)
    twin = Twin(used_variables)
    differ = negate(same(used_variables, twin.variables))
    meet = same(access.place, twin.each(access.place))
    return all_of(access.active, twin(access.active), differ, meet)


def _listed_gap(
    inquiry: Inquiry, access: Access, fixed: dict[Expr, int]
) -> tuple[bool, tuple[Model, Shape] | None]:
    """Says whether the case is small enough to list and, if so, its first untouched element."""
    buffer, model = access.buffer, Model(fixed)
    at, _ = any_index("at", model.each(buffer.shape))
    loops = [x for x in access.domain.loops if isinstance(x.extent, Expr)]
    pinned: dict[Expr, Int] = {x.variable: tree.index(x.name, model(x.extent)) for x in loops}
    pinned |= fixed
    active, start, element = (
        substitute(x, pinned) for x in (access.active, access.bit_address, buffer.bit_address(at))
    )
    bases = [x for x in variables(buffer.base) if x not in fixed]
    used_variables = [x for x in variables(active, start) if x not in bases]
    if count_points(bases) * max(count_points(used_variables), count_points(at)) > MAX_LISTED:
        return False, None
    reach_bits = 8 * access.bytes_per_lane - buffer.dtype.bits
    for values in product(*(range(int(x.range.hi) + 1) for x in bases)):
        inquiry.deadline.remaining_s()
        base = dict(zip(bases, values, strict=True))
        is_active, starts = tabulate([active, substitute(start, base)], used_variables)
        (wanted,) = tabulate([substitute(element, base)], at)
        starts = np.unique(starts[is_active != 0])
        missed = np.searchsorted(starts, wanted - reach_bits) == np.searchsorted(starts, wanted + 1)
        if missed.any():
            first = np.unravel_index(np.argmax(missed), model.each(buffer.shape))
            return True, (model.updated(base), tuple(map(int, first)))
    return True, None


def _likely_gaps(inquiry: Inquiry, access: Access, model: Model) -> Iterator[tuple[Model, Shape]]:
    """Yields what a masked thread would have touched, and the corners of the shape."""
    domain, shape = access.domain, access.buffer.shape
    is_inside = tree.inside(access.at, shape) if access.at else 0
    is_masked = all_of(domain.exists, negate(domain.when), is_inside)
    if masked := inquiry.find(is_masked, order=domain.variables):
        yield masked, masked.each(access.at)
    corners = product(*((extent - 1, 0) for extent in model.each(shape)))
    yield from ((model, corner) for corner in islice(corners, _MAX_CORNERS))


def _is_untouched(inquiry: Inquiry, access: Access, model: Model, at: Shape) -> bool:
    unknowns = [*inquiry.setting.symbols, *variables(access.buffer.base)]
    return not inquiry.find(
        same(unknowns, model.each(unknowns)), access.active, _touches(access, at)
    )


def _touches(access: Access, at: Shape) -> Int:
    gap_bits = access.buffer.bit_address(at) - access.bit_address
    return all_of(
        le(0, gap_bits), le(gap_bits, 8 * access.bytes_per_lane - access.buffer.dtype.bits)
    )
