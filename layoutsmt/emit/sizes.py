"""Guesses how a launch's extents follow from its integer arguments."""

import math
from collections.abc import Iterable, Mapping
from itertools import combinations, combinations_with_replacement

_MAX_FACTORS = 3
_MAX_NAMES = 24
_TILES = tuple(1 << bits for bits in range(4, 15))


def product_of(size: int, values: Mapping[str, int]) -> str | None:
    """Returns the shortest product of the names that has this value, unless another is as short.

    >>> values = {"m": 8, "n": 8, "k": 3}
    >>> product_of(192, values), product_of(9, values), product_of(24, values)
    ('m * n * k', 'k * k', None)
    """
    names = [name for name, x in values.items() if x > 1 and not size % x][:_MAX_NAMES]
    for choose in (combinations, combinations_with_replacement):
        for count in range(1, _MAX_FACTORS + 1):
            fits = [
                x for x in choose(names, count) if math.prod(map(values.__getitem__, x)) == size
            ]
            if fits:
                return _only(" * ".join(x) for x in fits)
    return None


def tiles_of(blocks: int, values: Mapping[str, int], block: Iterable[int]) -> str | None:
    """Returns a grid's extent as the tiles that cover an argument, if only one such fits.

    >>> tiles_of(4, {"n": 1000}, [128]), tiles_of(4, {"n": 1000, "m": 60}, [128])
    ('(n + 255) // 256', None)
    """
    tiles = {*_TILES, *block} - {1}
    return _only(
        f"({name} + {tile - 1}) // {tile}"
        for name, value in values.items()
        for tile in tiles
        if (blocks - 1) * tile < value <= blocks * tile
    )


def _only(formulas: Iterable[str]) -> str | None:
    found = list(formulas)
    return found[0] if len(found) == 1 else None
