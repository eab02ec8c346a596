"""The meaning of PTX's integer instructions, on values that are known modulo 2^width.

Sums, low products and left shifts keep that congruence. Only an instruction that *reads* a value
as a number needs a wrap: a comparison, a widening, a right shift, a division, `min` and `max`.
"""

import re
from collections.abc import Sequence
from functools import reduce

from layoutsmt.poly import arithmetic as a
from layoutsmt.poly.bitwise import bit_and, bit_field, bit_or, bit_xor
from layoutsmt.poly.rewrite import power_of_two
from layoutsmt.poly.terms import FALSE, Level, Monomial, Poly, is_pointer_term, total
from layoutsmt.ptx.offsets import cast_scale
from layoutsmt.ptx.opcode import Opcode

_INTEGER = re.compile(r"[bsu](?:8|16|32|64)")
_BITWISE = {"and": bit_and, "or": bit_or, "xor": bit_xor}
_LOGICAL = {"and": a.all_of, "or": a.any_of, "xor": a.parity}
# A mask with none of these bits takes a few low ones of an address, which are no pointer.
_ADDRESS_BITS = -1 << 12
# Masks that people write on an index end below this bit.
_MAX_MASK_BITS = 24
# Products of longer polynomials are not expanded. Hashes grow like that, and addresses do not.
_MAX_PRODUCT_TERMS = 400


def is_integer(type_name: str) -> bool:
    return bool(_INTEGER.fullmatch(type_name))


def is_tag(m: Monomial) -> bool:
    """Whether a term only names the shared, local or param array that a pointer came from."""
    return any(x.level is Level.ORIGIN and x.hi == 0 for x in m)


def untagged(p: Poly) -> Poly:
    return p.where(lambda m: not is_tag(m))


def number(p: Poly, type_name: str) -> Poly:
    """Reads a register as a value of the type."""
    return a.wrap(untagged(p), int(type_name[1:]), type_name[0] == "s")


def extended(p: Poly, type_name: str) -> Poly:
    """Widens a register, which may be a pointer."""
    return number(p, type_name) + p.where(is_tag)


def compute(opcode: Opcode, sources: Sequence[Poly]) -> list[Poly] | None:
    """Returns an instruction's results, or None if they are not modelled."""
    kind, name = opcode.type_name, opcode.mnemonic
    if name == "selp":
        return [a.select(a.truth(sources[2]), sources[0], sources[1])]
    if kind == "pred" and name in (*_LOGICAL, "not"):
        tests = list(map(a.truth, sources))
        return [1 - tests[0] if name == "not" else _LOGICAL[name](*tests)]
    if not (opcode.types and all(map(is_integer, opcode.types))) or opcode.has(
        "sat", "relu", "pack"
    ):
        return None
    if name == "setp":
        test = _comparison(opcode, sources[0], sources[1])
        if joint := opcode.pick(*_LOGICAL):
            return [_LOGICAL[joint](x, a.truth(sources[2])) for x in (test, 1 - test)]
        return [test, 1 - test]
    if name == "set" and len(sources) == 2:
        return [-_comparison(opcode, *sources)]
    result = _arithmetic(opcode, *sources) or _bit_operation(opcode, *sources)
    return None if result is None else [result]


def _comparison(opcode: Opcode, x: Poly, y: Poly) -> Poly:
    kind = opcode.type_name
    if opcode.has("eq", "ne"):
        # The difference may fit where neither side does.
        apart = a.congruent(untagged(x - y), period := 1 << int(kind[1:]))
        signed = f"s{kind[1:]}"
        is_near = -period < apart.lo and apart.hi < period
        same = a.equal(apart, 0) if is_near else a.equal(number(x, signed), number(y, signed))
        return same if opcode.has("eq") else 1 - same
    if opcode.has("lo", "ls", "hi", "hs"):
        kind = f"u{kind[1:]}"
    x, y = number(x, kind), number(y, kind)
    test = a.less(x, y) if opcode.has("lt", "lo", "ge", "hs") else a.less(y, x)
    return test if opcode.has("lt", "lo", "gt", "hi") else 1 - test


def _arithmetic(
    opcode: Opcode, x: Poly = FALSE, y: Poly = FALSE, z: Poly = FALSE, *_: Poly
) -> Poly | None:
    kind, bits = opcode.type_name, int(opcode.type_name[1:])
    match opcode.mnemonic:
        case "add":
            return a.with_remainders(x + y, bits)
        case "sub":
            return a.with_remainders(x - y, bits)
        case "neg":
            return -x
        case "abs":
            return a.maximum(number(x, kind), -number(x, kind))
        case "mul" | "mad" if len(x.terms) * len(y.terms) <= _MAX_PRODUCT_TERMS:
            if opcode.has("lo"):
                return a.with_remainders(_reduced(x, bits) * _reduced(y, bits) + z, bits)
            full = number(x, kind) * number(y, kind)
            return z + (full if opcode.has("wide") else a.div(full, 1 << bits))
        case "div":
            return a.quotient(number(x, kind), number(y, kind))
        case "rem":
            x, y = number(x, kind), number(y, kind)
            # A remainder by 0 is as unspecified as the quotient.
            return a.select(a.equal(y, 0), a.quotient(x, y), a.remainder(x, y))
        case "min" | "max":
            pick = a.minimum if opcode.mnemonic == "min" else a.maximum
            x, y, base = number(x, kind), number(y, kind), y.where(is_pointer_term)
            return base + pick(x - untagged(base), y - untagged(base))
        case "cvt":
            return extended(x, kind) if int(opcode.types[0][1:]) > bits else x
    return None


