"""`[buffer.NAME]` and `[equal.NAME]`.

A `[buffer.NAME]` that has `view`: another look at the storage of a buffer.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import get_args

from layoutsmt.claims.buffer.overflow import INDEX_RANGES
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Expr, Int, lt, negate, same, substitute, variables, within
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.pools import pooled, with_neighbours
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware import hopper
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.tmem import TCOL
from layoutsmt.ir.subjects import Equal, Storage, Tma, Wgmma
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import SCOPE_ALIASES, Buffer, Scope
from layoutsmt.layout.dtype import dtype
from layoutsmt.layout.function import Arithmetic, FunctionLayout
from layoutsmt.layout.indexing import Shape, any_index, tuple_text
from layoutsmt.notation.lambdas import ViewText
from layoutsmt.notation.parse import SWIZZLE_UNITS
from layoutsmt.notation.preprocess import named_unknowns, without_comments
from layoutsmt.notation.python_expr import Reader
from layoutsmt.text import quote

_OWN_KEYS = ("view", "overlap", "index_type", "tma", "wgmma")


def parents_first(tables: Mapping[str, Table]) -> list[Table]:
    """The buffers' tables, each after any that its `view` or `after` names."""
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


def read_view(table: Table, params: Params, storages: Mapping[str, Storage]) -> Storage:
    """The view, with all that it takes from its parent, and no claim of its own yet."""
    for key in table:
        if key not in _OWN_KEYS:
            raise table.error(key, "a view takes this from its buffer; remove it, or `view`")
    with table.at("view"):
        view = ViewText(table.text("view"))
        parent = storages[view.root]
        buffer = view.of(parent.buffer, Reader(params.names), params.axes)
        if not buffer.shape:
            raise LayoutError("the view has no dimension left; keep one of extent 1")
    capacity = parent.capacity
    if capacity is not None:
        capacity = capacity * parent.buffer.dtype.bits // buffer.dtype.bits
    return replace(
        parent,
        name=table.path[-1],
        buffer=buffer,
        capacity=capacity,
        view_of=parent.owner,
    )


BUFFER_KEYS = (
    *("layout", "dtype", "shape", "scope", "base", "align", "capacity", "swizzle_units"),
    *("overlap", "index_type", "tma", "wgmma", "elem_offset", "view"),
    *("pool", "after", "aliases"),
)
EQUAL_KEYS = ("a", "b")

_UNITS = {"element": "elements", "byte": "bytes"}
_INDEX_TYPES = {"int": "i32", "int32": "i32", "uint32": "u32", "int64": "i64", "uint64": "u64"}


def read_storages(tables: Iterable[Table], params: Params, arch: Arch) -> dict[str, Storage]:
    named = {table.path[-1]: table for table in tables}
    _require_unknowns_apart(named.values(), params)
    storages: dict[str, Storage] = {}
    for table in parents_first(named):
        with table.at():
            if "view" in table:
                storage = read_view(table, params, storages)
            else:
                storage = pooled(_allocation(table, params, arch), table, storages)
            storages[storage.name] = _with_claims(storage, table, params, arch)
    return with_neighbours({name: storages[name] for name in named}, named)


def _with_claims(storage: Storage, table: Table, params: Params, arch: Arch) -> Storage:
    index_type = storage.index_type
    if "index_type" in table:
        index_type = table.choice("index_type", list(INDEX_RANGES), _INDEX_TYPES)
    return replace(
        storage,
        overlap=table.flag("overlap", default=storage.overlap),
        index_type=index_type,
        tma=_tma(table, storage.buffer, params, arch) if "tma" in table else None,
        wgmma=_wgmma(table, storage.buffer, params, arch) if "wgmma" in table else None,
    )


def read_equal(table: Table, params: Params, storages: Mapping[str, Storage]) -> Equal:
    a, b = (storage_at(table, key, storages) for key in EQUAL_KEYS)
    with table.at():
        require_one_shape(a, b, params)
    return Equal(table.path[-1], a, b)


def storage_at(table: Table, key: str, storages: Mapping[str, Storage]) -> Storage:
    name = table.text(key)
    with table.at(key):
        if not (storage := storages.get(name) or storages.get(name.strip())):
            raise unknown_name("buffer", name, storages)
    return storage


