"""The questions that operations on layouts put to the solver, which is loaded on the first one."""

from collections.abc import Sequence

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import Expr, Int, all_of, variables
from layoutsmt.solver.model import Model


def example(condition: Int, what: str, order: Sequence[Expr] = ()) -> Model | None:
    """Values that meet the condition, or None if z3 proves that none do. `what` words it."""
    if isinstance(condition, int):
        return Model({}) if condition else None
    from layoutsmt.solver.decide import UndecidedError, find

    try:
        return find(condition, order).model
    except UndecidedError:
        raise LayoutError(f"z3 could not rule out that {what}") from None


def refuse(fault: Int, cause: str, given: Int = 1) -> None:
    """Raises if `fault` can happen where `given` holds, and says for which values."""
    if model := example(all_of(given, fault), cause):
        values = ", ".join(f"{x.name} = {model(x)}" for x in variables(fault)[:4])
        raise LayoutError(f"{cause} (for {values})" if values else cause)