def _reduced(p: Poly, bits: int) -> Poly:
    return a.congruent(untagged(p), 1 << bits)


def _bit_operation(opcode: Opcode, x: Poly = FALSE, *rest: Poly) -> Poly | None:
    kind, bits = opcode.type_name, int(opcode.type_name[1:])
    counts = [number(p, "u32") for p in rest]
    match opcode.mnemonic, [p.constant if p.is_constant else None for p in counts]:
        case "not", _:
            return -1 - x
        case "cnot", _:
            return a.equal(number(x, kind), 0)
        case "and" | "or" | "xor" as name, _:
            return _bitwise(name, x, rest[0], bits)
        case "shl", _:
            return _reduced(x, bits) * power_of_two(counts[0], bits)
        case "shr", [int(count)]:
            if kind[0] != "s" and count == bits - 1:
                return a.less(number(x, f"s{bits}"), 0)
            return a.div(number(x, kind), 1 << min(count, bits))
        case "shr", _:
            x, divisor = number(x, kind), power_of_two(counts[0], bits)
            return a.quotient(x, divisor) - a.less(a.remainder(x, divisor), 0)
        case "bfe", [int(start), int(length)] if length > 0 and start + length <= bits:
            return a.wrap(bit_field(untagged(x), start, length), length, kind[0] == "s")
        case "bfi", [_, int(start), int(length)] if start + length <= bits:
            kept = _bitwise("and", rest[0], Poly.of(~((1 << length) - 1 << start)), bits)
            return kept + bit_field(untagged(x), 0, length) * (1 << start)
        case "lop3", [_, _, int(table)]:
            return _look_up(table, (x, *rest[:2]), bits)
        case "prmt", [_, int(selector)] if opcode.modifiers == ("b32",) and not selector & 0x8888:
            picks = (selector >> 4 * at & 7 for at in range(4))
            parts = (bit_field(untagged((x, rest[0])[n // 4]), 8 * (n % 4), 8) for n in picks)
            return total(part * (1 << 8 * at) for at, part in enumerate(parts))
        case "shf", [_, int(count)]:
            count = min(count, bits) if opcode.has("clamp") else count % bits
            both = number(x, "u32") + untagged(rest[0]) * (1 << bits)
            return a.div(both, 1 << (bits - count if opcode.has("l") else count))
    return None


def _bitwise(name: str, x: Poly, y: Poly, bits: int) -> Poly:
    """A swizzled or aligned pointer still points into the array that it came from."""
    tags, x, y = (x + y).where(is_tag), untagged(x), untagged(y)
    x, y = (y, x) if x.is_constant else (x, y)
    if y.is_constant:
        y = a.wrap(y, bits, True)
        if name == "and" and is_wrap_mask(mask := y.constant):
            return tags + a.wrap(a.div(x, mask & -mask), mask.bit_count(), False) * (mask & -mask)
        tags = FALSE if name == "and" and not y.constant & _ADDRESS_BITS else tags
    else:
        x, y = (p if p.lo >= 0 and not p.hi >> bits else a.wrap(p, bits, True) for p in (x, y))
    return tags + _BITWISE[name](x, y)


def is_wrap_mask(mask: int) -> bool:
    """Says whether a mask may be what is left of a wrap, or of a cast to `unsigned`.

    Compilers write `i * 16384u / 8` as `i << 11 & 0x1ffff800`.
    """
    step = mask & -mask
    is_run = mask > 0 and (mask + step).bit_count() == 1
    is_cut = step > 1 and mask.bit_length() > _MAX_MASK_BITS and mask.bit_count() < 32
    return cast_scale(mask) is not None or (is_run and is_cut)


def _look_up(table: int, inputs: Sequence[Poly], bits: int) -> Poly:
    """Computes a `lop3` as an XOR of ANDs. The first input is the highest bit of a row's number."""
    result = FALSE
    for row in range(8):
        if sum(table >> part & 1 for part in range(8) if part & row == part) % 2:
            chosen = (p for at, p in enumerate(inputs) if row >> 2 - at & 1)
            term = reduce(lambda x, y: _bitwise("and", x, y, bits), chosen, Poly.of(-1))
            result = _bitwise("xor", result, term, bits)
    return result
