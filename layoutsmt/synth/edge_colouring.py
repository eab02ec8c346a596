"""Colours the edges of a bipartite multigraph with as few colours as its largest degree (Kőnig).

>>> edge_colours([(0, 0), (0, 1), (1, 0), (1, 1)])
[1, 0, 0, 1]
"""

from collections import Counter, defaultdict
from collections.abc import Sequence


def edge_colours(edges: Sequence[tuple[int, int]]) -> list[int]:
    """Gives each edge a colour, so that no two of a colour share their left end or their right."""
    ends = [((0, left), (1, right)) for left, right in edges]
    degree = max(Counter(end for pair in ends for end in pair).values())
    edge_at: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    free: defaultdict[tuple[int, int], set[int]] = defaultdict(lambda: set(range(degree)))
    colours = [0] * len(edges)

    def paint(edge: int, colour: int) -> None:
        colours[edge] = colour
        for end in ends[edge]:
            edge_at[end][colour] = edge
            free[end].remove(colour)

    def strip(edge: int) -> None:
        for end in ends[edge]:
            del edge_at[end][colours[edge]]
            free[end].add(colours[edge])

    for edge, (left, right) in enumerate(ends):
        wanted, spare = min(free[left]), min(free[right])
        # Swapping the two colours along their path from the right end frees `wanted` there. The
        # graph is bipartite, so that path cannot reach the left end.
        path, end, colour = [], right, wanted
        while colour in edge_at[end]:
            path.append(step := edge_at[end][colour])
            end, colour = ends[step][1 - end[0]], wanted + spare - colour
        for step in path:
            strip(step)
        for step in path:
            paint(step, wanted + spare - colours[step])
        paint(edge, wanted)
    return colours
