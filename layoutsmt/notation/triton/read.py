"""Reads one attribute or type, after any definitions of aliases that it needs."""

import re

from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.layout.indexing import Shape, constant, tuple_text
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.python_expr import one_line
from layoutsmt.notation.triton.fields import UnmodelledError, reach
from layoutsmt.notation.triton.registers import linear_bases, register_layout
from layoutsmt.notation.triton.shared import shared_layout, stated_tile
from layoutsmt.notation.triton.syntax import (
    MAX_RANK,
    SHARED_KINDS,
    TMEM_KINDS,
    Attribute,
    Parser,
    Type,
)
from layoutsmt.notation.triton.tensor_memory import tmem_layout
from layoutsmt.text import quote


def read_triton(line: str, shape: Shape | None, element_bits: int | None) -> ParsedLayout:
    """Reads a layout. A type states its own shape and width, and any that are given must agree.

    No swizzle is one of addresses, not even that of `nvmma_shared`. Triton's loads and stores XOR
    the offset and then add the base, and it is Triton's allocator that aligns the base so that TMA
    and wgmma agree with them. On any other base they disagree, which `tma` must be able to refute.
    """
    if "//" in line:
        raise LayoutError("the text has a `//` comment; leave it out")
    found = _parsed(Parser(one_line(line)))
    if isinstance(found, Attribute):
        return _reading(found, shape or _own_shape(found), element_bits, None)
    stated = element_dtype(found.element)
    if found.encoding is None:
        raise LayoutError("the type has no layout; take it from the TTGIR rather than the TTIR")
    if element_bits not in (None, stated.bits):
        raise LayoutError(f"the type holds {stated}, which is not the width of the dtype")
    if shape and shape != found.shape:
        raise LayoutError(f"the type's shape is {tuple_text(found.shape)}; remove the other shape")
    if found.allocation[-len(found.shape) :] not in ((), found.shape):
        raise LayoutError(
            "the type does not say where in its allocation this subslice starts; give the type of "
            f"the whole {tuple_text(found.allocation)}, and take a view of that"
        )
    return _reading(found.encoding, found.shape, stated.bits, stated)


def element_dtype(name: str) -> DType:
    """Converts an MLIR element type. One that layoutsmt lacks becomes an unsigned of its size."""
    if name.startswith("!tt.ptr<"):
        return dtype("u64")
    try:
        return dtype(re.sub(r"^(s|(u))i(?=\d)", lambda sign: sign[2] or "i", name))
    except LayoutError:
        if name == "i1" or name.startswith("f8E"):
            return dtype("u8")
    raise UnmodelledError(f"the element type {quote(name)} is not known; give the attribute alone")


def _parsed(parser: Parser) -> Attribute | Type:
    last = None
    while parser.at_definition():
        defined = parser.definition()
        last = last if defined.kind.endswith((".shared_memory", ".tensor_memory")) else defined
    if last and not parser.peek():
        used = {attribute.alias for attribute in last.chain}
        others = [x for x in parser.aliases.values() if _is_layout(x) and x.alias not in used]
        if others:
            raise LayoutError(
                f"the text defines several layouts; end it with the one you mean, such as "
                f"{quote(f'#{last.alias}')}"
            )
        return last
    found = parser.type() if parser.at_type() else parser.attribute()
    if parser.peek():
        raise parser.unexpected("the end of the text")
    return found


def _is_layout(attribute: Attribute) -> bool:
    return bool(attribute.fields) or attribute.kind in TMEM_KINDS


def _own_shape(attribute: Attribute) -> Shape:
    if attribute.kind == "linear":
        return reach([basis for bases in linear_bases(attribute).values() for basis in bases])
    if attribute.kind in ("shared_linear", "padded_shared"):
        return stated_tile(attribute, None).shape
    if attribute.kind.startswith("#"):
        # Whatever the shape, this one is about to be refused by name.
        return (1,)
    raise LayoutError(
        f"{attribute.kind} has no extents of its own; give its shape, or paste the whole "
        "tensor<...> or !ttg.memdesc<...>"
    )


def _reading(
    attribute: Attribute, shape: Shape, bits: int | None, stated: DType | None
) -> ParsedLayout:
    if not 0 < len(shape) <= MAX_RANK:
        raise LayoutError(f"a Triton layout has 1 to {MAX_RANK} dimensions, not {len(shape)}")
    if attribute.kind in SHARED_KINDS:
        layout = shared_layout(attribute, shape, bits).lowered()
        return ParsedLayout(layout, shape, dtype=stated, scope="shared")
    if attribute.kind.startswith("#"):
        raise UnmodelledError(
            f"the attribute {quote(attribute.kind)} is not modelled; give its bases as "
            "#ttg.linear or #ttg.shared_linear"
        )
    extents = tuple(constant(extent, "each extent of a Triton tensor") for extent in shape)
    if attribute.kind in TMEM_KINDS:
        return ParsedLayout(
            tmem_layout(attribute, extents, bits), shape, dtype=stated, scope="tmem"
        )
    layout = register_layout(attribute, extents, bits).lowered()
    return ParsedLayout(layout, shape, dtype=stated, scope="register")
