"""Finds the integer arithmetic that leads to addresses, and that is not meant to wrap.

The walk goes back from each address through sums, products and quotients. It stops at a mask, a
remainder or a long shift to the right, which is how a hash or a random number becomes an index.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from layoutsmt.ptx.cfg import reachable
from layoutsmt.ptx.definitions import Definitions, Holder
from layoutsmt.ptx.syntax import Address, Number, Operand, Register, Statement
from layoutsmt.ptx.types import bit_width

# Those that may wrap also take numpy's integers. Compilers add with `or`, and align with `and`.
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, b: a << (b & 63),
    "shr": operator.rshift,
    "div": lambda a, b: b and int(Fraction(a, b)),
    "selp": lambda a, b, p: b + (a - b) * p,
    "or": operator.or_,
    "and": operator.and_,
    "cvt": operator.pos,
}
_DIVIDING = ("shr", "div")
# Multipliers from here up are taken for those of hashes and of exact divisions, if they are odd.
_LARGE = 1 << 24
# A shift to the right by no more than this turns elements into vectors, packed words or groups.
_MAX_SCALING_SHIFT = 7
# The most instructions that a division by a constant and its product with the divisor take.
_REMAINDER_STEPS = 7


class Term(NamedTuple):
    """A holder, with the sign that the widening ahead of it will give it."""

    holder: Holder
    is_signed: bool


class Step(NamedTuple):
    """A statement that writes a term from `sources`. With no `function` it copies one, or none.

    The sources are read as `types`. Above its `scale_bits`, the result must fit in `result_type`.
    """

    statement: int
    sources: Sequence[Term | None] = ()
    function: Callable[..., Any] | None = None
    types: Sequence[str] = ()
    result_type: str = "s64"
    may_wrap: bool = False
    scale_bits: int = 0


class Offset(NamedTuple):
    """A term that a statement uses in an address. It `is_plain` if no wrap in it can be meant."""

    statement: int
    address: Address
    term: Term
    is_plain: bool


class OffsetSlices:
    """Has the `offsets` of a kernel that may wrap, and the `steps` that compute them."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._steps: dict[Term, list[Step]] = {}
        self._users: dict[Term, list[Term]] = defaultdict(list)
        sinks = list(self._sinks())
        reachable((term for _, term, _ in sinks), self._explore)
        steps = self._steps.items()
        origins = (term for term, each in steps if any(step.may_wrap for step in each))
        self._tracked = tracked = reachable(origins, self._users.__getitem__)
        unusual = (term for term, each in steps if not all(self._is_plain(term, x) for x in each))
        doubtful = reachable(unusual, self._users.__getitem__)
        self.offsets = [
            Offset(index, address, term, term not in doubtful)
            for index, term, address in sinks
            if term in tracked
        ]
        self.steps = [(term, step) for term, each in steps if term in tracked for step in each]

    def _sinks(self) -> Iterator[tuple[int, Term, Address]]:
        statements = self._definitions.statements
        # No shared array is long enough for a 32-bit offset to wrap.
        has_short_sums = any(x.opcode in ("add.s16", "add.u16") for x in statements)
        for index, x in enumerate(statements):
            opcode = x.opcode
            if opcode.mnemonic not in ("ld", "ldu", "st", "atom", "red", "wmma", "cp", "ldmatrix"):
                continue
            for address in x.addresses if "prefetch" not in opcode.modifiers else ():
                for operand in address.coordinates or (address.base,):
                    found = x.find(operand)
                    if isinstance(found, Register) and opcode.space not in ("local", "param"):
                        is_global = opcode.mnemonic == "cp" or not opcode.is_shared
                        is_wide = is_global and bit_width(found.type_name) == 64
                        if is_wide or address.coordinates or has_short_sums:
                            yield index, Term(found, True), address

    def _explore(self, term: Term) -> list[Term]:
        self._steps[term] = [self._step(at, term) for at in self._definitions.writers(term.holder)]
        sources = [x for step in self._steps[term] for x in step.sources if x]
        for source in sources:
            self._users[source].append(term)
        return sources

    def _step(self, index: int, term: Term) -> Step:
        x, bits = self._definitions.statements[index], bit_width(term.holder.type_name)
        opcode, name = x.opcode, x.opcode.mnemonic

        def source(operand: Operand, type_name: str) -> Term | None:
            holder, own_bits = self._definitions.holder(x, operand), bit_width(type_name)
            is_signed = type_name[0] == "s"
            if own_bits >= bits and name not in _DIVIDING:
                is_signed = term.is_signed or own_bits == 64
            is_whole = holder and bit_width(holder.type_name) == own_bits > 1
            return Term(holder, is_signed) if holder and is_whole else None

        is_global = name == "cvta" and opcode.space == "global"
        if copied := x.operands[1] if is_global else self._definitions.copied(x):
            return Step(index, [source(copied, opcode.type_name)])
        # A cast to `int` or `unsigned` and back stays in its 64-bit register.
        if opcode == "cvt.s64.s32" and (whole := source(x.operands[1], "s64")):
            return Step(index, [whole], operator.pos, ["s64"], "s32", may_wrap=True)
        scale_bits = cast_scale(_constant(x.operands[2:]) or 0) if opcode == "and.b64" else None
        if scale_bits is not None and (whole := source(x.operands[1], "s64")):
            aligned = partial(operator.and_, -1 << scale_bits)
            return Step(index, [whole], aligned, ["s64"], "u32", True, scale_bits)
        if name not in _EXACT or not self._is_exact(x, term.holder):
            return Step(index)
        types = _source_types(x, bits)
        sources = list(map(source, x.operands[1:], types))
        if name == "cvt":
            may_wrap = bits < bit_width(opcode.type_name)
        else:
            may_wrap = bits < 64 and not opcode.is_a(*_DIVIDING, "or", "and", "selp", "mul.wide")
        result_type = f"{'s' if term.is_signed else 'u'}{bits}"
        return Step(index, sources, _EXACT[name], types, result_type, may_wrap)

    def _is_exact(self, x: Statement, target: Holder) -> bool:
        """Whether the statement is integer arithmetic that is not meant to drop any bits."""
        opcode, name, constant = x.opcode, x.opcode.mnemonic, _constant(x.operands[2:3])
        kinds = [kind[1:] for kind in opcode.types if kind[0] in "bsu"]
        if len(kinds) < len(opcode.types) or not {*kinds} <= {"16", "32", "64"}:
            return False
        if opcode.has("hi", "sat", "cc", "pack"):
            return False
        if bit_width(target.type_name) != int(kinds[0]) << opcode.has("wide"):
            return False
        # Compilers do masked arithmetic in 16 bits, so there only a counter's sums are followed.
        if target.type_name[1:] == "16":
            return name in ("add", "selp")
        if name == "shr":
            return constant is not None and 0 <= constant <= _MAX_SCALING_SHIFT
        if name == "and":
            return constant is not None and -_LARGE < constant < 0
        if name in ("mul", "mad") and is_hash_multiplier(constant or 0):
            return False
        return not (name in ("sub", "mad") and self._is_remainder(x))

    def _is_remainder(self, x: Statement) -> bool:
        """Recognises `h - h / n * n`, in any of the forms that the division is compiled to."""
        definitions = self._definitions
        dividend, product = x.operands[1:3] if len(x.operands) == 3 else x.operands[:0:-2]
        wanted, found = definitions.holder(x, dividend), {(definitions.holder(x, product), False)}
        for _ in range(_REMAINDER_STEPS if wanted and wanted.type_name[1:] != "64" else 0):
            steps = [
                (definitions.statements[writers[0]], is_divided)
                for holder, is_divided in found
                if holder and len(writers := definitions.writers(holder)) == 1
            ]
            found = {
                (definitions.holder(y, z), is_divided or y.opcode.is_a("div", "shr", "mul.hi"))
                for y, is_divided in steps
                for z in y.operands[1:4]
            }
            if (wanted, True) in found:
                return True
        return False

    def _is_plain(self, term: Term, step: Step) -> bool:
        """Whether it only adds up and scales the launch's own numbers, where no wrap is meant."""
        if bit_width(term.holder.type_name) == 64:
            return not step.may_wrap
        x = self._definitions.statements[step.statement]
        name, constant = x.opcode.mnemonic, _constant(x.operands[2:3])
        if not step.function:
            return bool(step.sources) or not x.addresses or x.opcode.space == "param"
        if name in _DIVIDING:
            return self._tracked.isdisjoint(step.sources)
        if name in ("sub", "neg", "cvt") or x.opcode.type_name[1:] == "16":
            return False
        # A large addend may be a product that the compiler folded, as in `(x - 2000000000) * 7`.
        addend = _constant(x.operands[{"add": 1, "mad": 3}.get(name, len(x.operands)) :])
        if addend and abs(addend) >= _LARGE:
            return False
        if name in ("mul", "mad"):
            return constant is None or constant >= 0
        return name != "shl" or constant is not None


def is_hash_multiplier(number: int) -> bool:
    return number % 2 == 1 and abs(number) >= _LARGE


def cast_scale(mask: int) -> int | None:
    """Returns k if the mask is that of `(unsigned)i << k`, which compilers shift first.

    >>> cast_scale(0xFFFFFFFF), cast_scale(0x3FFFFFFFC), cast_scale(0xFFFC)
    (0, 2, None)
    """
    scale_bits = mask.bit_length() - 32
    return scale_bits if 0 <= scale_bits < 31 and mask == 2**32 - 1 << scale_bits else None


def _constant(operands: Sequence[Operand]) -> int | None:
    return next((int(x.value) for x in operands if isinstance(x, Number)), None)


def _source_types(x: Statement, result_bits: int) -> list[str]:
    """PTX's sums have no sign, so sources are read as signed, unless this widens or shifts them."""
    name, bits = x.opcode.mnemonic, bit_width(x.opcode.type_name)
    first = x.opcode.type_name if bits < result_bits or name in _DIVIDING else f"s{bits}"
    return [
        first,
        "u32" if name in ("shl", "shr") else first,
        "pred" if name == "selp" else f"s{result_bits}",
    ]
