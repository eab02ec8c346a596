"""What the walk needs to know of a kernel's text: registers, liveness, loops, and the slice."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from layoutsmt.ptx.cfg import ControlFlowGraph, reachable
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.definitions import Definitions
from layoutsmt.ptx.offsets import OffsetSlices, Step, Term, is_hash_multiplier
from layoutsmt.ptx.syntax import (
    Kernel,
    Name,
    Number,
    Operand,
    Register,
    Statement,
    Variable,
    elements,
    names_in,
)
from layoutsmt.ptx.types import DTYPES, bit_width

# The first operand of these is a source.
_WITHOUT_RESULT = ("bra", "call", "nanosleep", "pmevent", "setmaxnreg", "stackrestore")
# Their scalar operands are addresses, sizes or descriptors.
_STEERED = (
    *("cp", "brx", "bar", "barrier", "mbarrier", "wmma.load", "wmma.store"),
    *("st.bulk", "tcgen05.alloc", "tcgen05.commit", "tcgen05.cp", "tcgen05.mma"),
)
_STRING_FIELD = re.compile(r"%[-+ #\d.*]*s")
_COPYING = ("mov", "selp", "ld", "st", "shfl")


class Program:
    """Numbers the registers. A call's parameter is one too, though it lies in local memory."""

    def __init__(self, kernel: Kernel) -> None:
        self.statements = kernel.statements
        self.cfg = ControlFlowGraph(kernel.statements)
        self.bits: list[int] = []
        self._numbers: dict[Hashable, int | None] = {}
        self.slots = dict(self._parameter_slots())
        self.targets = [self._targets(at, x) for at, x in enumerate(self.statements)]
        self.writes = [[x for x in targets if x is not None] for targets in self.targets]
        self.reads = [self._reads(at, x) for at, x in enumerate(self.statements)]

    def register(self, statement: Statement, operand: Operand | None) -> int | None:
        if not isinstance(operand, Name):
            return None
        if (key := (statement.scope, operand.text)) not in self._numbers:
            found = statement.scope.find(operand.text)
            self._numbers[key] = (
                self._number(found, found.type_name) if isinstance(found, Register) else None
            )
        return self._numbers[key]

    @cached_property
    def in_slice(self) -> set[int]:
        """The registers that can lead to an address or a predicate by integer arithmetic."""
        sources: dict[int, list[int]] = defaultdict(list)
        roots, staged = [], []
        for at, x in enumerate(self.statements):
            uses = [*(y for a in x.addresses for y in (a.base, *a.coordinates)), x.predicate]
            if x.opcode.is_a(*_STEERED):
                uses += (y for y in x.operands[_result_count(x) :] if isinstance(y, Name))
            elif x.opcode.mnemonic == "wgmma":
                uses += (y for y in x.operands[1:3] if isinstance(y, Name))
            roots += self._registers(x, uses)
            if x.opcode.mnemonic == "st" and x.opcode.space != "global" and at not in self.slots:
                staged += self._registers(x, x.operands[1:2])
            is_integer = not any("f" in kind or "e" in kind[:1] for kind in x.opcode.types)
            if (is_integer or x.opcode.mnemonic in _COPYING) and not x.opcode.is_a("mma", "wgmma"):
                is_staged = x.opcode.is_a("ld") and x.opcode.space in ("shared", "local", "")
                for target in self.writes[at]:
                    sources[target] += self.reads[at] + [-1] * (is_staged and at not in self.slots)
        sources[-1] = staged
        return reachable(roots, sources.__getitem__)

    @cached_property
    def live(self) -> list[int]:
        """For each node, a bit for each register whose value there may be read."""
        masks = [
            (_mask(reads), 0 if x.predicate else _mask(writes))
            for x, reads, writes in zip(self.statements, self.reads, self.writes, strict=True)
        ]
        live, order = [0] * (self.cfg.end + 1), [x for x in self.cfg.positions if x < self.cfg.end]
        is_changed = True
        while is_changed:
            is_changed = False
            for at in reversed(order):
                after = 0
                for successor in self.cfg.successors[at]:
                    after |= live[successor]
                before = masks[at][0] | after & ~masks[at][1]
                is_changed |= before != live[at]
                live[at] = before
        return live

    @cached_property
    def used(self) -> set[int]:
        return {x for reads in self.reads for x in reads}

    @cached_property
    def cas_guesses(self) -> set[Hashable]:
        has_cas = any(x.opcode.has("cas") for x in self.statements)
        return Dataflow(self.statements).cas_guesses if has_cas else set()

    @cached_property
    def offset_steps(self) -> list[tuple[Term, Step]]:
        """The arithmetic that leads to a global address, and may wrap though it is not meant to."""
        return OffsetSlices(Definitions(self.statements)).steps

    @cached_property
    def has_hash(self) -> bool:
        """Whether the text has a hash's multiplier, on the way to an address or a predicate."""
        steps = zip(self.statements, self.writes, strict=True)
        own = (x for x, writes in steps if not self.in_slice.isdisjoint(writes))
        factors = (y for x in own if x.opcode.is_a("mul.lo", "mad.lo") for y in x.operands[1:3])
        return any(isinstance(x, Number) and is_hash_multiplier(int(x.value)) for x in factors)

    @cached_property
    def wrapping(self) -> dict[int, Step]:
        return {x.statement: x for _, x in self.offset_steps if x.may_wrap}

    @cached_property
    def offset_signs(self) -> dict[int, bool]:
        """For each narrow register of that arithmetic, whether it is only widened with its sign."""
        found: dict[int, bool] = {}
        for term, step in self.offset_steps:
            for x in (x for x in self.writes[step.statement] if 1 < self.bits[x] < 64):
                found[x] = found.get(x, True) and term.is_signed
        return found

    @cached_property
    def uses_tmem(self) -> bool:
        return any(x.opcode.is_a("tcgen05") for x in self.statements)

    @cached_property
    def prints_strings(self) -> bool:
        named = {y for x in self.statements for y in x.entities() if isinstance(y, Variable)}
        texts = (x.initial or () for x in named if x.name.startswith("$str"))
        return any(
            _STRING_FIELD.search("".join(chr(x % 256) for x in text if isinstance(x, int)))
            for text in texts
        )

    def is_header(self, node: int) -> bool:
        return self.cfg.loops[node][-1:] == (self.cfg.positions[node],)

    def is_end(self, node: int) -> bool:
        if node == self.cfg.end:
            return True
        statement = self.statements[node]
        return statement.opcode.mnemonic in ("ret", "exit") and not statement.predicate

    def may_return(self, header: int) -> bool:
        """Says whether a thread can end inside a loop, or by leaving it."""
        return self.cfg.positions[header] in self._returning

    def carried(self, header: int) -> list[int]:
        """Lists the registers that a loop changes, and whose values its next iteration reads."""
        return [x for x in self._written[self.cfg.positions[header]] if self.live[header] >> x & 1]

    def follows(self, start: int) -> set[int]:
        """Returns the nodes that a thread can reach from one, without going round a loop."""
        positions, successors = self.cfg.positions, self.cfg.successors
        return reachable(
            [start], lambda at: (x for x in successors[at] if positions[x] > positions[at])
        )

    @cached_property
    def _returning(self) -> set[int]:
        last = (at for at in self.cfg.loops if any(map(self.is_end, self.cfg.successors[at])))
        return {loop for at in last for loop in self.cfg.loops[at]}

    @cached_property
    def _written(self) -> dict[int, dict[int, None]]:
        found: dict[int, dict[int, None]] = defaultdict(dict)
        for node, loops in self.cfg.loops.items():
            for loop in loops:
                found[loop] |= dict.fromkeys(self.writes[node])
        return found

    def _number(self, key: Hashable, type_name: str) -> int:
        if (found := self._numbers.get(key)) is None:
            found = self._numbers[key] = len(self.bits)
            self.bits.append(bit_width(type_name) if type_name in DTYPES else 128)
        return found

    def _registers(self, statement: Statement, operands: Iterable[Operand | None]) -> list[int]:
        found = (self.register(statement, name) for name in names_in(operands))
        return [x for x in found if x is not None]

    def _targets(self, at: int, x: Statement) -> Sequence[int | None]:
        if at in self.slots and x.opcode.mnemonic == "st":
            return self.slots[at]
        return [self.register(x, name) for name in names_in(x.operands[: _result_count(x)])]

    def _reads(self, at: int, x: Statement) -> list[int]:
        first = 0 if x.opcode.mnemonic == "wgmma" else _result_count(x)
        coordinates = (y for address in x.addresses for y in address.coordinates)
        found = self._registers(x, [*x.operands[first:], *coordinates, x.predicate])
        return found + (self.slots[at] if at in self.slots and x.opcode.mnemonic == "ld" else [])

    def _parameter_slots(self) -> Iterator[tuple[int, list[int]]]:
        """Finds the local variables that are only ever reached by name, at one width."""
        users: dict[Variable, list[int]] = defaultdict(list)
        for at, x in enumerate(self.statements):
            if x.opcode.space == "local" or x.opcode.mnemonic in (
                "mov",
                "cvta",
                "call",
                "ld",
                "st",
            ):
                for found in x.entities():
                    if isinstance(found, Variable) and found.space == "local":
                        users[found].append(at)
        for variable, places in users.items():
            statements = [self.statements[at] for at in places]
            if all(_is_named_access(x, variable) for x in statements) and _has_one_width(
                statements
            ):
                yield from ((at, self._slots_of(self.statements[at], variable)) for at in places)

    def _slots_of(self, x: Statement, variable: Variable) -> list[int]:
        start, kind = x.addresses[0].offset_bytes, x.opcode.type_name
        offsets = (start + at * DTYPES[kind].itemsize for at in range(x.opcode.vector))
        return [self._number((variable, offset), "b64") for offset in offsets]


