"""Layouts: maps from a tile's elements to their locations, in memory or in threads.

`S[(8, 4):(4 @ laneid, 1 @ laneid)] + R[2:1 @ warpid]` keeps element (r, c) in lane 4r + c of warps
0 and 1. A layout counts in elements rather than bytes, and splits an index row-major: its last iter
is the fastest. `base` has the interface of the layouts in `tirx` and `function`, and `buffer` adds
a shape, a dtype and an address.

Two foreign forms are converted to those: `cute` splits an index leftmost-fastest, and Triton's
`linear` points from locations to elements.
"""
