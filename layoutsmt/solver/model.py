"""`Model`: an assignment of numbers to variables, such as a counterexample."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from layoutsmt.expr.data import DataTable, Slot, entries
from layoutsmt.expr.tree import Expr, Int, substitute, variables


@dataclass(frozen=True, slots=True)
class Model:
    """Evaluates expressions when called. A variable with no value takes the one nearest zero.

    `data` has some entries of tables. The others count up from their table's least value.
    """

    values: Mapping[Expr, int]
    data: Mapping[Slot, int] = field(default_factory=dict)

    def __call__(self, x: Int) -> int:
        value = substitute(x, {v: self.values.get(v, nearest_zero(v)) for v in variables(x)})
        while isinstance(value, Expr):
            innermost = entries(value)[0]
            value = substitute(value, {innermost: self._entry(innermost)})
        return value

    def _entry(self, x: Expr) -> int:
        table, (at, lo, hi) = DataTable.of(x), self.each(x.args)
        if (table.name, at) in self.data:
            return self.data[table.name, at]
        value, count = lo + at % max(hi - lo + 1, 1), hi - lo + 1
        if table.is_unique and 0 <= at < count:
            # An entry that took this one's value has left its own free, or else another took that.
            takers = {
                v: i for (name, i), v in self.data.items() if name == x.name and 0 <= i < count
            }
            while value in takers:
                value = lo + takers.pop(value)
        return value

    def reads(self, *roots: Int) -> dict[Slot, int]:
        """Returns the entries that the roots read, but for those that no valid read can name."""
        found = {}
        for x in entries(*roots):
            table, at = DataTable.of(x), self(x.args[0])
            if at >= 0 and not (table.is_unique and at >= self(table.count)):
                found[x.name, at] = self(x)
        return found

    def each(self, xs: Iterable[Int]) -> tuple[int, ...]:
        return tuple(map(self, xs))

    def updated(self, values: Mapping[Expr, int]) -> "Model":
        return Model({**self.values, **values}, self.data)


def nearest_zero(x: Expr) -> int:
    return int(min(max(x.range.lo, 0), x.range.hi))
