"""What a load gives: an array's element, a parameter, or a value that only a store can explain."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from layoutsmt.integers import ceil_div
from layoutsmt.lift.kernel import NOWHERE, Access, Count, Elements, Member
from layoutsmt.lift.step import Step
from layoutsmt.lift.unknowns import signed_range
from layoutsmt.poly.arithmetic import all_of, div, equal, less, mod, select, wrap
from layoutsmt.poly.bitwise import bit_field
from layoutsmt.poly.terms import TRUE, Function, Poly

# An index into a table of constants chooses among at most this many. Beyond, only its range counts.
_MAX_CHOICES = 16


def loaded(step: Step, access: Access, at: int, size_bytes: int) -> Poly:
    """Returns one element of a load's vector, modulo its size."""
    part = replace(access, offset=access.offset + at * size_bytes, size_bytes=Poly.of(size_bytes))
    array, context = access.array, step.context
    if array.space not in ("global", "param") or array is NOWHERE or array in context.written:
        return _stored(step, part, is_in_slice=step.targets[at] in step.program.in_slice)
    if isinstance(array.contents, Elements):
        value = _elements(array.contents, part.offset, size_bytes)
    elif part.offset.is_constant:
        value = _member_bytes(array.contents, part.offset.constant, size_bytes)
    else:
        value = _table_entry(step, part, array.contents)
    return value or _any_entry(step, part, signed_range(8 * size_bytes))


def _stored(step: Step, load: Access, is_in_slice: bool) -> Poly:
    """The args are those that `proofs.staging` needs to say which store the value came from."""
    function = Function(load.array.name, *signed_range(8 * load.size_bytes.constant))
    is_plain = load.array.space == "shared" and load.is_local_block and not load.strength
    # Threads that read one address between the same barriers agree, unless they race.
    is_agreed = is_plain and not step.context.has_other_order
    symbols = step.unknowns.of_block() if is_agreed else step.unknowns.of_thread()
    barriers = load.counts[Count.BLOCK_BARRIERS], load.counts[Count.WARP_BARRIERS]
    is_run = TRUE
    if is_in_slice:
        is_run = all_of(*(x for x in load.guard if x not in step.context.premises))
        step.records.staged.append((load, function))
    return function(load.offset, is_run, *barriers, *step.unknowns.arguments(symbols))


def _any_entry(step: Step, load: Access, limits: tuple[int, int]) -> Poly:
    key = load.array, load.size_bytes
    return step.unknowns.result(load.array.name, key, limits, [load.offset])


def _elements(contents: Elements, offset: Poly, size_bytes: int) -> Poly | None:
    each = contents.element_bytes
    first, skipped = div(offset, each), mod(offset, each)
    if size_bytes >= each:
        return _joined([(contents.function(first + at), each) for at in range(size_bytes // each)])
    if skipped.is_constant:
        return bit_field(contents.function(first), 8 * skipped.constant, 8 * size_bytes)
    return None


def _table_entry(step: Step, load: Access, members: Sequence[Member]) -> Poly:
    """Reads a struct or a constant table at an index that is known only at run time."""
    offset, size = load.offset, load.size_bytes.constant
    by_start: dict[int, list[Member]] = defaultdict(list)
    for x in members:
        for at in range(x.offset_bytes // size, ceil_div(x.offset_bytes + x.size_bytes, size)):
            by_start[at * size].append(x)
    end = max(by_start, default=-size) + size
    starts = range(max(offset.lo, 0) // size * size, min(offset.hi + 1, end), size)
    known = {at: value for at in starts if (value := _member_bytes(by_start[at], at, size))}
    result = _any_entry(step, load, signed_range(8 * size))
    if len(known) <= _MAX_CHOICES:
        for at, entry in known.items():
            result = select(equal(offset, at), entry, result)
    elif len(known) == len(starts) and all(x.is_constant for x in known.values()):
        numbers = [wrap(x, 8 * size, True).constant for x in known.values()]
        listed = _any_entry(step, load, (min(numbers), max(numbers)))
        result = select(less(offset, end), listed, result)
    return result


def _member_bytes(members: Sequence[Member], start: int, size_bytes: int) -> Poly | None:
    parts, end = [], start + size_bytes
    for x in members:
        if x.offset_bytes <= start < (stop := min(end, x.offset_bytes + x.size_bytes)):
            if not isinstance(x.value, Poly):
                return None
            skipped = start - x.offset_bytes
            parts.append((div(x.value, 256**skipped) if skipped else x.value, stop - start))
            start = stop
    return _joined(parts) if start == end else None


def _joined(parts: Sequence[tuple[Poly, int]]) -> Poly:
    """Concatenates values, each with its size in bytes, the lowest first."""
    result = parts[-1][0]
    for value, size_bytes in reversed(parts[:-1]):
        result = result * 256**size_bytes + wrap(value, 8 * size_bytes, False)
    return result
