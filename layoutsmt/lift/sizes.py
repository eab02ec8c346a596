"""The symbols of a kernel table, and which of their values give a launch that CUDA accepts."""

import math
from collections.abc import Iterator

import numpy as np

from layoutsmt.errors import KeyedError
from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int, Op
from layoutsmt.ir.kernel import (
    Described,
    Generated,
    KernelRun,
    Labelled,
    Mapped,
    PointerTo,
    Span,
    Struct,
    Typed,
)
from layoutsmt.ir.spec import Setting
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.poly.arithmetic import at_least, conjuncts, equal, mod, within
from layoutsmt.poly.rewrite import from_expr
from layoutsmt.poly.terms import Poly
from layoutsmt.solver.polynomial import Solution

MAX_GRID = (2**31 - 1, 65535, 65535)
_TMA_STRIDE_BYTES = 16


class Sizes:
    """The symbols of a kernel table, and what is `given` about them."""

    def __init__(self, setting: Setting) -> None:
        self.values = {x: _size(x, setting.given) for x in setting.symbols}
        self.symbols = [x.atom for x in self.values.values() if not x.is_constant]
        self.given = conjuncts([1 - equal(self(setting.given), 0)])

    def __call__(self, x: Int) -> Poly:
        return from_expr(x, self.values)

    def at(self, solution: Solution) -> dict[str, int]:
        return {x.name: solution(value) for x, value in self.values.items()}


def _size(symbol: Expr, given: Int) -> Poly:
    """Writes a multiple of 16 as 16 times a symbol, so that alignment folds away."""
    if not symbol.range.is_finite:
        cause = "a kernel's integers have a fixed width, so give this symbol a max"
        raise KeyedError(("params", symbol.name), cause)
    stated = given.args if isinstance(given, Expr) and given.op is Op.ALL else (given,)
    moduli = (x.args[1] for x in tree.nodes(given) if x.op is Op.MOD)
    fixed = (x for x in moduli if isinstance(x, int) and tree.eq(symbol % x, 0) in stated)
    step = math.lcm(*fixed)
    lo, hi = -(-int(symbol.range.lo) // step), int(symbol.range.hi) // step
    return step * (Poly.symbol(symbol.name, lo, hi) if lo < hi else Poly.of(lo))


def launch_limits(run: KernelRun, sizes: Sizes) -> Iterator[tuple[Poly, str]]:
    """Yields what the sizes must meet for there to be a launch, each with what is wrong if not."""
    for axis, extent, most in zip("xyz", map(sizes, run.grid), MAX_GRID, strict=False):
        yield at_least(extent, 1), "the grid has no block"
        yield at_least(most, extent), f"the grid's {axis} is above CUDA's limit of {most}"
    if run.shared_bytes is not None:
        yield at_least(sizes(run.shared_bytes), 0), "the size of shared memory is negative"
    for described in (*run.args, *run.variables.values()):
        yield from _argument_limits(described, sizes)


def _argument_limits(described: Described, sizes: Sizes) -> Iterator[tuple[Poly, str]]:
    match described:
        case Generated(dtype=kind, shape=shape, fill=fill):
            yield from ((at_least(sizes(x), 0), "an array's extent is negative") for x in shape)
            if isinstance(fill, Span):
                lo, hi = sizes(fill.lo), sizes(fill.hi)
                yield at_least(hi, lo), "the range of an array's values is empty"
                if (stored := numpy_dtype(kind.name)).kind in "iu":
                    limits = np.iinfo(stored)
                    fits = within(lo, int(limits.min), hi), at_least(int(limits.max), hi)
                    yield from ((x, f"an array's values do not fit {kind}") for x in fits)
        case Typed(kind, Expr() as value) if (stored := numpy_dtype(kind.name)).kind in "iu":
            limits = np.iinfo(stored)
            yield within(sizes(value), int(limits.min), int(limits.max)), f"a value is no {kind}"
        case Mapped(array, keywords=keywords):
            while isinstance(array, Labelled):
                array = array.value
            if isinstance(array, Generated) and "shape" not in keywords:
                *outer, columns = map(sizes, array.shape)
                yield from ((at_least(x, 1), "a tensor map is empty") for x in (*outer, columns))
                is_whole = equal(mod(columns * (array.dtype.bits // 8), _TMA_STRIDE_BYTES), 0)
                if outer and "strides" not in keywords:
                    yield is_whole, "a tensor map's rows are not a multiple of 16 bytes apart"
            yield from _argument_limits(array, sizes)
        case Struct(fields):
            yield from (limit for x in fields for limit in _argument_limits(x, sizes))
        case Labelled(_, inner) | PointerTo(inner) if not isinstance(inner, str):
            yield from _argument_limits(inner, sizes)
