"""Bit manipulation: `lop3`, shifts, permutes, bit fields and counts.

numpy, like PTX and unlike C, shifts every bit out when the amount reaches the width.
"""

from collections.abc import Callable, Sequence

import numpy as np

from layoutsmt.ptx.syntax import Number
from layoutsmt.ptx.types import DTYPES, Array, bit_width, storage
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import BITS, INTEGERS, decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

_Function = Callable[..., Array]

# The selectors that the last two bits of prmt's third operand stand for.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
_NIBBLE_PLACES = np.arange(0, 16, 4, dtype=np.uint32)[:, None]
_WORD_BITS, _SIGN_PLACE = np.array(32, np.uint64), np.array(31, np.int32)
_REVERSED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _literals(op: Operands, count: int, last: int) -> list[int] | None:
    """Returns the `last` of an instruction's `count` operands as u32, if they are all literals."""
    numbers = [x.value for x in op.take(count)[-last:] if isinstance(x, Number)]
    values = [number % 2**32 for number in numbers if isinstance(number, int)]
    return values if len(values) == last else None


def _steered(
    op: Operands,
    function: _Function,
    kinds: Sequence[str],
    prepare: Callable[..., Sequence[Array]],
    controls: int,
) -> Action:
    """Decodes d = function(*data, *prepare(*controls)), given the types of d and of the data.

    The controls are the last operands, u32 positions and lengths. Most often they are literals, and
    are then prepared only once.
    """
    types, data = [*kinds, *["u32"] * controls], len(kinds) - 1
    if (literals := _literals(op, len(types), controls)) is None:
        return op.compute(lambda *x: function(*x[:data], *prepare(*x[data:])), *types)
    prepared = [x.reshape(()) for x in prepare(*np.array(literals, np.uint32)[:, None])]
    return op.compute(lambda *x: function(*x[:data], *prepared), *types)


@decodes("lop3(?:.(and|or))?.b32")
def _lookup(op: Operands, join: str) -> Action:
    """Decodes `lop3`. With `d|p` and a last operand q, p is `d != 0` joined with q."""
    operands = op.take(6 if join else 5)
    look_up = _formula(op.integer(operands[4], range(256)))
    if not join:
        return op.without_last().compute(look_up, "b32", "b32", "b32", "b32")
    write, write_p = map(op.writer, op.pair(operands[0]), ("b32", "pred"))
    reads, read_q = [op.reader(x, "b32") for x in operands[1:4]], op.reader(operands[5], "pred")

    def execute(warp: Warp, lanes: Lanes) -> None:
        result = look_up(*(read(warp) for read in reads))
        write_p(warp, lanes, OPERATIONS[join](result != 0, read_q(warp)))
        write(warp, lanes, result)

    return execute


def _formula(table: int, at: int = 0) -> _Function:
    """Returns a short formula for a truth table over the operands from number `at` on."""
    rows = 4 >> at
    ones = (1 << rows) - 1
    # The tables of the other operands, for when this one is set and for when it is clear.
    when_set, when_clear = divmod(table, 1 << rows)
    simplest: dict[tuple[int, int], _Function] = {
        (ones, 0): lambda *x: x[at],
        (0, ones): lambda *x: ~x[at],
        (0, 0): lambda *x: np.zeros_like(x[at]),
        (ones, ones): lambda *x: ~np.zeros_like(x[at]),
    }
    if found := simplest.get((when_set, when_clear)):
        return found
    if when_clear in (0, ones):
        rest = _formula(when_set, at + 1)
        return (lambda *x: ~x[at] | rest(*x)) if when_clear else lambda *x: x[at] & rest(*x)
    rest = _formula(when_clear, at + 1)
    if when_set in (0, ones):
        return (lambda *x: x[at] | rest(*x)) if when_set else lambda *x: ~x[at] & rest(*x)
    if when_set == when_clear:
        return rest
    change = _formula((when_set ^ when_clear) << rows, at)
    return lambda *x: rest(*x) ^ change(*x)


