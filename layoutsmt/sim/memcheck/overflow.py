"""Finds an offset that wraps in 16 or 32 bits, and is then widened into an address.

The sums and products that lead to an address are also done exactly. Only the lanes in which that
matters keep a second value, so a wrap that a later one undoes, as in the compiler's reassociation,
leaves no trace. A mask, a right shift or a remainder starts afresh, which leaves hashes alone.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from layoutsmt.ptx.cfg import reachable
from layoutsmt.ptx.definitions import Definitions, Holder
from layoutsmt.ptx.syntax import Address, Number, Operand, Register, Statement
from layoutsmt.ptx.types import bit_width
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.memory import Segment
from layoutsmt.sim.memcheck import Check

# Each takes Python's integers or numpy's. Compilers add with `or`, and align with `and`.
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, b: a << (b & 63),
    "selp": lambda a, b, p: b + (a - b) * p,
    "or": operator.or_,
    "and": operator.and_,
    "cvt": operator.pos,
}
# Multipliers from here up are taken for those of hashes and of exact divisions, if they are odd.
_LARGE = 1 << 24
# A generator's state would otherwise grow for ever.
_MAX_EXACT = 1 << 96
# The most instructions that a division by a constant and its product with the divisor take.
_REMAINDER_STEPS = 7


class _Node(NamedTuple):
    """A holder, with the sign that the widening ahead of it will give it."""

    holder: Holder
    is_signed: bool


class _Wrap(NamedTuple):
    """The first result that did not fit."""

    true: int
    wrapped: int
    kind: str
    line: int


class _Exact(NamedTuple):
    """One lane's value. It has no `wrap` if it is right, but would be misread as signed."""

    value: int
    wrap: _Wrap | None


class _Step(NamedTuple):
    """A statement that writes a node from `sources`. With no `function` it copies one, or none.

    The sources are read as `types`, and the result must fit in `result_type`.
    """

    statement: int
    sources: Sequence[_Node | None] = ()
    function: Callable[..., Any] | None = None
    types: Sequence[str] = ()
    result_type: str = "s64"
    may_wrap: bool = False


