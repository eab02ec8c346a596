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
# numpy takes twice as long over a Python integer as over an array of no dimensions.
_HALF_BITS = {DTYPES[kind]: np.array(32, DTYPES[kind]) for kind in ("s64", "u64")}
_LOW_HALF = {DTYPES[kind]: np.array(2**32 - 1, DTYPES[kind]) for kind in ("s64", "u64")}
# From this length, three passes with no branch beat the one of `np.where`.
_BRANCHLESS_LANES = 1024


def select(condition: Array, a: Array, b: Array) -> Array:
    """Does as `np.where`, for two arrays of one dtype."""
    if condition.size < _BRANCHLESS_LANES:
        return np.where(condition, a, b)
    bits = storage(f"b{8 * a.itemsize}")
    chosen: Array = a.view(bits) ^ b.view(bits)
    chosen *= condition
    chosen ^= b.view(bits)
    return chosen.view(a.dtype)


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
    product = _product(part, kind)
    result = f"{kind[0]}{2 * bit_width(kind)}" if part == "wide" else kind
    if name == "mul":
        return op.compute(product, result, kind, kind)
    return op.compute(lambda a, b, c: product(a, b) + c, result, kind, kind, result)


def _product(part: str, kind: str) -> Callable[[Array, Array], Array]:
    """Returns the function that gives the "lo" or "hi" half of a product, or the "wide" whole."""
    bits = bit_width(kind)
    if part == "lo":
        return np.multiply
    if bits == 64:
        return _high_product_64
    double = DTYPES[f"{kind[0]}{2 * bits}"]
    shift = np.array(bits, double)

    def multiply(a: Array, b: Array) -> Array:
        whole = a.astype(double)
        whole *= b.astype(double)
        return whole if part == "wide" else (whole >> shift).astype(a.dtype)

    return multiply


def _high_product_64(a: Array, b: Array) -> Array:
    """Multiplies by halves, as numpy has no 128-bit integers. Only high halves have a sign."""
    half, low = _HALF_BITS[a.dtype], _LOW_HALF[a.dtype]
    a_low, a_high, b_low, b_high = a & low, a >> half, b & low, b >> half
    first = a_high * b_low + (a_low * b_low >> half & low)
    second = a_low * b_high + (first & low)
    high: Array = a_high * b_high + (first >> half) + (second >> half)
    return high


@decodes(f"(div|rem).({INTEGERS})")
def _divide(op: Operands, name: str, kind: str) -> Action:
    is_signed, zero = kind[0] == "s", np.array(0, DTYPES[kind])

    def divide(a: Array, b: Array) -> Array:
        # By a broadcast divisor, numpy's `//` is ten times as fast as its `%`.
        quotient: Array = a // b
        # PTX truncates where numpy floors.
        if is_signed and np.count_nonzero(is_negative := a ^ b < zero):
            quotient += is_negative & (quotient * b != a)
        result = quotient if name == "div" else a - quotient * b
        # Division by zero gives an unspecified value: here all ones, which is hard to overlook.
        is_undefined = b == zero
        return select(is_undefined, ~b, result) if np.count_nonzero(is_undefined) else result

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
    unsigned, product = storage(kind), _product(part or "lo", kind)

    def execute(warp: Warp, lanes: Lanes) -> None:
        *factors, last = (read(warp) for read in reads)
        first = (product(*factors) if part else factors[0]).view(unsigned)
        total = first + (~last if name == "sub" else last).view(unsigned)
        carries = total < first
        if takes or name == "sub":
            before, total = total, total + (read_carry(warp) if takes else True)
            carries |= total < before
        write(warp, lanes, total)
        if gives:
            write_carry(warp, lanes, carries)

    return execute
