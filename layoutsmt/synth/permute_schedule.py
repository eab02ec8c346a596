"""Finds a permute's schedule: with no conflict if it can, then as a formula, then the cheapest.

For each pair of vector widths, the elements are partitioned into blocks that are whole vectors of
both buffers. The blocks are then dealt out to threads by simple formulas, by a linear map over
GF(2), and last by a table that edge colouring makes free of conflicts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from layoutsmt.expr import gf2
from layoutsmt.expr.fit_tables import formula
from layoutsmt.expr.tree import Expr, Int, index, lt, substitute
from layoutsmt.hardware.banks import BankRule
from layoutsmt.integers import ceil_div
from layoutsmt.ir import permute_schedule
from layoutsmt.ir.permute_schedule import IDLE, BlockFormula, PermuteSchedule, Table, unknowns
from layoutsmt.solver.decide import Deadline
from layoutsmt.synth.swizzle.candidates import Field, XorMap

# A thread holds a whole block, and 16 vectors of 16 bytes are a quarter of its registers.
_MAX_BLOCK_BYTES = 256
_MAX_JOINS = 32


class PermuteSide(NamedTuple):
    """The source or the destination of a permute.

    It has a row of bit addresses for each copy, and for each vector width a bank rule, which is
    None in global memory.
    """

    bit_addresses: Table
    rules: dict[int, BankRule | None]


class _Vectors(NamedTuple):
    """One side at one width. Each of its `vectors` lists elements, counted from a block's first."""

    vectors: tuple[tuple[int, ...], ...]
    bit_addresses: Table
    rule: BankRule | None


class _Rank(NamedTuple):
    """A schedule's sort key, lowest best. It is long if scalars would take fewer instructions."""

    excess_wavefronts: int
    is_long: bool
    is_table: bool
    wavefronts: int
    instructions: int


def find_schedule(
    src: PermuteSide, dst: PermuteSide, bits: int, threads: int, lanes: int, deadline: Deadline
) -> PermuteSchedule | None:
    """Returns the best schedule, or None if the buffers have no vectors of the widths allowed."""
    best: tuple[_Rank, PermuteSchedule] | None = None
    for widths in sorted(product(src.rules, dst.rules), key=lambda pair: (-min(pair), -max(pair))):
        deadline.remaining_s()  # Raises once the time is up.
        if blocks := _blocks_of((src, dst), widths, bits):
            search = _Search(*blocks, threads, lanes)
            bound = search.lower_bound()
            for schedule in search.schedules():
                deadline.remaining_s()
                is_table = not isinstance(schedule.blocks, BlockFormula)
                if best and best[0] <= bound._replace(is_table=is_table):
                    break
                rank = search.rank(*search.cost(schedule.firsts()), schedule.rounds, is_table)
                if not best or rank < best[0]:
                    best = rank, schedule
    return best[1] if best else None


