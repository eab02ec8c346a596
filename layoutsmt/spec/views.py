"""A `[buffer.NAME]` that has `view`: another look at the storage of a buffer."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.notation.expression import Reader
from layoutsmt.notation.views import ViewText
from layoutsmt.prove.subjects import Storage
from layoutsmt.spec.params import Params
from layoutsmt.spec.table import Table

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
