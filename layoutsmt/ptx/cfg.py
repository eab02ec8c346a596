"""Finds the statements of a kernel that a branch decides about."""

from collections.abc import Sequence

from layoutsmt.ptx.syntax import Label, LabelTable, Name, Statement


class Branches:
    """Statements go by their index. The one after the last stands for the kernel's end."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        end = len(statements)
        self._successors = [*(_successors(x, at, end) for at, x in enumerate(statements)), set()]
        self._joins = _post_dominators(self._successors)

    def is_branch(self, index: int) -> bool:
        return len(self._successors[index]) > 1

    def region(self, index: int) -> set[int]:
        """What can run after a branch and before its paths have all met again."""
        return set().union(*self.arms(index))

    def arms(self, index: int) -> list[set[int]]:
        """The region, for each way that the branch can go. A loop's arm ends at the branch."""
        return [self._arm(index, start) for start in self._successors[index]]

    def _arm(self, index: int, start: int) -> set[int]:
        found: set[int] = set()
        stack = [start]
        while stack:
            if (node := stack.pop()) != self._joins.get(index) and node not in found:
                found.add(node)
                stack += self._successors[node] if node != index else ()
        return found


def _successors(statement: Statement, index: int, end: int) -> set[int]:
    root = statement.opcode.partition(".")[0]
    if root in ("bra", "brx"):
        taken = _targets(statement, statement.operands[-1])
    elif root in ("ret", "exit"):
        taken = {end}
    else:
        return {index + 1}
    return taken | {index + 1} if statement.guard else taken


def _targets(statement: Statement, operand: object) -> set[int]:
    found = statement.scope.find(operand.text) if isinstance(operand, Name) else None
    if isinstance(found, LabelTable):
        return {index for label in found.labels for index in _targets(statement, label)}
    return {found.index} if isinstance(found, Label) else set()


def _post_dominators(successors: Sequence[set[int]]) -> dict[int, int]:
    """The nearest of each node that can reach the end, by Cooper, Harvey and Kennedy's method."""
    end = len(successors) - 1
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    order = reverse_postorder(predecessors, end)
    rank = {node: position for position, node in enumerate(order)}
    nearest, is_changed = {end: end}, True
    while is_changed:
        is_changed = False
        for node in order[1:]:
            join, *others = (x for x in successors[node] if x in nearest)
            for other in others:
                while join != other:
                    other, join = sorted((join, other), key=rank.__getitem__)
                    join = nearest[join]
            is_changed |= nearest.get(node) != join
            nearest[node] = join
    return nearest


def reverse_postorder(successors: Sequence[Sequence[int]], start: int) -> list[int]:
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
    return finished[::-1]