class OverflowCheck:
    """The check for one kernel. `operands` gives those of a statement."""

    def __init__(self, definitions: Definitions, operands: Callable[[int], Operands]) -> None:
        self._definitions = definitions
        self._operands = operands
        self._steps: dict[_Node, list[_Step]] = {}
        self._users: dict[_Node, list[_Node]] = defaultdict(list)
        self._held: WeakKeyDictionary[Warp, dict[_Node, dict[int, _Exact]]] = WeakKeyDictionary()

    def checks(self) -> Iterator[tuple[int, Check]]:
        """Yields statements with their checks."""
        sinks = list(self._sinks())
        reachable((node for _, node, _ in sinks), self._explore)
        steps = self._steps.items()
        origins = (node for node, each in steps if any(step.may_wrap for step in each))
        tracked = reachable(origins, self._users.__getitem__)
        unusual = (node for node, each in steps if not all(self._is_plain(node, x) for x in each))
        doubtful = reachable(unusual, self._users.__getitem__)
        # An access comes first, since a load may overwrite its own pointer.
        for index, node, address in sinks:
            if node in tracked:
                yield index, self._access(index, node, address, is_plain=node not in doubtful)
        for node in tracked:
            for step in self._steps[node]:
                sources = [x if x in tracked else None for x in step.sources]
                yield step.statement, self._follower(node, step._replace(sources=sources))

    def _sinks(self) -> Iterator[tuple[int, _Node, Address]]:
        statements = self._definitions.statements
        # No shared array is long enough for a 32-bit offset to wrap.
        has_short_sums = any(x.opcode in ("add.s16", "add.u16") for x in statements)
        for index, x in enumerate(statements):
            opcode = x.opcode
            if opcode.mnemonic not in ("ld", "ldu", "st", "atom", "red", "wmma", "cp", "ldmatrix"):
                continue
            for address in x.addresses if "prefetch" not in opcode.modifiers else ():
                for operand in address.coordinates or (address.base,):
                    found = x.find(operand)
                    if isinstance(found, Register) and opcode.space not in ("local", "param"):
                        is_global = opcode.mnemonic == "cp" or not opcode.is_shared
                        is_wide = is_global and bit_width(found.type_name) == 64
                        if is_wide or address.coordinates or has_short_sums:
                            yield index, _Node(found, True), address

    def _explore(self, node: _Node) -> list[_Node]:
        self._steps[node] = [self._step(at, node) for at in self._definitions.writers(node.holder)]
        sources = [x for step in self._steps[node] for x in step.sources if x]
        for source in sources:
            self._users[source].append(node)
        return sources

    def _step(self, index: int, node: _Node) -> _Step:
        x, bits = self._definitions.statements[index], bit_width(node.holder.type_name)
        opcode, name = x.opcode, x.opcode.mnemonic

        def source(operand: Operand, type_name: str) -> _Node | None:
            holder, own_bits = self._definitions.holder(x, operand), bit_width(type_name)
            is_signed = type_name[0] == "s" if own_bits < bits else node.is_signed or own_bits == 64
            is_whole = holder and bit_width(holder.type_name) == own_bits > 1
            return _Node(holder, is_signed) if holder and is_whole else None

        is_global = name == "cvta" and opcode.space == "global"
        if copied := x.operands[1] if is_global else self._definitions.copied(x):
            return _Step(index, [source(copied, opcode.type_name)])
        # A cast to `int` or `unsigned` and back stays in its 64-bit register.
        is_cast = opcode == "cvt.s64.s32" or (
            opcode == "and.b64" and _constant(x.operands[2:]) == 2**32 - 1
        )
        if is_cast and (whole := source(x.operands[1], "s64")):
            return _Step(
                index, [whole], operator.pos, ["s64"], "s32" if name == "cvt" else "u32", True
            )
        if name not in _EXACT or not self._is_exact(x, node.holder):
            return _Step(index)
        types = _source_types(x, bits)
        sources = list(map(source, x.operands[1:], types))
        if name == "cvt":
            may_wrap = bits < bit_width(opcode.type_name)
        else:
            may_wrap = bits < 64 and not opcode.is_a("or", "and", "selp", "mul.wide")
        result_type = f"{'s' if node.is_signed else 'u'}{bits}"
        return _Step(index, sources, _EXACT[name], types, result_type, may_wrap)

    def _is_exact(self, x: Statement, target: Holder) -> bool:
        """Whether the statement is integer arithmetic that is not meant to drop any bits."""
        opcode, name, constant = x.opcode, x.opcode.mnemonic, _constant(x.operands[2:3])
        kinds = [kind[1:] for kind in opcode.types if kind[0] in "bsu"]
        if len(kinds) < len(opcode.types) or not {*kinds} <= {"16", "32", "64"}:
            return False
        if opcode.has("hi", "sat", "cc", "pack"):
            return False
        if bit_width(target.type_name) != int(kinds[0]) << opcode.has("wide"):
            return False
        # Compilers do masked arithmetic in 16 bits, so there only a counter's sums are followed.
        if target.type_name[1:] == "16":
            return name in ("add", "selp")
        if name == "and":
            return constant is not None and -_LARGE < constant < 0
        if name in ("mul", "mad") and constant and constant % 2 and abs(constant) >= _LARGE:
            return False
        return not (name in ("sub", "mad") and self._is_remainder(x))

    def _is_remainder(self, x: Statement) -> bool:
        """Recognises `h - h / n * n`, in any of the forms that the division is compiled to."""
        definitions = self._definitions
        dividend, product = x.operands[1:3] if len(x.operands) == 3 else x.operands[:0:-2]
        wanted, found = definitions.holder(x, dividend), {(definitions.holder(x, product), False)}
        for _ in range(_REMAINDER_STEPS if wanted and wanted.type_name[1:] != "64" else 0):
            steps = [
                (definitions.statements[writers[0]], is_divided)
                for holder, is_divided in found
                if holder and len(writers := definitions.writers(holder)) == 1
            ]
            found = {
                (definitions.holder(y, z), is_divided or y.opcode.is_a("div", "shr", "mul.hi"))
                for y, is_divided in steps
                for z in y.operands[1:4]
            }
            if (wanted, True) in found:
                return True
        return False

    def _is_plain(self, node: _Node, step: _Step) -> bool:
        """Whether it only adds up and scales the launch's own numbers, where no wrap is meant."""
        if bit_width(node.holder.type_name) == 64:
            return not step.may_wrap
        x = self._definitions.statements[step.statement]
        name, constant = x.opcode.mnemonic, _constant(x.operands[2:3])
        if not step.function:
            return bool(step.sources) or not x.addresses or x.opcode.space == "param"
        if name in ("sub", "neg", "cvt") or x.opcode.type_name[1:] == "16":
            return False
        if constant is None:
            return name != "shl"
        return constant >= (0 if name in ("mul", "mad") else -_LARGE)

    def _follower(self, node: _Node, step: _Step) -> Check:
        """Builds what keeps a node's exact values up to date, as one statement writes it."""
        held, op = self._held, self._operands(step.statement)
        _, sources, function, types, result_type, may_wrap = step
        reads = [
            op.reader(*x, loose=True) for x in zip(op.statement.operands[1:], types, strict=False)
        ]
        half, kind = 1 << bit_width(result_type) - 1, result_type.replace("s", "i")
        lowest = -half if result_type[0] == "s" else 0

        def exact(machine: Sequence[int], known: Sequence[_Exact | None]) -> _Exact | None:
            if not function:
                return next(iter(known), None)
            wrapped = (function(*machine) - lowest) % (2 * half) + lowest
            true = function(*(y.value if y else x for x, y in zip(machine, known, strict=True)))
            if true == wrapped:
                return _Exact(true, None) if true >= half else None
            wraps = [x.wrap for x in known if x and x.wrap]
            # A negative intermediate is the cause only if nothing then grows too large.
            if not wraps or (may_wrap and true >= lowest + 2 * half and max(wraps).true < 0):
                wraps = [_Wrap(true, wrapped, kind, op.line)]
            return _Exact(max(-_MAX_EXACT, min(true, _MAX_EXACT)), max(wraps))

        def follow(warp: Warp, lanes: Lanes) -> None:
            state, suspects = held.get(warp), []
            if may_wrap and function:
                results = function(*[read(warp).astype(np.int64) for read in reads])[lanes.ids]
                if (
                    results.item(results.argmin()) < lowest
                    or results.item(results.argmax()) >= half
                ):
                    suspects = lanes.ids[(results < lowest) | (results >= half)].tolist()
            if not (state or suspects):
                return
            state = held.setdefault(warp, {})
            known = [state.get(x, {}) if x else {} for x in sources]
            kept = {x: y for x, y in state.pop(node, {}).items() if not lanes.bits >> x & 1}
            if chosen := [x for x in {*suspects}.union(*known) if lanes.bits >> x & 1]:
                columns = [read(warp).tolist() for read in reads]
                for lane in chosen:
                    if found := exact([x[lane] for x in columns], [x.get(lane) for x in known]):
                        kept[lane] = found
            if kept:
                state[node] = kept

        return follow

    def _access(self, index: int, node: _Node, address: Address, *, is_plain: bool) -> Check:
        held, op = self._held, self._operands(index)
        read_address = None if address.coordinates else op.address(address)
        # A `cp.async` that reads no bytes has no source.
        is_copy = op.opcode.is_a("cp.async.ca", "cp.async.cg")
        extra = op.statement.operands[3:4] if is_copy else ()
        kind = getattr(op.statement.find(extra[0]), "type_name", "u32") if extra else ""
        read_size = op.reader(extra[0], kind) if kind[1:] in ("32", "red") else None

        def check(warp: Warp, lanes: Lanes) -> None:
            state = held.get(warp)
            for lane, (value, wrap) in sorted(state.get(node, {}).items()) if state else ():
                if not wrap or not lanes.bits >> lane & 1:
                    continue
                if read_size and bool(read_size(warp)[lane]) == (kind == "pred"):
                    continue
                is_certain, where = is_plain and wrap.true > wrap.wrapped, "a TMA coordinate"
                if read_address:
                    true, reached = value + address.offset_bytes, int(read_address(warp)[lane])
                    where = _damage(warp, true, reached, wrap, is_certain=is_certain)
                if where and (read_address or is_certain):
                    thread = warp.first_thread(1 << lane)
                    message = (
                        f"{thread} computes {wrap.true}, which wraps to {wrap.wrapped} as "
                        f"{wrap.kind}, and uses it in {where}"
                    )
                    warp.launch.log.report("overflow", message, wrap.line, op.line, (thread,))
                    return

        return check


