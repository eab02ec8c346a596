"""Integer expressions: the one form that every layout and every access lowers to.

    >>> from layoutsmt.expr.tree import variable
    >>> row, column = variable("row", 0, 7), variable("column", 0, 63)
    >>> (64 * row + column) ^ row * 8
    64 * row + (column ^ (8 * row))

Values are mathematical integers: nothing wraps, and division rounds down. A constant is a plain
`int`, so code written for `Int` computes a number from numbers and a formula from variables.
"""
