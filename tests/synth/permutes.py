"""Permutes with no schedule, and a check of a found one from its JSON alone."""

from collections import Counter
from itertools import permutations, product
from math import prod

import layoutsmt as ls
from tests.maps import locations

BITS = {"i4": 4, "i8": 8, "f16": 16, "f32": 32, "f64": 64}


def permute_spec(src, dst, dtype, **keys):
    buffers = {name: {"layout": text, "dtype": dtype} for name, text in (("a", src), ("b", dst))}
    return {"buffer": buffers, "permute": {"p": {"src": "a", "dst": "b", **keys}}}


def sweep():
    """52 changes of a dense layout's axis order, each in four widths."""
    sides = (4, 8, 16, 32, 64)
    flat = [shape for shape in product(sides, sides) if prod(shape) >= 32]
    flat += [shape for n in (3, 6, 12, 24) for shape in ((32, n), (n, 32))]
    cubes = (2, 4, 32), (4, 8, 8), (8, 8, 8), (4, 16, 16)
    orders = [*product(flat, [(1, 0)]), *product(cubes, list(permutations(range(3)))[1:])]
    for (shape, order), dtype in product(orders, ("i8", "f16", "f32", "f64")):
        strides = [prod(shape[x] for x in order[order.index(d) + 1 :]) for d in range(len(shape))]
        yield f"S[{shape}]", f"S[{shape}:{tuple(strides)}]", dtype


def checked(schedule, src, dst, dtype):
    """Asserts that the schedule is correct, and gives its wavefronts and its worst phase's."""
    bits, held, ways = BITS[dtype], [], []
    for key, layout in (("load", src), ("store", dst)):
        width, lists = schedule[f"{key}_bytes"], schedule[f"{key}s"]
        places = [
            sorted(dict(p).get("m", 0) for p in points) for points in locations(ls.parse(layout))
        ]
        element_at = {offset: x for x, offsets in enumerate(places) for offset in offsets}
        copies = schedule["store_copies"] if key == "store" else [0] * len(lists[0])
        starts = [
            [None if x is None else places[x][copy] for x, copy in zip(row, copies, strict=True)]
            for row in lists
        ]
        assert all(x * bits % (8 * width) == 0 for row in starts for x in row if x is not None)
        offsets = [
            {x + k for x in row if x is not None for k in range(8 * width // bits)}
            for row in starts
        ]
        held.append([{element_at[offset] for offset in each} for each in offsets])
        for column, warp in product(zip(*starts, strict=True), range(0, len(starts), 32)):
            lanes = [*column[warp : warp + 32], *[None] * 32][:32]
            ways += phase_ways([None if x is None else x * bits // 8 for x in lanes], width, key)
    assert all(stored <= loaded for loaded, stored in zip(*held, strict=True))
    assert set().union(*offsets) == set(element_at)
    return sum(ways), max(ways)


def phase_ways(addresses, width, key):
    size = min(32, 128 // width)
    if key == "load" and size < 32:
        pairs = ([(addresses[x], addresses[x ^ mask]) for x in range(32)] for mask in (1, 2))
        size *= 1 + any(all(a == b or None in (a, b) for a, b in each) for each in pairs)
    for start in range(0, 32, size):
        active = [x for x in addresses[start : start + size] if x is not None]
        words = {(x + byte) // 4 for x in active for byte in range(width)}
        yield max(Counter(word % 32 for word in words).values(), default=0)