def _damage(warp: Warp, true: int, reached: int, wrap: _Wrap, *, is_certain: bool) -> str:
    """Describes an address that a wrap has spoilt, or returns "" if the wrap may be meant.

    A ring buffer's index wraps in order to stay inside. A bug would have stayed inside without.
    """
    memory, shared = warp.launch.memory, warp.block.shared
    home = shared if _gap_bytes(shared, reached) == 0 else memory.nearest(reached)
    if _gap_bytes(home, reached):
        home = shared if _gap_bytes(shared, true) == 0 else memory.nearest(true) or home
    true_gap, gap = _gap_bytes(home, true), _gap_bytes(home, reached)
    if not (is_certain or true_gap < gap or (true_gap == 0 and wrap.true > wrap.wrapped)):
        return ""
    if home is None:
        return "an address"
    return f"an address: byte {reached - home.base} of {home.name}, not byte {true - home.base}"


def _gap_bytes(array: Segment | None, address: int) -> float:
    if array is None:
        return math.inf
    return max(array.base - address, address - (array.base + array.size_bytes - 1), 0)


def _constant(operands: Sequence[Operand]) -> int | None:
    return next((int(x.value) for x in operands if isinstance(x, Number)), None)


def _source_types(x: Statement, result_bits: int) -> list[str]:
    """PTX's sums have no sign, so sources are read as signed, unless this is what widens them."""
    name, bits = x.opcode.mnemonic, bit_width(x.opcode.type_name)
    first = x.opcode.type_name if bits < result_bits else f"s{bits}"
    return [
        first,
        "u32" if name == "shl" else first,
        "pred" if name == "selp" else f"s{result_bits}",
    ]
