"""Finds the smallest launch in which some conditions hold."""

from collections.abc import Sequence

from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import at_least
from layoutsmt.poly.terms import Atom, Level, Poly, by_age
from layoutsmt.sim import MAX_ARRAY_BYTES
from layoutsmt.solver.polynomial import PolynomialSolver, Solution


def smallest_launch(
    lifted: Lifted, solver: PolynomialSolver, conditions: Sequence[Poly]
) -> Solution | None:
    """The sizes are least in the order of `[params]`, and then the iterations, for a short replay."""
    launch = lifted.launch
    fits = (at_least(MAX_ARRAY_BYTES, x.size_bytes) for x in launch.arrays.values())
    symbols = frozenset[Atom]().union(*(x.symbols for x in conditions))
    counters = sorted((x for x in symbols if x.level is Level.ITERATION), key=by_age)
    return solver.smallest([*conditions, *lifted.given, *fits], [*launch.sizes.symbols, *counters])
