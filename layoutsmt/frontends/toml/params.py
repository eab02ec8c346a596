"""Reads `[params]`, `[let]`, `[data]` and `assume`, and then any value that may use their names.

A param that lists several values is *swept*: each combination gives a spec of its own.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import inf
from typing import Any, TypeVar

from layoutsmt.errors import LayoutError, require
from layoutsmt.expr.data import DataTable
from layoutsmt.expr.tree import Expr, Int, all_of, negate, variable, within
from layoutsmt.frontends.toml.table import Table
from layoutsmt.ir.keys import SYMBOL_KEYS, key_names
from layoutsmt.ir.options import Key, options, require_range
from layoutsmt.ir.spec import CONTRADICTION, Setting
from layoutsmt.ir.validate import MAX_DIMENSIONS, check_data, check_name
from layoutsmt.layout.arithmetic import Intermediate
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import Shape, symbol
from layoutsmt.notation import python_expr
from layoutsmt.notation.objects import LayoutOrBuffer, read_object, rebound, symbols_of, text_of
from layoutsmt.notation.parse import read_layout
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.python_expr import MAX_TERMS, ExprReader, Names, PythonSource
from layoutsmt.text import quote

# Symbols are limited because every result lists them all.
_MAX_SYMBOLS = 1024
_MAX_SWEEP = 4096
# A limit on cases times names, since each case of a sweep reads every param and let again.
_MAX_SWEPT_NAMES = 1 << 18

_SWEEPS = (list, tuple, range)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Params:
    """Reads the values of keys, whose expressions may use the named `values` and the `lets`.

    Only what a thread computes may read the `data`, and so `is_per_thread`.
    """

    values: Mapping[str, Int]
    setting: Setting = field(default_factory=Setting)
    lets: Mapping[str, PythonSource] = field(default_factory=dict)
    axes: tuple[Axis, ...] = ()
    data: Mapping[str, DataTable] = field(default_factory=dict)
    is_per_thread: bool = False

    @cached_property
    def names(self) -> Names:
        return {**self.values, **self.lets}

    def read(
        self, table: Table, key: str, read: Callable[[object, ExprReader], _T], where: Int = 1
    ) -> tuple[_T, tuple[Intermediate, ...]]:
        """Returns a key's value, and its steps, which must be safe `where` that holds."""
        reader = ExprReader(self.names, self.data if self.is_per_thread else None)
        with table.at(key):
            value = read(table.raw(key), reader)
            reader.refuse_hazards(all_of(self.setting.given, where))
        return value, tuple(reader.steps)

    def value(self, table: Table, key: str) -> Int:
        return self.read(table, key, read_value)[0]

    def shape(self, table: Table, key: str) -> Shape:
        shape, _ = self.read(table, key, read_values)
        table.require(key, shape, "the list is empty; give one extent for each dimension")
        return shape

    def constant(self, table: Table, key: str, least: float = -inf, most: float = inf) -> int:
        if not isinstance(value := self.value(table, key), int):
            raise table.error(key, "this must be a constant, but it depends on a symbol")
        return require_range(value, least, most, (*table.path, key))

    def options(self, table: Table, cls: type) -> dict[str, Any]:
        """Reads the options of an IR class that the table has, as that class's fields."""
        return {x: self._option(table, key) for x, key in options(cls).items() if key.name in table}

    def _option(self, table: Table, key: Key) -> object:
        if key.choices:
            return table.choice(key.name, list(map(str, key.choices)), key.aliases)
        if key.may_vary:
            return self.value(table, key.name)
        return table.boolean(key.name) if key.type == "boolean" else self.constant(table, key.name)

    def layout(
        self, source: object, shape: Shape | None, bits: int | None, units: str | None = None
    ) -> ParsedLayout:
        """Reads a layout's text, or takes a layout object of ours or of another library."""
        if (text := text_of(source)) is not None:
            return read_layout(
                text,
                shape=shape,
                element_bits=bits,
                swizzle_units=units,
                params=self.names,
                given=self.setting.given,
                axes=self.axes,
            )
        reader = ExprReader(self.names)
        layout = read_object(source, reader, self.axes)
        reader.refuse_hazards(self.setting.given)
        return ParsedLayout.of(self.bound(layout), shape).in_units(units, bits)

    def bound(self, source: LayoutOrBuffer) -> LayoutOrBuffer:
        """Takes a caller's object into the spec, whose values and axes replace its own."""
        reader = ExprReader(self.names)
        values = {x: reader.read(x.name) for x in symbols_of(source)}
        reader.refuse_hazards(self.setting.given)
        # An object was simplified for its symbols' ranges. But in strides, a symbol that was given
        # no range is only a name, which may stand for 0 or for a negative stride.
        for x, value in values.items():
            if isinstance(source, FunctionLayout | Buffer) or x is not symbol(x.name):
                kind = "buffer" if isinstance(source, Buffer) else "layout"
                cause = f"the {kind} was made for {x.name} from {x.range.lo} to {x.range.hi}"
                self.setting.require_never(negate(within(value, x.range)), cause)
        return rebound(source, values, self.axes)


