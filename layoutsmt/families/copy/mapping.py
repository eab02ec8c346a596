"""The index mapping of a copy: where each element is read, and where it is written.

A kernel tiles the mapping's iteration space. That is the output if the inverse map is known, so
that the kernel gathers, and writes the padding along with the rest. Otherwise it is the input, and
the kernel scatters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod

import numpy as np

from layoutsmt.codegen.global_access import GlobalArray, size
from layoutsmt.cuda.plan import OUTPUT
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.expr.evaluate import evaluate
from layoutsmt.expr.printing import to_c
from layoutsmt.expr.tree import (
    Expr,
    Int,
    Op,
    all_of,
    any_of,
    index,
    minimum,
    ne,
    negate,
    nodes,
    substitute,
    truth,
    variable,
)
from layoutsmt.families.copy.problem import Copy
from layoutsmt.hardware.instructions import WIDE_GLOBAL_BYTES
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.index_map.map import IndexMap
from layoutsmt.layout.indexing import Shape, flatten, unflatten
from layoutsmt.solver.decide import rules_out

_SAMPLES = 64


@dataclass(frozen=True, eq=False)
class CopyMapping:
    """For each `point` in `shape`, target[`target_at`] = source[`source_at`], or else padding.

    `read_order` lists the dimensions by falling stride in the source. A mapping that `scatters` has
    its points in the source's order, and in no known order in the target.
    """

    point: tuple[Expr, ...]
    shape: Shape
    source: GlobalArray
    source_at: Shape
    target: GlobalArray
    target_at: Shape
    read_order: tuple[int, ...]
    is_padding: Int = 0
    scatters: bool = False

    @cached_property
    def extents(self) -> tuple[int, ...]:
        sizes = self.source.sizes
        return tuple(sizes[x] if isinstance(x, Expr) else x for x in self.shape)

    @property
    def has_fixed_sizes(self) -> bool:
        return not self.source.sizes

    @cached_property
    def store_elements(self) -> int:
        """The elements in the widest vectorized store, on any architecture."""
        return 1 if self.scatters else self._widest(len(self.point) - 1)

    @cached_property
    def load_elements(self) -> dict[int, int]:
        """The widest vectorized load along the last dimension, and along the source's fastest."""
        return {dim: self._load_elements(dim) for dim in (len(self.point) - 1, self.read_order[-1])}

    def at(self, point: Sequence[Int], formulas: Sequence[Int]) -> Shape:
        """Evaluates the formulas at another point, which in a partial tile may be out of bounds."""
        if any(isinstance(divisor, Expr) for _, divisor in _divisions(formulas)):
            # Out of bounds, a dividend might be negative or a divisor 0.
            point = [minimum(x, extent - 1) for x, extent in zip(point, self.shape, strict=True)]
        values = dict(zip(self.point, point, strict=True))
        return tuple(substitute(x, values) for x in formulas)

    def _widest(self, dim: int) -> int:
        extent = self.extents[dim]
        return min(extent & -extent, 8 * WIDE_GLOBAL_BYTES // self.source.dtype.bits)

    def _load_elements(self, dim: int) -> int:
        count = self._widest(dim)
        if not self.has_fixed_sizes:
            return count if dim == self.read_order[-1] else 1
        while count > 1 and not self._is_vector(dim, count):
            count //= 2
        return count

    def _is_vector(self, dim: int, count: int) -> bool:
        """Proves that each run of `count` points is all padding, or one aligned vector of x."""
        start = count * index("run", self.extents[dim] // count)
        step = variable("step", 1, count - 1)
        formulas = flatten(self.source_at, self.source.shape), truth(self.is_padding)
        (first, is_padding), (other, is_other_padding) = (
            [substitute(x, {self.point[dim]: at}) for x in formulas] for at in (start, start + step)
        )
        is_apart = any_of(ne(first % count, 0), ne(other - first, step))
        is_broken = all_of(negate(is_padding), is_apart)
        return rules_out(any_of(ne(is_padding, is_other_padding), is_broken))


def mapping_of(problem: Copy) -> CopyMapping:
    if not isinstance(problem.order, IndexMap):
        return permuted(*_merged(problem.shape, problem.order), problem.dtype)
    try:
        return _gathered(problem.order, problem.dtype)
    # No formula for the inverse was found, or none that z3 can settle or C can compute.
    except (LayoutError, InternalError):
        return _scattered(problem.order, problem.dtype)


def permuted(extents: Sequence[int], axes: Sequence[int], dtype: DType) -> CopyMapping:
    """Returns the mapping of a permutation, whose output extents are kernel arguments."""
    dims = range(len(axes))
    point, shape = tuple(variable(f"at{d}", 0) for d in dims), tuple(size(f"n{d}") for d in dims)
    sizes = {x: extents[axis] for x, axis in zip(shape, axes, strict=True)}
    order = tuple(map(axes.index, dims))
    source = GlobalArray("x", tuple(shape[d] for d in order), dtype, sizes)
    target = GlobalArray(OUTPUT, shape, dtype, sizes)
    return CopyMapping(point, shape, source, tuple(point[d] for d in order), target, point, order)


def _merged(extents: Sequence[int], axes: Sequence[int]) -> tuple[list[int], list[int]]:
    """Coalesces a permutation: drops extents of 1, and joins axes that stay adjacent."""
    kept = [axis for axis in axes if extents[axis] > 1] or [0]
    follows = {later: earlier for earlier, later in pairwise(sorted(kept))}
    runs: list[list[int]] = []
    for axis in kept:
        if runs and follows.get(axis) == runs[-1][-1]:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    stored = sorted(runs)
    return [prod(extents[axis] for axis in run) for run in stored], list(map(stored.index, runs))


def _gathered(index_map: IndexMap, dtype: DType) -> CopyMapping:
    out_shape = index_map.constant_shape()
    place = _point(out_shape)
    inverse = index_map.inverse(*place) or ()
    digits = [_digits(x, extent, inverse) for x, extent in zip(place, out_shape, strict=True)]
    shape = tuple(extent for each in digits for extent in each) or (1,)
    point = _point(shape)
    unused = iter(point)
    values = {
        x: flatten([next(unused) for _ in own], own) for x, own in zip(place, digits, strict=True)
    }
    offset = substitute(flatten(inverse, index_map.input_shape), values)
    is_padding = substitute(index_map.is_padding(*place), values)
    to_c(offset + is_padding)
    # Flat, so that a vector may run on from one row of x into the next.
    source = GlobalArray("x", (prod(index_map.input_shape),), dtype)
    target = GlobalArray(OUTPUT, shape, dtype)
    mapping = CopyMapping(point, shape, source, (offset,), target, point, (), is_padding)
    return replace(mapping, read_order=_read_order(mapping, index_map))


def _scattered(index_map: IndexMap, dtype: DType) -> CopyMapping:
    shape = index_map.input_shape
    point, order = _point(shape), tuple(range(len(shape)))
    source, target = GlobalArray("x", shape, dtype), GlobalArray(OUTPUT, index_map.shape, dtype)
    return CopyMapping(point, shape, source, point, target, index_map(*point), order, scatters=True)


def _point(shape: Sequence[Int]) -> tuple[Expr, ...]:
    return tuple(index(f"at{dim}", extent) for dim, extent in enumerate(shape))


def _divisions(formulas: Sequence[Int]) -> list[tuple[Int, ...]]:
    return [x.args for x in nodes(*formulas) if x.op in (Op.FLOORDIV, Op.MOD)]


def _digits(coordinate: Expr, extent: int, formulas: Sequence[Int]) -> list[int]:
    """Splits a dimension where the formulas divide it, which exposes a flattened transpose."""
    divisors = {divisor for x, divisor in _divisions(formulas) if x is coordinate}
    cuts = [extent]
    for divisor in sorted((x for x in divisors if isinstance(x, int)), reverse=True):
        if cuts[-1] % divisor == 0:
            cuts.append(divisor)
    return [high // low for high, low in pairwise([*cuts, 1]) if high > low]


def _read_order(mapping: CopyMapping, index_map: IndexMap) -> tuple[int, ...]:
    """Sorts the dimensions by their median stride in a sample. Only speed depends on the order."""
    rng, dims = np.random.default_rng(0), range(len(mapping.point))
    extents = [x for x in index_map.input_shape if isinstance(x, int)]
    at = _point(extents)
    inputs = {x: rng.integers(extent, size=_SAMPLES) for x, extent in zip(at, extents, strict=True)}
    points = evaluate(unflatten(flatten(index_map(*at), index_map.shape), mapping.shape), inputs)

    own = dict(zip(mapping.point, points, strict=True))
    (offsets,) = evaluate(mapping.source_at, own)

    def stride(dim: int) -> float:
        beside = np.minimum(points[dim] ^ 1, mapping.extents[dim] - 1)
        moved = own | {mapping.point[dim]: beside}
        others, is_padding = evaluate([*mapping.source_at, mapping.is_padding], moved)
        gaps = np.abs(others - offsets)[(is_padding == 0) & (beside != points[dim])]
        return float(np.median(gaps)) if gaps.size else np.inf

    return tuple(sorted(dims, key=lambda dim: -stride(dim)))
