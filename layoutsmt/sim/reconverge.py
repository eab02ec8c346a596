"""The order in which the parts of a diverged warp run, chosen so that they meet again.

If the lanes that are furthest behind always go first, the others wait for them wherever paths
join. "Behind" cannot mean earlier in the text, because compilers move rare blocks to the end and
rotate loops. It means earlier in a topological order of the flow graph that keeps each loop in
one piece. Unlike post-dominators, this also reconverges around an early `ret`.
"""

from collections import defaultdict
from collections.abc import Sequence

from layoutsmt.ptx.cfg import reverse_postorder
from layoutsmt.ptx.errors import unsupported
from layoutsmt.sim.instruction import Instruction, Jump, Switch

Rank = tuple[int, ...]

# Our own limit. Ranks take time in the square of the depth.
_MAX_LOOP_DEPTH = 256


class FlowOrder:
    """An instruction's rank is the positions of its loops' headers, then its own position."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        successors = [_successors(index, item) for index, item in enumerate(instructions)]
        self._successors = successors
        self._must_reach: dict[tuple[int, int], bool] = {}
        order = reverse_postorder(successors, 0)
        self._position = {node: position for position, node in enumerate(order)}
        predecessors: dict[int, list[int]] = defaultdict(list)
        for node in order:
            for successor in successors[node]:
                predecessors[successor].append(node)
        self._loops: dict[int, Rank] = dict.fromkeys(order, ())
        for header in order:
            for node in self._loop_body(header, predecessors):
                self._loops[node] += (self._position[header],)
                if len(self._loops[node]) > _MAX_LOOP_DEPTH:
                    what = f"a nest of more than {_MAX_LOOP_DEPTH} loops"
                    raise unsupported(instructions[node].line, what)

    def rank(self, index: int, came_from: int | None = None) -> Rank:
        """Lanes that have jumped back rank after the loop's body, so iterations stay in step."""
        position = self._position[index]
        if came_from is not None and self._position[came_from] >= position:
            position = len(self._position)
        return (*self._loops[index], position)

    def must_reach(self, start: int, goal: int) -> bool:
        """Whether every way from one instruction to an exit passes another."""
        if (start, goal) not in self._must_reach:
            seen, stack = {start, goal}, [start]
            while stack and self._successors[stack[-1]]:
                found = set(self._successors[stack.pop()]) - seen
                seen |= found
                stack += found
            self._must_reach[start, goal] = not stack
        return self._must_reach[start, goal]

    def _loop_body(self, header: int, predecessors: dict[int, list[int]]) -> set[int]:
        """The nodes that lead back to `header`, itself included; none if it heads no loop."""
        start = self._position[header]
        stack = [node for node in predecessors[header] if self._position[node] >= start]
        body = {header} if stack else set()
        while stack:
            node = stack.pop()
            if node not in body and self._position[node] > start:
                body.add(node)
                stack += predecessors[node]
        return body


def _successors(index: int, instruction: Instruction) -> list[int]:
    effect = instruction.effect
    if isinstance(effect, Switch):
        taken = list(effect.targets)
    elif isinstance(effect, Jump):
        taken = [] if effect.target is None else [effect.target]
    else:
        return [index + 1]
    return [*taken, index + 1] if instruction.guard else taken
