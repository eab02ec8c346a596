"""Integer arithmetic. numpy's arrays wrap on overflow, as PTX's integers do.

Arithmetic on integers wider than a register, through each thread's carry flag.

A subtraction adds the complement, so it sets the flag when it does *not* borrow. The manual says
the opposite, but nvcc's own 128-bit division reads the flag with `addc` after `subc.cc`.
"""

import numpy as np

from layoutsmt.ptx.syntax import CARRY
from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, storage, unpack
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.forms import INTEGERS, Forms
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import Operands

FORMS = Forms()

_BINARY = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}


@FORMS.add(f"(add|sub|min|max).({INTEGERS})")
def _binary(op: Operands, name: str, kind: str) -> Action:
    return op.compute(_BINARY[name], kind, kind, kind)


@FORMS.add("(add|min|max)().([su]16)x2")
@FORMS.add("(min|max)(.relu).(s16)x2")
@FORMS.add("(min|max)(.relu).(s32)")
@FORMS.add("(min|max)().(s16)x2(.relu)")
@FORMS.add("(min|max)().(s32)(.relu)")
def _packed(op: Operands, name: str, relu: str, kind: str, late_relu: str = "") -> Action:
    def compute(a: Array, b: Array) -> Array:
        results = _BINARY[name](unpack(a, kind), unpack(b, kind))
        return pack(np.maximum(results, 0) if relu or late_relu else results)

    return op.compute(compute, "b32", "b32", "b32")


@FORMS.add("(add|sub).sat.s32")
def _saturating(op: Operands, name: str) -> Action:
    def compute(a: Array, b: Array) -> Array:
        exact: Array = _BINARY[name](a.astype(np.int64), b)
        return exact.clip(-(2**31), 2**31 - 1).astype(np.int32)

    return op.compute(compute, "s32", "s32", "s32")


@FORMS.add(f"sad.({INTEGERS})")
def _add_distance(op: Operands, kind: str) -> Action:
    return op.compute(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, *[kind] * 4)


@FORMS.add("vabsdiff4.([su])32.([su])32.([su])32(.sat|.add)?")
def _byte_distances(op: Operands, to: str, a_sign: str, b_sign: str, mode: str) -> Action:
    """The only video instruction that CUDA's SIMD intrinsics still compile to."""

    def compute(a: Array, b: Array, addend: Array) -> Array:
        distances = np.abs(unpack(a, f"{a_sign}8").astype(np.int32) - unpack(b, f"{b_sign}8"))
        if mode == ".add":
            total: Array = addend + distances.sum(axis=1).astype(np.uint32)
            return total
        if mode == ".sat":
            distances = np.minimum(distances, np.iinfo(DTYPES[f"{to}8"]).max)
        return pack(distances.astype(np.uint8))

    return op.compute(compute, "b32", "b32", "b32", "b32")


@FORMS.add("(mul|mad)24.(lo|hi).([su]32)")
def _multiply_24(op: Operands, name: str, part: str, kind: str) -> Action:
    def compute(a: Array, b: Array, *addend: Array) -> Array:
        whole = (a << 8 >> 8).astype(np.int64) * (b << 8 >> 8)
        product: Array = (whole >> (16 if part == "hi" else 0)).astype(a.dtype)
        return sum(addend, product)

    return op.compute(compute, *[kind] * (3 if name == "mul" else 4))


@FORMS.add("(neg|abs).(s16|s32|s64)")
def _unary(op: Operands, name: str, kind: str) -> Action:
    return op.compute(np.negative if name == "neg" else np.abs, kind, kind)


@FORMS.add(f"(mul|mad).(lo|hi).({INTEGERS})")
@FORMS.add("(mul|mad).(wide).([su]16|[su]32)")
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


@FORMS.add(f"(div|rem).({INTEGERS})")
def _divide(op: Operands, name: str, kind: str) -> Action:
    unsigned = storage(kind)

    def divide(a: Array, b: Array) -> Array:
        # PTX truncates where numpy floors. Unsigned, even the most negative value has a magnitude.
        magnitude = (np.abs(a).view(unsigned) // np.abs(b).view(unsigned)).view(a.dtype)
        quotient = np.where((a < 0) != (b < 0), -magnitude, magnitude)
        # Division by zero gives an unspecified value: here all ones, which is hard to overlook.
        return np.where(b == 0, ~b, quotient if name == "div" else a - quotient * b)

    return op.compute(divide, kind, kind, kind)


@FORMS.add("dp(2)a.(lo|hi).([su]32).([su]32)")
@FORMS.add("dp(4)a().([su]32).([su]32)")
def _dot(op: Operands, count: str, half: str, a_kind: str, b_kind: str) -> Action:
    """Compilers also use these to multiply and add values that they know to be small."""
    terms, first = int(count), 2 * (half == "hi")

    def field(x: Array, number: int, bits: int) -> Array:
        # An arithmetic shift extends the sign of a signed kind.
        return ((x << 32 - bits * (number + 1)) >> 32 - bits).view(np.uint32)

    def dot(a: Array, b: Array, c: Array) -> Array:
        return sum((field(a, k, 32 // terms) * field(b, first + k, 8) for k in range(terms)), c)

    return op.compute(dot, "u32", a_kind, b_kind, "u32")


_KINDS = "[su]32|[su]64"


@FORMS.add(f"(add|sub)(c?)()(.cc).({_KINDS})")
@FORMS.add(f"(add|sub)(c)()().({_KINDS})")
@FORMS.add(f"(mad)(c?).(lo|hi)(.cc).({_KINDS})")
@FORMS.add(f"(mad)(c).(lo|hi)().({_KINDS})")
def _with_carry(op: Operands, name: str, takes: str, part: str, gives: str, kind: str) -> Action:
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