def _blocks_of(
    sides: Sequence[PermuteSide], widths_bytes: Sequence[int], bits: int
) -> tuple[Table, _Vectors, _Vectors] | None:
    """Returns each block's first element and its vectors, if those join up in one small pattern."""
    pairs = [
        (side.bit_addresses, 8 * x, side.rules[x])
        for side, x in zip(sides, widths_bytes, strict=True)
    ]
    numbers = [rows[0] // width for rows, width, _ in pairs if width > bits]
    owners = _owners(numbers, sides[0].bit_addresses.shape[1])
    if owners is None:
        return None
    firsts, members = np.unique(owners), np.flatnonzero(owners == 0)
    if len(members) * bits > 8 * _MAX_BLOCK_BYTES or len(firsts) * len(members) != len(owners):
        return None
    elements = firsts[:, None] + members
    if elements.max() >= len(owners) or (owners[elements] != firsts[:, None]).any():
        return None
    patterns = []
    for rows, width, rule in pairs:
        if len(members) % (count := width // bits):
            return None
        vectors = members[np.argsort(rows[0, members], kind="stable")].reshape(-1, count)
        found = rows[:, firsts[:, None, None] + vectors]
        if (found != found[..., :1] // width * width + bits * np.arange(count)).any():
            return None
        patterns.append(_Vectors(tuple(map(tuple, vectors.tolist())), rows, rule))
    return firsts, patterns[0], patterns[1]


def keeps_vectors(rows: Table, others: Table, width_bytes: int) -> bool:
    """Says whether each aligned vector at the bit addresses `rows` is also one at `others`."""
    order = np.argsort(rows, axis=1, kind="stable")
    vectors, places = np.divmod(np.take_along_axis(rows, order, 1), 8 * width_bytes)
    starts = np.take_along_axis(others, order, 1) - places
    is_split = (np.diff(vectors) == 0) & (np.diff(starts) != 0)
    return not ((starts % (8 * width_bytes)).any() or is_split.any())


def _owners(vector_numbers: list[Table], size: int) -> Table | None:
    """Finds, for each element, the least that it is joined to by a chain of shared vectors."""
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


@dataclass(frozen=True)
class _Search:
    """Deals one pattern's blocks out to the threads."""

    firsts: Table
    src: _Vectors
    dst: _Vectors
    threads: int
    lanes: int

    @property
    def count(self) -> int:
        return len(self.firsts)

    @property
    def rounds(self) -> int:
        return ceil_div(self.count, self.threads)

    def _shared(self) -> list[tuple[tuple[tuple[int, ...], ...], Table, BankRule]]:
        """Lists the vectors, bit addresses and bank rule of each side in shared memory."""
        return [(vectors, rows, rule) for vectors, rows, rule in (self.src, self.dst) if rule]

    def lower_bound(self) -> _Rank:
        """Ranks a formula whose phases are all full and free of conflicts."""
        phases = (
            len(vectors) * len(addresses) * ceil_div(self.count, len(rule.first_phase))
            for vectors, addresses, rule in self._shared()
        )
        return self.rank(0, sum(phases), self.rounds, is_table=False)

    def rank(self, excess: int, wavefronts: int, rounds: int, is_table: bool) -> _Rank:
        counts = [rounds * len(vectors) for vectors in (self.src.vectors, self.dst.vectors)]
        scalars = ceil_div(self.src.bit_addresses.shape[1], self.threads)
        return _Rank(excess, max(counts) > scalars, is_table, wavefronts, sum(counts))

    def cost(self, firsts: Table) -> tuple[int, int]:
        """Counts the wavefronts that conflicts add, and then all of them."""
        costs = [
            permute_schedule.cost_of(permute_schedule.instructions(firsts, x), rows, rule)
            for x, rows, rule in self._shared()
        ]
        wavefronts = sum(int(cost.wavefronts.sum()) for cost in costs)
        return wavefronts - sum(int(cost.ideal.sum()) for cost in costs), wavefronts

    def schedules(self) -> Iterator[PermuteSchedule]:
        """Yields the simplest formula first, and a table last."""
        tid, turn = unknowns(self.threads, self.rounds)
        position = index("block", self.count)
        formulas = (formula(order, position) for order in self._orders())
        orders = [x for x in formulas if x is not None]
        for number, first in product(self._numberings(tid, turn), dict.fromkeys(orders)):
            yield self._by_formula(first, position, number)
        by_index = formula(self.firsts, position)
        if by_index is not None and self.count.bit_count() == self.threads.bit_count() == 1:
            yield self._by_formula(by_index, position, self._linear(self.threads * turn + tid))
        if (table := self._coloured()) is not None:
            yield PermuteSchedule(
                self.threads, len(table), table, self.src.vectors, self.dst.vectors
            )

    def _by_formula(self, first: Int, position: Expr, number: Int) -> PermuteSchedule:
        is_active = lt(number, self.count) if self.count % self.threads else 1
        blocks = BlockFormula(substitute(first, {position: number}), is_active)
        return PermuteSchedule(
            self.threads, self.rounds, blocks, self.src.vectors, self.dst.vectors
        )

    def _orders(self) -> list[Table]:
        """Orders the blocks by each side's address: global memory's first, so that it coalesces."""
        firsts, is_to_global = self.firsts, self.src.rule and not self.dst.rule
        sides = (self.dst, self.src) if is_to_global else (self.src, self.dst)
        orders = (np.argsort(x.bit_addresses[0, firsts], kind="stable") for x in sides)
        return [*(firsts[order] for order in orders), firsts]

    def _numberings(self, tid: Expr, turn: Expr) -> Iterator[Int]:
        """Yields formulas for a thread's block: in order, or XORed or rotated by its lane."""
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
            return self.cost(self.firsts[numbers][None, :])[0]

        for bit in range(len(units)):
            span = gf2.Span.of(columns)
            options = [column for column in flips if column not in span]
            is_lane = 1 << bit < min(self.lanes, self.threads)
            columns.append(next((x for x in options if not (is_lane and excess(x))), options[0]))
        changes = tuple(column ^ unit for column, unit in zip(columns, units, strict=True))
        number: Int = XorMap((Field(1, self.count),), changes)(slot)
        return number

    def _coloured(self) -> Table | None:
        """Builds a table. A block is an edge from source to target banks; a colour is a phase."""
        shared = self._shared()
        if not shared or any(
            len(x) > 1 or rule.phases() != shared[0][2].phases() for x, _, rule in shared
        ):
            return None
        firsts = self.firsts
        slots = [
            rows[0, firsts + vectors[0][0]] // (8 * rule.chunk_bytes) % rule.chunks_per_wavefront
            for vectors, rows, rule in shared
        ]
        colours = np.array(edge_colours(np.column_stack([slots[0], slots[-1]]).tolist()))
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


def edge_colours(edges: Sequence[tuple[int, int]]) -> list[int]:
    """Colours a bipartite multigraph's edges with as few colours as its largest degree (Kőnig).

    >>> edge_colours([(0, 0), (0, 1), (1, 0), (1, 1)])
    [1, 0, 0, 1]
    """
    ends = [((0, left), (1, right)) for left, right in edges]
    edge_at: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    degree = max(Counter(end for pair in ends for end in pair).values())
    free: defaultdict[tuple[int, int], set[int]] = defaultdict(lambda: set(range(degree)))
    colours = [0] * len(edges)

    def paint(edge: int, colour: int) -> None:
        colours[edge] = colour
        for end in ends[edge]:
            edge_at[end][colour] = edge
            free[end].remove(colour)

    for edge, (left, right) in enumerate(ends):
        wanted, spare = min(free[left]), min(free[right])
        # Swapping the two colours along their path from the right end frees `wanted` there. The
        # graph is bipartite, so that path cannot reach the left end.
        path, end, colour = [], right, wanted
        while colour in edge_at[end]:
            path.append(step := edge_at[end][colour])
            end, colour = ends[step][1 - end[0]], wanted + spare - colour
        for step in path:
            for end in ends[step]:
                del edge_at[end][colours[step]]
                free[end].add(colours[step])
        for step in path:
            paint(step, wanted + spare - colours[step])
        paint(edge, wanted)
    return colours
