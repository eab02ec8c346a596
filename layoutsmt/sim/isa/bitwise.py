"""Bit manipulation: `lop3`, shifts, permutes, bit fields and counts.

numpy, like PTX and unlike C, shifts every bit out when the amount reaches the width.
"""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.types import Array, bit_width, storage
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import BITS, INTEGERS, decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

# The selectors that the last two bits of prmt's third operand stand for.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@decodes("lop3(?:.(and|or))?.b32")
def _lookup(op: Operands, join: str) -> Action:
    """Decodes `lop3`. With `d|p` and a last operand q, p is `d != 0` joined with q."""
    operands = op.take(6 if join else 5)
    table = op.integer(operands[4], range(256))
    true_rows = [row for row in range(8) if table >> row & 1]

    def look_up(a: Array, b: Array, c: Array) -> Array:
        result = np.zeros_like(a)
        for row in true_rows:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    if not join:
        return op.without_last().compute(look_up, "b32", "b32", "b32", "b32")
    write, write_p = map(op.writer, op.pair(operands[0]), ("b32", "pred"))
    reads, read_q = [op.reader(x, "b32") for x in operands[1:4]], op.reader(operands[5], "pred")

    def execute(warp: Warp, lanes: Lanes) -> None:
        result = look_up(*(read(warp) for read in reads))
        write_p(warp, lanes, OPERATIONS[join](result != 0, read_q(warp)))
        write(warp, lanes, result)

    return execute


@decodes(f"(shl).({BITS})")
@decodes(f"(shr).({BITS}|{INTEGERS})")
def _shift(op: Operands, name: str, kind: str) -> Action:
    shift, bits = np.left_shift if name == "shl" else np.right_shift, bit_width(kind)
    return op.compute(lambda a, n: shift(a, np.minimum(n, bits).astype(a.dtype)), kind, kind, "u32")


def _join(low: Array, high: Array) -> Array:
    joined: Array = high.astype(np.uint64) << 32 | low
    return joined


@decodes("shf.(l|r).(clamp|wrap).b32")
def _funnel_shift(op: Operands, direction: str, mode: str) -> Action:
    def shift(low: Array, high: Array, amount: Array) -> Array:
        amount = _limited(amount, mode)
        shifted: Array = _join(low, high) >> (32 - amount if direction == "l" else amount)
        return shifted.astype(np.uint32)

    return op.compute(shift, "b32", "b32", "b32", "u32")


@decodes(f"prmt.b32(?:.({'|'.join(_PERMUTE_MODES)}))?")
def _permute(op: Operands, mode: str) -> Action:
    def permute(low: Array, high: Array, selectors: Array) -> Array:
        if mode:
            selectors = np.array(_PERMUTE_MODES[mode], np.uint32)[selectors & 3]
        nibbles = selectors[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)
        picked = (_join(low, high)[:, None] >> (nibbles & 7) * 8).astype(np.int8)
        # A nibble's top bit asks for the byte's sign, repeated.
        return np.where(nibbles & 8, picked >> 7, picked).view(np.uint32)[:, 0]

    return op.compute(permute, "b32", "b32", "b32", "b32")


def _low_ones(count: Array) -> Array:
    return ~(~np.zeros_like(count) << count)


def _limited(amount: Array, mode: str) -> Array:
    return np.minimum(amount, 32) if mode == "clamp" else amount & 31


@decodes("bmsk.(clamp|wrap).b32")
def _mask(op: Operands, mode: str) -> Action:
    def mask(start: Array, length: Array) -> Array:
        return _low_ones(_limited(length, mode)) << _limited(start, mode)

    return op.compute(mask, "b32", "u32", "u32")


@decodes("szext.(clamp|wrap).([su]32)")
def _extend(op: Operands, mode: str, kind: str) -> Action:
    def extend(value: Array, length: Array) -> Array:
        spare = (32 - _limited(length, mode)).astype(value.dtype)
        extended: Array = value << spare >> spare
        return extended

    return op.compute(extend, kind, kind, "u32")


def _lane_by_lane(function: Callable[..., int]) -> Callable[..., Array]:
    """Lifts a function on Python's integers to registers, with an s32 result."""
    return lambda *values: np.array(list(map(function, *(x.tolist() for x in values))), np.int32)


@decodes("fns.b32")
def _find_nth_bit(op: Operands) -> Action:
    def find(mask: int, base: int, offset: int) -> int:
        base &= 31
        last = 31 if offset > 0 else 0 if offset < 0 else base
        step = -1 if offset < 0 else 1
        found = [bit for bit in range(base, last + step, step) if mask >> bit & 1]
        return next(iter(found[max(abs(offset) - 1, 0) :]), -1)

    return op.compute(_lane_by_lane(find), "s32", "b32", "u32", "s32")


@decodes("bfe.([su]32|[su]64)")
def _extract(op: Operands, kind: str) -> Action:
    def extract(value: Array, start: Array, length: Array) -> Array:
        start, length = (start & 255).astype(value.dtype), (length & 255).astype(value.dtype)
        shifted, field = value >> start, _low_ones(length)
        if kind[0] == "u":
            return shifted & field
        is_negative = (length > 0) & (shifted >> length - 1 & 1 == 1)
        return np.where(is_negative, shifted | ~field, shifted & field)

    return op.compute(extract, kind, kind, "u32", "u32")


@decodes("bfi.(b32|b64)")
def _insert(op: Operands, kind: str) -> Action:
    def insert(source: Array, into: Array, start: Array, length: Array) -> Array:
        start, length = (start & 255).astype(into.dtype), (length & 255).astype(into.dtype)
        field = _low_ones(length) << start
        return into & ~field | source << start & field

    return op.compute(insert, kind, kind, kind, "u32", "u32")


@decodes("(popc|clz).(b32|b64)")
def _count(op: Operands, name: str, kind: str) -> Action:
    bits = bit_width(kind)
    count = int.bit_count if name == "popc" else lambda value: bits - value.bit_length()
    return op.compute(_lane_by_lane(count), "s32", kind)


@decodes("bfind(.shiftamt)?.([su]32|[su]64)")
def _find_top_bit(op: Operands, as_shift: str, kind: str) -> Action:
    bits = bit_width(kind)

    def find(value: int) -> int:
        # In a negative value, it is the top bit that differs from the sign.
        top = max(value, ~value).bit_length() - 1
        return bits - 1 - top if as_shift and top >= 0 else top

    return op.compute(_lane_by_lane(find), "s32", kind)


@decodes("brev.(b32|b64)")
def _reverse(op: Operands, kind: str) -> Action:
    def reverse(values: Array) -> Array:
        bits = np.unpackbits(values.byteswap().view(np.uint8), bitorder="big")
        return np.packbits(bits, bitorder="little").view(storage(kind))

    return op.compute(reverse, kind, kind)
