"""Parses and prints layouts and expressions, in each notation. No input is ever executed.

`parse` picks the reader of a text, and `objects` reads layout objects. `printing` writes TIRx, CuTe
and C, and `triton` its own attributes. `python_expr` parses integer expressions.
"""
