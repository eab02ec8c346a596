"""Calls the winner of a search on torch or CuPy arrays. It never imports the generator.

`load` is the entry, `stored` reads the search's folder, and `frameworks` adapts the two libraries.
"""
