"""An oracle for layouts: lists each element's locations, from the layout's fields alone."""

from itertools import product

import layoutsmt as ls

THREADS = {
    "laneid": 1,
    "tid_in_wg": 1,
    "tx": 1,
    "wid_in_wg": 32,
    "warpid": 32,
    "wgid": 128,
}


def add(*points):
    """A point is a frozenset of (axis name, amount), with no zero amounts."""
    totals = {}
    for axis, amount in (item for point in points for item in point):
        totals[axis] = totals.get(axis, 0) + amount
    return frozenset((axis, amount) for axis, amount in totals.items() if amount)


def vectors(iters):
    steps = [[[(str(it.axis), d * it.stride)] for d in range(it.extent)] for it in iters]
    return [add(*choice) for choice in product(*steps)]


def swizzled(swizzle, offset):
    mask = (1 << swizzle.swizzle_len) - 1 << swizzle.per_element
    if swizzle.swizzle_inner:
        return offset ^ offset >> swizzle.atom_len & mask
    return offset ^ (offset & mask) << swizzle.atom_len


def locations(layout):
    """Returns, for each flat index, the set of points that hold it."""
    if isinstance(layout, ls.ComposeLayout):
        return [
            {add([("m", swizzled(layout.swizzle, dict(point).get("m", 0)))]) for point in points}
            for points in locations(layout.tile_layout)
        ]
    offset = [(str(axis), amount) for axis, amount in layout.offset.items()]
    copies = vectors(layout.replica)
    return [{add(start, copy, offset) for copy in copies} for start in vectors(layout.shard)]


def by_thread(layout):
    """Returns the locations, with every thread axis counted in threads."""

    def fused(point):
        return add([("tx", x * THREADS[a]) if a in THREADS else (a, x) for a, x in point])

    return [set(map(fused, points)) for points in locations(layout)]


def is_injective(layout):
    elements = locations(layout)
    return len(set().union(*elements)) == sum(map(len, elements))


def has_strides(points, cuts=()):
    """Says whether any iters give these points, by trying every way to factor their number.

    Each of `cuts` is a number of elements at which an iter must end.
    """
    start = [(axis, -x) for axis, x in points[0]]
    moves = [add(point, start) for point in points]

    def fits(done):
        return done == len(moves) or any(
            len(moves[done]) <= 1
            and not any(done < cut < end for cut in cuts)
            and all(moves[x] == add(moves[x - done], moves[done]) for x in range(done, end))
            and fits(end)
            for end in range(2 * done, len(moves) + 1, done)
            if len(moves) % end == 0
        )

    return fits(1)
