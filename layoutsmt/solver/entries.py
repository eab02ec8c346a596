"""Rewrites a condition on tables of data as one on variables, by Ackermann's reduction.

Each entry becomes a variable, and each pair from one table gets the facts that relate them. Values
that meet those facts are part of some valid contents, so neither a proof nor a model is lost.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations

from layoutsmt.expr.data import DataTable, entries
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, eq, le, ne, negate, substitute, variable
from layoutsmt.solver.model import Model


class Reduction:
    """`condition` reads no table, and can hold exactly if the `original` can."""

    def __init__(self, original: Int) -> None:
        self.original = original
        self.standins = {
            x: variable(f"{x.name}[read {number}]", *x.range)
            for number, x in enumerate(entries(original))
        }
        self.condition = original
        if self.standins:
            self.condition = substitute(all_of(original, *self._facts()), self.standins)

    def _facts(self) -> Iterator[Int]:
        for x in self.standins:
            yield all_of(le(x.args[1], x), le(x, x.args[2]))
        for x, y in combinations(self.standins, 2):
            if x.name == y.name:
                table, (i, j) = DataTable.of(x), (x.args[0], y.args[0])
                yield any_of(ne(i - j, 0), eq(x, y))
                must_differ = all_of(ne(i - j, 0), table.differs_at(i), table.differs_at(j))
                yield any_of(negate(must_differ), ne(x, y))

    def restored(self, model: Model) -> Model:
        """Turns a model of `condition` into one of the original, with its entries."""
        standins: Mapping[Expr, Int] = self.standins
        data = {
            (x.name, model(substitute(x.args[0], standins))): model(v) for x, v in standins.items()
        }
        return Model(model.values, data)
