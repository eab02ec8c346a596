"""Layouts: maps from a tile's elements to their locations, in memory or in threads.

`S[(8, 4):(4 @ laneid, 1 @ laneid)] + R[2:1 @ warpid]` keeps element (r, c) in lane 4r + c of warps
0 and 1. A layout always points from elements to locations, counts in elements rather than bytes,
and splits an index row-major: its last iter is the fastest. `base` has the common interface.
"""
