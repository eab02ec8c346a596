"""A `[buffer.NAME]` that has `view`: another look at the storage of a buffer."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.notation.expression import Reader
from layoutsmt.notation.views import ViewText
from layoutsmt.prove.subjects import Origin, Storage
from layoutsmt.spec.params import Params
from layoutsmt.spec.table import Table

_OWN_KEYS = ("view", "overlap", "index_type", "tma", "wgmma")


def parents_first(tables: Mapping[str, Table]) -> list[Table]:
    """The buffers' tables, each view after the buffer that it starts from."""
    parents: dict[str, list[str]] = {name: [] for name in tables}
    for name, table in tables.items():
        if "view" in table:
            with table.at("view"):
                if (parent := ViewText(table.text("view")).root) not in tables:
                    raise unknown_name("buffer", parent, tables)
            parents[name].append(parent)
    try:
        return [tables[name] for name in TopologicalSorter(parents).static_order()]
    except CycleError as error:
        name = error.args[1][0]
        raise tables[name].error("view", f"{name} would be a view of itself") from None


def read_view(table: Table, params: Params, storages: Mapping[str, Storage]) -> Storage:
    """The view, with all that it takes from its parent, and no claim of its own yet."""
    for key in table:
        if key not in _OWN_KEYS:
            raise table.error(key, "a view takes this from its buffer; remove it, or `view`")
    text = table.text("view")
    with table.at("view"):
        view = ViewText(text)
        parent = storages[view.root]
        buffer = view.of(parent.buffer, Reader(params.values), params.axes)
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
        origin=Origin(parent.owner, text),
    )
