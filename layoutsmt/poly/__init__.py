"""Polynomials over atoms: the normal form in which a kernel's arithmetic is proved.

An `Expr` keeps the shape that its author wrote, for printing. A compiler reassociates freely, so
here equal sums of products are equal values, and `row * k + 16 * k` has the cofactor `row + 16`.
`terms` has the values, `arithmetic` and `bitwise` build them, and `rewrite` converts them.
"""
