"""A user's limits on the search space, such as `stages = [3, 4]`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.errors import LayoutError, quote, unknown_name


@dataclass(frozen=True)
class Limits:
    """The values allowed for each of some dimensions."""

    allowed: Mapping[str, tuple[int, ...]]

    @classmethod
    def of(cls, table: Mapping[str, object]) -> Self:
        allowed = {}
        for name, given in table.items():
            values = given if isinstance(given, list) else [given]
            allowed[name] = tuple(value for value in values if isinstance(value, int))
            if not 0 < len(allowed[name]) == len(values):
                raise LayoutError(
                    f"the limit {quote(name)} is {quote(given)}; give an integer, true or false, "
                    "or a list of them"
                )
        return cls(allowed)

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

    def select(self, kernels: Sequence[Kernel]) -> Sequence[Kernel]:
        """A design that lacks a dimension is not limited by it."""
        for name, values in self.allowed.items():
            taken = {getattr(x.config, name) for x in kernels if hasattr(x.config, name)}
            if taken and taken.isdisjoint(values):
                raise LayoutError(
                    f"no candidate for {kernels[0].problem} has {name} in {quote(list(values))}; "
                    f"it takes {sorted(taken)}"
                )
        return [x for x in kernels if self._admits(x.config)]

    def _admits(self, config: object) -> bool:
        return all(getattr(config, name, x[0]) in x for name, x in self.allowed.items())


NO_LIMITS = Limits({})
