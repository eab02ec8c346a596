"""The accesses that hardware makes for a thread: mbarriers, bulk copies, TMA and wgmma."""

import math
from dataclasses import replace

from layoutsmt.lift.integers import number
from layoutsmt.lift.kernel import NOWHERE, Elements, Mode, UnliftableError
from layoutsmt.lift.pointers import bound, record, require_multiple, targets
from layoutsmt.lift.step import Step
from layoutsmt.poly.arithmetic import div, equal, less
from layoutsmt.poly.bitwise import bit_field
from layoutsmt.poly.terms import TRUE, Poly
from layoutsmt.ptx.syntax import Address, Group, Operand
from layoutsmt.sim import TensorMap
from layoutsmt.sim.addresses import RANK_SHIFT
from layoutsmt.solver.polynomial import BRIEF, Solution

_CHUNK_BYTES = 16
_TMA_ALIGN_BYTES = 128
_MBARRIER_BYTES = _ZEROED_UNIT_BYTES = 8
_SWIZZLE_BYTES_BY_MODE = (0, 128, 64, 32)
# The first bit and the length of a matrix descriptor's fields: LBO, SBO, base offset and mode.
_DESCRIPTOR_FIELDS = (16, 14), (32, 14), (49, 3), (62, 2)


def touch_in_bulk(step: Step) -> None:
    opcode, addresses = step.opcode, step.addresses
    if opcode.is_a("mbarrier", "cp.async.mbarrier"):
        _write(step, addresses[0], opcode.space, _MBARRIER_BYTES)
        return
    if opcode.is_a("st.bulk"):
        size = step.operands[1]
        size_bytes = number(step.value(size), f"u{step.operand_bits(size)}")
        require_multiple(step, size_bytes, _ZEROED_UNIT_BYTES)
        _write(step, addresses[0], opcode.space, size_bytes, 1)
        return
    if opcode.has("tile::gather4", "tile::scatter4"):
        raise UnliftableError(step.line, "TMA's gather or scatter has no model")
    if opcode.is_a("st", "red"):
        _write(step, addresses[0], opcode.space, step.width_bytes)
        _write(step, addresses[1], opcode.space, _MBARRIER_BYTES)
        return
    if opcode.has("prefetch"):
        _prefetch(step)
        return
    target, source, *barrier = addresses
    spaces = (x for x in opcode.modifiers if x.startswith(("shared", "global")))
    to_space, from_space = (x.removesuffix("::cta") for x in spaces)
    if opcode.has("multicast::cluster"):
        mask = number(step.value(step.sources[-1]), "u16")
        bound(step, "the multicast's mask", mask - 1, (1 << math.prod(step.launch.cluster)) - 1)
    for at in barrier:
        _write(step, at, to_space, _MBARRIER_BYTES)
    if not opcode.has("tensor"):
        size_bytes = number(step.value(step.operands[2]), "u32")
        require_multiple(step, size_bytes, _CHUNK_BYTES)
        _write(step, target, to_space, size_bytes, _CHUNK_BYTES)
        _read(step, source, from_space, size_bytes, _CHUNK_BYTES)
    elif to_space == "global":
        _read(step, source, from_space, _box_bytes(step, target, True), _TMA_ALIGN_BYTES)
    else:
        _write(step, target, to_space, _box_bytes(step, source, False), _TMA_ALIGN_BYTES)


def read_wgmma_operands(step: Step) -> None:
    opcode, (_, a, b, *rest) = step.opcode, step.operands
    if opcode.has("sp"):
        raise UnliftableError(step.line, "a sparse wgmma has no model")
    shape = next(x for x in opcode.modifiers if x.startswith("m64n"))
    # scale-d, scale-a and scale-b come before the transposes, of which A in registers has none.
    transposes = [0, 0, *(step.value(x).constant for x in rest[3:])]
    _read_matrix(step, b, int(shape[4:].partition("k")[0]), is_k_major=not transposes[-1])
    if not isinstance(a, Group):
        _read_matrix(step, a, 64, is_k_major=not transposes[-2])


def _prefetch(step: Step) -> None:
    """It may reach anywhere, but must be aligned as a copy is."""
    if step.opcode.has("tensor"):
        _box_bytes(step, step.addresses[0], is_store=False)
        return
    for value in (step.address(step.addresses[0])[0], step.value(step.operands[1])):
        require_multiple(step, value, _CHUNK_BYTES)


