"""Reads `[params]`, `[let]` and `assume`, and then any value that may use their names.

A param that lists several values is *swept*: each combination gives a spec of its own.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import inf
from typing import Any, NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Expr, Int, all_of, negate, substitute, variable, variables, within
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware.arch import Arch
from layoutsmt.ir.keys import SYMBOL_KEYS, key_names
from layoutsmt.ir.options import options, require_range
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import MAX_DIMENSIONS
from layoutsmt.ir.validate import check_name
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.objects import AnyLayout, read_object, rebound, symbols_of, text_of
from layoutsmt.notation.parse import read_layout
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.python_expr import (
    MAX_TERMS,
    ExprReader,
    Names,
    PythonSource,
    parse_python,
    split_list,
)
from layoutsmt.text import quote

# Every result lists all symbols.
_MAX_SYMBOLS = 1024
_MAX_SWEEP = 4096
# Each case reads every param and let again.
_MAX_SWEPT_NAMES = 1 << 18


class Implied(NamedTuple):
    """The symbols that layouts bring with them, and what those layouts assume of them.

    `[params]` may define any of the names. The others are symbols of the spec.
    """

    symbols: Mapping[str, Expr]
    conditions: Sequence[Int]


@dataclass(frozen=True)
class Params:
    """Reads values that may depend on params, but not on a thread or a loop."""

    values: Mapping[str, Int]
    setting: Setting = field(default_factory=Setting)
    lets: Mapping[str, PythonSource] = field(default_factory=dict)
    axes: tuple[Axis, ...] = ()

    @cached_property
    def names(self) -> Names:
        return {**self.values, **self.lets}

    @property
    def given(self) -> Int:
        return self.setting.given

    def value(self, table: Table, key: str) -> Int:
        reader = ExprReader(self.names)
        with table.at(key):
            value = read_value(table.raw(key), reader)
            reader.refuse_hazards(self.given)
        return value

    def shape(self, table: Table, key: str) -> Shape:
        reader = ExprReader(self.names)
        with table.at(key):
            values = read_values(table.raw(key), reader)
            reader.refuse_hazards(self.given)
            if not values:
                raise LayoutError("the list is empty; give one extent for each dimension")
        return values

    def constant(self, table: Table, key: str, least: float = -inf, most: float = inf) -> int:
        value = self.value(table, key)
        if not isinstance(value, int):
            raise table.error(key, "this must be a constant, but it depends on a symbol")
        with table.at(key):
            return require_range(value, least, most)

    def options(self, table: Table, cls: type) -> dict[str, Any]:
        """Reads the options of an IR class that the table has, as that class's fields."""
        values: dict[str, Any] = {}
        for name, key in options(cls).items():
            if key.name not in table:
                continue
            if key.choices:
                values[name] = table.choice(key.name, list(map(str, key.choices)), key.aliases)
            elif key.type == "boolean":
                values[name] = table.boolean(key.name)
            else:
                values[name] = self.constant(table, key.name)
        return values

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
                given=self.given,
                axes=self.axes,
            )
        reader = ExprReader(self.names)
        layout = read_object(source, reader, self.axes)
        reader.refuse_hazards(self.given)
        return ParsedLayout.of(rebound(layout, self.bindings(layout), self.axes), shape).in_units(
            units, bits
        )

    def buffer(self, source: Buffer) -> Buffer:
        """Takes a caller's buffer into the spec."""
        return rebound(source, self.bindings(source), self.axes)

    def bindings(self, source: AnyLayout | Buffer) -> dict[Expr, Int]:
        """Returns the spec's value for each symbol of an object."""
        reader = ExprReader(self.names)
        values = {symbol: reader.read(symbol.name) for symbol in symbols_of(source)}
        reader.refuse_hazards(self.given)
        # Strides hold for any value, but a function or a view was simplified for its ranges.
        for x, value in values.items() if isinstance(source, FunctionLayout | Buffer) else ():
            kind = "buffer" if isinstance(source, Buffer) else "function"
            cause = f"the {kind} was made for {x.name} from {x.range.lo} to {x.range.hi}"
            self.setting.require_never(negate(within(value, x.range)), cause)
        return values


def read_value(value: object, reader: ExprReader) -> Int:
    """Takes an integer, an expression's text or, from a dict, an expression of symbols."""
    if isinstance(value, Expr):
        return substitute(value, {x: reader.read(x.name) for x in variables(value)})
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise LayoutError(f"expected an integer, or an expression in quotes, not {quote(value)}")
    return reader.read(value if isinstance(value, str) else hex(value))


