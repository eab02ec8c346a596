"""Reads `[buffer.NAME]`: a layout in some memory, or a view of another buffer."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import cast, get_args

from layoutsmt.errors import LayoutError, require, unknown_name
from layoutsmt.expr.tree import Expr, Int, all_of, any_of, eq, variable, variables
from layoutsmt.frontends.toml.hardware import read_hardware, scale_format
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware.tcgen05 import SCALE_FORMATS
from layoutsmt.ir.hardware_rules import check_operand_start
from layoutsmt.ir.options import options
from layoutsmt.ir.pools import placed_after, view_of, with_neighbours
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import HARDWARE_KEYS, Scales, Storage, ViewChain
from layoutsmt.ir.validate import check_name
from layoutsmt.layout.buffer import SCOPE_ALIASES, Buffer, Scope
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.tirx.iters import Parts
from layoutsmt.notation.lambdas import ViewText
from layoutsmt.notation.objects import AnyLayout, buffer_of, read_object, symbols_of, text_of
from layoutsmt.notation.parse import SWIZZLE_UNITS
from layoutsmt.notation.parsed import ParsedLayout
from layoutsmt.notation.preprocess import named_unknowns, without_comments
from layoutsmt.notation.python_expr import ExprReader
from layoutsmt.text import quote

_AFTER_ALIGN_BYTES = 16
_MAX_ALIGN_BYTES = 1 << 40
_BYTE_POINTER = re.compile(r"\[\s*8\s*b\s*\]|(ptr|memref)\s*<\s*u?i8\b", re.IGNORECASE)
_UNITS = {"element": "elements", "byte": "bytes"}
# A view takes every other key from its buffer.
_VIEW_KEYS = ("view", *HARDWARE_KEYS, *(key.name for key in options(Storage).values()))


def read_storages(tables: Iterable[Table], params: Params) -> dict[str, Storage]:
    named = {table.name: table for table in tables}
    storages: dict[str, Storage] = {}
    for table in _parents_first(named):
        with table.at():
            if "view" in table:
                storage, parsed = _view(table, params, storages), None
            else:
                buffer, parsed = _stated_buffer(table, params)
                address = parsed.address if parsed else None
                storage = _allocation(table, params, storages, buffer, address)
                if parsed and parsed.is_data_path:
                    check_operand_start(storage.buffer, params.setting)
            readers = read_hardware(table, params, storage.buffer, parsed)
            if storage.view and (use := readers["scales"]):
                readers["scales"] = _with_parents_n(use, storage, storages)
            storages[table.name] = replace(storage, **readers, **params.options(table, Storage))
    aliases = {name: table.names("aliases") for name, table in named.items()}
    return with_neighbours({name: storages[name] for name in named}, aliases)


def storage_at(table: Table, key: str, storages: Mapping[str, Storage]) -> Storage:
    """Returns the buffer that a key names."""
    name = table.text(key)
    with table.at(key):
        if not (storage := storages.get(name) or storages.get(name.strip())):
            raise unknown_name("buffer", name, storages)
    return storage


def layout_at(table: Table, key: str) -> object:
    """Returns a layout's text or, from a dict, its object."""
    value = table.raw(key)
    return table.text(key) if isinstance(value, int | float | list | Mapping) else value


def implied_setting(named: Mapping[str, list[Table]], lets: Table) -> Setting:
    """Collects a symbol for each `?` in a layout's text, and those of a dict's objects."""
    symbols: dict[str, Expr] = {}
    conditions: list[Int] = []
    # Two run-time values are unrelated, but `a-b` and `a_b` each name their first `a_b_1`.
    owners = {name: f"let.{name}" for name in lets}
    places = [(x, "layout") for x in named["buffer"]] + [(x, "fragment") for x in named["access"]]
    for table, key in (place for place in places if place[1] in place[0]):
        with table.at(key):
            source, divisors = _with_unknowns(table) if key == "layout" else (table.raw(key), {})
            found = _own_symbols(source) + (_used_symbols(table) if key == "layout" else [])
            for name, divisor in divisors.items():
                if name in owners:
                    cause = f"a ? here is named {name}, but {owners[name]} has that name"
                    raise LayoutError(f"{cause}; rename one")
                owners[name] = f"a ? of buffer.{table.name}"
                found.append(variable(name, 1))
                conditions.append(eq(found[-1] % divisor, 0))
            conditions += [source.given] if isinstance(source, Buffer) else []
            for symbol in found:
                check_name(symbol.name, ())
                _require_same(symbols.setdefault(symbol.name, symbol), symbol)
    for table in (*named["access"], *named["permute"]):
        with table.at():
            for symbol in _used_symbols(table):
                _require_same(symbols.get(symbol.name, symbol), symbol)
    return Setting(symbols=tuple(symbols.values()), given=all_of(*conditions))