def read_value(value: object, reader: ExprReader) -> Int:
    """Takes an integer, an expression's text or, from a dict, an expression of symbols."""
    if isinstance(value, Expr):
        return reader.rebound(value)
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise LayoutError(f"expected an integer, or an expression in quotes, not {quote(value)}")
    return reader.read(value if isinstance(value, str) else hex(value))


def read_values(items: object, reader: ExprReader) -> Shape:
    """Takes a list, one text with commas, or a single value."""
    items = items.tolist() if hasattr(items, "tolist") else items  # A numpy array.
    if not isinstance(items, list | tuple):
        items = python_expr.split_list(items) if isinstance(items, str) else [items]
    require(
        len(items) <= MAX_DIMENSIONS, f"the list is too long: the limit is {MAX_DIMENSIONS} entries"
    )
    return tuple(read_value(item, reader) for item in items)


def sweep_choices(root: Table) -> Iterator[dict[str, int]]:
    """Yields each way to pick a position in every swept param. The last one varies fastest."""
    params = root.table("params")
    lengths = {x: len(params.raw(x)) for x in params if isinstance(params.raw(x), _SWEEPS)}
    cases, names = 1, len(params) + len(root.table("let"))
    for name, length in lengths.items():
        params.require(name, length, "the list is empty; give at least one value")
        cause = "the sweep is too large: the limit is"
        params.require(name, (cases := cases * length) <= _MAX_SWEEP, f"{cause} {_MAX_SWEEP} cases")
        limit = f"{_MAX_SWEPT_NAMES} cases times params and lets"
        params.require(name, cases * names <= _MAX_SWEPT_NAMES, f"{cause} {limit}")
    for positions in product(*map(range, lengths.values())):
        yield dict(zip(lengths, positions, strict=True))


def read_params(root: Table, implied: Setting, choice: Mapping[str, int]) -> Params | None:
    """Reads one case of the sweep, or returns None if `assume` allows no values in it.

    `implied` has the symbols that layouts bring with them, which `[params]` may define.
    """
    table, lets = root.table("params"), _lets(root.table("let"))
    symbols = [x for x in implied.symbols if x.name not in table and x.name not in lets]
    values: dict[str, Int] = {x.name: x for x in symbols}
    names: ChainMap[str, Any] = ChainMap(lets, values)
    # A derived param may be safe only under the assumptions, so its hazards wait for them.
    readers = {name: ExprReader(names) for name in table}
    for name, reader in readers.items():
        with table.at(name):
            check_name(name, lets)
            if isinstance(raw := table.raw(name), Mapping):
                symbols.append(_symbol(table.table(name, key_names(SYMBOL_KEYS)), Params(values)))
                values[name] = symbols[-1]
                if len(symbols) > _MAX_SYMBOLS:
                    raise LayoutError(f"there are too many symbols: the limit is {_MAX_SYMBOLS}")
            else:
                values[name] = read_value(raw[choice[name]] if name in choice else raw, reader)
    with root.at("assume"):
        given = _assumptions(
            root.items("assume"), names, read_value(implied.given, ExprReader(names))
        )
        setting = Setting(implied.arch, tuple(symbols), given)
        if not setting.can_hold(1, CONTRADICTION):
            return None
    for name, reader in readers.items():
        with table.at(name):
            reader.refuse_hazards(setting.given)
    return Params(values, setting, lets)


def read_data(table: Table, params: Params) -> DataTable:
    with table.at():
        check_name(table.name, params.names)
        lo, hi = params.value(table, "min"), params.value(table, "max")
        data = DataTable(table.name, lo, hi, "unique" in table and table.boolean("unique"))
        check_data(data, params.setting)
    return data


def _lets(table: Table) -> dict[str, PythonSource]:
    lets = {}
    for name in table:
        with table.at(name):
            check_name(name, ())
            raw = table.raw(name)
            lets[name] = python_expr.parse_python(
                hex(raw) if type(raw) is int else table.text(name)
            )
    return lets


def _symbol(limits: Table, earlier: Params) -> Expr:
    least = earlier.constant(limits, "min")
    most = earlier.constant(limits, "max", least) if "max" in limits else inf
    return variable(limits.name, least, most)


def _assumptions(texts: list[object], names: Names, implied: Int) -> Int:
    """Joins the assumptions. Each may rely on those before it to be safe."""
    require(len(texts) <= MAX_TERMS, f"there are too many assumptions: the limit is {MAX_TERMS}")
    reader, conditions = ExprReader(names), [implied]
    for text in texts:
        if not isinstance(text, str):
            raise LayoutError(f'expected conditions such as ["ld % 8 == 0"], not {quote(text)}')
        condition = reader.read(text)
        if reader.has_hazards:
            reader.refuse_hazards(all_of(*conditions))
        conditions.append(condition)
    return all_of(*conditions)
