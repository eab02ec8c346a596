"""A user's limits on the search space, such as `stages = [3, 4]`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.errors import LayoutError, quote, unknown_name

Value = int | tuple[int, ...]
# Dimensions whose one value is itself a list.
_SHAPES = ("tile",)


@dataclass(frozen=True)
class Limits:
    """The values allowed for each of some dimensions."""

    allowed: Mapping[str, tuple[Value, ...]]

    @classmethod
    def of(cls, table: Mapping[str, object]) -> Self:
        return cls(
            {
                name: (_shapes if name in _SHAPES else _integers)(name, given)
                for name, given in table.items()
            }
        )

    def __bool__(self) -> bool:
        return bool(self.allowed)

    def __or__(self, other: "Limits") -> "Limits":
        return Limits({**self.allowed, **other.allowed})

    def check(self, configs: Sequence[type]) -> None:
        """`configs` are the dataclasses of a family's designs."""
        known = sorted({field.name for config in configs for field in fields(config)})
        for name in self.allowed:
            if name not in known:
                raise unknown_name("search dimension", name, known)

    def without(self, name: str) -> "Limits":
        return Limits({key: values for key, values in self.allowed.items() if key != name})

    def select(self, kernels: Sequence[Kernel]) -> Sequence[Kernel]:
        """A design that lacks a dimension is not limited by it."""
        for name, values in self.allowed.items():
            taken = {getattr(x.config, name) for x in kernels if hasattr(x.config, name)}
            if taken and taken.isdisjoint(values):
                raise LayoutError(
                    f"no candidate for {kernels[0].problem} has {name} in {_listed(values)}; "
                    f"it takes {_listed(sorted(taken))}"
                )
        return [x for x in kernels if self._admits(x.config)]

    def _admits(self, config: object) -> bool:
        return all(getattr(config, name, x[0]) in x for name, x in self.allowed.items())


def _integers(name: str, given: object) -> tuple[int, ...]:
    values: list[Any] = given if isinstance(given, list) else [given]
    if not _is_integers(values):
        raise LayoutError(
            f"the limit {quote(name)} is {quote(given)}; give an integer, true or false, "
            "or a list of them"
        )
    return tuple(values)


def _shapes(name: str, given: object) -> tuple[tuple[int, ...], ...]:
    values = [given] if _is_integers(given) else given
    if not (isinstance(values, list) and values and all(map(_is_integers, values))):
        raise LayoutError(
            f"the limit {quote(name)} is {quote(given)}; give extents such as [32, 32], "
            "or a list of such lists"
        )
    return tuple(map(tuple, values))


def _is_integers(given: object) -> bool:
    return isinstance(given, list) and bool(given) and all(isinstance(x, int) for x in given)


def _listed(values: Sequence[Value]) -> str:
    """As a workload would have them."""
    return json.dumps(values)


NO_LIMITS = Limits({})