@decodes(f"(shl).({BITS})")
@decodes(f"(shr).({BITS}|{INTEGERS})")
def _shift(op: Operands, name: str, kind: str) -> Action:
    shift, dtype = np.left_shift if name == "shl" else np.right_shift, DTYPES[kind]
    width_bits, holds_any_amount = np.array(bit_width(kind), np.uint32), np.can_cast("u4", dtype)

    def prepare(amount: Array) -> list[Array]:
        amount = amount if holds_any_amount else np.minimum(amount, width_bits)
        return [amount.astype(dtype, copy=False)]

    return _steered(op, shift, [kind] * 2, prepare, 1)


@decodes("shf.(l|r).(clamp|wrap).b32")
def _funnel_shift(op: Operands, direction: str, mode: str) -> Action:
    def prepare(amount: Array) -> list[Array]:
        amount = _limited(amount, mode)
        return [32 - amount, amount] if direction == "l" else [amount, 32 - amount]

    return _steered(op, lambda low, high, n, m: low >> n | high << m, ["b32"] * 3, prepare, 1)


@decodes(f"prmt.b32(?:.({'|'.join(_PERMUTE_MODES)}))?")
def _permute(op: Operands, mode: str) -> Action:
    """Decodes `prmt`. A selector's nibble numbers a byte, or with 8 added, that byte's sign."""
    if literals := _literals(op, 4, 1):
        selector = _PERMUTE_MODES[mode][literals[0] & 3] if mode else literals[0]
        return op.compute(_fixed_permutation(selector), "b32", "b32", "b32", "b32")

    def permute(low: Array, high: Array, selectors: Array) -> Array:
        if mode:
            selectors = np.array(_PERMUTE_MODES[mode], np.uint32).take(selectors & 3)
        nibbles = (selectors >> _NIBBLE_PLACES).astype(np.uint8)
        joined = high.astype(np.uint64) << _WORD_BITS | low
        picked = (joined >> (nibbles & 7) * 8).astype(np.int8)
        # Bit 3 of a nibble becomes a shift of 0 or 8, and the latter leaves only the sign.
        picked >>= nibbles.view(np.int8) & 8
        result = np.empty(len(low), np.uint32)
        result.view(np.int8).reshape(-1, 4).T[:] = picked
        return result

    return op.compute(permute, "b32", "b32", "b32", "b32")


def _fixed_permutation(selector: int) -> _Function:
    """Returns `prmt` for one selector. Bytes that move by the same distance move together."""
    masks: dict[tuple[int, int, bool], int] = {}
    for place in range(4):
        nibble = selector >> 4 * place
        is_sign, source, byte = bool(nibble & 8), nibble >> 2 & 1, nibble & 3
        move = source, 8 * ((3 if is_sign else place) - byte), is_sign
        masks[move] = masks.get(move, 0) | 0xFF << 8 * place
    first, *others = (_byte_move(*move, mask) for move, mask in masks.items())

    def permute(*operands: Array) -> Array:
        result = first(operands)
        for other in others:
            result |= other(operands)
        return result

    return permute


def _byte_move(source: int, left_bits: int, is_sign: bool, mask: int) -> _Function:
    """Returns the function that shifts one operand, spreads its sign if asked, and masks it."""
    shift = np.left_shift if left_bits > 0 else np.right_shift
    amount, kept = np.array(abs(left_bits), np.uint32), np.array(mask, np.uint32)

    def move(operands: Sequence[Array]) -> Array:
        moved = shift(operands[source], amount) if left_bits else operands[source]
        return ((moved.view(np.int32) >> _SIGN_PLACE).view(np.uint32) if is_sign else moved) & kept

    return move


def _low_ones(count: Array) -> Array:
    return (1 << count) - 1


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