def _read(step: Step, at: Address | Poly, space: str, size: Poly | int, align_bytes: int) -> None:
    record(step, step.access(size, Mode.ASYNC_READ, align_bytes), at, space, less(0, size))


def _write(step: Step, at: Address, space: str, size: Poly | int, align_bytes: int = 0) -> None:
    blank = step.access(size, Mode.ASYNC_WRITE, align_bytes)
    blank = replace(blank, is_local_block=not step.opcode.has("multicast::cluster"))
    record(step, blank, at, space, less(0, size))


def _box_bytes(step: Step, at: Address, is_store: bool) -> int:
    """Checks a box's coordinates, and returns its size. TMA itself clips the box to the tensor.

    A swizzle moves chunks only within their row, so it does not change what the tile covers.
    """
    mapped = _tensor_map(step, at)
    built = mapped.at(0)
    if built.pixel_box or len(built.shape) != len(at.coordinates):
        raise UnliftableError(step.line, "im2col, or a tensor map of another rank, has no model")
    if is_store and built.packing == "16U4_ALIGN16B":
        raise UnliftableError(step.line, f"TMA cannot store by a map of {built.packing}")
    for axis, operand in enumerate(at.coordinates):
        # A load may start before the tensor, and a store may not.
        lowest = 0 if is_store else -1 << 31
        multiple = 1 if axis else built.column_step
        value = number(step.value(operand), "s32") - lowest
        bound(step, "a TMA coordinate", value, (1 << 31) - lowest, multiple)
    array, end = step.launch.arrays.tensors.get(id(mapped), (NOWHERE, TRUE))
    bound(step, f"{array.name}, by its tensor map", end - 1, array.size_bytes)
    step.records.tensor_stores += [array] * is_store
    return built.box_bytes


def _tensor_map(step: Step, at: Address) -> TensorMap:
    for space in ("", "param"):
        (is_chosen, array, offset), *_ = targets(step, *step.address(at), space)
        if is_chosen == 1 and not isinstance(array.contents, Elements):
            for x in () if array in step.context.written else array.contents:
                if offset == x.offset_bytes and isinstance(x.value, TensorMap):
                    return x.value
    raise UnliftableError(step.line, "a tensor map that is chosen or made at run time has no model")


def _read_matrix(step: Step, operand: Operand, rows: int, is_k_major: bool) -> None:
    """Records the span of shared memory that a descriptor covers."""
    descriptor = number(step.value(operand), "u64")
    if not step.context.is_guessing:
        descriptor = step.context.unwrapper.value(step.guard, descriptor)
    leading, stride, base, mode = (
        _fixed(step, bit_field(descriptor, *x)) for x in _DESCRIPTOR_FIELDS
    )
    if base:
        raise UnliftableError(step.line, "a wgmma descriptor's base offset has no model")
    # Its chunks lie in groups of 8 lines, and a swizzle moves one within its line.
    line_bytes = _SWIZZLE_BYTES_BY_MODE[mode] or _CHUNK_BYTES
    lines, chunks = (rows, 2) if is_k_major else (16, rows // 8)
    group_step, span_step = (stride, leading) if is_k_major or mode else (leading, stride)
    places = (divmod(chunk * _CHUNK_BYTES, line_bytes) for chunk in range(chunks))
    across = max(span * span_step * _CHUNK_BYTES + within for span, within in places)
    last = (lines // 8 - 1) * group_step * _CHUNK_BYTES + 7 * line_bytes + across
    start = _CHUNK_BYTES * bit_field(descriptor, 0, 14)
    first, end = div(start, line_bytes), div(start + last, line_bytes) + 1
    address = line_bytes * first + step.launch.rank * (1 << RANK_SHIFT)
    _read(step, address, "shared", line_bytes * (end - first), _CHUNK_BYTES)


def _fixed(step: Step, field: Poly) -> int:
    """Returns the one value that a descriptor's field has here."""
    if field.is_constant or step.context.is_guessing:
        return field.constant if field.is_constant else 0
    solver, path = step.context.solver, step.context.unwrapper.path(step.guard)
    probe = Poly.symbol("field", field.lo, field.hi)
    found = solver.decide([*path, equal(probe, field)], BRIEF)
    value = found(probe) if isinstance(found, Solution) else 0
    if not solver.rules_out(path, 1 - equal(field, value)):
        raise UnliftableError(step.line, "a wgmma descriptor whose strides vary has no model")
    return value
