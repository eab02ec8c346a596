"""The accesses that hardware makes for a thread: mbarriers, bulk copies and TMA."""

import math
from dataclasses import replace

from layoutsmt.lift.integers import number
from layoutsmt.lift.kernel import NOWHERE, Elements, Mode, UnliftableError
from layoutsmt.lift.pointers import bound, record, require_multiple, targets
from layoutsmt.lift.step import Step
from layoutsmt.poly.arithmetic import less
from layoutsmt.poly.terms import TRUE, Poly
from layoutsmt.ptx.syntax import Address
from layoutsmt.sim import TensorMap

_CHUNK_BYTES = 16
_TMA_ALIGN_BYTES = 128
_MBARRIER_BYTES = _ZEROED_UNIT_BYTES = 8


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
    for at in barrier:
        # With `.cta_group::2`, it may be the peer's even if the tile is the block's own.
        signal_mbarrier(step, at, "shared::cluster" if opcode.has("cta_group::2") else to_space)
    if not opcode.has("tensor"):
        size_bytes = number(step.value(step.operands[2]), "u32")
        require_multiple(step, size_bytes, _CHUNK_BYTES)
        _write(step, target, to_space, size_bytes, _CHUNK_BYTES)
        _read(step, source, from_space, size_bytes, _CHUNK_BYTES)
    elif to_space == "global":
        _read(step, source, from_space, _box_bytes(step, target, True), _TMA_ALIGN_BYTES)
    else:
        _write(step, target, to_space, _box_bytes(step, source, False), _TMA_ALIGN_BYTES)


def signal_mbarrier(step: Step, at: Address | Poly, space: str) -> None:
    """Records the mbarrier of a copy or a commit. Any multicast's mask is the last operand."""
    if step.opcode.has("multicast::cluster"):
        mask = number(step.value(step.sources[-1]), "u16")
        bound(step, "the multicast's mask", mask - 1, (1 << math.prod(step.launch.cluster)) - 1)
    _write(step, at, space, _MBARRIER_BYTES)


def _prefetch(step: Step) -> None:
    """It may reach anywhere, but must be aligned as a copy is."""
    if step.opcode.has("tensor"):
        _box_bytes(step, step.addresses[0], is_store=False)
        return
    for value in (step.address(step.addresses[0])[0], step.value(step.operands[1])):
        require_multiple(step, value, _CHUNK_BYTES)


def _read(step: Step, at: Address, space: str, size: Poly | int, align_bytes: int) -> None:
    record(step, step.access(size, Mode.ASYNC_READ, align_bytes), at, space, less(0, size))


def _write(
    step: Step, at: Address | Poly, space: str, size: Poly | int, align_bytes: int = 0
) -> None:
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
