"""Turns an instruction that touches memory into accesses, and gives a load its values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from layoutsmt.lift.integers import extended, is_tag, number, untagged
from layoutsmt.lift.kernel import (
    ORIGIN_WEIGHT,
    Access,
    Array,
    Count,
    Elements,
    Member,
    Mode,
    UnliftableError,
)
from layoutsmt.lift.state import extended as extended_path
from layoutsmt.lift.step import Step
from layoutsmt.lift.unknowns import signed_range
from layoutsmt.poly.arithmetic import all_of, congruent, div, equal, less, mod, select, wrap
from layoutsmt.poly.bitwise import bit_field
from layoutsmt.poly.terms import FALSE, TRUE, Function, Level, Poly, is_pointer_term, total
from layoutsmt.ptx.syntax import Address, Group, Operand, elements
from layoutsmt.ptx.types import DTYPES
from layoutsmt.sim import TensorMap
from layoutsmt.sim.addresses import RANK_SHIFT, WINDOWS

# An access through a pointer that came from no array can only be in bounds by never running.
NOWHERE = Array("no array that is known", "global", FALSE, None, FALSE)

_CHUNK_BYTES = 16
_TMA_ALIGN_BYTES = 128
_MBARRIER_BYTES = 8
_MATRIX_ROWS = 8
_SWIZZLE_BYTES_BY_MODE = (0, 128, 64, 32)
# An index into a table of constants chooses among at most this many. Beyond, only its range counts.
_MAX_CHOICES = 16
_HINTS = ("prefetch", "prefetchu", "applypriority", "createpolicy", "fence")


def touch_memory(step: Step) -> list[Poly] | None:
    """Records the accesses of a statement that has an address, and returns its results if known."""
    opcode = step.opcode
    if opcode.is_a(*_HINTS, "cp.async.bulk.prefetch"):
        return None
    if opcode.is_a("st.async", "red.async"):
        width_bytes = _width_bytes(step)
        _async(step, step.addresses[0], "shared::cluster", width_bytes, width_bytes, writes=True)
        _mbarrier(step, step.addresses[1], "shared::cluster")
    elif opcode.is_a("ld", "ldu"):
        return _load(step)
    elif opcode.is_a("st", "atom", "red"):
        values = () if opcode.mnemonic != "st" else map(step.value, elements(step.operands[1]))
        size = _width_bytes(step)
        record(step, step.addresses[0], opcode.space, size, Mode.WRITE, "st", values=tuple(values))
    elif opcode.is_a("ldmatrix", "stmatrix") and opcode.has("m8n8"):
        _matrix_rows(step)
    elif (
        opcode.is_a("wmma") and opcode.type_name in DTYPES and not opcode.has("m8n8k32", "m8n8k128")
    ):
        _fragment(step)
    elif opcode.is_a("cp.async.ca", "cp.async.cg"):
        _copy(step)
    elif opcode.is_a("mbarrier", "cp.async.mbarrier"):
        _mbarrier(step, step.addresses[0], opcode.space)
    elif opcode.is_a("cp.async.bulk", "cp.reduce.async.bulk"):
        _bulk_copy(step)
    else:
        raise UnliftableError(step.line, f"{opcode} has no model")
    return None


def record(
    step: Step,
    at: Address | Poly,
    space: str,
    size_bytes: Poly | int,
    mode: Mode,
    bank_kind: Any = None,
    when: Poly = TRUE,
    shift: Poly = FALSE,
    **details: Any,
) -> list[tuple[Poly, Access]]:
    """Records an access for each array that the pointer may be into, and returns each's condition."""
    address, bits = step.address(at) if isinstance(at, Address) else (at, 64)
    size_bytes, found = Poly.of(size_bytes), []
    details = {"align_bytes": size_bytes.constant, "strength": _strength(step)} | details
    for is_chosen, array, offset in _targets(step, congruent(address + shift, 1 << bits), space):
        if (guard := extended_path(step.guard, [is_chosen, when])) is None:
            continue
        offset, is_own = wrap(offset, bits, True), True
        if array.space == "shared" and space != "shared" and math.prod(step.launch.cluster) > 1:
            is_own, offset = _in_cluster(step, guard, array, offset)
        access = Access(
            **step.site(guard),
            array=array,
            offset=offset,
            size_bytes=size_bytes,
            mode=mode,
            bank_kind=bank_kind if array.space == "shared" else None,
            is_local_block=is_own,
            **details,
        )
        step.records.accesses.append(access)
        found.append((is_chosen, access))
    return found


