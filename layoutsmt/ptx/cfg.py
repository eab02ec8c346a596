"""A kernel's control-flow graph, with its reverse postorder, loops and post-dominators.

A node is a statement's index, and the index after the last stands for the kernel's end.

>>> from layoutsmt.ptx.inline import load_kernel
>>> kernel = load_kernel(".entry k() { .reg .pred p; L: nanosleep.u32 1; @p bra L; }")
>>> cfg = ControlFlowGraph(kernel.statements)
>>> cfg.successors, cfg.loops[1], cfg.post_dominators[1]
([[1], [0, 2], [3], []], (0,), 2)
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.syntax import Label, LabelTable, Statement

_Node = TypeVar("_Node", bound=Hashable)

# Our own limit. Finding loops takes time in the square of the depth.
_MAX_LOOP_DEPTH = 256


class ControlFlowGraph:
    """`successors` lists a jump's targets before its fall-through. `targets` has all of those."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.end = len(statements)
        self.successors: list[list[int]] = []
        self.targets: set[int] = set()
        for index, statement in enumerate(statements):
            taken = self._taken(statement)
            self.targets.update(taken or ())
            following = [index + 1] if taken is None or statement.predicate else []
            self.successors.append(list(dict.fromkeys((taken or []) + following)))
        self.successors.append([])

    def is_branch(self, node: int) -> bool:
        return len(self.successors[node]) > 1

    def arms(self, branch: int) -> list[set[int]]:
        """Returns what can run on each way out of a branch, before all the ways have met again.

        A loop's arm ends at the branch itself.
        """
        join = self.post_dominators.get(branch)

        def ahead(node: int) -> set[int]:
            return set() if node == branch else {x for x in self.successors[node] if x != join}

        return [reachable([x] if x != join else [], ahead) for x in self.successors[branch]]

    def must_reach(self, start: int, goal: int) -> bool:
        """Whether every path from `start` passes `goal`, unless a predicated exit cuts it short."""
        before = reachable([start], lambda node: set(self.successors[node]) - {goal, self.end})
        return not any(self.successors[node] in ([], [self.end]) for node in before)

    @cached_property
    def predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.successors]
        for node, successors in enumerate(self.successors):
            for successor in successors:
                found[successor].append(node)
        return found

    @cached_property
    def positions(self) -> dict[int, int]:
        """The position of each reachable node in reverse postorder, listed in that order."""
        return _reverse_postorder(self.successors, 0)

    @cached_property
    def loops(self) -> dict[int, tuple[int, ...]]:
        """The loops around each reachable node, outermost first, by their headers' positions."""
        loops: dict[int, tuple[int, ...]] = dict.fromkeys(self.positions, ())
        for header, position in self.positions.items():
            for node in self._loop_body(header):
                loops[node] += (position,)
                if len(loops[node]) > _MAX_LOOP_DEPTH:
                    what = f"a nest of more than {_MAX_LOOP_DEPTH} loops"
                    raise unsupported(self.statements[node].line, what)
        return loops

    @cached_property
    def post_dominators(self) -> dict[int, int]:
        """The immediate post-dominator of each node that can reach the end.

        This is Cooper, Harvey and Kennedy's method, on the reversed graph.
        """
        positions = _reverse_postorder(self.predecessors, self.end)
        nearest, is_changed = {self.end: self.end}, True
        while is_changed:
            is_changed = False
            for node in list(positions)[1:]:
                join, *others = (x for x in self.successors[node] if x in nearest)
                for other in others:
                    while join != other:
                        other, join = sorted((join, other), key=positions.__getitem__)
                        join = nearest[join]
                is_changed |= nearest.get(node) != join
                nearest[node] = join
        return nearest

    def _taken(self, statement: Statement) -> list[int] | None:
        """Returns where a jump or an exit leads, and None for any other statement."""
        if statement.opcode.mnemonic in ("ret", "exit"):
            return [self.end]
        if statement.opcode.mnemonic not in ("bra", "brx"):
            return None
        found = statement.find(statement.operands[-1]) if statement.operands else None
        labels = map(statement.find, found.labels) if isinstance(found, LabelTable) else [found]
        return [label.index for label in labels if isinstance(label, Label)]

    def _loop_body(self, header: int) -> set[int]:
        """Returns the nodes that lead back to `header`, which are none if it heads no loop."""
        positions, start = self.positions, self.positions[header]

        def behind(node: int) -> list[int]:
            return [x for x in self.predecessors[node] if positions.get(x, -1) >= start]

        return reachable(behind(header), behind)


def reachable(
    starts: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]
) -> set[_Node]:
    """Returns the starts and every node that they lead to, in any graph."""
    found: set[_Node] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += successors(node)
    return found


def _reverse_postorder(successors: Sequence[Sequence[int]], start: int) -> dict[int, int]:
    finished = []
    seen = {start}
    stack = [(start, iter(successors[start]))]
    while stack:
        node, remaining = stack[-1]
        child = next((child for child in remaining if child not in seen), None)
        if child is None:
            finished.append(node)
            stack.pop()
        else:
            seen.add(child)
            stack.append((child, iter(successors[child])))
    return {node: position for position, node in enumerate(reversed(finished))}
