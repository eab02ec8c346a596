"""A permute's schedule as `synth` finds it, and as it is proved and printed.

The elements are parted into *blocks* of one pattern, each made of whole vectors of both buffers. In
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
    """A block's first element, for a thread and a round in which `is_active` holds."""

    first: Int
    is_active: Int = 1


@dataclass(frozen=True, slots=True, eq=False)
class PermuteSchedule:
    """Elements are row-major indices. A vector lists its own, counted from its block's first."""

    threads: int
    rounds: int
    blocks: BlockFormula | Table
    loads: tuple[tuple[int, ...], ...]
    stores: tuple[tuple[int, ...], ...]

    def firsts(self) -> Table:
        """The first element of the block for each round and thread, or `IDLE`."""
        if not isinstance(self.blocks, BlockFormula):
            return self.blocks
        tid, turn = unknowns(self.threads, self.rounds)
        grid = {turn: np.arange(self.rounds)[:, None], tid: np.arange(self.threads)[None, :]}
        first, is_active = evaluate([self.blocks.first, self.blocks.is_active], grid)
        return np.where(is_active != 0, first, IDLE).astype(np.int64)


def unknowns(threads: int, rounds: int) -> tuple[Expr, Expr]:
    """The brackets keep them apart from a spec's symbols."""
    return index("[tid]", threads), index("[round]", rounds)


def instructions(firsts: Table, vectors: tuple[tuple[int, ...], ...]) -> Table:
    """For each instruction and thread, the element at the lowest address, or `IDLE`."""
    starts = np.array([vector[0] for vector in vectors])[None, :, None]
    elements = np.where(firsts[:, None, :] == IDLE, IDLE, firsts[:, None, :] + starts)
    return elements.reshape(-1, firsts.shape[1])


def cost_of(elements: Table, bit_addresses: Table, rule: BankRule) -> Cost:
    """Of each warp's instructions, for each copy: `bit_addresses` has a row for each."""
    spare = -elements.shape[1] % rule.lanes
    warps = np.pad(elements, ((0, 0), (0, spare)), constant_values=IDLE).reshape(-1, rule.lanes)
    addresses = bit_addresses[:, warps].reshape(-1, rule.lanes) // 8
    return count_wavefronts(rule, addresses, np.tile(warps != IDLE, (len(bit_addresses), 1)))
