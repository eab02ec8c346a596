"""Logic, shifts and bit fields.

numpy, like PTX and unlike C, shifts every bit out when the amount reaches the width.
"""

import numpy as np

from layoutsmt.ptx.instruction import Action
from layoutsmt.ptx.isa.forms import BITS, INTEGERS, Forms
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.scalars import Array, bit_width, storage

FORMS = Forms()

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@FORMS.add(f"(and|or|xor).(pred|{BITS})")
def _logic(op: Operands, name: str, kind: str) -> Action:
    return op.compute(_LOGIC[name], kind, kind, kind)


@FORMS.add(f"not.(pred|{BITS})")
def _not(op: Operands, kind: str) -> Action:
    return op.compute(np.invert, kind, kind)


@FORMS.add("lop3.b32")
def _lookup(op: Operands) -> Action:
    target, *sources, table_operand = op.take(5)
    write = op.writer(target, "b32")
    reads = [op.reader(source, "b32") for source in sources]
    table = op.integer(table_operand, range(256))
    true_rows = [row for row in range(8) if table >> row & 1]

    def execute(warp: Warp, lanes: Lanes) -> None:
        a, b, c = (read(warp) for read in reads)
        result = np.zeros_like(a)
        for row in true_rows:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        write(warp, lanes, result)

    return execute


@FORMS.add(f"(shl).({BITS})")
@FORMS.add(f"(shr).({BITS}|{INTEGERS})")
def _shift(op: Operands, name: str, kind: str) -> Action:
    shift, bits = np.left_shift if name == "shl" else np.right_shift, bit_width(kind)
    return op.compute(lambda a, n: shift(a, np.minimum(n, bits).astype(a.dtype)), kind, kind, "u32")


def _join(low: Array, high: Array) -> Array:
    joined: Array = high.astype(np.uint64) << 32 | low
    return joined


@FORMS.add("shf.(l|r).(clamp|wrap).b32")
def _funnel_shift(op: Operands, direction: str, mode: str) -> Action:
    def shift(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if mode == "clamp" else amount & 31
        shifted: Array = _join(low, high) >> (32 - amount if direction == "l" else amount)
        return shifted.astype(np.uint32)

    return op.compute(shift, "b32", "b32", "b32", "u32")


@FORMS.add("prmt.b32")
def _permute(op: Operands) -> Action:
    def permute(low: Array, high: Array, selectors: Array) -> Array:
        nibbles = selectors[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)
        picked = (_join(low, high)[:, None] >> (nibbles & 7) * 8).astype(np.int8)
        # A nibble's top bit asks for the byte's sign, repeated.
        return np.where(nibbles & 8, picked >> 7, picked).view(np.uint32)[:, 0]

    return op.compute(permute, "b32", "b32", "b32", "b32")


def _low_ones(count: Array) -> Array:
    return ~(~np.zeros_like(count) << count)


@FORMS.add("bfe.([su]32|[su]64)")
def _extract(op: Operands, kind: str) -> Action:
    def extract(value: Array, start: Array, length: Array) -> Array:
        start, length = (start & 255).astype(value.dtype), (length & 255).astype(value.dtype)
        shifted, field = value >> start, _low_ones(length)
        if kind[0] == "u":
            return shifted & field
        is_negative = (length > 0) & (shifted >> length - 1 & 1 == 1)
        return np.where(is_negative, shifted | ~field, shifted & field)

    return op.compute(extract, kind, kind, "u32", "u32")


@FORMS.add("bfi.(b32|b64)")
def _insert(op: Operands, kind: str) -> Action:
    def insert(source: Array, into: Array, start: Array, length: Array) -> Array:
        start, length = (start & 255).astype(into.dtype), (length & 255).astype(into.dtype)
        field = _low_ones(length) << start
        return into & ~field | source << start & field

    return op.compute(insert, kind, kind, kind, "u32", "u32")


@FORMS.add("(popc|clz).(b32|b64)")
def _count(op: Operands, name: str, kind: str) -> Action:
    bits = bit_width(kind)

    def count(values: Array) -> Array:
        numbers = values.tolist()
        counts = [n.bit_count() if name == "popc" else bits - n.bit_length() for n in numbers]
        return np.array(counts, np.uint32)

    return op.compute(count, "u32", kind)


@FORMS.add("bfind(.shiftamt)?.(u32|u64)")
def _find_top_bit(op: Operands, as_shift: str, kind: str) -> Action:
    bits = bit_width(kind)

    def find(values: Array) -> Array:
        top = np.array([number.bit_length() - 1 for number in values.tolist()], np.int32)
        return np.where(top < 0, top, bits - 1 - top) if as_shift else top

    return op.compute(find, "s32", kind)


@FORMS.add("brev.(b32|b64)")
def _reverse(op: Operands, kind: str) -> Action:
    def reverse(values: Array) -> Array:
        bits = np.unpackbits(values.byteswap().view(np.uint8), bitorder="big")
        return np.packbits(bits, bitorder="little").view(storage(kind))

    return op.compute(reverse, kind, kind)
