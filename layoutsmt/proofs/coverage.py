"""Picks the launches to trace: sizes, blocks and data that take each way through the kernel."""

from collections.abc import Iterable, Iterator

from layoutsmt.lift.kernel import Elements, Goal
from layoutsmt.lift.walk import Lifted
from layoutsmt.poly.arithmetic import all_of, any_of, at_least, equal
from layoutsmt.poly.terms import Kind, Level, Poly, atoms_below
from layoutsmt.proofs.replay import Launch, Replayer
from layoutsmt.proofs.trial import smallest_launch
from layoutsmt.solver.polynomial import PolynomialSolver

MAX_LAUNCHES = 24
_MAX_GOALS = 96


def explore(
    lifted: Lifted, solver: PolynomialSolver, replayer: Replayer, more: Iterable[Goal]
) -> bool:
    """Traces a launch for each goal that none so far has met. Says whether it tried every goal."""
    goals = list({x.conditions: x for x in _goals(lifted)}.values())
    stride = -(-len(goals) // _MAX_GOALS)
    chosen = [x for at, x in enumerate(goals) if x.is_of_loop or at % stride == 0]
    # A later goal tends to need larger sizes, which meet many earlier ones on the way.
    chosen.sort(key=lambda x: not x.is_of_loop)
    for goal in [*more, *reversed(chosen)]:
        conditions = lifted.unwrapper.path(goal.conditions)
        if any(_meets(lifted, solver, x, conditions) for x in reversed(replayer.launches.values())):
            continue
        if len(replayer.launches) >= MAX_LAUNCHES:
            return False
        if solution := smallest_launch(lifted, solver, conditions):
            replayer.trace(solution, [lifted.launch.block], is_spread=True)
    return stride == 1


def unreached_lines(lifted: Lifted, replayer: Replayer) -> list[str]:
    """Lists the lines of source with an access, a barrier or a trap that no launch has run."""
    program, locations = lifted.program, lifted.launch.kernel.locations
    reached: set[int] = set()
    for launch in replayer.launches.values():
        for start in launch.finished.trace.entered if launch.finished else ():
            while start < program.cfg.end and start not in reached:
                reached.add(start)
                if program.statements[start].opcode.is_a("bra", "brx", "ret", "exit"):
                    break
                start += 1
    places: dict[str, bool] = {}
    for at, x in enumerate(program.statements):
        is_access = x.addresses and x.opcode.space != "param" and at not in program.slots
        if is_access or x.opcode.is_a("bar", "barrier", "trap", "wgmma"):
            place = locations.place(x.line)
            places[place] = places.get(place, False) or at in reached
    return [place for place, is_reached in places.items() if not is_reached]


def _goals(lifted: Lifted) -> Iterator[Goal]:
    launch = lifted.launch
    # Clusters take turns to lead, so there must be a second.
    for index, size in zip(launch.block, launch.cluster, strict=True):
        yield Goal((*lifted.given, *launch.exists, at_least(index, size)))
    yield from lifted.records.goals
    # A compiler turns short branches on the sizes into selects.
    for x in atoms_below(x.offset for x in lifted.records.accesses):
        if x.kind in (Kind.ZERO, Kind.NONNEGATIVE) and x.level is Level.LAUNCH:
            yield from (
                Goal((*lifted.given, *launch.exists, test)) for test in (x.poly, 1 - x.poly)
            )


def _meets(
    lifted: Lifted, solver: PolynomialSolver, launch: Launch, conditions: tuple[Poly, ...]
) -> bool:
    """Says whether the goal holds in a block of that launch, with the data chosen for it."""
    solution, known = launch.solution, list(conditions)
    if launch.blocks:
        known.append(any_of(*(all_of(*map(equal, lifted.launch.block, x)) for x in launch.blocks)))
    arrays = lifted.launch.arrays.by_origin.values()
    data = {
        x.contents.function for x in arrays if isinstance(x.contents, Elements) and x.is_of_integers
    }
    for x in atoms_below(conditions):
        if x.kind is Kind.CALL and x.constant in data:
            entries = solution.tables.get(x.constant, {}).items()
            known.append(
                any_of(*(all_of(equal(x.args[0], at), equal(x.poly, n)) for (at,), n in entries))
            )
    sizes = {x: solution(x.poly) for x in lifted.launch.sizes.symbols}
    return solver.solve(known, sizes) is not None
