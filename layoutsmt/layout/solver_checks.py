"""Solver checks of the preconditions and results of layout operations. z3 loads on first use."""

from collections.abc import Sequence

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Expr, Int, all_of, variables
from layoutsmt.solver.model import Model


def example(condition: Int, what: str, order: Sequence[Expr] = ()) -> Model | None:
    """Returns values that meet the condition, or None if z3 proves that there are none.

    `what` states the condition in words, for the error that is raised if z3 gives up.
    """
    if isinstance(condition, int):
        return Model({}) if condition else None
    from layoutsmt.solver.decide import UndecidedError, find

    try:
        return find(condition, order).model
    except UndecidedError:
        raise LayoutError(f"z3 could not rule out that {what}") from None


def refuse_if(fault: Int, cause: str, given: Int = 1) -> None:
    """Raises, with a counterexample, if `fault` can happen where `given` holds."""
    if model := example(all_of(given, fault), cause):
        values = ", ".join(f"{x.name} = {model(x)}" for x in variables(fault)[:4])
        raise LayoutError(f"{cause} (for {values})" if values else cause)
