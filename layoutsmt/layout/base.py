"""`BaseLayout`: the interface of every layout that `layoutsmt.parse` returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from layoutsmt.expr.tree import Int
from layoutsmt.layout.axis import Axis


class BaseLayout(ABC):
    """An immutable, hashable map from elements to locations: by strides, a swizzle or a lambda."""

    __slots__ = ()

    @property
    @abstractmethod
    def axes(self) -> tuple[Axis, ...]:
        """Returns the axes that the locations lie on."""

    @abstractmethod
    def apply(self, *coords: Int, shape: Sequence[Int] | None = None) -> dict[str, Int]:
        """Returns the location of an element's first replica, by axis name.

        It takes a flat index, coordinates in the layout's own extents, or coordinates in `shape`.
        """

    @abstractmethod
    def size(self) -> Int:
        """Returns the number of elements."""

    @abstractmethod
    def span(self, axis: Axis | str | None = None) -> Int:
        """Returns one more than the highest location on an axis; by default, in memory."""

    @abstractmethod
    def canonicalize(self, target: str | None = None) -> BaseLayout:
        """Returns the same map on the fewest iters. The target "cuda" also fuses thread axes."""
