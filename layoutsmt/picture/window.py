"""Lays a shape of any rank out in rows and columns, and crops it around what matters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from layoutsmt.integers import ceil_div
from layoutsmt.layout.indexing import constant, flatten, unflatten
from layoutsmt.picture.scene import Heading, Place, Spot

_WRAP = 32
# A crop starts at a multiple of this where it can, as swizzles and vectors do.
_ALIGN = 8
_SNUG = 32


class Size(NamedTuple):
    """The most to draw. With `is_snug`, what has to be cropped at all is cropped closely."""

    rows: int
    columns: int
    is_snug: bool = False


def is_inside(at: Place, shape: Place) -> bool:
    return all(0 <= x < extent for x, extent in zip(at, shape, strict=True))


@dataclass(frozen=True, slots=True)
class Window:
    """A column is the last coordinate, and a row all the others. One dimension wraps like text."""

    shape: Place
    rows: tuple[Place, ...]
    columns: tuple[int, ...]

    @staticmethod
    def around(shape: Place, wanted: Sequence[Place], limit: Size) -> "Window":
        """Keeps the first of `wanted` that fit. Those outside the shape get lines of their own."""
        *tall, wide = _folded_shape(shape)
        folded = [_folded(at, shape) for at in wanted]
        inner = [at[:-1] for at in folded if is_inside(at[:-1], tuple(tall))]
        numbers = _kept(
            prod(tall),
            [constant(flatten(x, tall), "a row") for x in inner],
            limit.rows,
            limit.is_snug,
        )
        rows = {tuple(constant(x, "a row") for x in unflatten(n, tall)) for n in numbers}
        rows |= {at[:-1] for at in folded} - set(inner)
        lasts = [at[-1] for at in folded]
        outer = list(dict.fromkeys(x for x in lasts if not 0 <= x < wide))
        columns = _kept(wide, [x for x in lasts if 0 <= x < wide], limit.columns, limit.is_snug)
        return Window(shape, tuple(sorted(rows)), tuple(sorted(columns + outer[: limit.columns])))

    def spots(self) -> dict[Place, Spot]:
        wide = _folded_shape(self.shape)[-1]
        return {
            (row[0] * wide + column,) if len(self.shape) == 1 else (*row, column): (y, x)
            for y, row in enumerate(self.rows)
            for x, column in enumerate(self.columns)
        }

    def row_headings(self) -> tuple[Heading, ...]:
        *tall, wide = _folded_shape(self.shape)
        scale = wide if len(self.shape) == 1 else 1
        texts = (",".join(str(x * scale) for x in row) for row in self.rows)
        return _headings(texts, [constant(flatten(row, tall), "a row") for row in self.rows])

    def column_headings(self) -> tuple[Heading, ...]:
        sign = "+" * (len(self.shape) == 1)
        return _headings((f"{sign}{x}" for x in self.columns), self.columns)


def _folded_shape(shape: Place) -> Place:
    return (ceil_div(shape[0], _WRAP), min(shape[0], _WRAP)) if len(shape) == 1 else shape


def _folded(at: Place, shape: Place) -> Place:
    return divmod(at[0], _folded_shape(shape)[-1]) if len(shape) == 1 else at


def _headings(texts: Iterable[str], numbers: Sequence[int]) -> tuple[Heading, ...]:
    gaps = (i > 0 and x > numbers[i - 1] + 1 for i, x in enumerate(numbers))
    return tuple(map(Heading, texts, gaps))


def _kept(extent: int, wanted: Sequence[int], limit: int, is_snug: bool) -> list[int]:
    """One run if that holds all of `wanted`, and else a run around each."""
    if extent <= limit:
        return list(range(extent))
    seeds = list(dict.fromkeys(wanted))[:limit] or [0]
    low, high = min(seeds), max(seeds)
    if is_snug:
        needed = high - low + 1 if high - low < limit else len(seeds)
        limit = min(limit, max(needed, _SNUG))
    if high - low < limit:
        centred = (low + high + 1 - limit) // 2 // _ALIGN * _ALIGN
        start = max(min(max(centred, high + 1 - limit), extent - limit), 0)
        return list(range(start, start + limit))
    near = (x + side * far for far in range(limit) for side in (1, -1) for x in seeds)
    return list(dict.fromkeys(x for x in near if 0 <= x < extent))[:limit]
