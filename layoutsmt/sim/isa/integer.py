"""Integer arithmetic and logic. numpy's arrays wrap on overflow, as PTX's integers do."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.syntax import CARRY
from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, storage, unpack
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import BITS, INTEGERS, decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

# Atomics and `redux` have these names too.
OPERATIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNARY: dict[str, Callable[[Array], Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "cnot": lambda a: (a == 0).astype(a.dtype),
}


@decodes(f"(add|sub|min|max).({INTEGERS})")
@decodes(f"(and|or|xor).(pred|{BITS})")
def _binary(op: Operands, name: str, kind: str) -> Action:
    return op.compute(OPERATIONS[name], kind, kind, kind)


@decodes("(add|min|max).[su]16x2")
@decodes("(min|max).relu.(?:s16x2|s32)")
def _packed(op: Operands, name: str) -> Action:
    kind, relu = op.opcode.type_name.removesuffix("x2"), op.opcode.has("relu")

    def compute(a: Array, b: Array) -> Array:
        results = OPERATIONS[name](unpack(a, kind), unpack(b, kind))
        return pack(np.maximum(results, 0) if relu else results)

    return op.compute(compute, "b32", "b32", "b32")


@decodes("(add|sub).sat.s32")
def _saturating(op: Operands, name: str) -> Action:
    def compute(a: Array, b: Array) -> Array:
        exact: Array = OPERATIONS[name](a.astype(np.int64), b)
        return exact.clip(-(2**31), 2**31 - 1).astype(np.int32)

    return op.compute(compute, "s32", "s32", "s32")


@decodes("mad(24)?.hi.sat.s32")
def _saturating_high_product(op: Operands, is_short: str) -> Action:
    def compute(a: Array, b: Array, c: Array) -> Array:
        a, b = (a << 8 >> 8, b << 8 >> 8) if is_short else (a, b)
        exact: Array = (a.astype(np.int64) * b >> (16 if is_short else 32)) + c
        return exact.clip(-(2**31), 2**31 - 1).astype(np.int32)

    return op.compute(compute, "s32", "s32", "s32", "s32")


@decodes(f"sad.({INTEGERS})")
def _add_distance(op: Operands, kind: str) -> Action:
    return op.compute(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, *[kind] * 4)


@decodes("(mul|mad)24.(lo|hi).([su]32)")
def _multiply_24(op: Operands, name: str, part: str, kind: str) -> Action:
    def compute(a: Array, b: Array, *addend: Array) -> Array:
        whole = (a << 8 >> 8).astype(np.int64) * (b << 8 >> 8)
        product: Array = (whole >> (16 if part == "hi" else 0)).astype(a.dtype)
        return sum(addend, product)

    return op.compute(compute, *[kind] * (3 if name == "mul" else 4))


@decodes("(neg|abs).(s16|s32|s64)")
@decodes(f"(not).(pred|{BITS})")
@decodes(f"(cnot).({BITS})")
def _unary(op: Operands, name: str, kind: str) -> Action:
    return op.compute(_UNARY[name], kind, kind)


@decodes(f"(mul|mad).(lo|hi).({INTEGERS})")
@decodes("(mul|mad).(wide).([su]16|[su]32)")
def _multiply(op: Operands, name: str, part: str, kind: str) -> Action:
    bits = bit_width(kind)
    double = f"{kind[0]}{2 * bits}"
    # numpy has no 128-bit integers, so the widest products are Python's.
    exact = DTYPES.get(double, np.dtype(object))

    def product(a: Array, b: Array) -> Array:
        if part == "lo":
            return a * b
        whole: Array = a.astype(exact) * b.astype(exact)
        return whole if part == "wide" else (whole >> bits).astype(a.dtype)

    result = double if part == "wide" else kind
    if name == "mul":
        return op.compute(product, result, kind, kind)
    return op.compute(lambda a, b, c: product(a, b) + c, result, kind, kind, result)


@decodes(f"(div|rem).({INTEGERS})")
def _divide(op: Operands, name: str, kind: str) -> Action:
    unsigned = storage(kind)

    def divide(a: Array, b: Array) -> Array:
        # PTX truncates where numpy floors. Unsigned, even the most negative value has a magnitude.
        magnitude = (np.abs(a).view(unsigned) // np.abs(b).view(unsigned)).view(a.dtype)
        quotient = np.where((a < 0) != (b < 0), -magnitude, magnitude)
        # Division by zero gives an unspecified value: here all ones, which is hard to overlook.
        return np.where(b == 0, ~b, quotient if name == "div" else a - quotient * b)

    return op.compute(divide, kind, kind, kind)


@decodes("(?:dp2a.(?:lo|hi)|dp4a).([su]32).([su]32)")
def _dot(op: Operands, a_kind: str, b_kind: str) -> Action:
    """Decodes `dp2a` and `dp4a`, which compilers also use on values that they know to be small."""
    terms, first = 2 if op.opcode.mnemonic == "dp2a" else 4, 2 * op.opcode.has("hi")

    def field(x: Array, number: int, bits: int) -> Array:
        # An arithmetic shift extends the sign of a signed kind.
        return ((x << 32 - bits * (number + 1)) >> 32 - bits).view(np.uint32)

    def dot(a: Array, b: Array, c: Array) -> Array:
        return sum((field(a, k, 32 // terms) * field(b, first + k, 8) for k in range(terms)), c)

    return op.compute(dot, "u32", a_kind, b_kind, "u32")


@decodes("(?:add|sub|mad.(?:lo|hi)).cc.([su]32|[su]64)")
@decodes("(?:addc|subc|madc.(?:lo|hi))(?:.cc)?.([su]32|[su]64)")
def _with_carry(op: Operands, kind: str) -> Action:
    """Decodes arithmetic on integers wider than a register, through each thread's carry flag.

    A subtraction adds the complement, so it sets the flag when it does *not* borrow. The manual
    says the opposite, but nvcc's own 128-bit division reads the flag with `addc` after `subc.cc`.
    """
    name, part = op.opcode.mnemonic.removesuffix("c"), op.opcode.pick("lo", "hi")
    takes, gives = op.opcode.mnemonic != name, op.opcode.has("cc")
    target, *sources = op.take(4 if name == "mad" else 3)
    write, reads = op.writer(target, kind), [op.reader(source, kind) for source in sources]
    read_carry, write_carry = op.reader(CARRY, "pred"), op.writer(CARRY, "pred")
    bits = bit_width(kind)
    ones = (1 << bits) - 1

    def execute(warp: Warp, lanes: Lanes) -> None:
        # Python's integers, since a sum needs 65 bits and a product 128.
        *factors, last = (read(warp).astype(object) for read in reads)
        first = np.prod(factors, axis=0) >> (bits if part == "hi" else 0)
        carry = read_carry(warp).astype(object) if takes else int(name == "sub")
        total = (first & ones) + ((~last if name == "sub" else last) & ones) + carry
        write(warp, lanes, (total & ones).astype(storage(kind)))
        if gives:
            write_carry(warp, lanes, total >> bits != 0)

    return execute