def _require_same(known: Expr, symbol: Expr) -> None:
    cause = f"two symbols are named {quote(symbol.name)}, but have different ranges"
    require(known is symbol, f"{cause}; rename one")


def _used_symbols(table: Table) -> list[Expr]:
    """Returns the symbols in a dict's values, lists and loop extents."""
    items = (x for key in table for x in table.items(key))
    values = (y for x in items for y in (x.values() if isinstance(x, Mapping) else [x]))
    return variables(*(x for x in values if isinstance(x, Expr)))


def _own_symbols(source: object) -> list[Expr]:
    """Lists a layout object's symbols. Text and foreign objects get theirs from `[params]`."""
    source = read_object(source, ExprReader({})) if isinstance(source, Parts) else source
    return symbols_of(source) if isinstance(source, AnyLayout | Buffer) else []


def _with_unknowns(table: Table) -> tuple[object, dict[str, int]]:
    """Returns the layout with a name for each `?` of its text, and what each is a multiple of."""
    source = layout_at(table, "layout")
    if (text := text_of(source)) is None:
        return source, {}
    return named_unknowns(without_comments(text), table.name)


def _parents_first(tables: Mapping[str, Table]) -> list[Table]:
    """Orders the tables so that each follows any that its `view` or `after` names."""
    parents: dict[str, list[str]] = {name: [] for name in tables}
    for name, table in tables.items():
        for key in (key for key in ("view", "after") if key in table):
            with table.at(key):
                text = table.text(key)
                parent = ViewText(text).root if key == "view" else text.strip()
                if parent not in tables:
                    raise unknown_name("buffer", parent, tables)
            parents[name].append(parent)
    try:
        return [tables[name] for name in TopologicalSorter(parents).static_order()]
    except CycleError as error:
        table = tables[name := error.args[1][0]]
        key, relation = ("view", "a view of") if "view" in table else ("after", "after")
        raise table.error(key, f"{name} would be {relation} itself") from None


def _view(table: Table, params: Params, storages: Mapping[str, Storage]) -> Storage:
    if key := next((key for key in table if key not in _VIEW_KEYS), None):
        raise table.error(key, "a view takes this from its buffer; remove it, or `view`")
    view = ViewText(table.text("view"))
    chain = ViewChain(
        view.root, lambda x: view.of(x, ExprReader(params.names), params.axes), view.replaces_layout
    )
    return view_of(storages[view.root], table.name, chain)


def _with_parents_n(use: Scales, view: Storage, storages: Mapping[str, Storage]) -> Scales:
    """A view of the scales of several MMAs along N must not be taken for those of one."""
    own, rows = storages[view.owner].scales, view.buffer.shape[-2:-1]
    has_several = own and own.n and rows and isinstance(rows[0], int) and rows[0] > own.n
    return replace(use, n=own.n) if own and has_several and use.n is None else use


def _allocation(
    table: Table,
    params: Params,
    storages: Mapping[str, Storage],
    buffer: Buffer,
    address: int | None,
) -> Storage:
    """Places a buffer that is not a view. `address` is any that was printed with its layout.

    A key overrides what a tensor says of itself, but `dtype` and `align` must be true of it.
    """
    if "scope" in table:
        scope = table.choice("scope", get_args(Scope), SCOPE_ALIASES)
        buffer = replace(buffer, scope=cast(Scope, scope))
    if "elem_offset" in table:
        buffer = replace(buffer, elem_offset=params.value(table, "elem_offset"))
    if any(key in table for key in ("base", "align", "after")):
        buffer, address = _placed(table, params, buffer, address), None
    storage = Storage(
        table.name,
        buffer,
        params.value(table, "capacity") if "capacity" in table else None,
        pool=table.text("pool").strip() if "pool" in table else None,
        printed_address=address,
    )
    if "after" not in table:
        return storage
    table.require(
        "after", "base" not in table, "this takes the place of `base`; remove one of them"
    )
    parent = storages[table.text("after").strip()]
    if "scope" not in table and not isinstance(table.raw("layout"), Buffer):
        storage = replace(storage, buffer=replace(buffer, scope=parent.buffer.scope))
    return placed_after(storage, parent, buffer.align or _AFTER_ALIGN_BYTES)


