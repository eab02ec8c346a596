"""Parts a permute's elements into blocks that are whole vectors of both buffers."""

from dataclasses import dataclass

import numpy as np

from layoutsmt.prove.plans import Table

# A thread holds a whole block, and 16 vectors of 16 bytes are a quarter of its registers.
MAX_BLOCK_BYTES = 256
_MAX_JOINS = 32


@dataclass(frozen=True, slots=True, eq=False)
class Blocks:
    """`firsts` rise. The vectors' elements count from a block's first."""

    firsts: Table
    loads: tuple[tuple[int, ...], ...]
    stores: tuple[tuple[int, ...], ...]


def blocks_of(
    src: Table, dst: Table, bits: int, load_bytes: int, store_bytes: int
) -> Blocks | None:
    """From rows of bit addresses. None if the vectors do not join up in one small pattern."""
    sides = (src, 8 * load_bytes), (dst, 8 * store_bytes)
    owners = _owners([rows[0] // width for rows, width in sides if width > bits], src.shape[1])
    if owners is None:
        return None
    firsts, members = np.unique(owners), np.flatnonzero(owners == 0)
    if len(members) * bits > 8 * MAX_BLOCK_BYTES or len(firsts) * len(members) != len(owners):
        return None
    elements = firsts[:, None] + members
    if elements.max() >= len(owners) or (owners[elements] != firsts[:, None]).any():
        return None
    patterns = []
    for rows, width in sides:
        if len(members) % (count := width // bits):
            return None
        vectors = members[np.argsort(rows[0, members], kind="stable")].reshape(-1, count)
        found = rows[:, firsts[:, None, None] + vectors]
        if (found != found[..., :1] // width * width + bits * np.arange(count)).any():
            return None
        patterns.append(tuple(map(tuple, vectors.tolist())))
    return Blocks(firsts, patterns[0], patterns[1])


def keeps_vectors(rows: Table, others: Table, width_bytes: int) -> bool:
    """Whether elements that share an aligned vector at the bit addresses `rows` do at `others`."""
    order = np.argsort(rows, axis=1, kind="stable")
    vectors, places = np.divmod(np.take_along_axis(rows, order, 1), 8 * width_bytes)
    starts = np.take_along_axis(others, order, 1) - places
    is_split = (np.diff(vectors) == 0) & (np.diff(starts) != 0)
    return not ((starts % (8 * width_bytes)).any() or is_split.any())


def _owners(vector_numbers: list[Table], size: int) -> Table | None:
    """For each element, the least that it is joined to by a chain of shared vectors."""
    owners = np.arange(size)
    groups = [np.unique(numbers, return_inverse=True)[1] for numbers in vector_numbers]
    for _ in range(_MAX_JOINS):
        before = owners
        for group in groups:
            least = np.full(size, size)
            np.minimum.at(least, group, owners)
            owners = least[group]
        if np.array_equal(before, owners):
            return owners
    return None
