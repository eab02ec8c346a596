"""Axes: the named dimensions of hardware that a layout places elements on."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import combinations, pairwise

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.text import quote

# The levels of the thread hierarchy, innermost first.
SCOPES = ("thread", "warp", "warpgroup", "cta", "cluster", "grid")
TMEM_LANES = 128
# A column is 32 bits. `TCol` counts elements, so this is its limit only where there is no dtype.
TMEM_COLUMNS = 512


@dataclass(frozen=True, slots=True)
class Axis:
    """A thread axis numbers each `subscope` within a `scope`. A memory axis has neither.

    `limit` is the number of places on the axis, where the hardware fixes it.
    """

    name: str
    subscope: str | None = None
    scope: str | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise LayoutError(f"an axis needs a name of letters and digits, not {quote(self.name)}")
        link = self.subscope, self.scope
        if link != (None, None) and link not in list(combinations(SCOPES, 2)):
            raise LayoutError(
                f"a thread axis needs a subscope and a wider scope, from {', '.join(SCOPES)}"
            )
        if self.limit is not None and (type(self.limit) is not int or self.limit < 1):
            raise LayoutError(f"an axis's limit is a positive integer, not {quote(self.limit)}")
        if AXES.get(self.name, self) != self:
            raise LayoutError(f"the axis {self.name} is built in; use Axis.get, or another name")

    @staticmethod
    def get(name: str | Axis, declared: Iterable[Axis] = ()) -> Axis:
        """Looks up an axis by name, among the built-in ones and those `declared`."""
        if isinstance(name, Axis):
            return name
        known = AXES | {axis.name: axis for axis in declared}
        if not isinstance(name, str) or name not in known:
            raise unknown_name("axis", str(name), known)
        return known[name]

    def is_thread(self) -> bool:
        return self.scope is not None

    def is_memory(self) -> bool:
        return self.scope is None

    def get_subscope(self) -> str | None:
        return self.subscope

    def get_scope(self) -> str | None:
        return self.scope

    def __rmatmul__(self, amount: Int) -> OnAxis:
        return OnAxis(((self, amount),))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class OnAxis:
    """The value of `4 @ laneid`: a stride or, in a sum such as `1 @ laneid + 2`, an offset."""

    amounts: tuple[tuple[Axis, Int], ...]

    def __add__(self, other: OnAxis | Int) -> OnAxis:
        if not isinstance(other, OnAxis | Int):
            return NotImplemented
        return OnAxis(self.amounts + on_axis(other).amounts)

    __radd__ = __add__

    def __neg__(self) -> OnAxis:
        return OnAxis(tuple((axis, -amount) for axis, amount in self.amounts))


def on_axis(amount: OnAxis | Int) -> OnAxis:
    """Puts a bare number on the memory axis, `m`."""
    return amount if isinstance(amount, OnAxis) else amount @ MEMORY


Point = dict[Axis, Int]

AXES: dict[str, Axis] = {}

MEMORY = Axis("m")

AXES |= {
    axis.name: axis
    for axis in (
        MEMORY,
        Axis("laneid", "thread", "warp", limit=32),
        Axis("tid_in_wg", "thread", "warpgroup", limit=128),
        Axis("tx", "thread", "cta", limit=1024),
        Axis("wid_in_wg", "warp", "warpgroup", limit=4),
        Axis("warpid", "warp", "cta"),
        Axis("wgid", "warpgroup", "cta"),
        *(Axis(name, "cta", "cluster") for name in ("cbx", "cby", "cbz")),
        *(Axis(name, "cta", "grid") for name in ("bx", "by", "bz")),
        Axis("TLane", limit=TMEM_LANES),
        Axis("TCol", limit=TMEM_COLUMNS),
        *(Axis(name) for name in ("P", "F", "Bank")),
    )
}


def row_axis(axes: Collection[Axis]) -> Axis:
    """Returns the axis along which an element's bits lie: `m`, or a row of TMEM or Trainium's."""
    if AXES["TCol"] in axes:
        return AXES["TCol"]
    return AXES["F"] if AXES["F"] in axes and MEMORY not in axes else MEMORY


def summed(amounts: Iterable[tuple[Axis, Int]]) -> Point:
    point: Point = {}
    for axis, amount in amounts:
        point[axis] = point.get(axis, 0) + amount
    return point


def scope_chain(axes: Iterable[Axis]) -> tuple[str, str] | None:
    """Returns the innermost and outermost scope that the thread axes link, if there are any."""
    links = {(a.subscope, a.scope): a for a in axes if a.subscope and a.scope}
    chain = sorted(links, key=lambda link: SCOPES.index(link[0]))
    for inner, outer in pairwise(chain):
        if inner[1] != outer[0]:
            raise LayoutError(
                f"{links[inner]} numbers each {inner[0]} of a {inner[1]}, and {links[outer]} each "
                f"{outer[0]} of a {outer[1]}, so they do not form one chain of scopes"
            )
    return (chain[0][0], chain[-1][1]) if chain else None