@decodes("fns.b32")
def _find_nth_bit(op: Operands) -> Action:
    def find(mask: Array, base: Array, offset: Array) -> Array:
        own = np.uint32(1) << (base & 31)
        candidates = mask & (own | (own - 1) * (offset < 0) | -own * (offset > 0))
        count, steps = np.bitwise_count(candidates), np.abs(offset.astype(np.int64)).clip(1)
        # The answer is the highest position that has no more candidates below it than this.
        below = np.where(offset < 0, count - steps, steps - 1)
        position = np.zeros(len(mask), np.uint32)
        for stride in np.array([16, 8, 4, 2, 1], np.uint32):
            position += stride * (np.bitwise_count(candidates << 32 - stride - position) <= below)
        return np.where(steps > count, -1, position.view(np.int32))

    return op.compute(find, "s32", "b32", "u32", "s32")


def _position(control: Array, kind: str) -> Array:
    """Returns the start or the length of a bit field, of which only a byte counts."""
    return control.astype(np.uint8).astype(DTYPES[kind])


@decodes("bfe.(u32|u64)")
def _extract(op: Operands, kind: str) -> Action:
    def prepare(start: Array, length: Array) -> list[Array]:
        return [_position(start, kind), _low_ones(_position(length, kind))]

    return _steered(op, lambda value, start, ones: value >> start & ones, [kind] * 2, prepare, 2)


@decodes("bfe.(s32|s64)")
def _extract_signed(op: Operands, kind: str) -> Action:
    def prepare(start: Array, length: Array) -> list[Array]:
        ones = _low_ones(_position(length, kind))
        # The field's top bit, or none if the field is empty or as wide as the register.
        return [_position(start, kind), ones, ones ^ ones >> 1]

    def extract(value: Array, start: Array, ones: Array, sign: Array) -> Array:
        extended: Array = (value >> start & ones ^ sign) - sign
        return extended

    return _steered(op, extract, [kind] * 2, prepare, 2)


@decodes("bfi.(b32|b64)")
def _insert(op: Operands, kind: str) -> Action:
    def prepare(start: Array, length: Array) -> list[Array]:
        start = _position(start, kind)
        return [start, _low_ones(_position(length, kind)) << start]

    def insert(source: Array, into: Array, start: Array, field: Array) -> Array:
        merged: Array = into ^ (into ^ source << start) & field
        return merged

    return _steered(op, insert, [kind] * 3, prepare, 2)


def _bit_length(values: Array) -> Array:
    """Returns `int.bit_length` of values that are not negative, as s32."""
    if values.itemsize == 8:
        # With the bit after the top one cleared, no value rounds up to a power of two.
        values = values & ~(values >> 1)
    lengths: Array = np.frexp(values.astype(np.float64))[1]
    return lengths


@decodes("popc.(b32|b64)")
def _count_ones(op: Operands, kind: str) -> Action:
    return op.compute(lambda a: np.bitwise_count(a).astype(np.int32), "s32", kind)


@decodes("clz.(b32|b64)")
def _count_leading_zeros(op: Operands, kind: str) -> Action:
    bits = np.array(bit_width(kind), np.int32)
    return op.compute(lambda a: bits - _bit_length(a), "s32", kind)


@decodes("bfind(.shiftamt)?.([su]32|[su]64)")
def _find_top_bit(op: Operands, as_shift: str, kind: str) -> Action:
    bits = bit_width(kind)

    def find(values: Array) -> Array:
        # In a negative value, it is the top bit that differs from the sign.
        top = _bit_length(np.maximum(values, ~values) if kind[0] == "s" else values) - 1
        # Where there is none, the answer is -1 either way.
        return bits - 1 - top | top >> 31 if as_shift else top

    return op.compute(find, "s32", kind)


@decodes("brev.(b32|b64)")
def _reverse(op: Operands, kind: str) -> Action:
    def reverse(values: Array) -> Array:
        swapped = bytearray(values.byteswap().tobytes())
        return np.frombuffer(swapped.translate(_REVERSED_BYTES), storage(kind))

    return op.compute(reverse, kind, kind)
