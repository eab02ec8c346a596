"""Walks a kernel's flow graph once, in reverse postorder, merging states where paths join."""

import heapq
from dataclasses import dataclass, replace
from functools import partial

from layoutsmt.lift.collectives import has_other_order
from layoutsmt.lift.execute import execute
from layoutsmt.lift.integers import number
from layoutsmt.lift.kernel import (
    NOWHERE,
    Access,
    Array,
    Count,
    Goal,
    Mode,
    Records,
    Site,
    UnliftableError,
)
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.loops import Exits, Outcome, lift_loop
from layoutsmt.lift.pointers import bound
from layoutsmt.lift.program import Program
from layoutsmt.lift.state import State, merged
from layoutsmt.lift.step import Context, Step
from layoutsmt.lift.unknowns import Unknowns
from layoutsmt.lift.wraps import Unwrapper
from layoutsmt.poly.arithmetic import any_of, conjuncts, equal
from layoutsmt.poly.terms import FALSE, TRUE, Kind, Poly, atoms_below
from layoutsmt.ptx.debug_info import own_frames
from layoutsmt.ptx.inline import read_call
from layoutsmt.ptx.syntax import Label, LabelTable, PtxFunction
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver

# Our own limits. Each level of loops multiplies the runs of its body.
_MAX_STEPS = 600_000
_MAX_LOOP_DEPTH = 12


@dataclass(frozen=True, slots=True)
class Lifted:
    """A kernel's accesses, barriers and ways through, for every launch that is `given`."""

    launch: SymbolicLaunch
    program: Program
    given: tuple[Poly, ...]
    records: Records
    unknowns: Unknowns
    unwrapper: Unwrapper
    solver: PolynomialSolver
    has_other_order: bool

    def place(self, site: Site) -> str:
        """Names the user's own line, rather than that of a library which it calls."""
        own = own_frames(self.launch.kernel.locations.stack(site.line))
        return str(own[0]) if own else f"PTX line {site.line}"

    def may_reach(self, site: Site) -> bool:
        return self.solver.decide(self.unwrapper.path(site.guard), THOROUGH) != "unsat"

    def trusts_data(self) -> bool:
        """Says whether some access rests on what an array holds, or is to an unknown array."""
        accesses = self.records.accesses
        parts = (part for x in accesses for part in (x.offset, *x.guard))
        names = {x.name for x in self.launch.arrays.by_origin.values()}
        calls = (x.constant for x in atoms_below(parts) if x.kind is Kind.CALL)
        return any(x.name in names for x in calls) or any(x.array is NOWHERE for x in accesses)

    def settled(self, access: Access) -> Access:
        """Returns the access without the wraps that its guard rules out."""
        guard, value = self.unwrapper.path(access.guard), self.unwrapper.value
        offset, size_bytes = value(guard, access.offset), value(guard, access.size_bytes)
        offset = self.unwrapper.inside(guard, offset, access.array.size_bytes)
        return replace(access, guard=guard, offset=offset, size_bytes=size_bytes)


def lift(launch: SymbolicLaunch, given: list[Poly], solver: PolynomialSolver) -> Lifted:
    """Raises `UnliftableError` if the flow graph is beyond it. Single statements become gaps."""
    program, unknowns, unwrapper = Program(launch.kernel), Unknowns(launch), Unwrapper(solver)
    path, is_flagged = (
        tuple(conjuncts([*given, *launch.exists, *launch.fits()])),
        has_other_order(launch.kernel),
    )
    context = Context(launch, program, unknowns, solver, unwrapper, is_flagged, path)
    # A load is a function of its address only if nothing writes its array. A quick walk finds
    # which are written, and the real one is repeated if it finds more.
    context.is_guessing = True
    while True:
        context.records = Records()
        _Walk(context).region(None, State(dict.fromkeys(Count, FALSE), path))
        written = _written(context.records)
        if not context.is_guessing and written <= context.written:
            break
        context.written |= written
        context.is_guessing = False
    _excuse_guesses(context.records.accesses, program)
    return Lifted(
        launch, program, tuple(given), context.records, unknowns, unwrapper, solver, is_flagged
    )


def _written(records: Records) -> set[Array]:
    stored = (x.array for x in records.accesses if x.mode.writes)
    return {
        x for x in (*stored, *records.tensor_stores) if x.space == "global" and x is not NOWHERE
    }


