"""Joins neighbouring arithmetic, since a numpy call on 32 values is nearly all overhead."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from layoutsmt.ptx.instruction import Batch, Elementwise
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.syntax import Entity, Statement

# A result keeps the array of its whole batch alive.
_MAX_BATCH = 64


def find_batches(
    statements: Sequence[Statement], actions: Mapping[int, Elementwise]
) -> dict[int, Batch]:
    """By the index of the first statement. A jump to a later one runs the rest singly."""
    return {
        group[0]: _batch([actions[index] for index in group])
        for group in _independent_groups(statements, actions)
        if len(group) > 1
    }


def _independent_groups(
    statements: Sequence[Statement], actions: Mapping[int, Elementwise]
) -> Iterator[list[int]]:
    """Unguarded statements in a row, of one opcode, of which none names an earlier one's result."""
    group: list[int] = []
    written: set[Entity] = set()
    for index in (index for index in actions if not statements[index].guard):
        named = list(statements[index].entities())
        follows = group[-1:] == [index - 1] and len(group) < _MAX_BATCH
        is_alike = follows and statements[index - 1].opcode == statements[index].opcode
        if not (is_alike and written.isdisjoint(named)):
            yield group
            group, written = [], set()
        group.append(index)
        written.update(named[:1])
    yield group


def _batch(parts: Sequence[Elementwise]) -> Batch:
    function, writes = parts[0].function, [part.write for part in parts]
    columns = list(zip(*(part.reads for part in parts), strict=True))

    def execute(warp: Warp, lanes: Lanes) -> None:
        operands = [np.concatenate([read(warp) for read in reads]) for reads in columns]
        for write, row in zip(writes, function(*operands).reshape(len(writes), -1), strict=True):
            write(warp, lanes, row)

    return Batch(len(parts), execute)
