"""The claims `conflict-free` and `max-ways`, for a warp whose lanes run each loop in step.

What all lanes add to their addresses only rotates the banks. So the rest is usually small enough
to count for every value, and otherwise the solver looks for lanes that clash.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from layoutsmt.expr import tree
from layoutsmt.expr.evaluate import count_points, tabulate
from layoutsmt.hardware.banks import (
    BANK_BYTES,
    MERGE_MASKS,
    WARP_LANES,
    WAVEFRONT_BYTES,
    BankRule,
    bank_rule,
    count_wavefronts,
)
from layoutsmt.lift.kernel import Access, by_execution, common_guard
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.unknowns import LANE_BITS
from layoutsmt.poly.arithmetic import all_of, any_of, conjuncts, div, equal, less, mod, select
from layoutsmt.poly.rewrite import Substitution, is_leaf, to_expr
from layoutsmt.poly.terms import Atom, Poly, atoms_below
from layoutsmt.proofs.suspects import Suspect, Twin
from layoutsmt.solver.polynomial import BRIEF, THOROUGH, PolynomialSolver

_MAX_COUNTED_WARPS = 1 << 14


class BankProver:
    """`widths` has the bytes of each line of PTX that ptxas was seen to merge or narrow."""

    def __init__(
        self,
        launch: SymbolicLaunch,
        solver: PolynomialSolver,
        max_ways: int,
        widths: Mapping[int, int],
    ) -> None:
        self._launch, self._solver, self._max_ways, self._widths = launch, solver, max_ways, widths
        self._lane_bits = launch.thread_bits[:LANE_BITS]
        self._lanes, self._threads = frozenset(self._lane_bits), frozenset(launch.thread_bits)
        self._counted = cache(self._count)
        self._others = [
            Twin(self._lanes.__contains__, self._lanes) for _ in range(min(max_ways, WARP_LANES))
        ]

    def conflicts(self, accesses: Sequence[Access]) -> Iterator[Suspect]:
        for access in map(_together, by_execution(accesses)):
            known = self._widths.get(access.line)
            if suspect := self._suspect(access):
                yield replace(suspect, is_asked_again=True)
                if self._widths.get(access.line) != known and (suspect := self._suspect(access)):
                    yield suspect

    def _suspect(self, access: Access) -> Suspect | None:
        assert access.bank_kind
        own_bytes = access.size_bytes.constant
        width_bytes = self._widths.get(access.line, own_bytes)
        # Accesses with no conflict merge into one that has none.
        found = self._at_width(access, min(width_bytes, own_bytes))
        if found and width_bytes > own_bytes:
            return self._at_width(access.widened(width_bytes), width_bytes)
        return found

    def _at_width(self, access: Access, width_bytes: int) -> Suspect | None:
        assert access.bank_kind
        rule, address = (
            bank_rule(access.bank_kind, width_bytes),
            access.offset + access.array.address.constant,
        )
        varying = address.where(lambda m: any(x.symbols & self._lanes for x in m))
        spread_bytes = varying.hi - varying.lo + max(BANK_BYTES - width_bytes, 0)
        if (
            min(spread_bytes // WAVEFRONT_BYTES + 1, len(rule.phases(rule.merges)[0]))
            <= self._max_ways
        ):
            return None
        by_lane = [x for x in access.guard if x.symbols & self._lanes]
        tests = tuple(x for x in access.guard if x.symbols <= self._threads)
        # With more lanes a narrow access costs no less. A wide load may then cease to merge.
        if not rule.merges or set(by_lane) <= set(tests):
            step = math.gcd((address - varying).step, BANK_BYTES)
            shifts = (
                range(address.constant % step, BANK_BYTES, step)
                if width_bytes < BANK_BYTES
                else [0]
            )
            if all(self._counted(varying + shift, tests, rule) for shift in shifts):
                return None
        for is_merged in (False, True)[: 1 + rule.merges]:
            given, clash = self._clash(access, address, width_bytes, rule, is_merged)
            if not self._solver.rules_out(given, clash, THOROUGH if self._max_ways < 4 else BRIEF):
                return Suspect(access, (*given, clash))
        return None

    def _count(self, address: Poly, tests: tuple[Poly, ...], rule: BankRule) -> bool:
        """Says whether the ways are few enough for each value of all that the lanes share."""

        def is_per_lane(x: Atom) -> bool:
            return bool(x.symbols & self._lanes)

        inner = atoms_below([address, *tests], is_per_lane)
        if any(is_leaf(x) and x not in self._lanes for x in inner):
            return False
        parts = (address, *tests, *(arg for x in inner for arg in x.args))
        shared = dict.fromkeys(x for p in parts for x in p.atoms() if not is_per_lane(x))
        unknowns = {x: tree.variable(f"x{at}", x.lo, x.hi) for at, x in enumerate(shared)}
        if count_points(list(unknowns.values())) > _MAX_COUNTED_WARPS:
            return False
        lane = tree.index("lane", WARP_LANES)
        leaves = {**unknowns, **{x: lane // (1 << at) % 2 for at, x in enumerate(self._lane_bits)}}
        is_active = tree.all_of(
            tree.lt(lane, self._launch.threads), *(to_expr(x, leaves) for x in tests)
        )
        tables = tabulate(
            [to_expr(address, leaves) % (1 << 32), is_active], [*unknowns.values(), lane]
        )
        addresses, active = (x.astype(np.int64).reshape(-1, WARP_LANES) for x in tables)
        return bool(count_wavefronts(rule, addresses, active != 0).ways.max() <= self._max_ways)

    def _clash(
        self, access: Access, address: Poly, width_bytes: int, rule: BankRule, is_merged: bool
    ) -> tuple[list[Poly], Poly]:
        """States that too many lanes of one phase want different words of one bank."""
        lanes = [Substitution({}), *self._others]
        word = address if width_bytes >= BANK_BYTES else BANK_BYTES * div(address, BANK_BYTES)
        phase = div(self._launch.lane, len(rule.phases(is_merged)[0]))
        given, clash = [x for each in lanes for x in each.conditions(access.guard)], []
        for a, b in pairwise(lanes):
            apart = b(word) - a(word)
            clash += [
                equal(a(phase), b(phase)),
                less(0, apart),
                equal(mod(apart, WAVEFRONT_BYTES), 0),
            ]
        if is_merged:
            pairs = (self._agrees(access, mask) for mask in MERGE_MASKS)
            clash.append(
                any_of(
                    *(all_of(*(y for each in lanes for y in each.conditions([x]))) for x in pairs)
                )
            )
        return given, all_of(*clash)

    def _agrees(self, access: Access, mask: int) -> Poly:
        """States that the lane's partner is idle, or has the same address, as a merge needs."""
        if (at := mask.bit_length() - 1) >= len(self._lane_bits):
            return Poly.of(1)
        partner = Substitution({self._lane_bits[at]: 1 - self._lane_bits[at].poly})
        is_active = all_of(*partner.conditions(access.guard))
        return any_of(1 - is_active, equal(partner(access.offset), access.offset))


def _together(parts: Sequence[Access]) -> Access:
    """Joins an instruction's accesses to several arrays, since its lanes may each pick another."""
    first, *others = parts
    if not others:
        return first
    common = common_guard(parts)
    tests = [all_of(*(x for x in part.guard if x not in common)) for part in parts]
    offset = first.offset
    for test, part in zip(tests[1:], others, strict=True):
        apart = part.array.address.constant - first.array.address.constant
        offset = select(test, part.offset + apart, offset)
    return replace(first, guard=tuple(conjuncts([*common, any_of(*tests)])), offset=offset)
