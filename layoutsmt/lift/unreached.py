"""Finds the accesses that may touch shared memory, but did not in a run.

Compilers make copies of an access, of which a run needs only some. Line information names whole
statements, so it cannot tell those from the two arms of `flag ? t[c][x] : t[x][c]`. An access is
taken for a copy only if it also has the same address, or is the other part of an unrolled loop.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.syntax import Statement
from layoutsmt.sim import Site

_NEVER = "this run never reached it"
_SOME = "this run reached only some of the line's accesses"
_GENERIC = "its pointer may be to shared memory, which it never touched in this run"
_CHOSEN = "the arguments choose between two addresses, and this run took only one"


def find_unreached(dataflow: Dataflow, locations: Locations, ran: Iterable[Site]) -> Iterator[str]:
    """Describes each one. `ran` has the instructions that touched the block's own shared memory."""
    statements, generic = dataflow.statements, dataflow.generic_shared_accesses()
    # Each call has its own copy of a function's statements, all with the same PTX lines.
    missing = Counter((x.line, x.opcode) for x in statements)
    missing.subtract((site.line, site.opcode) for site in ran)
    # What goes to another block is listed with its `mapa`.
    has_mapa = any(x.opcode.mnemonic == "mapa" for x in statements)
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, x in enumerate(statements):
        is_remote = has_mapa and x.opcode.space == "shared::cluster"
        is_access = x.opcode.is_access or x.opcode.is_a("cp.async.ca", "cp.async.cg")
        if index in generic or (is_access and x.opcode.is_shared and not is_remote):
            groups[locations.origin(x.line) or x.line, x.opcode.mnemonic].append(index)
    flow, chosen = _ControlFlow(dataflow), dataflow.chosen_by_arguments()
    for group in groups.values():
        reached = {at for at in group if missing[statements[at].line, statements[at].opcode] <= 0}
        if rest := flow.without_copies(set(group) - reached, reached):
            cause = _GENERIC if min(rest) in generic else _SOME if reached else _NEVER
            yield _gap(statements[min(rest)], locations, cause)
        # A generic pointer's other value is, as a rule, to global memory.
        elif rest := (reached & chosen) - generic:
            yield _gap(statements[min(rest)], locations, _CHOSEN)


def _gap(statement: Statement, locations: Locations, cause: str) -> str:
    place = locations.place(statement.line)
    if (stack := locations.stack(statement.line)) and str(stack[-1]) != place:
        place += f", called at {stack[-1]}"
    return f"{place}: {statement.opcode}: {cause}"


class _ControlFlow:
    """Finds the branches and loops that control each statement, which it knows by its index."""

    def __init__(self, dataflow: Dataflow) -> None:
        self._statements, self._dataflow = dataflow.statements, dataflow

    def without_copies(self, unreached: set[int], reached: set[int]) -> set[int]:
        """Drops the copies of `reached`, and their copies. All are from one source statement."""
        if not (unreached and reached):
            return unreached
        addresses = self._dataflow.address_classes(unreached | reached)
        untaken = {at: self._untaken_arms(at, reached) for at in unreached}
        parts = unreached - self._passed_over(unreached, reached)

        def is_other_part(at: int, other: int) -> bool:
            shares_arms = all(other in arm for arm in untaken[at])
            return shares_arms and self._is_other_part(at, other, parts)

        found = reached
        while found and unreached:
            known = {addresses[at] for at in found}
            # One stands for all that run together.
            others = {self._deciders[at]: at for at in found}.values()
            found = {
                at
                for at in unreached
                if addresses[at] in known
                or (at in parts and any(is_other_part(at, other) for other in others))
            }
            unreached = unreached - found
        return unreached

    def _untaken_arms(self, index: int, reached: set[int]) -> list[set[int]]:
        """Returns the arms that hold it, of branches that chose one of `reached` in its place."""
        found = []
        for branch in self._deciders[index]:
            arms = self._arms.get(branch, [])
            mine = set().union(*(arm for arm in arms if index in arm))
            if any((reached & arm) - mine for arm in arms):
                found.append(mine)
        return found

    def _passed_over(self, unreached: set[int], reached: set[int]) -> set[int]:
        """Finds accesses whose innermost loop ran without them. Outer loops may hold remainders."""
        nests = {self._loops(at) for at in unreached | reached}
        ran = {self._loops(at) for at in reached}
        innermost = {x for x in ran if x and not any(x < other for other in nests)}
        return {at for at in unreached if self._loops(at) in innermost}

    def _is_other_part(self, index: int, other: int, unreached: set[int]) -> bool:
        """Says whether only a trip count chooses one, as of an unrolled loop and its remainder."""
        if self._loops(index) == self._loops(other):
            return False
        mine, theirs = self._deciders[index], self._deciders[other]
        dataflow = self._dataflow
        if not dataflow.predicate_inputs(mine) <= dataflow.predicate_inputs(theirs):
            return False
        if self._conditions(index, other) > self._conditions(other, index):
            return False
        own_loops = self._loops(index) - self._loops(other)
        # One test skips a part. Another loop of the source has a test of its own before that.
        tests = [self._deciders[x] - theirs - own_loops for x in own_loops]
        if min(map(len, tests), default=0) > 1:
            return False
        is_unrolled = any(sum(x in self._deciders[at] for at in unreached) > 1 for x in own_loops)
        return is_unrolled or dataflow.predicates_take_remainder(mine - theirs)

    def _conditions(self, index: int, other: int) -> int:
        """Counts the tests that the statement is under, within its own part of the loop."""
        own = self._deciders[index] - self._deciders[other]
        if loops := self._loops(index) - self._loops(other):
            return len(own.difference(*(self._deciders[x] for x in loops)))
        return sum(not self._dataflow.predicates_take_remainder(frozenset([x])) for x in own)

    def _loops(self, index: int) -> frozenset[int]:
        """Returns the backward branches that may repeat the statement."""
        return self._deciders[index] & self._latches

    @cached_property
    def _latches(self) -> set[int]:
        return {x for x, arms in self._arms.items() if any(x in arm for arm in arms)}

    @cached_property
    def _arms(self) -> dict[int, list[set[int]]]:
        cfg = self._dataflow.cfg
        return {x: cfg.arms(x) for x in range(len(self._statements)) if cfg.is_branch(x)}

    @cached_property
    def _deciders(self) -> dict[int, frozenset[int]]:
        """Maps each statement to those whose predicates decide whether it runs."""
        found = {at: {at} if x.predicate else set() for at, x in enumerate(self._statements)}
        for branch, arms in self._arms.items():
            for at in set().union(*arms) & found.keys():
                found[at].add(branch)
        return {at: frozenset(deciders) for at, deciders in found.items()}