def _stated_buffer(table: Table, params: Params) -> tuple[Buffer, ParsedLayout | None]:
    """Returns the buffer as its layout, shape and dtype give it, and what else the layout says."""
    source, _ = _with_unknowns(table)
    with table.at("dtype"):
        element = dtype(table.text("dtype")) if "dtype" in table else None
    if isinstance(source, Buffer):
        return _callers_buffer(table, params, source, element), None
    if element and _counts_bytes(table, source, element):
        element = element.padded
    shape = params.shape(table, "shape") if "shape" in table else None
    has_units = "swizzle_units" in table
    units = table.choice("swizzle_units", SWIZZLE_UNITS, _UNITS) if has_units else None
    with table.at("layout"):
        try:
            parsed = params.layout(source, shape, element.bits if element else None, units)
        except LayoutError:
            if isinstance(source, str):
                table.raw("dtype")  # If that is missing, it is the likelier cause.
            raise
        element = element or parsed.dtype or dtype(table.text("dtype"))
        if parsed.dtype and parsed.dtype.bits != element.bits:
            raise table.error("dtype", f"the layout's text says {parsed.dtype}, not {element}")
        if parsed.atom:
            parsed.atom.require(params.setting.arch, element.name)
    if "scales" in table and parsed.nested:
        parsed = _by_scale(table, parsed, parsed.nested)
    return buffer_of(parsed, element, params.setting.given), parsed


def _by_scale(table: Table, parsed: ParsedLayout, modes: NestedLayout) -> ParsedLayout:
    """Indexes one of CUTLASS's layouts of scale factors by the scales, and not by the elements."""
    from layoutsmt.notation.cute.scales import restated  # Its package loads lark.

    scope = (
        table.choice("scope", get_args(Scope), SCOPE_ALIASES) if "scope" in table else parsed.scope
    )
    vector, _ = SCALE_FORMATS[scale_format(table)]
    with table.at("layout"):
        found = restated(modes, vector, has_replicas=scope == "tmem")
    return replace(parsed, nested=None, **found._asdict()) if found else parsed


def _counts_bytes(table: Table, source: object, element: DType) -> bool:
    """Whether the layout of a 4- or 6-bit float is that of its padded form, as CUTLASS's are.

    A pointer to bytes says so. And 6 bits have no other form that the hardware reads.
    """
    has_readers = element.bits == 6 and any(key in table for key in HARDWARE_KEYS)
    return has_readers or bool(_BYTE_POINTER.search(text_of(source) or ""))


def _callers_buffer(table: Table, params: Params, source: Buffer, element: DType | None) -> Buffer:
    for key in ("shape", "swizzle_units"):
        table.require(key, key not in table, "a Buffer says this itself; remove the key")
    if element and element.bits != source.dtype.bits:
        raise table.error("dtype", f"the Buffer holds {source.dtype}, not {element}")
    with table.at("layout"):
        buffer = replace(params.bound(source), given=params.setting.given, parent=source.root)
        buffer = replace(buffer, dtype=element or source.dtype)
        # A `Buffer` indexes a function of another shape row-major, and the IR does not.
        is_reindexed = (
            isinstance(buffer.layout, FunctionLayout) and buffer.layout.shape != buffer.shape
        )
        return buffer.reshape(buffer.shape) if is_reindexed else buffer


def _placed(table: Table, params: Params, buffer: Buffer, address: int | None) -> Buffer:
    align = params.constant(table, "align", 1, _MAX_ALIGN_BYTES) if "align" in table else None
    with table.at("align"):
        old, buffer = buffer, replace(buffer, base=0, align=align)
        # With `after`, `align` rounds a new place, and says nothing of the old one.
        if align and not ("after" in table or "base" in table):
            if (address or 0) % align:
                cause = f"the printed address {address:#x} is not a multiple of {align}"
                raise LayoutError(f"{cause}; remove `align`, or print the tensor's start")
            if isinstance(table.raw("layout"), Buffer):
                cause = f"the Buffer's own base need not be a multiple of {align}; remove `align`"
                misfit = any_of(old.base % align, (old.align or 0) % align)
                params.setting.require_never(misfit, cause)
    if "base" not in table:
        return buffer
    base = params.value(table, "base")
    with table.at("base"):
        cause = f"the base is not a multiple of align = {align}"
        params.setting.require_never(base % (align or 1), cause)
    return replace(buffer, base=base, align=None)
