"""The decision procedure: finds values that make a condition true, or proves that there are none.

A claim is proved by asking for a counterexample:

>>> from layoutsmt.expr.tree import index, le
>>> lane = index("lane", 32)
>>> find(le(32, lane ^ 5)).model is None
True
>>> find(le(32, 3 * lane)).model(lane)
11

It tries bit-vectors and integers in z3, then a relaxation, then enumeration. Budgets are in z3's
resource units, not seconds, so a verdict is the same on every machine.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from typing import Literal

from layoutsmt.errors import InternalError
from layoutsmt.expr.evaluate import all_points, batch_points, count_points, first_solution
from layoutsmt.expr.tree import Expr, Int, Op, nodes, substitute, truth, variable, variables
from layoutsmt.solver.entries import Reduction
from layoutsmt.solver.model import Model, nearest_zero
from layoutsmt.solver.relax import relaxed
from layoutsmt.solver.smtlib import BITWISE, BitVectorScript, IntegerScript, Script
from layoutsmt.solver.z3_backend import Session

Procedure = Literal["smt", "exhaustive"]

# Each theory gets a short turn before either gets a long one. A million units take about 0.3 s.
QUICK_STEPS = (300_000, 3_000_000)
LAST_STEPS = 40_000_000
# The budget of an exhaustive search, in points times nodes: a few seconds of numpy.
EXHAUSTIVE_WORK = 1 << 30
_CHEAP_WORK = 1 << 22
# Beyond this, multipliers make bit-vectors slower than integers.
_NARROW_BITS = 20
# z3 builds a circuit before it counts steps or looks at the clock, at about 5 KiB an adder.
_MAX_ADDERS = 1 << 16
_NEAR = 15
# Each entry of data costs queries to minimise, and a message shows only a few.
_MAX_SHRUNK_ENTRIES = 4


class UndecidedError(Exception):
    """No method within its budget could answer. The message is the reason."""


@dataclass(frozen=True, slots=True)
class Deadline:
    """A moment on the monotonic clock, or None for no limit."""

    moment: float | None = None

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls(None if seconds is None else time.monotonic() + seconds)

    def has_passed(self) -> bool:
        return self.moment is not None and self.moment <= time.monotonic()

    def remaining_s(self) -> float | None:
        if self.moment is None:
            return None
        if (left := self.moment - time.monotonic()) <= 0:
            raise UndecidedError("the time limit was reached")
        return left


NO_DEADLINE = Deadline()


@dataclass(frozen=True, slots=True)
class Answer:
    """A decision. `model` is None if the condition never holds, and `script` is the query.

    A condition that folds to a constant is labelled `smt` too, though z3 is not called for it.
    """

    model: Model | None
    method: Procedure
    script: Script | None = None


def find(condition: Int, order: Sequence[Expr] = (), deadline: Deadline = NO_DEADLINE) -> Answer:
    """Decides `condition`, or raises `UndecidedError`.

    A model has been replayed without the solver, and is as small as could be found: first in the
    variables of `order`, then in the rest.
    """
    reduction = Reduction(truth(condition))
    answer = _find(reduction, order, deadline)
    return replace(answer, model=_restored(reduction, answer.model))


def _find(reduction: Reduction, order: Sequence[Expr], deadline: Deadline) -> Answer:
    condition, standins = reduction.condition, list(reduction.standins.values())
    if isinstance(condition, int):
        return Answer(Model({}) if condition else None, "smt", BitVectorScript(condition))
    present = dict.fromkeys(variables(condition))
    unknowns = [x for x in dict.fromkeys([*order, *present]) if x in present]
    unknowns.sort(key=set(standins).__contains__)
    work = count_points(unknowns) * len(nodes(condition))
    attempts = _Attempts(condition, deadline)
    outcome = attempts.run(QUICK_STEPS[:1])
    if outcome is None and (script := _relaxed_proof(condition, deadline)):
        return Answer(None, "smt", script)
    outcome = outcome or attempts.run(QUICK_STEPS[1:])
    if outcome is None and work <= EXHAUSTIVE_WORK:
        return Answer(_replayed(condition, _enumerate(condition, unknowns, deadline)), "exhaustive")
    outcome = outcome or attempts.run([LAST_STEPS])
    if outcome is None:
        deadline.remaining_s()
        raise UndecidedError("z3 gave no answer within its budget, and there are too many cases")
    model = outcome if isinstance(outcome, Model) else None
    if _replayed(condition, model) and model:
        if work <= _CHEAP_WORK:
            model = _enumerate(condition, unknowns, NO_DEADLINE)
            if model is None:
                raise InternalError("z3 found a model that enumeration does not")
        else:
            model = _shrink(condition, attempts, model, unknowns, standins[_MAX_SHRUNK_ENTRIES:])
    return Answer(_replayed(condition, model), "smt", attempts.script)


def quick_proof(condition: Int, deadline: Deadline = NO_DEADLINE) -> Script | None:
    """Returns a script that z3 quickly finds unsatisfiable. None means only "not shown"."""
    if isinstance(condition := Reduction(condition).condition, int):
        return None if condition else BitVectorScript(condition)
    attempts = _Attempts(truth(condition), deadline)
    if (outcome := attempts.run(QUICK_STEPS)) is None:
        return _relaxed_proof(condition, deadline)
    return attempts.script if outcome == "unsat" else None


def quick_model(condition: Int, deadline: Deadline = NO_DEADLINE, turns: int = 2) -> Model | None:
    """Returns a model that z3 finds within `turns` quick budgets. None means only "not found"."""
    reduction = Reduction(condition)
    if isinstance(condition := reduction.condition, int):
        return Model({}) if condition else None
    outcome = _Attempts(truth(condition), deadline).run(QUICK_STEPS[:turns])
    return (
        _restored(reduction, _replayed(condition, outcome)) if isinstance(outcome, Model) else None
    )


def rules_out(condition: Int, deadline: Deadline = NO_DEADLINE) -> bool:
    return quick_proof(condition, deadline) is not None


def _relaxed_proof(condition: Int, deadline: Deadline) -> Script | None:
    is_bounded = all(x.range.is_finite for x in variables(condition))
    return None if is_bounded else quick_proof(relaxed(condition), deadline)


class _Attempts:
    """Tries each theory that can express a condition, with growing budgets."""

    def __init__(self, condition: Int, deadline: Deadline) -> None:
        self._scripts = _scripts(condition)
        self._session = cache(Session)
        self.deadline = deadline

    @property
    def script(self) -> Script:
        """Returns the script that z3 answered last."""
        return self._scripts[0]

    def run(
        self, budgets: Sequence[int], at_most: Sequence[tuple[Int, Int]] = ()
    ) -> Model | Literal["unsat"] | None:
        """Returns None if no theory answers. A theory that answers goes first the next time."""
        for steps in budgets:
            for script in self._scripts:
                outcome = self._session(script).check(steps, self.deadline.remaining_s(), at_most)
                if outcome != "unknown":
                    self._scripts.sort(key=lambda other: other is not script)
                    return outcome
        return None


def _scripts(condition: Int) -> list[Script]:
    """Returns the theories that can express the condition in little memory, the likelier first."""
    bits, integers = BitVectorScript(condition), IntegerScript(condition)
    scripts: list[Script] = [bits] if bits.is_possible and bits.adders <= _MAX_ADDERS else []
    scripts += [integers] if integers.is_possible else []
    parts = nodes(condition)
    has_bits = any(x.op in BITWISE or x.op is Op.POW2 for x in parts)
    is_narrow = all(x.range.magnitude < 1 << _NARROW_BITS for x in parts)
    is_linear = not any(x.op in (Op.MUL, Op.FLOORDIV, Op.MOD) for x in parts)
    return scripts if has_bits or (is_narrow and not is_linear) else scripts[::-1]


def _enumerate(condition: Int, unknowns: Sequence[Expr], deadline: Deadline) -> Model | None:
    for points in all_points(unknowns, batch_points(condition)):
        deadline.remaining_s()
        if (values := first_solution(condition, points)) is not None:
            return Model(values)
    return None


def _shrink(
    condition: Int,
    attempts: _Attempts,
    model: Model,
    unknowns: Sequence[Expr],
    spared: Sequence[Expr],
) -> Model:
    """Minimizes a model by bisection. Where z3 gives up, only small values are searched."""
    # The verdict is in, so the time limit ends the search but must not undo it.
    deadline, attempts.deadline = attempts.deadline, NO_DEADLINE
    fixed: list[tuple[Int, Int]] = []
    is_hard = False
    for position, x in enumerate(unknowns):
        if x in spared:
            continue
        low = probe = _least(x)
        while low < model(x) and not deadline.has_passed():
            outcome = None if is_hard else attempts.run(QUICK_STEPS[:1], [*fixed, (x, probe)])
            if outcome is None:
                is_hard = True
                limits = {y: (min(_least(y), model(y)), _near(y, model)) for y in unknowns}
                limits |= {y: (model(y), model(y)) for y in unknowns[:position]}
                outcome = _within(condition, limits | {x: (low, probe)})
            if isinstance(outcome, Model):
                model = outcome
            else:
                low = probe + 1
            # Where there is only one model, probing just below it shows that at once.
            is_first = probe == x.range.lo
            probe = model(x) - 1 if is_first else (low + model(x) - 1) // 2
        fixed += [(x, model(x)), (model(x), x)]
    return model


def _least(x: Expr) -> int:
    return int(x.range.lo) if x.range.lo > -inf else nearest_zero(x)


def _near(x: Expr, model: Model) -> int:
    return int(min(x.range.hi, max(model(x), _least(x) + _NEAR)))


def _within(condition: Int, limits: Mapping[Expr, tuple[int, int]]) -> Model | None:
    """Looks for a model within `limits`, where z3 is faster as the bit-vectors are short."""
    narrow = {x: lo if lo == hi else variable(x.name, lo, hi) for x, (lo, hi) in limits.items()}
    found = quick_model(substitute(condition, narrow), turns=1)
    return found and Model({x: found(value) for x, value in narrow.items()})


def _restored(reduction: Reduction, model: Model | None) -> Model | None:
    if model and reduction.standins:
        return _replayed(reduction.original, reduction.restored(model))
    return model


def _replayed(condition: Int, model: Model | None) -> Model | None:
    if model is not None:
        in_range = all(x.range.lo <= model(x) <= x.range.hi for x in variables(condition))
        if not (in_range and model(condition)):
            raise InternalError("a counterexample does not replay")
    return model