def _result_count(statement: Statement) -> int:
    opcode = statement.opcode
    if opcode.mnemonic in ("bar", "barrier"):
        return opcode.has("red")
    return 0 if opcode.is_a(*_WITHOUT_RESULT) else statement.result_count


def _is_named_access(x: Statement, variable: Variable) -> bool:
    if not (
        x.opcode.is_a("ld", "st") and x.opcode.space == "local" and x.opcode.type_name in DTYPES
    ):
        return False
    start, width = x.addresses[0].offset_bytes, DTYPES[x.opcode.type_name].itemsize
    is_inside = 0 <= start <= variable.size_bytes - width * x.opcode.vector
    values = (y for operand in x.operands for y in elements(operand))
    return is_inside and start % width == 0 and all(x.find(y) is not variable for y in values)


def _has_one_width(accesses: list[Statement]) -> bool:
    """A callee may also load just the low bytes of a parameter."""
    sizes = [DTYPES[x.opcode.type_name].itemsize for x in accesses]
    return all(
        x.addresses[0].offset_bytes % max(sizes) == 0
        and (size == max(sizes) or (x.opcode.is_a("ld") and x.opcode.vector == 1))
        for x, size in zip(accesses, sizes, strict=True)
    )


def _mask(registers: Iterable[int]) -> int:
    return sum(1 << x for x in set(registers))
