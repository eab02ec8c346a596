"""Hypothesis strategies for small layouts, and for shapes that fit them."""

from math import prod

from hypothesis import strategies as st

import layoutsmt as ls

extents = st.sampled_from([1, 2, 2, 3, 4, 4, 6])
swizzles = st.builds(
    lambda base, width, gap, inner: ls.SwizzleLayout(base, width, width + gap, inner),
    st.integers(0, 2),
    st.integers(0, 2),
    st.integers(0, 1),
    st.booleans(),
)


@st.composite
def tiles(draw, axes=("m", "m", "m", "laneid", "warpid"), least=-3, most_iters=3):
    """Half of the strides continue the iter after them, so that there is something to merge."""

    def iters(count):
        made = []
        for _ in range(count):
            stride, axis = draw(st.integers(least, 13)), draw(st.sampled_from(axes))
            if made and draw(st.booleans()):
                stride, axis = made[0].extent * made[0].stride, made[0].axis
            made.insert(0, ls.Iter(draw(extents), stride, axis))
        return made

    shard = iters(draw(st.integers(1, most_iters)))
    replica = iters(draw(st.sampled_from([0, 0, 0, 1, 2])))
    offset = draw(st.dictionaries(st.sampled_from(axes), st.integers(0, 9), max_size=2))
    return ls.TileLayout.from_iters(shard, replica, offset)


def layouts(**keys):
    return tiles(**keys) | st.builds(ls.ComposeLayout, swizzles, tiles(**keys | {"axes": ["m"]}))


def shard_of(layout):
    return getattr(layout, "tile_layout", layout).shard


@st.composite
def shapes(draw, size, rank=None):
    """Draws any shape with `size` elements."""
    shape = []
    for _ in range((rank or draw(st.integers(1, 3))) - 1):
        shape.append(draw(st.sampled_from([d for d in range(1, size + 1) if size % d == 0])))
        size //= shape[-1]
    return (*shape, size)


@st.composite
def groupable_shapes(draw, layout, rank):
    """Draws a shape whose dimensions end between the layout's iters."""
    sizes = [it.extent for it in shard_of(layout)]
    cuts = sorted(draw(st.integers(0, len(sizes))) for _ in range(rank - 1))
    return tuple(prod(sizes[a:b]) for a, b in zip([0, *cuts], [*cuts, len(sizes)], strict=True))
