"""Runs z3 on a script, within a resource limit, and reads back its model."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Literal

import z3

from layoutsmt.expr.tree import Expr, Op
from layoutsmt.solver.model import Model
from layoutsmt.solver.smtlib import Script

Outcome = Model | Literal["unsat", "unknown"]

# Most queries take z3's plain solver less time than the one for their logic takes to set up.
_EASY_STEPS = 20_000
# An interrupt is lost if it comes before the solver has started, so it is repeated.
_INTERRUPT_S = 0.01
# z3 does not count its work on long numbers, so a check also ends at ten times its usual worst.
_STUCK_S = 20.0
_DEFINITION = re.compile(r"\(define-fun (\w+) \(\) \w+\s+(?:\((-) )?(\w+)")
_BOOLEANS = {"false": 0, "true": 1}


class Session:
    """Checks one script in its own z3 context, so no earlier query can change an answer or cost."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._context = z3.Context()
        self._assertions = z3.parse_smt2_string(script.text(), ctx=self._context)
        self._unknowns = {x: name for x, name in script.names.items() if x.op is Op.VARIABLE}
        self._is_easy = True

    def check(
        self, steps: int, timeout_s: float | None, at_most: Sequence[tuple[Expr | int, ...]] = ()
    ) -> Outcome:
        """Spends up to `steps` of z3's resource units. Each pair in `at_most` adds a <= b."""
        lines = [self._script.declaration(x) for x in self._unknowns if at_most]
        lines += [self._script.at_most(a, b) for a, b in at_most]
        limits = z3.parse_smt2_string("\n".join(lines), ctx=self._context) if lines else []
        outcome: Outcome = "unknown"
        if self._is_easy:
            plain = z3.SimpleSolver(ctx=self._context)
            outcome = self._ask(plain, limits, min(steps, _EASY_STEPS), timeout_s)
            self._is_easy = outcome != "unknown"
        if not self._is_easy:
            tuned = z3.SolverFor(self._script.logic, ctx=self._context)
            outcome = self._ask(tuned, limits, steps, timeout_s)
        return outcome

    def _ask(
        self, solver: z3.Solver, limits: Sequence[z3.BoolRef], steps: int, timeout_s: float | None
    ) -> Outcome:
        _limit(solver, steps, timeout_s)
        solver.add(self._assertions, *limits)
        answer = self._interruptibly(solver)
        if answer != z3.sat:
            return "unsat" if answer == z3.unsat else "unknown"
        model = solver.model()
        found = {declared.name(): model[declared] for declared in model.decls()}
        return Model({x: _number(found[n]) for x, n in self._unknowns.items() if n in found})

    def _interruptibly(self, solver: z3.Solver) -> z3.CheckSatResult:
        """Runs the check in another thread, since Python handles Ctrl-C only between calls.

        z3's own handler would turn Ctrl-C into an answer of unknown.
        """
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(solver.check)
            try:
                return answer.result()
            finally:
                while not answer.done():
                    self._context.interrupt()
                    wait([answer], _INTERRUPT_S)


class LinearSolver:
    """Checks many small scripts of linear arithmetic. They share a context, which is slow to make.

    A check is short, so Ctrl-C can wait for its end.
    """

    def __init__(self) -> None:
        self._context = z3.Context()

    def check(
        self, lines: Sequence[str], steps: int, timeout_s: float | None
    ) -> dict[str, int] | Literal["unsat", "unknown"]:
        """Returns each constant's value by its name."""
        # A solver that is used again keeps its tableau, whose numbers can grow for minutes.
        solver = z3.SimpleSolver(ctx=self._context)
        # These cuts are slow on the wide coefficients of addresses, and decide nothing more.
        solver.set("arith.enable_hnf", False)
        solver.from_string("\n".join(lines))
        _limit(solver, steps, min(timeout_s or _STUCK_S, _STUCK_S))
        if (answer := solver.check()) != z3.sat:
            return "unsat" if answer == z3.unsat else "unknown"
        return {
            name: _BOOLEANS[value] if value in _BOOLEANS else int(sign + value)
            for name, sign, value in _DEFINITION.findall(solver.model().sexpr())
        }


def _limit(solver: z3.Solver, steps: int, timeout_s: float | None) -> None:
    solver.set(rlimit=steps, ctrl_c=False)
    if timeout_s is not None:
        solver.set(timeout=min(max(int(timeout_s * 1000), 1), 2**31))


def _number(value: z3.ExprRef) -> int:
    return int(value.as_signed_long() if z3.is_bv(value) else value.as_long())