def read_values(items: object, reader: ExprReader) -> Shape:
    """Takes a list, one text with commas, or a single value."""
    if not isinstance(items, list | tuple):
        items = split_list(items) if isinstance(items, str) else [items]
    if len(items) > MAX_DIMENSIONS:
        raise LayoutError(f"the list is too long: the limit is {MAX_DIMENSIONS} entries")
    return tuple(read_value(item, reader) for item in items)


def sweep_choices(root: Table) -> Iterator[dict[str, int]]:
    """Yields each way to pick a position in every swept param. The last one varies fastest."""
    params = root.table("params")
    lists = (name for name in params if isinstance(params.raw(name), list | tuple | range))
    lengths = {name: len(params.raw(name)) for name in lists}
    cases, names = 1, len(params) + len(root.table("let"))
    for name, length in lengths.items():
        if not length:
            raise params.error(name, "the list is empty; give at least one value")
        if (cases := cases * length) > _MAX_SWEEP:
            raise params.error(name, f"the sweep is too large: the limit is {_MAX_SWEEP} cases")
        if cases * names > _MAX_SWEPT_NAMES:
            cause = f"the limit is {_MAX_SWEPT_NAMES} cases times params and lets"
            raise params.error(name, f"the sweep is too large: {cause}")
    for positions in product(*map(range, lengths.values())):
        yield dict(zip(lengths, positions, strict=True))


def read_params(
    root: Table, arch: Arch, choice: Mapping[str, int], implied: Implied
) -> Params | None:
    """Reads one case of the sweep, or returns None if `assume` allows no values in it."""
    table, lets = root.table("params"), _lets(root.table("let"))
    symbols = [x for name, x in implied.symbols.items() if name not in table and name not in lets]
    values: dict[str, Int] = {x.name: x for x in symbols}
    names: ChainMap[str, Any] = ChainMap(lets, values)
    # A derived param may be safe only under the assumptions, so its hazards wait for them.
    readers: dict[str, ExprReader] = {}
    for name in table:
        reader = ExprReader(names)
        with table.at(name):
            check_name(name, lets)
            if isinstance(raw := table.raw(name), Mapping):
                symbols.append(_symbol(table.table(name, key_names(SYMBOL_KEYS)), Params(values)))
                values[name] = symbols[-1]
                if len(symbols) > _MAX_SYMBOLS:
                    raise LayoutError(f"there are too many symbols: the limit is {_MAX_SYMBOLS}")
            else:
                values[name] = read_value(raw[choice[name]] if name in choice else raw, reader)
        if reader.has_hazards:
            readers[name] = reader
    with root.at("assume"):
        conditions = [read_value(x, ExprReader(names)) for x in implied.conditions]
        setting = Setting(
            arch, tuple(symbols), _assumptions(root.items("assume"), names, conditions)
        )
        if not setting.can_hold(1, "the assumptions contradict each other"):
            return None
    for name, reader in readers.items():
        with table.at(name):
            reader.refuse_hazards(setting.given)
    return Params(values, setting, lets)


def _lets(table: Table) -> dict[str, PythonSource]:
    lets = {}
    for name in table:
        with table.at(name):
            check_name(name, ())
            raw = table.raw(name)
            lets[name] = parse_python(hex(raw) if type(raw) is int else table.text(name))
    return lets


def _symbol(limits: Table, earlier: Params) -> Expr:
    least = earlier.constant(limits, "min")
    most = earlier.constant(limits, "max", least) if "max" in limits else inf
    return variable(limits.name, least, most)


def _assumptions(texts: list[object], names: Names, conditions: list[Int]) -> Int:
    """Joins the assumptions to the `conditions`. Each may rely on those before it to be safe."""
    reader = ExprReader(names)
    if len(texts) > MAX_TERMS:
        raise LayoutError(f"there are too many assumptions: the limit is {MAX_TERMS}")
    for text in texts:
        if not isinstance(text, str):
            raise LayoutError(f'expected conditions such as ["ld % 8 == 0"], not {quote(text)}')
        condition = reader.read(text)
        if reader.has_hazards:
            reader.refuse_hazards(all_of(*conditions))
        conditions.append(condition)
    return all_of(*conditions)
