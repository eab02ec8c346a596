"""Reconvergence: the order in which the paths of a diverged warp run, so that they meet again.

If the lanes that are furthest behind always go first, the others wait for them wherever paths
join. "Behind" cannot mean earlier in the text, because compilers move rare blocks to the end and
rotate loops. It means earlier in a topological order of the control-flow graph that keeps each
loop in one piece. Unlike post-dominators, this also reconverges around an early `ret`.
"""

from layoutsmt.ptx.cfg import ControlFlowGraph

Rank = tuple[int, ...]


def rank(cfg: ControlFlowGraph, index: int, came_from: int | None = None) -> Rank:
    """Returns the positions of an instruction's loop headers, and then its own position.

    Lanes that have jumped back rank after the loop's body, so that iterations stay in step.
    """
    positions = cfg.positions
    position = positions[index]
    if came_from is not None and positions[came_from] >= position:
        position = len(positions)
    return (*cfg.loops[index], position)
