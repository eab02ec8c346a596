"""The symbols of a kernel table, and which of their values give a launch that CUDA accepts."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import require
from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int, Op
from layoutsmt.integers import ceil_div
from layoutsmt.ir.kernel import (
    Described,
    Generated,
    KernelRun,
    Labelled,
    Mapped,
    Span,
    Typed,
    parts,
)
from layoutsmt.ir.spec import Setting
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.poly.arithmetic import all_of, at_least, conjuncts, div, equal, mod, truth, within
from layoutsmt.poly.rewrite import from_expr
from layoutsmt.poly.terms import Poly, total
from layoutsmt.solver.polynomial import Solution

MAX_GRID = (2**31 - 1, 65535, 65535)
_TMA_STRIDE_BYTES = 16

# A condition on the sizes, and what is wrong if it fails.
Limit = tuple[Poly, str]


class Sizes:
    """Converts expressions of the table's symbols. `given` is what it assumes of them."""

    def __init__(self, setting: Setting) -> None:
        self.values = {x: _size(x, setting.given) for x in setting.symbols}
        self.symbols = [x.atom for x in self.values.values() if not x.is_constant]
        self.given = conjuncts([truth(self(setting.given))])

    def __call__(self, x: Int) -> Poly:
        return from_expr(x, self.values)

    def at(self, solution: Solution) -> dict[str, int]:
        return {x.name: solution(value) for x, value in self.values.items()}


def launch_limits(run: KernelRun, sizes: Sizes) -> Iterator[Limit]:
    for axis, extent, most in zip("xyz", map(sizes, run.grid), MAX_GRID, strict=False):
        yield at_least(extent, 1), "the grid has no block"
        yield at_least(most, extent), f"the grid's {axis} is above CUDA's limit of {most}"
    yield whole_clusters([*map(sizes, run.grid)], run.cluster or ())
    if run.shared_bytes is not None:
        yield at_least(sizes(run.shared_bytes), 0), "the size of shared memory is negative"
    for argument in (*run.args, *run.variables.values()):
        yield from (limit for part in parts(argument) for limit in _limits_of(part, sizes))


def whole_clusters(grid: Sequence[Poly], cluster: Sequence[int]) -> Limit:
    tests = (equal(x, 0) for x in map(mod, grid, cluster))
    return all_of(*tests), "the cluster does not divide the grid"


def integer_range(kind: DType) -> tuple[int, int] | None:
    if (stored := numpy_dtype(kind.name)).kind not in "iu":
        return None
    return int(np.iinfo(stored).min), int(np.iinfo(stored).max)


def unlabelled(described: Described) -> Described:
    return unlabelled(described.value) if isinstance(described, Labelled) else described


def _size(symbol: Expr, given: Int) -> Poly:
    """Writes a multiple of 16 as 16 times a symbol, so that alignment folds away."""
    cause = "a kernel's integers have a fixed width, so give this symbol a max"
    require(symbol.range.is_finite, cause, ("params", symbol.name))
    stated = given.args if isinstance(given, Expr) and given.op is Op.ALL else (given,)
    moduli = (x.args[1] for x in tree.nodes(given) if x.op is Op.MOD)
    step = math.lcm(*(x for x in moduli if isinstance(x, int) and tree.eq(symbol % x, 0) in stated))
    lo, hi = ceil_div(int(symbol.range.lo), step), int(symbol.range.hi) // step
    return step * (Poly.symbol(symbol.name, lo, hi) if lo < hi else Poly.of(lo))


def _limits_of(part: Described, sizes: Sizes) -> Iterator[Limit]:
    match part:
        case Generated(dtype=kind, shape=shape, fill=fill):
            yield from ((at_least(sizes(x), 0), "an array's extent is negative") for x in shape)
            if isinstance(fill, Span):
                lo, hi = sizes(fill.lo), sizes(fill.hi)
                yield at_least(hi, lo), "the range of an array's values is empty"
                if limits := integer_range(kind):
                    fits = all_of(within(lo, *limits), within(hi, *limits))
                    yield fits, f"an array's values do not fit {kind}"
        case Typed(kind, Expr() as value) if limits := integer_range(kind):
            yield within(sizes(value), *limits), f"a value does not fit {kind}"
        case Mapped() if geometry := map_geometry(part, sizes):
            extents, strides, bits = geometry
            yield from ((at_least(x, 1), "a tensor map is empty") for x in extents)
            # A dense map's other strides are multiples of its rows'.
            for stride in strides[:-1] if "strides" in part.keywords else strides[-2:-1]:
                is_aligned = equal(mod(stride * bits, 8 * _TMA_STRIDE_BYTES), 0)
                yield is_aligned, "a tensor map's rows are no multiple of 16 bytes apart"
                yield at_least(stride, 0), "a tensor map's stride is negative"


class MapGeometry(NamedTuple):
    """A tensor map's extents and strides, in elements of `bits`."""

    shape: list[Poly]
    strides: list[Poly]
    bits: int

    @property
    def size_bytes(self) -> Poly:
        last = total((x - 1) * y for x, y in zip(self.shape, self.strides, strict=False))
        return div((last + 1) * self.bits + 7, 8)


def map_geometry(mapped: Mapped, sizes: Sizes) -> MapGeometry | None:
    """Returns None for a map of a pointer or a file, whose elements are not described here."""
    if not isinstance(array := unlabelled(mapped.array), Generated):
        return None
    shape = mapped.geometry.get("shape") or array.shape
    dense = [tree.product(shape[at + 1 :]) for at in range(len(shape))]
    strides = mapped.geometry.get("strides") or dense
    return MapGeometry([*map(sizes, shape)], [*map(sizes, strides)], array.dtype.bits)
