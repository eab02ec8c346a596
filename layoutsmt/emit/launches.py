"""Lifts a kernel twice: for the launch that was given, and for any other integer arguments.

A new layout must reach every access in the source, also one that these arguments never run.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from layoutsmt.errors import KeyedError
from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int
from layoutsmt.ir.kernel import (
    Described,
    Generated,
    KernelRun,
    Labelled,
    PointerTo,
    Span,
    Struct,
    Typed,
)
from layoutsmt.ir.spec import Setting
from layoutsmt.layout.dtype import dtype
from layoutsmt.lift.kernel import Access
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.sizes import Sizes, launch_limits
from layoutsmt.lift.walk import Lifted, lift
from layoutsmt.poly.arithmetic import conjuncts, within
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import Atom, Poly
from layoutsmt.solver.polynomial import PolynomialSolver
from layoutsmt.tracing.contents import mapped_file
from layoutsmt.tracing.launch import Finished

# How far another argument may be from 0. It is small, so that few products can wrap.
_MAX_OTHER_VALUE = 1 << 12


def smallest_run(run: KernelRun, setting: Setting) -> KernelRun:
    """Returns the launch to trace, which shows how the kernel is compiled."""
    sizes = Sizes(setting)
    given = [*sizes.given, *(x for x, _ in launch_limits(run, sizes))]
    if not run.symbols:
        return run
    if (found := PolynomialSolver().smallest(given, sizes.symbols)) is None:
        raise KeyedError(("kernel", run.name), "no sizes were found for which there is a launch")
    return run.at(lambda x: found(sizes(x)))


def lift_run(
    run: KernelRun, setting: Setting, sample: Finished, folder: Path, solver: PolynomialSolver
) -> Lifted:
    sizes = Sizes(setting)
    launch = SymbolicLaunch(run, sizes, sample, folder)
    limits = (x for x, _ in (*launch_limits(run, sizes), *launch.limits))
    return lift(launch, conjuncts([*sizes.given, *limits]), solver)


def with_any_data(run: KernelRun, folder: Path) -> KernelRun:
    """Keeps only the ranges of arrays, since with zeros `table[index[t]]` looks like `table[0]`."""

    def general(x: Described) -> Described:
        if isinstance(x, Path) and (saved := mapped_file(folder / x)).dtype.kind in "iu":
            return Generated(dtype(saved.dtype.name), saved.shape)
        if isinstance(x, Generated) and (x.entries or not isinstance(x.fill, range | Span)):
            return Generated(x.dtype, x.shape)
        return x

    return _with_arguments(run, general)


class OtherLaunches:
    """The kernel with each integer argument, and each extent of its grid, as a symbol."""

    def __init__(self, run: KernelRun, setting: Setting, sample: Finished, folder: Path) -> None:
        self._solver, self._run = PolynomialSolver(), run
        self._traced: dict[Expr, int] = {}
        self._least = setting.sample()
        grid = tuple(self._freed(x, 1) for x in run.grid)
        free = _with_arguments(replace(run, grid=grid), self._freed_argument)
        setting = replace(setting, symbols=(*setting.symbols, *self._traced))
        self.lifted = lift_run(free, setting, sample, folder, self._solver)
        sizes = self.lifted.launch.sizes
        values = {**{x: self._least(x) for x in setting.symbols}, **self._traced}
        pairs = ((sizes.values[x], value) for x, value in values.items())
        self._given = {x: value // p.step for p, value in pairs for x in p.atoms()}
        self._tried: list[Mapping[Atom, int]] = []

    def nearest(self, access: Access) -> tuple[Access, bool] | None:
        """Fixes the arguments, at values that run the access and differ in few places.

        Also says whether a value that was changed sets the distance between lanes, as a pitch does.
        """
        last = access.array.size_bytes - access.size_bytes
        conditions = [*access.guard, within(access.offset, 0, last)]
        candidates = (x for x in self._candidates(conditions) if self._solver.solve(conditions, x))
        if (values := next(candidates, None)) is None:
            return None
        at = Substitution(values)
        fixed = replace(access, guard=tuple(at.conditions(access.guard)), offset=at(access.offset))
        threads = frozenset(self.lifted.launch.thread_bits)
        by_lane = access.offset.where(lambda m: any(x.symbols & threads for x in m))
        is_pitched = any(values[x] != self._given[x] for x in by_lane.symbols & values.keys())
        return self.lifted.settled(fixed), is_pitched

    def _candidates(self, conditions: list[Poly]) -> Iterator[Mapping[Atom, int]]:
        # Unrolled copies get the same values, so that they can be rolled up again.
        yield from self._tried
        if not self._solver.solve(conditions, kept := dict[Atom, int]()):
            return
        for x, value in self._given.items():
            is_unused = not any(x in each.symbols for each in conditions)
            if is_unused or self._solver.solve(conditions, {**kept, x: value}):
                kept[x] = value
        changed = [x for x in self._given if x not in kept]
        if found := self._solver.smallest(Substitution(kept).conditions(conditions), changed):
            self._tried.append({**kept, **{x: found(x.poly) for x in changed}})
            yield self._tried[-1]

    def _freed_argument(self, x: Described) -> Described:
        if isinstance(x, Typed) and x.dtype.name[0] in "iu" and not isinstance(x.value, float):
            return Typed(x.dtype, self._freed(x.value, 0))
        return self._freed(x, 0) if isinstance(x, int | Expr) else x

    def _freed(self, x: Int, least: int) -> Expr:
        value, name = self._least(x), f"argument {len(self._traced)}"
        symbol = tree.variable(name, min(value, least), max(2 * value, _MAX_OTHER_VALUE))
        self._traced[symbol] = value
        return symbol


def _with_arguments(run: KernelRun, change: Callable[[Described], Described]) -> KernelRun:
    def changed(x: Described) -> Described:
        match x:
            case Struct(fields):
                return Struct(tuple(map(changed, fields)))
            case Labelled(label, inner):
                return Labelled(label, changed(inner))
            case PointerTo(target) if not isinstance(target, str):
                return replace(x, target=changed(target))
        return change(x)

    variables = {name: changed(x) for name, x in run.variables.items()}
    return replace(run, args=tuple(map(changed, run.args)), variables=variables)
