"""CuTe layouts, as CuTe prints them."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

from lark import Lark, UnexpectedInput

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.tree import Int
from layoutsmt.layout.nested import Layout, Nested, leaves
from layoutsmt.layout.swizzle import SwizzleLayout
from layoutsmt.notation.expression import Reader
from layoutsmt.notation.source import one_line

_MAX_NESTING = 32

# Arithmetic is only delimited here. `Reader` gives it its meaning, as it does everywhere else.
_GRAMMAR = r"""
start: (_prefix "o")* layout
_prefix: swizzle | pointer | offset
swizzle: SWIZZLE_OPEN _term "," _term "," _term ">"
pointer: POINTER
offset: _term
layout: _term (":" _term)?
_term: _atom | arithmetic
tuple: "(" _term ("," _term)* ","? ")"
number: WORD
!arithmetic: _atom (("+" | "-" | "*" | "//" | "/" | "%") _atom)+
!negative: "-" _atom
_atom: tuple | number | negative

SWIZZLE_OPEN.2: /(cute::)?(swizzle|sw|s)\s*</i
POINTER.2: /[sg]mem_ptr\s*\[\s*\d{1,3}b\s*\]\s*\(\s*unset\s*\)/i
WORD: /_-\d+|_?\d+|[^\W\d]\w*/
%ignore " "
"""

# The grammar says which children are tokens and which are trees, and a type cannot.
_Tree = Any


@dataclass(frozen=True, slots=True)
class CuteLayout:
    """The swizzle is as it was written, so it may count bytes.

    `pointer_bits` is the element width in a pointer flag, and `swizzles_pointer` says that the
    swizzle applies to that pointer. The CuTe DSL prints some byte swizzles with no flag at all,
    which `may_be_in_bytes` records.
    """

    layout: Layout
    pointer_bits: int | None
    swizzles_pointer: bool
    may_be_in_bytes: bool


def read_cute(text: str, reader: Reader) -> CuteLayout:
    line = one_line(text).replace("∘", " o ")
    *prefixes, last = _parse(line).children
    kinds = [str(prefix.data) for prefix in prefixes]
    if len(set(kinds)) < len(kinds) or "offset" in kinds[: _position(kinds, "swizzle")]:
        raise LayoutError("expected `Sw<B,M,S> o offset o layout`; write anything else as a lambda")
    parts = {kind: prefix.children for kind, prefix in zip(kinds, prefixes, strict=True)}

    def nested(tree: _Tree) -> Nested:
        if tree.data == "tuple":
            return tuple(map(nested, tree.children))
        written = line[tree.meta.start_pos : tree.meta.end_pos]
        return reader.read(re.sub(r"\b_(?=-?\d)", "", written))

    def number(tree: _Tree) -> Int:
        numbers = leaves(nested(tree))
        if len(numbers) != 1:
            raise LayoutError("expected a number, not a tuple, in the layout's swizzle or offset")
        return numbers[0]

    offset = number(parts["offset"][0]) if "offset" in parts else 0
    shape, stride, *_ = *map(nested, last.children), None
    pointer_bits = int(re.findall(r"\d+", parts["pointer"][0])[0]) if "pointer" in parts else None
    if "swizzle" not in parts:
        return CuteLayout(Layout(shape, stride, offset=offset), pointer_bits, False, False)
    opening, *arguments = parts["swizzle"]
    width, base, shift = map(number, arguments)
    if not (isinstance(width, int) and isinstance(base, int) and isinstance(shift, int)):
        raise LayoutError("a swizzle's B, M and S must be constants")
    is_dsl_mode = opening.replace(" ", "").upper() == "S<" and width > 0 and (base, shift) == (4, 3)
    return CuteLayout(
        Layout(shape, stride, SwizzleLayout(base, width, abs(shift), shift >= 0), offset),
        pointer_bits,
        swizzles_pointer=_position(kinds, "pointer") > _position(kinds, "swizzle"),
        may_be_in_bytes=is_dsl_mode and pointer_bits is None,
    )


def _position(kinds: list[str], kind: str) -> int:
    return kinds.index(kind) if kind in kinds else 0


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", propagate_positions=True)


def _parse(line: str) -> _Tree:
    if max(accumulate((c == "(") - (c == ")") for c in line), default=0) > _MAX_NESTING:
        raise LayoutError(f"the layout is nested too deeply: the limit is {_MAX_NESTING} levels")
    try:
        return _parser().parse(line)
    except UnexpectedInput as error:
        is_cut_short = getattr(error, "token", None) == ""
        where = "at its end" if is_cut_short else f"at column {error.column}"
        raise LayoutError(
            f"cannot read the layout {quote(line)} {where}; expected CuTe's "
            "Sw<3,3,3> o (8,64):(64,1), TIRx's S[(8,64):(64,1)] or lambda r, c: 64*r + c"
        ) from None
