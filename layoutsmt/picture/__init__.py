"""Draws a buffer, an access to it and a witness.

`focus` picks what to draw and gives every symbol a number. `compose` turns that into a `Scene`, by
evaluating the expressions that were proved. The `as_*` modules draw a scene, and know no layout.
"""
