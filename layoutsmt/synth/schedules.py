"""Finds a permute's schedule: with no conflict if it can, then as a formula, then the cheapest."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from math import ceil
from typing import NamedTuple

import numpy as np

from layoutsmt.expr.logic import lt
from layoutsmt.expr.tables import formula
from layoutsmt.expr.tree import Expr, Int, index
from layoutsmt.expr.walk import substitute
from layoutsmt.hardware.banks import BankRule
from layoutsmt.layout import gf2
from layoutsmt.prove.plans import IDLE, Formula, Plan, Table, cost_of, instructions, unknowns
from layoutsmt.synth.blocks import Blocks, blocks_of
from layoutsmt.synth.colouring import edge_colours
from layoutsmt.synth.remaps import Field, XorMap


class Side(NamedTuple):
    """A row of bit addresses for each copy, and the rule for each width. Global memory has none."""

    bit_addresses: Table
    rules: dict[int, BankRule | None]


class _Rank(NamedTuple):
    """Lower is better. A schedule is long if it takes more instructions than scalars would."""

    excess_wavefronts: int
    is_long: bool
    is_table: bool
    wavefronts: int
    instructions: int


def find_plan(src: Side, dst: Side, bits: int, threads: int, lanes: int) -> Plan | None:
    """None if the buffers have no vectors of the widths allowed."""
    best: tuple[_Rank, Plan] | None = None
    for widths in sorted(product(src.rules, dst.rules), key=lambda pair: (-min(pair), -max(pair))):
        if blocks := blocks_of(src.bit_addresses, dst.bit_addresses, bits, *widths):
            search = _Search(
                blocks, src, dst, src.rules[widths[0]], dst.rules[widths[1]], threads, lanes
            )
            hope = search.hope()
            for plan in search.plans():
                if best and best[0] <= hope._replace(is_table=not isinstance(plan.blocks, Formula)):
                    break
                rank = search.rank(plan)
                if not best or rank < best[0]:
                    best = rank, plan
    return best[1] if best else None


@dataclass(frozen=True)
class _Search:
    """Deals one pattern's blocks out to the threads."""

    blocks: Blocks
    src: Side
    dst: Side
    load_rule: BankRule | None
    store_rule: BankRule | None
    threads: int
    lanes: int

    @property
    def count(self) -> int:
        return len(self.blocks.firsts)

    @property
    def rounds(self) -> int:
        return ceil(self.count / self.threads)

    def _shared(self) -> list[tuple[tuple[tuple[int, ...], ...], Table, BankRule]]:
        sides = (
            (self.blocks.loads, self.src, self.load_rule),
            (self.blocks.stores, self.dst, self.store_rule),
        )
        return [(vectors, side.bit_addresses, rule) for vectors, side, rule in sides if rule]

    def rank(self, plan: Plan) -> _Rank:
        excess, wavefronts = self._cost(plan.firsts())
        return self._rank(excess, plan.rounds, not isinstance(plan.blocks, Formula), wavefronts)

    def hope(self) -> _Rank:
        """The rank of a formula whose phases are all full and free of conflicts."""
        phases = (
            len(vectors) * len(addresses) * ceil(self.count / len(rule.first_phase))
            for vectors, addresses, rule in self._shared()
        )
        return self._rank(0, self.rounds, False, sum(phases))

    def _rank(self, excess: int, rounds: int, is_table: bool, wavefronts: int) -> _Rank:
        counts = [rounds * len(vectors) for vectors in (self.blocks.loads, self.blocks.stores)]
        scalars = ceil(self.src.bit_addresses.shape[1] / self.threads)
        return _Rank(excess, max(counts) > scalars, is_table, wavefronts, sum(counts))

    def _cost(self, firsts: Table) -> tuple[int, int]:
        costs = [cost_of(instructions(firsts, x), rows, rule) for x, rows, rule in self._shared()]
        wavefronts = sum(int(cost.wavefronts.sum()) for cost in costs)
        return wavefronts - sum(int(cost.ideal.sum()) for cost in costs), wavefronts

    def plans(self) -> Iterator[Plan]:
        """The simplest first. A table comes last."""
        tid, turn = unknowns(self.threads, self.rounds)
        position = index("block", self.count)
        orders = [
            x for x in (formula(order, position) for order in self._orders()) if x is not None
        ]
        for number, first in product(self._numberings(tid, turn), dict.fromkeys(orders)):
            yield self._plan(first, position, number)
        by_index = formula(self.blocks.firsts, position)
        if by_index is not None and self.count.bit_count() == self.threads.bit_count() == 1:
            yield self._plan(by_index, position, self._linear(self.threads * turn + tid))
        if (table := self._coloured()) is not None:
            yield Plan(self.threads, len(table), table, self.blocks.loads, self.blocks.stores)

    def _plan(self, first: Int, position: Expr, number: Int) -> Plan:
        is_active = lt(number, self.count) if self.count % self.threads else 1
        blocks = Formula(substitute(first, {position: number}), is_active)
        return Plan(self.threads, self.rounds, blocks, self.blocks.loads, self.blocks.stores)

    def _orders(self) -> list[Table]:
        """By address, that of a side in global memory first, so that its accesses coalesce."""
        firsts = self.blocks.firsts
        sides = (
            (self.dst, self.src) if self.load_rule and not self.store_rule else (self.src, self.dst)
        )
        return [
            *(firsts[np.argsort(x.bit_addresses[0, firsts], kind="stable")] for x in sides),
            firsts,
        ]

    def _numberings(self, tid: Expr, turn: Expr) -> Iterator[Int]:
        """A thread takes its blocks in order, or in one that its lane XORs or rotates."""
        rounds = self.rounds
        shifts = [tid // 2**bits for bits in reversed(range(self.lanes.bit_length() - 1))]
        slots: list[Int] = [turn]
        if rounds > 1:
            slots += [turn ^ x % rounds for x in shifts if rounds.bit_count() == 1]
            slots += [(turn + x) % rounds for x in shifts]
        for slot in slots:
            yield from dict.fromkeys([self.threads * slot + tid, rounds * tid + slot])

    def _linear(self, slot: Int) -> Int:
        """Picks, for each bit of the lane, the bits of the block's number that it flips.

        If both layouts are linear, the differences that conflict form two subspaces. Some bit, or
        some pair of bits, always leads out of both.
        """
        units = gf2.units(self.count.bit_length() - 1)
        flips = [*units, *(a ^ b for a, b in combinations(units, 2))]
        columns: list[int] = []

        def excess(column: int) -> int:
            numbers = [gf2.combine([*columns, column], x) for x in range(2 << len(columns))]
            return self._cost(self.blocks.firsts[numbers][None, :])[0]

        for bit in range(len(units)):
            span = gf2.Span.of(columns)
            options = [column for column in flips if column not in span]
            is_lane = 1 << bit < min(self.lanes, self.threads)
            columns.append(next((x for x in options if not (is_lane and excess(x))), options[0]))
        changes = tuple(column ^ unit for column, unit in zip(columns, units, strict=True))
        number: Int = XorMap((Field(1, self.count),), changes)(slot)
        return number

    def _coloured(self) -> Table | None:
        """A block is an edge from its source's banks to its target's. A colour is a phase."""
        shared = self._shared()
        if not shared or any(
            len(x) > 1 or rule.phases() != shared[0][2].phases() for x, _, rule in shared
        ):
            return None
        firsts = self.blocks.firsts
        slots = [
            (
                rows[0, firsts + vectors[0][0]]
                // (8 * rule.chunk_bytes)
                % rule.chunks_per_wavefront
            ).tolist()
            for vectors, rows, rule in shared
        ]
        colours = np.array(edge_colours(list(zip(slots[0], slots[-1], strict=True))))
        phases = [
            [warp + lane for lane in phase if warp + lane < self.threads]
            for warp in range(0, self.threads, self.lanes)
            for phase in shared[0][2].phases()
        ]
        rows: list[Table] = []
        seats: Iterator[list[int]] = iter(())
        for colour in range(colours.max() + 1):
            waiting = firsts[colours == colour]
            while len(waiting):
                if (tids := next(seats, None)) is None:
                    rows.append(np.full(self.threads, IDLE))
                    seats = filter(None, phases)
                    continue
                rows[-1][tids[: len(waiting)]], waiting = waiting[: len(tids)], waiting[len(tids) :]
        return np.array(rows)
