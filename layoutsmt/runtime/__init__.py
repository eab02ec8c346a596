"""Calls the winner of a search on a GPU, or in the simulator. It never imports the generator.

`load` is the entry, `stored` reads the search's folder, `frameworks` adapts torch, CuPy and numpy,
and `simulated` stands in for the GPU.
"""