def _excuse_guesses(accesses: list[Access], program: Program) -> None:
    """The plain load that starts an `atomicCAS` loop does not race, as a stale one is retried."""
    swaps = (x for x in accesses if program.statements[x.index].opcode.has("cas"))
    retried = {(x.array, x.offset) for x in swaps if program.cfg.loops[x.index]}
    for at, x in enumerate(accesses):
        if x.mode is Mode.READ and not x.strength and (x.array, x.offset) in retried:
            load = program.statements[x.index]
            if load.find(load.operands[0]) in program.cas_guesses:
                accesses[at] = replace(x, strength="gpu")


class _Walk:
    def __init__(self, context: Context) -> None:
        self._context, self._program, self._cfg = context, context.program, context.program.cfg
        self._steps = 0

    def region(self, header: int | None, state: State) -> Outcome:
        """Runs the body of one loop, or with no header the whole kernel."""
        cfg, program = self._cfg, self._program
        nest = () if header is None else cfg.loops[header]
        pending, queue = {header or 0: [state]}, [(0, header or 0)]
        again: list[State] = []
        exits: Exits = {}
        while queue:
            _, node = heapq.heappop(queue)
            for target, states in self._run(node, header, pending.pop(node)).items():
                if target == header:
                    again += states
                elif program.is_end(target):
                    continue
                elif cfg.loops[target][: len(nest)] != nest:
                    exits.setdefault(target, []).extend(states)
                else:
                    depth = len(cfg.loops[target]) - len(nest)
                    if (
                        depth > program.is_header(target)
                        or cfg.positions[target] <= cfg.positions[node]
                    ):
                        raise UnliftableError(
                            program.statements[node].line, "a jump into a loop has no model"
                        )
                    if target not in pending:
                        heapq.heappush(queue, (cfg.positions[target], target))
                    pending.setdefault(target, []).extend(states)
        return Outcome(self._joined(header or 0, again) if again else None, exits)

    def _joined(self, node: int, states: list[State]) -> State:
        live = self._program.live[node]
        return merged([x.only(live) for x in states], self._context.undefined)

    def _run(self, node: int, header: int | None, states: list[State]) -> Exits:
        """Runs a statement, or a whole loop, and returns the states at what follows."""
        program, line = self._program, self._program.statements[node].line
        self._steps += 1
        if self._steps > _MAX_STEPS or len(self._cfg.loops[node]) > _MAX_LOOP_DEPTH:
            raise UnliftableError(line, "the kernel's loops are too long or too deep to lift")
        if node != header and program.is_header(node):
            self._context.solver.deadline.remaining_s()
            return lift_loop(
                self._context, node, self._joined(node, states), partial(self.region, node)
            )
        state = states[0] if len(states) == 1 else self._joined(node, states)
        step = Step(self._context, node, state)
        if (ways := self._ways(step)) is None:
            execute(step)
            return {node + 1: [state]}
        found: Exits = {}
        for target, conditions in ways:
            if (taken := state.under(*conditions)) is not None:
                if taken.path != state.path:
                    self._context.records.goals.append(Goal(taken.path))
                found.setdefault(target, []).append(taken)
        return found

    def _ways(self, step: Step) -> list[tuple[int, list[Poly]]] | None:
        """Returns where a jump may lead and when, or None for any other statement."""
        statement, name = step.statement, step.opcode.mnemonic
        callee = read_call(statement).callee if name == "call" else None
        is_assertion = isinstance(callee, PtxFunction) and callee.name == "__assertfail"
        if name in ("ret", "exit", "trap", "brkpt") or is_assertion:
            ways: list[tuple[int, list[Poly]]] = [(self._cfg.end, [])]
        elif name == "bra" and isinstance(label := statement.find(statement.operands[-1]), Label):
            ways = [(label.index, [])]
        elif name == "brx" and isinstance(
            table := statement.find(statement.operands[-1]), LabelTable
        ):
            case, labels = (
                number(step.value(statement.operands[0]), "u32"),
                map(statement.find, table.labels),
            )
            tests: dict[int, list[Poly]] = {}
            for at, each in enumerate(labels):
                assert isinstance(each, Label)
                tests.setdefault(each.index, []).append(equal(case, at))
            bound(
                step, "the branch's targets", case, len(table.labels), when=step.predicate or TRUE
            )
            ways = [(target, [any_of(*cases)]) for target, cases in tests.items()]
        else:
            return None
        if step.predicate is None:
            return ways
        return [
            *((at, [step.predicate, *x]) for at, x in ways),
            (step.index + 1, [1 - step.predicate]),
        ]
