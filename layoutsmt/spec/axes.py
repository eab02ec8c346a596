"""`[axis.NAME]`: axes of the user's own, for layouts to place elements on."""

from layoutsmt.errors import LayoutError, quote
from layoutsmt.layout.axis import AXES, SCOPES, Axis
from layoutsmt.spec.params import Params
from layoutsmt.spec.table import Table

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
