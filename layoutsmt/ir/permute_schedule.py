"""A permute's schedule as `synth` finds it, and as it is proved and printed.

The elements are split into *blocks* of one pattern, each made of whole vectors of both buffers. In
each *round* a thread moves one block, so its registers are always indexed by constants.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layoutsmt.expr.evaluate import evaluate
from layoutsmt.expr.tree import Expr, Int, index
from layoutsmt.hardware.banks import BankRule, Cost, count_wavefronts

Table = NDArray[np.int64]

IDLE = -1


@dataclass(frozen=True, slots=True)
class BlockFormula:
    """Gives the first element of a thread's block, in each round in which `is_active` holds."""

    first: Int
    is_active: Int = 1


@dataclass(frozen=True, slots=True, eq=False)
class PermuteSchedule:
    """Says which block each thread moves in each round, and with which vector loads and stores.

    An element is a row-major index. A vector lists its elements relative to its block's first.
    """

    threads: int
    rounds: int
    blocks: BlockFormula | Table
    loads: tuple[tuple[int, ...], ...]
    stores: tuple[tuple[int, ...], ...]

    def firsts(self) -> Table:
        """Returns the first element of the block for each round and thread, or `IDLE`."""
        if not isinstance(self.blocks, BlockFormula):
            return self.blocks
        tid, turn = unknowns(self.threads, self.rounds)
        grid = {turn: np.arange(self.rounds)[:, None], tid: np.arange(self.threads)[None, :]}
        first, is_active = evaluate([self.blocks.first, self.blocks.is_active], grid)
        return np.where(is_active != 0, first, IDLE).astype(np.int64)


def unknowns(threads: int, rounds: int) -> tuple[Expr, Expr]:
    """Returns a formula's thread and round. Brackets keep their names apart from a spec's."""
    return index("[tid]", threads), index("[round]", rounds)


def instructions(firsts: Table, vectors: tuple[tuple[int, ...], ...]) -> Table:
    """Returns the element at the lowest address, or `IDLE`, for each instruction and thread."""
    starts = np.array([vector[0] for vector in vectors])[None, :, None]
    elements = np.where(firsts[:, None, :] == IDLE, IDLE, firsts[:, None, :] + starts)
    return elements.reshape(-1, firsts.shape[1])


def cost_of(elements: Table, bit_addresses: Table, rule: BankRule) -> Cost:
    """Counts the wavefronts of each warp's instructions. `bit_addresses` has a row per replica."""
    spare = -elements.shape[1] % rule.lanes
    warps = np.pad(elements, ((0, 0), (0, spare)), constant_values=IDLE).reshape(-1, rule.lanes)
    addresses = bit_addresses[:, warps].reshape(-1, rule.lanes) // 8
    return count_wavefronts(rule, addresses, np.tile(warps != IDLE, (len(bit_addresses), 1)))
