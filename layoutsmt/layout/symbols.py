"""Symbols, for extents, strides and offsets that are not known yet."""

from math import inf

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.tree import Expr, variable
from layoutsmt.layout.indexing import constant


def symbol(name: str, min: int = 1, max: int | None = None) -> Expr:
    """An integer from `min` to `max`, both included. Whatever is proved holds for each value."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise LayoutError(f"a symbol needs a name of letters and digits, not {quote(name)}")
    return variable(name, constant(min, "min"), inf if max is None else constant(max, "max"))
