"""Restates a lifted access over what a spec has: a thread, loops, params and tables of data.

Most of an access's guard is about things that its address does not use, such as the ragged edge
`32 * block + lane < n`. Such a symbol is replaced by whichever end of its range is proved to let
the most lanes through. That case does occur, and fewer lanes never take more wavefronts, so no
conflict is hidden and none is made up. A symbol with no such end stays in the spec.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from layoutsmt.emit.formulas import tables, thread, tidy
from layoutsmt.errors import LayoutError
from layoutsmt.expr import tree
from layoutsmt.expr.data import DataTable
from layoutsmt.expr.evaluate import Array
from layoutsmt.expr.tree import Expr, Int
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.banks import Kind as BankKind
from layoutsmt.ir.subjects import Loop
from layoutsmt.lift.kernel import Access, Elements
from layoutsmt.lift.walk import Lifted
from layoutsmt.lift.wraps import without_overflows
from layoutsmt.poly.arithmetic import all_of, at_least, conjuncts, equal, less, mod
from layoutsmt.poly.rewrite import Substitution, is_leaf, to_expr
from layoutsmt.poly.terms import (
    FALSE,
    Atom,
    Kind,
    Level,
    Monomial,
    Poly,
    atoms_below,
    by_age,
    total,
)
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Variable
from layoutsmt.sim.addresses import SHARED_BASE
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver

_MATRIX_ROWS = 8
_LANE_BITS = WARP_LANES.bit_length() - 1
# One of these over a single unknown, such as `hash % 256`, is just an unknown with a smaller range.
_NARROWING = (Kind.WRAP, Kind.MOD, Kind.DIV, Kind.MIN)
_ANY_LANES = "Data chooses which lanes run it, so all of them do here."
_CLAMPED = "Only the cases that stay aligned and inside the array are stated."


@dataclass(frozen=True, eq=False)
class Use:
    """A statement at a `line` of the PTX, which may touch the bytes `reach` of a shared array."""

    line: int
    opcode: Opcode
    variable: Variable
    reach: range
    is_barrier: bool

    @property
    def span(self) -> range:
        return self.reach


def is_barrier(opcode: Opcode) -> bool:
    """The word in which `tcgen05.alloc` returns an address is no tile either."""
    return opcode.is_a("mbarrier", "cp.async.mbarrier", "tcgen05.commit", "tcgen05.alloc")


@dataclass(frozen=True, eq=False)
class Pattern(Use):
    """Each thread moves `width_bytes` at `address`, in each iteration in which `when` holds."""

    kind: BankKind
    width_bytes: int
    address: Int
    when: Int
    threads: int
    loops: tuple[Loop, ...]
    remarks: tuple[str, ...] = ()
    is_merged: bool = False
    may_conflict: bool = False

    @property
    def axes(self) -> list[Expr]:
        return [*(x.variable for x in self.loops), thread(self.threads)]

    @cached_property
    def table(self) -> tuple[Array, Array] | None:
        """The addresses by loop and thread, and where one is given, unless they are too many."""
        lanes = _MATRIX_ROWS * self.opcode.vector if self.kind.endswith("matrix") else WARP_LANES
        is_active = tree.all_of(self.when, tree.lt(thread(self.threads) % WARP_LANES, lanes))
        found = tables([self.address, is_active], self.axes)
        return (found[0], found[1] != 0) if found and found[1].any() else None

    @cached_property
    def span(self) -> range:
        lo, hi = tree.bounds(self.address)
        if self.table:
            lo, hi = (used := self.table[0][self.table[1]]).min(), used.max()
        return range(
            max(int(lo), self.reach.start), min(int(hi) + self.width_bytes, self.reach.stop)
        )


class Names:
    """Gives out names that no param, and no other table of data, has."""

    def __init__(self, params: Iterable[str]) -> None:
        self._taken = {"tid", "lane", "warp", "min", "max", *params}
        self._given: dict[object, str] = {}

    def __call__(self, name: str, *identity: object) -> str:
        if (key := (name, *identity)) not in self._given:
            self._given[key] = fresh(name, self._taken)
            self._taken.add(self._given[key])
        return self._given[key]


def fresh(name: str, taken: Iterable[str]) -> str:
    used = set(taken)
    numbered = (name, *(f"{name}_{number}" for number in range(2, len(used) + 2)))
    return next(x for x in numbered if x not in used)


class Restater:
    """Restates the accesses of one lifted kernel."""

    def __init__(self, lifted: Lifted, solver: PolynomialSolver, names: Names) -> None:
        self._launch, self._solver, self._names = lifted.launch, solver, names
        self._program, self._threads = lifted.program, frozenset(lifted.launch.thread_bits)
        self._lanes = frozenset(lifted.launch.thread_bits[:_LANE_BITS])
        self._variables = {array: x for x, array in lifted.launch.arrays.by_variable.items()}
        contents = (x.contents for x in lifted.launch.arrays.by_origin.values())
        self._arrays = {x.function for x in contents if isinstance(x, Elements)}
        self._staged = {function: load.array.space for load, function in lifted.records.staged}
        # The call that each stand-in for an unknown value comes from.
        self._unknowns: dict[Atom, Atom] = {}
        self._symbol = cache(self._new_symbol)

    def use(self, access: Access) -> Use:
        start, size = _start(access), access.array.size_bytes.hi
        first = min(max(access.offset.lo, 0), max(size - 1, 0))
        reach = range(start + first, start + min(access.offset.hi + access.size_bytes.hi, size))
        opcode = self._program.statements[access.index].opcode
        # A bulk copy moves multiples of 16 bytes, so any 8 are its mbarrier.
        is_signal = is_barrier(opcode) or (opcode.has("bulk") and access.size_bytes == 8)
        return Use(access.line, opcode, self._variables[access.array], reach, is_signal)

    def stays_inside(self, access: Access) -> bool:
        return self._implies(access.guard, all_of(*_validity(access, access.offset)))

    def pattern(self, access: Access, is_loose: bool = False) -> Pattern:
        """Raises with the reason if a spec cannot state the access.

        Where unknown values decide, or if it `is_loose`, the cases that would fault are left out.
        """
        assert access.bank_kind
        use, remarks = self.use(access), []
        rows = less(self._launch.lane, _MATRIX_ROWS * use.opcode.vector)
        tests = [x for x in access.guard if x != rows or not access.bank_kind.endswith("matrix")]
        known = self._without_calls([access.offset, *tests])
        offset, guard = known(access.offset), known.conditions(tests)
        is_loose |= not self._unknowns.keys().isdisjoint(_symbols([offset, *guard]))
        if not offset.symbols.isdisjoint(self._unknowns):
            offset = without_overflows(offset, self._program.has_hash)
        if by_lane := {x for x in _symbols(guard) - offset.symbols if self._is_per_lane(x)}:
            guard = [x for x in guard if not x.symbols & by_lane]
            remarks.append(_ANY_LANES)
        given_rows = [rows] * access.bank_kind.endswith("matrix")
        if not self._implies([*guard, *given_rows], all_of(*_validity(access, offset))):
            if not is_loose:
                raise LayoutError("it may be out of bounds or misaligned, which verify can decide")
            guard = conjuncts([*guard, *_validity(access, offset)])
            remarks.append(_CLAMPED)
        offset, guard = self._narrowed(offset, guard)
        offset, guard = self._narrowed(offset, self._widest(offset, guard))
        offset, guard = self._one_period(offset, self._needed(guard))
        leaves, loops = self._leaves(_symbols([offset, *guard]))
        conditions = (tree.eq(to_expr(x.atom.poly, leaves), 1 - x.constant) for x in guard)
        return Pattern(
            **vars(use),
            kind=access.bank_kind,
            width_bytes=access.size_bytes.constant,
            address=tidy(self._factored(offset + _start(access), leaves)),
            when=tidy(tree.all_of(*conditions)) if 0 not in guard else 0,
            threads=self._launch.threads,
            loops=loops,
            remarks=tuple(remarks),
        )

    def _implies(self, guard: Sequence[Poly], goal: Poly) -> bool:
        return goal in guard or self._solver.rules_out(guard, 1 - goal, THOROUGH)

    def _without_calls(self, roots: Sequence[Poly]) -> Substitution:
        calls: dict[Atom, Atom] = {}
        for x in atoms_below(roots):
            sources = {calls.get(y) for arg in x.args for y in arg.atoms()}
            if x.kind is not Kind.SYMBOL and is_leaf(x):
                calls[x] = x
            elif x.kind in _NARROWING and len(sources) == 1 and (call := sources.pop()):
                calls[x] = call
        symbols = {x: self._symbol(x, x.lo, x.hi) for x in calls}
        self._unknowns |= {symbols[x].atom: call for x, call in calls.items()}
        return Substitution(symbols)

    def _new_symbol(self, like: Atom, lo: int, hi: int) -> Poly:
        if lo >= hi:
            return Poly.of(lo)
        found = Poly.symbol(str(like.constant), lo, hi, like.level)
        if like in self._unknowns:
            self._unknowns[found.atom] = self._unknowns[like]
        return found

    def _is_per_lane(self, x: Atom) -> bool:
        return x in self._unknowns and not self._unknowns[x].symbols.isdisjoint(self._lanes)

    def _indices(self, roots: Sequence[Poly]) -> list[Atom]:
        """Lists the blocks, loop counters and unknown values, whose ranges are ours to change."""
        free = _symbols(roots) - self._threads - set(self._launch.sizes.symbols)
        return sorted(free, key=by_age)

    def _narrowed(self, offset: Poly, guard: list[Poly]) -> tuple[Poly, list[Poly]]:
        """Shrinks each range to what the guard allows, so that `fix`'s samples are of use."""
        tests = (x for x in guard if not x.is_constant and x.atom.kind is Kind.NONNEGATIVE)
        margins = [-1 - x.atom.args[0] if x.constant else x.atom.args[0] for x in tests]
        narrow = {}
        for x in self._indices([offset, *guard]):
            lo, hi = (1, 1) if x.poly in guard else (0, 0) if 1 - x.poly in guard else (x.lo, x.hi)
            for margin in margins:
                rest = margin - (step := margin.cofactor(x)) * x.poly
                if step.is_constant and (n := step.constant) and x not in rest.symbols:
                    lo, hi = (
                        (max(lo, -(rest.hi // n)), hi) if n > 0 else (lo, min(hi, rest.hi // -n))
                    )
            if (lo, hi) != (x.lo, x.hi):
                narrow[x] = self._symbol(x, lo, hi)
        within = Substitution(narrow)
        return within(offset), within.conditions(guard)

    def _widest(self, offset: Poly, guard: list[Poly]) -> list[Poly]:
        """Removes the symbols that only the guard uses, as the module's docstring says."""
        own = offset.symbols | self._threads
        for x in sorted(_symbols(guard) - own, key=lambda x: (-x.level, -x.serial)):
            guard = _linked(guard, own)
            mine, rest = ([y for y in guard if (x in y.symbols) == has] for has in (True, False))
            for end in (x.lo, x.hi) if mine else ():
                wider = Substitution({x: end}).conditions(mine)
                if 0 not in wider and all(self._implies(guard, y) for y in wider):
                    guard = conjuncts([*rest, *wider])
                    break
        return _linked(guard, own)

    def _needed(self, guard: list[Poly]) -> list[Poly]:
        """Drops each condition that the others imply, or that the spec's own keys state."""
        stated = [*self._launch.sizes.given, less(self._launch.thread, self._launch.threads)]
        for x in guard:
            if self._implies([*stated, *(rest := [y for y in guard if y != x])], x):
                guard = rest
        return guard

    def _one_period(self, offset: Poly, guard: list[Poly]) -> tuple[Poly, list[Poly]]:
        """Stops a loop once it repeats itself, as one over a ring of stages does."""
        for x in self._indices([offset]):
            below = (y for y in atoms_below([offset, *guard]) if x in y.symbols)
            period = math.lcm(*(y.constant for y in below if y.kind is Kind.MOD))
            if x in self._unknowns or offset.cofactor(x) != 0 or x.lo + period > x.hi:
                continue
            later = Substitution({x: x.poly + period})
            # An iteration that runs must have a twin one period earlier, which runs too.
            is_twin = all_of(equal(later(offset), offset), *guard)
            if self._implies([at_least(x.hi - period, x.poly), *later.conditions(guard)], is_twin):
                first = Substitution({x: self._symbol(x, x.lo, x.lo + period - 1)})
                offset, guard = first(offset), first.conditions(guard)
        return offset, guard

    def _leaves(self, used: frozenset[Atom]) -> tuple[dict[Atom, Int], tuple[Loop, ...]]:
        tid, loops = thread(self._launch.threads), list[Loop]()
        leaves = {x: tid // (1 << at) % 2 for at, x in enumerate(self._launch.thread_bits)}
        for size, value in self._launch.sizes.values.items():
            leaves |= dict.fromkeys(value.atoms(), size // value.step)
        for at, x in enumerate(sorted(used - leaves.keys(), key=lambda x: (x.level, x.serial))):
            if x.lo == x.hi:
                leaves[x] = x.lo
            elif x in self._unknowns:
                name, position = self._entry(self._unknowns[x])
                table = DataTable(self._names(name, at, x.lo, x.hi), x.lo, x.hi)
                leaves[x] = table[tidy(to_expr(position, leaves))]
            else:
                name = x.constant.replace(".", "_") if x.level is Level.BLOCK else "step"
                rank = sum(y.name.startswith(name) for y in loops)
                loops.append(Loop(self._names(name, rank), x.hi - x.lo + 1))
                leaves[x] = x.lo + loops[-1].variable
        return leaves, tuple(loops)

    def _factored(self, p: Poly, leaves: Mapping[Atom, Int]) -> Int:
        """Converts, with the thread's bits that multiply one pitch gathered again."""
        cofactors: dict[Monomial, Poly] = {}
        for m, weight in p.terms.items():
            pitch = tuple(x for x in m if x not in self._threads) if len(m) > 1 else ()
            bits = Poly({tuple(x for x in m if x not in pitch): weight})
            cofactors[pitch] = cofactors.get(pitch, FALSE) + bits
        parts = ((m, x, math.gcd(*x.terms.values())) for m, x in cofactors.items())
        return tree.weighted_sum(
            (to_expr(x.divided(step), leaves) * to_expr(Poly({m: 1}), leaves), step)
            for m, x, step in parts
        )

    def _entry(self, call: Atom) -> tuple[str, Poly]:
        """Names the table of an unknown value, and says which threads share an entry."""
        bits = (x.poly * (1 << at) for at, x in enumerate(self._launch.thread_bits))
        position = total(x for x in bits if x.atom in call.symbols)
        function = call.constant
        if function not in self._arrays and self._staged.get(function) != "global":
            # Such a value may be far from arbitrary, so to let it differ by lane could be unfair.
            if not call.symbols.isdisjoint(self._lanes):
                is_loaded = function in self._staged
                raise LayoutError(
                    f"its address {'depends on data' if is_loaded else 'has no model'}"
                )
            return "value", position.divided(position.step or 1)
        own = call.args[0].where(lambda m: any(x.symbols & self._threads for x in m))
        if own != 0 and own.symbols <= self._threads and not any(map(is_leaf, _inner(own))):
            position = own - own.lo
        name = re.sub(r"\W+", "_", re.sub(r"^args\[(\d+)\]", r"arg\1", function.name)).strip("_")
        return name[:40] if name.isidentifier() else "data", position.divided(position.step or 1)


def _start(access: Access) -> int:
    return access.array.address.constant - SHARED_BASE


def _inner(p: Poly) -> list[Atom]:
    return [x for x in atoms_below([p]) if x.kind is not Kind.SYMBOL]


def _validity(access: Access, offset: Poly) -> list[Poly]:
    width, array = access.size_bytes.constant, access.array
    is_aligned = equal(mod(offset + array.address.constant, width), 0)
    return [at_least(offset, 0), at_least(array.size_bytes, offset + width), is_aligned]


def _symbols(roots: Iterable[Poly]) -> frozenset[Atom]:
    return frozenset[Atom]().union(*(x.symbols for x in roots))


def _linked(guard: list[Poly], own: frozenset[Atom]) -> list[Poly]:
    """Keeps the conditions that a chain of shared symbols links to `own`."""
    while not (reached := _symbols(x for x in guard if x.symbols & own)) <= own:
        own |= reached
    return [x for x in guard if x.symbols & own or x == 0]