def in_space(step: Step, pointer: Poly, space: str) -> Poly | None:
    """Returns the condition that a generic pointer is into a state space, if that is known."""
    found = list(_targets(step, congruent(pointer, 1 << 64), ""))
    if len(found) == 1 and found[0][1] is not NOWHERE and space in ("shared", "local"):
        return Poly.of(int(found[0][1].space == space))
    return None


def _targets(step: Step, address: Poly, space: str) -> Iterator[tuple[Poly, Array, Poly]]:
    """Yields a condition, an array and an offset for each origin that an address may have."""
    arrays, pointers = step.launch.arrays, address.where(is_pointer_term)
    wanted = {"shared::cluster": "shared", "const": "global"}.get(space, space)
    plain, none = address - pointers, [TRUE]
    for origin in (x for x in pointers.atoms() if x.level is Level.ORIGIN):
        array = arrays[origin]
        if wanted in ("", array.space):
            own = pointers.cofactor(origin)
            is_chosen = all_of(
                equal(own, ORIGIN_WEIGHT),
                *(
                    equal(pointers.cofactor(x), 0)
                    for x in pointers.atoms()
                    if x in arrays and x is not origin
                ),
            )
            start = array.address.where(lambda m: not is_pointer_term(m))
            yield is_chosen, array, plain - start - (0 if space else WINDOWS[array.space])
            none.append(1 - is_chosen)
    if (is_stray := all_of(*none)) != 0:
        array = _by_position(step, untagged(address)) if wanted == "shared" else NOWHERE
        yield is_stray, array, untagged(address) - untagged(array.address)


def _by_position(step: Step, address: Poly) -> Array:
    """Picks the shared array at an address's least value, for one whose origin was lost."""
    shared = [x for x in step.launch.arrays.values() if x.space == "shared"]
    least = mod(address, 1 << RANK_SHIFT).lo
    below = (x for x in shared if x.address.constant <= least or len(shared) == 1)
    return max(below, key=lambda x: x.address.constant, default=NOWHERE)


def _in_cluster(
    step: Step, guard: tuple[Poly, ...], array: Array, offset: Poly
) -> tuple[bool, Poly]:
    """Takes the rank out of an address that may be in another block, and checks that it exists."""
    start = array.address.constant
    if (further := div(offset + start, 1 << RANK_SHIFT)) != 0:
        blocks = math.prod(step.launch.cluster)
        bound(step, "the cluster's blocks", further + step.launch.rank, blocks, guard=guard)
    return further == 0, mod(offset + start, 1 << RANK_SHIFT) - start


def bound(
    step: Step,
    what: str,
    value: Poly,
    limit: Poly | int,
    multiple: int = 1,
    guard: tuple[Poly, ...] | None = None,
) -> None:
    """Records that an operand must be from 0 to below a limit, as an access to no real memory."""
    if value.is_constant and less(value, limit) == 1 and value.lo >= 0 == value.lo % multiple:
        return
    array = Array(what, "operand", Poly.of(limit), None, FALSE)
    site = step.site(step.guard if guard is None else guard)
    access = Access(
        **site, array=array, offset=value, size_bytes=TRUE, align_bytes=multiple, mode=Mode.READ
    )
    step.records.accesses.append(access)


def _width_bytes(step: Step) -> int:
    kind = step.opcode.type_name
    return step.opcode.vector * (16 if kind == "b128" else DTYPES[kind].itemsize)


def _strength(step: Step) -> str:
    opcode = step.opcode
    if opcode.is_a("atom", "red") or opcode.has("relaxed", "acquire", "release"):
        return opcode.pick("cta", "cluster") or "gpu"
    # The plain load that starts an `atomicCAS` loop is only a guess.
    is_guess = (
        opcode.is_a("ld") and step.statement.find(step.operands[0]) in step.program.cas_guesses
    )
    return "gpu" if is_guess else opcode.pick("volatile")


def _load(step: Step) -> list[Poly]:
    size_bytes, results = _width_bytes(step), elements(step.operands[0])
    each_bytes = size_bytes // len(results)
    unused = tuple(
        step.program.register(step.statement, x) not in step.program.used for x in results
    )
    found = record(
        step, step.addresses[0], step.opcode.space, size_bytes, Mode.READ, "ld", unused=unused
    )
    values = []
    for at in range(len(results)):
        choices = [(test, _loaded(step, access, at, each_bytes)) for test, access in found]
        value = choices.pop()[1] if choices else FALSE
        for test, other in choices:
            value = select(test, other, value)
        is_wider = step.result_bits(at) > 8 * each_bytes
        values.append(
            extended(value, f"{step.opcode.type_name[0]}{8 * each_bytes}") if is_wider else value
        )
    return values


