"""`[params]`, `[let]` and `assume`: the names that every expression of a spec may use.

`[axis.NAME]`: axes of the user's own, for layouts to place elements on.

Params that list several values, each of which gives a spec of its own.
"""

import keyword
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import inf
from typing import Any

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Expr, Int, all_of, eq, variable
from layoutsmt.frontends.toml.table import Table, read_value
from layoutsmt.layout.axis import AXES, SCOPES, Axis
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.parse import read_layout
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.python_expr import MAX_TERMS, Names, Reader, Source, parse_python
from layoutsmt.solver.decide import UndecidedError, find
from layoutsmt.text import quote

THREAD_NAMES = ("tid", "lane", "warp")
# Every result lists them all.
MAX_SYMBOLS = 1024


@dataclass(frozen=True)
class Params:
    """Reads values that may depend on params, but not on a thread or a loop."""

    values: Mapping[str, Int]
    symbols: tuple[Expr, ...] = ()
    given: Int = 1
    axes: tuple[Axis, ...] = ()
    lets: Mapping[str, Source] = field(default_factory=dict)

    @cached_property
    def names(self) -> Names:
        return {**self.values, **self.lets}

    def layout(
        self, text: str, shape: Shape | None, bits: int | None, units: str | None = None
    ) -> ParsedLayout:
        return read_layout(
            text,
            shape=shape,
            element_bits=bits,
            swizzle_units=units,
            params=self.names,
            given=self.given,
            axes=self.axes,
        )

    def value(self, table: Table, key: str) -> Int:
        reader = Reader(self.names)
        value = table.expression(key, reader)
        with table.at(key):
            reader.refuse_hazards(self.given)
        return value

    def shape(self, table: Table, key: str) -> Shape:
        reader = Reader(self.names)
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
        if not self.can_hold(condition, cause):
            raise LayoutError(cause)

    def require_never(self, condition: Int, cause: str) -> None:
        if self.can_hold(condition, cause):
            raise LayoutError(cause)

    def can_hold(self, condition: Int, cause: str) -> bool:
        try:
            return find(all_of(self.given, condition)).model is not None
        except UndecidedError:
            raise LayoutError(f"z3 could not rule out that {cause}") from None


def read_params(
    root: Table, choice: Mapping[str, int], unknowns: Mapping[str, int]
) -> Params | None:
    """None if `assume` allows no values. `choice` picks a position in each sweep's list.

    Each of `unknowns` is a multiple of its number, and a symbol unless `[params]` defines it.
    """
    table, lets = root.table("params"), _lets(root.table("let"))
    values: dict[str, Int] = {name: variable(name, 1) for name in unknowns if name not in table}
    symbols = [x for x in values.values() if isinstance(x, Expr)]
    names: ChainMap[str, Any] = ChainMap(lets, values)
    # A derived param may be safe only under the assumptions, so its hazards wait for them.
    readers: dict[str, Reader] = {}
    for name in table:
        reader = Reader(names)
        with table.at(name):
            check_name(name, lets)
            if isinstance(raw := table.raw(name), Mapping):
                symbols.append(_symbol(name, table.table(name, ("min", "max")), Params(values)))
                values[name] = symbols[-1]
                if len(symbols) > MAX_SYMBOLS:
                    raise LayoutError(f"there are too many symbols: the limit is {MAX_SYMBOLS}")
            else:
                values[name] = read_value(raw[choice[name]] if name in choice else raw, reader)
        if reader.has_hazards:
            readers[name] = reader
    given = all_of(*(eq(values[name] % divisor, 0) for name, divisor in unknowns.items()))
    with root.at("assume"):
        given = _assumptions(root.raw("assume") if "assume" in root else [], names, given)
        if not Params(values).can_hold(given, "the assumptions contradict each other"):
            return None
    for name, reader in readers.items():
        with table.at(name):
            reader.refuse_hazards(given)
    return Params(values, tuple(symbols), given, lets=lets)


def _lets(table: Table) -> dict[str, Source]:
    lets = {}
    for name in table:
        with table.at(name):
            check_name(name, ())
            raw = table.raw(name)
            lets[name] = parse_python(hex(raw) if type(raw) is int else table.text(name))
    return lets


def check_name(name: str, taken: Collection[str]) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise LayoutError(f"{quote(name)} cannot stand in an expression; use letters, digits and _")
    if name in THREAD_NAMES or name in taken:
        raise LayoutError(f"the name {quote(name)} is already in use; choose another")


def _symbol(name: str, limits: Table, earlier: Params) -> Expr:
    least = earlier.constant(limits, "min")
    return variable(name, least, earlier.constant(limits, "max", least) if "max" in limits else inf)


def _assumptions(texts: object, names: Names, given: Int) -> Int:
    reader, conditions = Reader(names), [given]
    listed = texts if isinstance(texts, list | tuple) else [texts]
    if len(listed) > MAX_TERMS:
        raise LayoutError(f"there are too many assumptions: the limit is {MAX_TERMS}")
    for text in listed:
        if not isinstance(text, str):
            raise LayoutError(f'expected conditions such as ["ld % 8 == 0"], not {quote(text)}')
        condition = reader.read(text)
        if reader.has_hazards:
            reader.refuse_hazards(all_of(*conditions))
        conditions.append(condition)
    return all_of(*conditions)


AXIS_KEYS = ("limit", "subscope", "scope")

_SCOPE_ALIASES = {"block": "cta"}


def read_axis(table: Table, params: Params) -> Axis:
    name = table.path[-1]
    subscope, scope = (
        table.choice(key, SCOPES, _SCOPE_ALIASES) if key in table else None
        for key in ("subscope", "scope")
    )
    limit = params.constant(table, "limit", 1) if "limit" in table else None
    with table.at():
        # Layout text may spell a built-in axis in any case.
        if name.lower() in map(str.lower, AXES):
            raise LayoutError(f"the axis {quote(name)} is built in; choose another name")
        return Axis(name, subscope, scope, limit)


MAX_SWEEP = 4096
# Each case reads every param and let again.
MAX_SWEPT_NAMES = 1 << 18


def choices(params: Table, lets: Table) -> Iterator[dict[str, int]]:
    """Each way to pick a position in every list. The last list varies fastest."""
    lengths = {name: len(params.raw(name)) for name in params if _is_list(params.raw(name))}
    cases, names = 1, len(params) + len(lets)
    for name, length in lengths.items():
        if not length:
            raise params.error(name, "the list is empty; give at least one value")
        if (cases := cases * length) > MAX_SWEEP:
            raise params.error(name, f"the sweep is too large: the limit is {MAX_SWEEP} cases")
        if cases * names > MAX_SWEPT_NAMES:
            cause = f"the limit is {MAX_SWEPT_NAMES} cases times params and lets"
            raise params.error(name, f"the sweep is too large: {cause}")
    for positions in product(*map(range, lengths.values())):
        yield dict(zip(lengths, positions, strict=True))


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range)
