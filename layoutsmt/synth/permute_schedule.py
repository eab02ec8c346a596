"""Finds a permute's schedule: with no conflict if it can, then as a formula, then the cheapest.

Parts a permute's elements into blocks that are whole vectors of both buffers.

Colours the edges of a bipartite multigraph with as few colours as its largest degree (Kőnig).
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import ceil
from typing import NamedTuple

import numpy as np

from layoutsmt.expr import gf2
from layoutsmt.expr.interpolate import formula
from layoutsmt.expr.tree import Expr, Int, index, lt, substitute
from layoutsmt.hardware.banks import BankRule
from layoutsmt.ir.permute_schedule import (
    IDLE,
    BlockFormula,
    PermuteSchedule,
    Table,
    cost_of,
    instructions,
    unknowns,
)
from layoutsmt.synth.swizzle.candidates import Field, XorMap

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


def edge_colours(edges: Sequence[tuple[int, int]]) -> list[int]:
    """No two edges of a colour share their left end, or their right."""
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


def find_plan(src: Side, dst: Side, bits: int, threads: int, lanes: int) -> PermuteSchedule | None:
    """None if the buffers have no vectors of the widths allowed."""
    best: tuple[_Rank, PermuteSchedule] | None = None
    for widths in sorted(product(src.rules, dst.rules), key=lambda pair: (-min(pair), -max(pair))):
        if blocks := blocks_of(src.bit_addresses, dst.bit_addresses, bits, *widths):
            search = _Search(
                blocks, src, dst, src.rules[widths[0]], dst.rules[widths[1]], threads, lanes
            )
            hope = search.hope()
            for plan in search.plans():
                if best and best[0] <= hope._replace(
                    is_table=not isinstance(plan.blocks, BlockFormula)
                ):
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

    def rank(self, plan: PermuteSchedule) -> _Rank:
        excess, wavefronts = self._cost(plan.firsts())
        return self._rank(
            excess, plan.rounds, not isinstance(plan.blocks, BlockFormula), wavefronts
        )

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

    def plans(self) -> Iterator[PermuteSchedule]:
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
            yield PermuteSchedule(
                self.threads, len(table), table, self.blocks.loads, self.blocks.stores
            )

    def _plan(self, first: Int, position: Expr, number: Int) -> PermuteSchedule:
        is_active = lt(number, self.count) if self.count % self.threads else 1
        blocks = BlockFormula(substitute(first, {position: number}), is_active)
        return PermuteSchedule(
            self.threads, self.rounds, blocks, self.blocks.loads, self.blocks.stores
        )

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