def _loaded(step: Step, access: Access, at: int, size_bytes: int) -> Poly:
    array, offset = access.array, access.offset + at * size_bytes
    limits, unknowns = signed_range(8 * size_bytes), step.unknowns
    if array.space in ("global", "param") and array is not NOWHERE and array not in step.written:
        if isinstance(array.contents, Elements):
            value = _elements(array.contents, offset, size_bytes)
        else:
            value = _members(step, array, array.contents, offset, size_bytes)
        return unknowns.result((array,), limits, [offset]) if value is None else value
    function = Function(array.name, *limits)
    is_plain = array.space == "shared" and access.is_local_block and not access.strength
    # Threads that read one address between the same barriers agree, unless they race.
    symbols = unknowns.of_block() if is_plain and not step.has_other_order else unknowns.of_thread()
    phases = access.counts[Count.BLOCK_BARRIERS], access.counts[Count.WARP_BARRIERS]
    is_run = TRUE
    if step.is_in_slice(at):
        is_run = all_of(*(x for x in access.guard if x not in step.context.premises))
        part = replace(access, offset=offset, size_bytes=Poly.of(size_bytes))
        step.records.staged.append((part, function))
    return function(offset, is_run, *phases, *unknowns.arguments(symbols))


def _elements(contents: Elements, offset: Poly, size_bytes: int) -> Poly | None:
    each = contents.element_bytes
    first, count = div(offset, each), max(size_bytes // each, 1)
    if size_bytes < each:
        if not (skipped := mod(offset, each)).is_constant:
            return None
        return bit_field(contents.function(first), 8 * skipped.constant, 8 * size_bytes)
    return _joined([(contents.function(first + at), each) for at in range(count)])


def _members(
    step: Step, array: Array, members: Sequence[Member], offset: Poly, size_bytes: int
) -> Poly | None:
    if offset.is_constant:
        return _member_bytes(members, offset.constant, size_bytes)
    end = members[-1].offset_bytes + members[-1].size_bytes if members else 0
    # An offset may leave the members only if some of the bytes are unknown, or it is out of bounds.
    starts = range(
        max(offset.lo, 0) // size_bytes * size_bytes, min(offset.hi + 1, end), size_bytes
    )
    by_start: dict[int, list[Member]] = {}
    for x in members:
        for at in range(
            x.offset_bytes // size_bytes, -(-(x.offset_bytes + x.size_bytes) // size_bytes)
        ):
            by_start.setdefault(at * size_bytes, []).append(x)
    choices = {at: _member_bytes(by_start.get(at, ()), at, size_bytes) for at in starts}
    known = {at: value for at, value in choices.items() if value is not None}
    result = step.unknowns.result((array,), signed_range(8 * size_bytes), [offset])
    if len(known) <= _MAX_CHOICES:
        for at, value in known.items():
            result = select(equal(offset, at), value, result)
    elif len(known) == len(choices) and all(x.is_constant for x in known.values()):
        numbers = [wrap(x, 8 * size_bytes, True).constant for x in known.values()]
        listed = step.unknowns.result(array, (min(numbers), max(numbers)), [offset])
        result = select(less(offset, end), listed, result)
    return result


def _member_bytes(members: Sequence[Member], start: int, size_bytes: int) -> Poly | None:
    parts, end = [], start + size_bytes
    for x in members:
        if x.offset_bytes <= start < min(end, stop := x.offset_bytes + x.size_bytes):
            if not isinstance(x.value, Poly):
                return None
            skipped = start - x.offset_bytes
            parts.append(
                (div(x.value, 256**skipped) if skipped else x.value, min(end, stop) - start)
            )
            start = stop
    return _joined(parts) if start >= end else None


def _joined(parts: Sequence[tuple[Poly, int]]) -> Poly:
    """Concatenates values, each with its size in bytes, the lowest first."""
    result = parts[-1][0]
    for value, size_bytes in reversed(parts[:-1]):
        result = result * 256**size_bytes + wrap(value, 8 * size_bytes, False)
    return result


def _matrix_rows(step: Step) -> None:
    name = step.opcode.mnemonic
    mode = Mode.READ if name == "ldmatrix" else Mode.WRITE
    gives_row = less(step.launch.lane, _MATRIX_ROWS * step.opcode.vector)
    at, space = step.addresses[0], step.opcode.space
    record(step, at, space, _CHUNK_BYTES, mode, name, gives_row, is_collective=True)


def _fragment(step: Step) -> None:
    """A `wmma` moves 8 lines at a time, with 4 lanes to a line."""
    opcode, is_load = step.opcode, step.opcode.has("load")
    shape = next(x for x in opcode.modifiers if x[0] == "m" and x[1].isdigit())
    m, n, k = map(int, shape[1:].replace("n", "k").split("k"))
    role, is_row = opcode.pick("a", "b", "c", "d"), opcode.has("row")
    lines, length = {"a": (m, k), "b": (k, n)}.get(role, (m, n))[:: 1 if is_row else -1]
    element_bytes = DTYPES[opcode.type_name].itemsize
    per_lane = min(2 if role in "cd" and is_row else max(4 // element_bytes, 1), length // 4)
    stride = (
        number(step.value(step.operands[2]), "u32") if len(step.operands) > 2 else Poly.of(length)
    )
    lane, counts = step.launch.lane, (max(lines // 8, 1), length // (4 * per_lane))
    down, across = (
        Poly.symbol("part", 0, x - 1, Level.ITERATION) if x > 1 else FALSE for x in counts
    )
    line, column = 8 * down + div(lane, 4), (4 * across + mod(lane, 4)) * per_lane
    mode, kind = (Mode.READ, "ld") if is_load else (Mode.WRITE, "st")
    shift, size_bytes = (line * stride + column) * element_bytes, per_lane * element_bytes
    at, has_line = step.addresses[0], less(line, lines)
    record(step, at, opcode.space, size_bytes, mode, kind, has_line, shift, is_collective=True)


def _copy(step: Step) -> None:
    target, source = step.addresses
    size, *rest = step.sources(step.operands[2:])
    width_bytes = read_bytes = step.value(size)
    if rest and step.operand_bits(rest[0]) == 1:
        read_bytes = (1 - step.value(rest[0])) * width_bytes
    elif rest:
        read_bytes = number(step.value(rest[0]), "u32")
        bound(step, "the size of the copy", read_bytes, width_bytes + 1)
    is_read, align_bytes = less(0, read_bytes), width_bytes.constant
    record(
        step, source, "global", read_bytes, Mode.ASYNC_READ, None, is_read, align_bytes=align_bytes
    )
    record(step, target, "shared", width_bytes, Mode.COPY, "cp.async")
    # This count only orders a thread's own accesses, so it need not heed the predicate.
    step.state.registers[Count.COPIES] += 1


def _mbarrier(step: Step, at: Address, space: str) -> None:
    _async(step, at, space, _MBARRIER_BYTES, _MBARRIER_BYTES, writes=True)


def _async(
    step: Step, at: Address | Poly, space: str, size: Poly | int, align_bytes: int, *, writes: bool
) -> None:
    mode = Mode.ASYNC_WRITE if writes else Mode.ASYNC_READ
    record(step, at, space, size, mode, when=less(0, size), align_bytes=align_bytes)


def _bulk_copy(step: Step) -> None:
    opcode, (target, source, *barrier) = step.opcode, step.addresses
    words = (
        x.removesuffix("::cta") for x in opcode.modifiers if x.startswith(("shared", "global"))
    )
    to_space, from_space = words
    if barrier:
        _mbarrier(step, barrier[0], to_space)
    if opcode.has("tensor"):
        is_store = to_space == "global"
        box_bytes = _box(step, target if is_store else source, is_store)
        tile, space = (source, from_space) if is_store else (target, to_space)
        _async(step, tile, space, box_bytes, _TMA_ALIGN_BYTES, writes=not is_store)
        return
    size_bytes = number(step.value(step.operands[2]), "u32")
    bound(step, "the size of the copy", size_bytes, 1 << 32, _CHUNK_BYTES)
    _async(step, target, to_space, size_bytes, _CHUNK_BYTES, writes=True)
    _async(step, source, from_space, size_bytes, _CHUNK_BYTES, writes=False)


def _box(step: Step, at: Address, is_store: bool) -> int:
    """Checks a box's coordinates, and returns its size. TMA itself clips the box to the tensor."""
    mapped = _tensor_map(step, at)
    built = mapped.at(0)
    if built.pixel_box or len(built.shape) != len(at.coordinates):
        raise UnliftableError(step.line, "im2col, or a tensor map of another rank, has no model")
    for axis, operand in enumerate(at.coordinates):
        # A load may start before the tensor, and a store may not.
        lowest = 0 if is_store else -1 << 31
        multiple = 1 if axis else max(_CHUNK_BYTES // built.element_bytes, 1)
        value = number(step.value(operand), "s32") - lowest
        bound(step, "a TMA coordinate", value, (1 << 31) - lowest, multiple)
    array, end = step.launch.tensors.get(id(mapped), (NOWHERE, TRUE))
    bound(step, f"{array.name}, by its tensor map", end - 1, array.size_bytes)
    step.records.tensor_stores += [array] * is_store
    # A swizzle moves chunks within their row, and the tile starts at a row.
    return built.box_bytes


def _tensor_map(step: Step, at: Address) -> TensorMap:
    address, _ = step.address(at)
    for space in ("", "param", "global"):
        (is_chosen, array, offset), *_ = _targets(step, congruent(address, 1 << 64), space)
        members = (
            () if isinstance(array.contents, Elements) or array in step.written else array.contents
        )
        for x in members:
            if is_chosen == 1 and offset == x.offset_bytes and isinstance(x.value, TensorMap):
                return x.value
    raise UnliftableError(step.line, "a tensor map that is chosen or made at run time has no model")


def read_wgmma_operands(step: Step) -> None:
    """Records the span of shared memory that each descriptor of a wgmma covers."""
    opcode, (_, a, b, *rest) = step.opcode, step.sources(step.operands)
    if opcode.has("sp"):
        raise UnliftableError(step.line, "a sparse wgmma has no model")
    shape = next(x for x in opcode.modifiers if x.startswith("m64n"))
    # scale-d, scale-a and scale-b come before the transposes, of which A in registers has none.
    flags = [0, 0, *(step.value(x).constant for x in rest[3:])]
    operands: list[tuple[Operand, int, int]] = [(b, int(shape[4:].partition("k")[0]), flags[-1])]
    if not isinstance(a, Group):
        operands.append((a, 64, flags[-2]))
    for operand, rows, is_transposed in operands:
        descriptor = step.settled(number(step.value(operand), "u64"))
        leading, stride, base, mode = (
            step.constant_of(bit_field(descriptor, *field))
            for field in ((16, 14), (32, 14), (49, 3), (62, 2))
        )
        if leading is None or stride is None or base != 0 or mode is None:
            raise UnliftableError(step.line, "a wgmma descriptor whose strides vary has no model")
        swizzle_bytes = _SWIZZLE_BYTES_BY_MODE[mode]
        last = _last_chunk(rows, not is_transposed, 16 * leading, 16 * stride, swizzle_bytes)
        # A swizzle moves a chunk within its aligned span.
        span = swizzle_bytes or _CHUNK_BYTES
        start = _CHUNK_BYTES * bit_field(descriptor, 0, 14)
        first, end = span * div(start, span), span * (div(start + last, span) + 1)
        window = step.launch.rank * (1 << RANK_SHIFT)
        _async(step, first + window, "shared", end - first, _CHUNK_BYTES, writes=False)


def _last_chunk(rows: int, is_k_major: bool, leading: int, stride: int, swizzle_bytes: int) -> int:
    """Returns the greatest offset of an operand's chunks, which lie in groups of 8 lines."""
    line_bytes = swizzle_bytes or _CHUNK_BYTES
    lines, chunks = (rows, 2) if is_k_major else (16, rows // 8)
    group_step, span_step = (stride, leading) if is_k_major or swizzle_bytes else (leading, stride)
    places = (divmod(chunk * _CHUNK_BYTES, line_bytes) for chunk in range(chunks))
    across = max(span * span_step + within for span, within in places)
    return (lines // 8 - 1) * group_step + 7 * line_bytes + across


def remote_address(step: Step, address: Poly, rank: Poly) -> Poly:
    """Computes `mapa`. A shared address holds its block's rank above its offset."""
    tags, plain = address.where(is_tag), untagged(address)
    window = WINDOWS["shared"] * (not step.opcode.space)
    return (
        total([tags, mod(plain, 1 << RANK_SHIFT), number(rank, "u32") * (1 << RANK_SHIFT)]) + window
    )