def memory_at(table: Table, key: str, storages: Mapping[str, Storage]) -> Storage:
    storage = storage_at(table, key, storages)
    if not storage.buffer.is_addressable:
        raise table.error(key, "this needs a shared or global buffer with no axis but m")
    return storage


def require_one_shape(a: Storage, b: Storage, params: Params) -> None:
    first, second = a.buffer.shape, b.buffer.shape
    shapes = " and ".join(tuple_text(shape)[:80] for shape in (first, second))
    differ = negate(same(first, second)) if len(first) == len(second) else 1
    params.require_never(differ, f"the two buffers need one shape, but have {shapes}")


def layout_with_unknowns(table: Table) -> tuple[str, dict[str, int]]:
    """The layout's text with a name for each `?`, and what each is a multiple of."""
    with table.at("layout"):
        return named_unknowns(without_comments(table.layout_text("layout")), table.path[-1])


def _require_unknowns_apart(tables: Iterable[Table], params: Params) -> None:
    """Two run-time values are unrelated, but `a-b` and `a_b` each name their first `a_b_1`."""
    owners = {name: f"let.{name}" for name in params.lets}
    for table in (table for table in tables if "layout" in table):
        for name in layout_with_unknowns(table)[1]:
            if name in owners:
                cause = f"a ? here is named {name}, but {owners[name]} has that name; rename one"
                raise table.error("layout", cause)
            owners[name] = f"a ? of buffer.{table.path[-1]}"


def _allocation(table: Table, params: Params, arch: Arch) -> Storage:
    """A key overrides what a printed tensor says, but `dtype` and `align` must be true of it."""
    text, _ = layout_with_unknowns(table)
    with table.at("dtype"):
        element = dtype(table.text("dtype")) if "dtype" in table else None
    shape = params.shape(table, "shape") if "shape" in table else None
    inherited = None
    if isinstance(function := table.raw("layout"), FunctionLayout):
        with table.at("layout"):
            shape, inherited = _beyond_its_text(function, shape, params)
    units = (
        table.choice("swizzle_units", SWIZZLE_UNITS, _UNITS) if "swizzle_units" in table else None
    )
    with table.at("layout"):
        try:
            reading = params.layout(text, shape, element.bits if element else None, units)
        except LayoutError:
            table.raw("dtype")  # If that is missing, it is the likelier cause.
            raise
    element = element or reading.dtype or dtype(table.text("dtype"))
    if reading.dtype and reading.dtype.bits != element.bits:
        raise table.error("dtype", f"the layout's text says {reading.dtype}, not {element}")
    if reading.atom:
        with table.at("layout"):
            reading.atom.require(arch, element.name)
    scope = table.choice("scope", get_args(Scope), SCOPE_ALIASES) if "scope" in table else None
    is_placed = any(key in table for key in ("base", "align", "after"))
    base, align = _placement(table, params) if is_placed else (reading.base or 0, reading.align)
    # With `after`, `align` rounds a new place, and says nothing of the printed one.
    if align and "after" not in table and (reading.address or 0) % align:
        cause = f"the printed address {reading.address:#x} is not a multiple of {align}"
        raise table.error("align", f"{cause}; remove `align`, or print the tensor's start")
    buffer = Buffer(
        reading.shape,
        element,
        reading.layout,
        elem_offset=params.value(table, "elem_offset") if "elem_offset" in table else 0,
        scope=scope or reading.scope,
        base=base,
        align=align,
        swizzles_address=reading.swizzles_address,
        given=params.given,
        inherited=inherited or reading.inherited,
    )
    capacity = params.value(table, "capacity") if "capacity" in table else None
    memory = {axis for axis in buffer.axes if axis.is_memory()}
    if capacity is not None and memory and memory.isdisjoint({MEMORY, TCOL}):
        raise table.error("capacity", "the layout has no offsets for a capacity: none on m or TCol")
    address = None if is_placed else reading.address
    return Storage(table.path[-1], buffer, capacity, printed_address=address)


