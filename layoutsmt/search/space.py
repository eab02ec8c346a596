"""A space of configurations: every combination of some values, sensible or not."""

from collections.abc import Iterator
from itertools import product
from typing import Any

# A key that is a tuple names fields that vary together.
Space = dict[str | tuple[str, ...], tuple[Any, ...]]


def points(space: Space) -> Iterator[dict[str, Any]]:
    for choices in product(*space.values()):
        point: dict[str, Any] = {}
        for key, choice in zip(space, choices, strict=True):
            point.update([(key, choice)] if isinstance(key, str) else zip(key, choice, strict=True))
        yield point
