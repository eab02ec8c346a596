"""`[params]` and `assume`: the names that every expression of a spec may use."""

import keyword
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import inf

from layoutsmt.errors import LayoutError, quote
from layoutsmt.expr.logic import all_of
from layoutsmt.expr.tree import Expr, Int, variable
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.expression import Reader
from layoutsmt.solver.search import UndecidedError, find
from layoutsmt.spec.table import Table

THREAD_NAMES = ("tid", "lane", "warp")


@dataclass(frozen=True, slots=True)
class Params:
    """Reads values that may depend on params, but not on a thread or a loop."""

    values: Mapping[str, Int]
    symbols: tuple[Expr, ...] = ()
    given: Int = 1
    axes: tuple[Axis, ...] = ()

    def value(self, table: Table, key: str) -> Int:
        reader = Reader(self.values)
        value = table.expression(key, reader)
        with table.at(key):
            reader.refuse_hazards(self.given)
        return value

    def shape(self, table: Table, key: str) -> Shape:
        reader = Reader(self.values)
        values = table.expressions(key, reader)
        with table.at(key):
            reader.refuse_hazards(self.given)
            if not values:
                raise LayoutError("the list is empty; give one extent for each dimension")
        return values

    def constant(self, table: Table, key: str, least: float = -inf, most: float = inf) -> int:
        value = self.value(table, key)
        if not isinstance(value, int):
            raise table.error(key, "this must be a constant, but it depends on a symbol")
        if not least <= value <= most:
            allowed = f"from {least} to {most}" if most < inf else f"at least {least}"
            raise table.error(key, f"this must be {allowed}, not {value}")
        return value

    def require_possible(self, condition: Int, cause: str) -> None:
        """Refuses a condition that nothing meets, under which every claim would hold vacuously."""
        if not self._can_hold(condition, cause):
            raise LayoutError(cause)

    def require_never(self, condition: Int, cause: str) -> None:
        if self._can_hold(condition, cause):
            raise LayoutError(cause)

    def _can_hold(self, condition: Int, cause: str) -> bool:
        try:
            return find(all_of(self.given, condition)).model is not None
        except UndecidedError:
            raise LayoutError(f"z3 could not rule out that {cause}") from None


def read_params(root: Table) -> Params:
    table = root.table("params")
    values: dict[str, Int] = {}
    symbols = []
    # A derived param may be safe only under the assumptions, so its hazards wait for them.
    readers = {name: Reader(values) for name in table}
    for name, reader in readers.items():
        with table.at(name):
            check_name(name, ())
        if isinstance(table.raw(name), Mapping):
            symbols.append(_symbol(name, table.table(name, ("min", "max")), Params(values)))
            values[name] = symbols[-1]
        else:
            values[name] = table.expression(name, reader)
    with root.at("assume"):
        given = _assumptions(root.raw("assume") if "assume" in root else [], values)
        Params(values).require_possible(given, "no values of the params meet all the assumptions")
    for name, reader in readers.items():
        with table.at(name):
            reader.refuse_hazards(given)
    return Params(values, tuple(symbols), given)


def check_name(name: str, taken: Collection[str]) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise LayoutError(f"{quote(name)} cannot stand in an expression; use letters, digits and _")
    if name in THREAD_NAMES or name in taken:
        raise LayoutError(f"the name {quote(name)} is already in use; choose another")


def _symbol(name: str, limits: Table, earlier: Params) -> Expr:
    least = earlier.constant(limits, "min")
    return variable(name, least, earlier.constant(limits, "max", least) if "max" in limits else inf)


def _assumptions(texts: object, values: Mapping[str, Int]) -> Int:
    given: Int = 1
    reader = Reader(values)
    for text in texts if isinstance(texts, list | tuple) else [texts]:
        if not isinstance(text, str):
            raise LayoutError(f'expected conditions such as ["ld % 8 == 0"], not {quote(text)}')
        condition = reader.read(text)
        reader.refuse_hazards(given)
        given = all_of(given, condition)
    return given