def _beyond_its_text(
    function: FunctionLayout, shape: Shape | None, params: Params
) -> tuple[Shape, Arithmetic | None]:
    """An object's shape and steps. Its text holds only in that shape and its symbols' ranges."""
    steps = [x for step in function.steps for x in (step.value, step.guard)]
    used = variables(*function.shape, *dict(function.location).values(), *steps)
    values: dict[Expr, Int] = {}
    for x in (x for x in used if x not in function.coordinates):
        if x.name not in params.values:
            raise unknown_name("name", x.name, params.values)
        values[x] = params.values[x.name]
        cause = f"the function was made for {x.name} from {x.range.lo} to {x.range.hi}"
        params.require_never(negate(within(values[x], x.range)), cause)
    own = tuple(substitute(extent, values) for extent in function.shape)
    if shape is not None:
        differ = negate(same(shape, own)) if len(shape) == len(own) else 1
        params.require_never(differ, f"the function was made for the shape {tuple_text(own)}")
    at = any_index("at", own)[0]
    values |= dict(zip(function.coordinates, at, strict=True))
    return own, Arithmetic.of(own, at, (step.substituted(values) for step in function.steps))


def _placement(table: Table, params: Params) -> tuple[Int, int | None]:
    align = params.constant(table, "align", 1, 1 << 40) if "align" in table else None
    if align and align.bit_count() != 1:
        raise table.error("align", f"an alignment is a power of two, not {align}")
    if "base" not in table:
        return 0, align
    base = params.value(table, "base")
    with table.at("base"):
        params.require_never(lt(base, 0), "the base can be negative")
        params.require_never(base % (align or 1), f"the base is not a multiple of align = {align}")
    return base, None


def _tma(parent: Table, buffer: Buffer, params: Params, arch: Arch) -> Tma:
    table = parent.table("tma", ("box", "swizzle"))
    with table.at():
        arch.require("TMA", since=90)
        _require_plain_shared(buffer)
    box = params.shape(table, "box")
    extents = tuple(extent for extent in box if isinstance(extent, int))
    if not len(extents) == len(box) == len(buffer.shape):
        cause = f"give one constant extent for each of the {len(buffer.shape)} dimensions"
        raise table.error("box", f"{cause}; use 1 for a dimension that counts stages")
    return Tma(extents, _swizzle_mode(table, params))


def _wgmma(parent: Table, buffer: Buffer, params: Params, arch: Arch) -> Wgmma:
    table = parent.table("wgmma", ("major", "swizzle", "lbo", "sbo"))
    is_k_major = table.choice("major", ("k", "mn"), {"m": "mn", "n": "mn"}) == "k"
    dtypes = hopper.WGMMA_DTYPES if is_k_major else hopper.WGMMA_MN_MAJOR_DTYPES
    with table.at():
        arch.require("wgmma", since=90, until=90)
        _require_plain_shared(buffer)
        if len(buffer.shape) < 2:
            raise LayoutError("a wgmma operand has the shape (M or N, K), after any stages")
        if buffer.dtype.name not in dtypes:
            raise LayoutError(
                f"with this major, wgmma takes {', '.join(dtypes)}, not {buffer.dtype}"
            )
    lbo, sbo = (params.constant(table, key) if key in table else None for key in ("lbo", "sbo"))
    return Wgmma("K" if is_k_major else "MN", _swizzle_mode(table, params), lbo, sbo)


def _swizzle_mode(table: Table, params: Params) -> int:
    written = table.text("swizzle").strip().lower() if isinstance(table.raw("swizzle"), str) else ""
    spelt = {f"{mode}b": mode for mode in hopper.SWIZZLE_MODES_BYTES} | {"none": 0}
    mode = spelt[written] if written in spelt else params.constant(table, "swizzle")
    if mode not in hopper.SWIZZLE_MODES_BYTES:
        raise table.error("swizzle", f"the modes are 0, 32, 64 and 128 bytes, not {quote(mode)}")
    return mode


def _require_plain_shared(buffer: Buffer) -> None:
    if buffer.scope != "shared" or not buffer.is_addressable or buffer.copies:
        raise LayoutError("this needs a shared buffer, with no replica and no axis but m")
