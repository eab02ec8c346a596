"""`Model`: an assignment of numbers to variables, such as a counterexample."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from layoutsmt.expr.tree import Expr, Int, substitute, variables


@dataclass(frozen=True, slots=True)
class Model:
    """Evaluates expressions when called. A variable with no value takes the one nearest zero."""

    values: Mapping[Expr, int]

    def __call__(self, x: Int) -> int:
        value = substitute(x, {v: self.values.get(v, nearest_zero(v)) for v in variables(x)})
        assert isinstance(value, int)
        return value

    def each(self, xs: Iterable[Int]) -> tuple[int, ...]:
        return tuple(map(self, xs))

    def updated(self, values: Mapping[Expr, int]) -> "Model":
        return Model({**self.values, **values})


def nearest_zero(x: Expr) -> int:
    return int(min(max(x.range.lo, 0), x.range.hi))
