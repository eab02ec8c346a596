"""Predicates off the accesses that only repeat another thread's, and so would race with it.

A scalar, or a tensor with fewer elements than its block has threads, is replicated. That gives two
races that the source does not have:

- Every thread that holds an element loads it, and only the first stores it. So an update in place,
  such as `tl.store(p, tl.load(p) + 1)`, races with the others' loads. One of those is skipped if
  the first holder has the same address, and its value reaches only stores that its thread skips.
- After a reduction's shuffles, all lanes store the sum at one shared address. Their sums differ in
  the last bit if a product was fused into the first addition. The first lane's is kept.

A *mask* here has bits of `%tid.x`, and stands for the threads in which those are all 0.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from layoutsmt.hardware.arch import MAX_BLOCK_THREADS
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.cfg import reachable
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.errors import PtxError
from layoutsmt.ptx.inline import load_kernel
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Name, Number, Operand, Statement, names_in

_ALL_BITS, _LANE_BITS = MAX_BLOCK_THREADS - 1, WARP_LANES - 1
# The mask of a value that no thread needs.
_UNUSED = -1
# What a thread computes from its own registers, and cannot fault on. Division of integers can.
_PER_THREAD = frozenset(
    (
        *("mov", "cvt", "selp", "setp", "add", "sub", "mul", "mad", "fma", "neg", "abs", "min"),
        *("max", "and", "or", "xor", "not", "shl", "shr", "shf", "bfe", "bfi", "prmt", "copysign"),
        *("rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"),
    )
)
_WIDE_INTEGER = re.compile(r"[bus](16|32|64)")
# No bit below this is lost, or taken for a sign, in any of those types.
_EXACT_BITS = 15
_SHIFTS = frozenset(range(_EXACT_BITS))
_PLAIN_ACCESS = re.compile(
    r"\s*(?:@(%p\d+)\s+)?((?:ld\.global|st\.shared)(?!.*(?:acquire|release|relaxed))[^;]*;)\s*"
)


class _Bits(NamedTuple):
    """The value `(%tid.x & mask) << shift`. A negative shift is to the right."""

    mask: int
    shift: int

    def under(self, kept: int) -> int:
        """Returns the bits of `%tid.x` that reach these bits of the value."""
        return self.mask & (kept >> self.shift if self.shift >= 0 else kept << -self.shift)


def without_replicas(ptx: str, kernel: str) -> str:
    """Every line keeps its number. PTX that cannot be read is left for the simulator to refuse."""
    try:
        masks = _Replicas(load_kernel(ptx, kernel).statements).skippable()
    except PtxError:
        return ptx
    lines = ptx.split("\n")
    for line, mask in masks.items():
        if mask and (found := _PLAIN_ACCESS.fullmatch(lines[line - 1])):
            both = f"and.pred is_first, is_first, {found[1]}; " if found[1] else ""
            lines[line - 1] = (
                "\t{ .reg .b32 replica; .reg .pred is_first; mov.u32 replica, %tid.x; "
                f"and.b32 replica, replica, {mask}; setp.eq.b32 is_first, replica, 0; "
                f"{both}@is_first {found[2]} }}"
            )
    return "\n".join(lines)


class _Replicas:
    """Both analyses ignore the order of statements, so they hold on every path."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements, self._flow = statements, Dataflow(statements)
        self._targets: dict[int, list[Hashable]] = defaultdict(list)
        self._sources: dict[int, list[Hashable]] = defaultdict(list)
        flow = self._flow
        for by_index, by_value in ((self._targets, flow.writers), (self._sources, flow.readers)):
            for value, indexes in by_value.items():
                for index in indexes:
                    by_index[index].append(value)
        self._known_bits: dict[Hashable, _Bits] = {}
        # The mask of the threads in which a predicate can hold, or an integer can be 0.
        self._masks: dict[Hashable, int] = defaultdict(int)
        # The compiler copies a computation into both arms of a branch, with a use in the first.
        for register, indexes in sorted(flow.writers.items(), key=lambda item: min(item[1])):
            match [*{self._result(index) for index in indexes}]:
                case [_Bits() as bits]:
                    self._known_bits[register], self._masks[register] = bits, bits.mask
                case [int(mask)]:
                    self._masks[register] = mask

    def skippable(self) -> dict[int, int]:
        """Returns, by its line, the mask of the threads that must still run an access."""
        needed, varying, masks = self._needed(), self._varying(), dict[int, int]()
        reduced = self._reduced()
        for index, x in enumerate(self._statements):
            if _is_global_load(x):
                # A load that is wholly unused is the source's own, and is checked.
                mask = max(_meet(needed[target] for target in self._targets[index]), 0)
            elif x.opcode.is_a("st") and x.opcode.is_shared:
                mask = _LANE_BITS * (not reduced.isdisjoint(self._sources[index]))
            else:
                continue
            for name in names_in([*x.addresses, x.predicate]):
                mask &= ~varying[x.find(name)]
            # A function that is called twice has each line twice.
            masks[x.line] = masks.get(x.line, _ALL_BITS) & mask
        return masks

    def _result(self, index: int) -> _Bits | int | None:
        """Returns what a statement computes of `%tid.x`, or the mask in which its test can hold."""
        x = self._statements[index]
        if x.predicate or len(self._targets[index]) != 1 or not (sources := x.operands[1:]):
            return None
        is_integer = all(map(_WIDE_INTEGER.fullmatch, x.opcode.types))
        numbers = [y.value if isinstance(y, Number) else None for y in sources[1:]]
        is_joined = x.opcode.mnemonic == ("or" if is_integer else "and") and (
            is_integer or x.opcode.type_name == "pred"
        )
        if is_joined or (is_integer and x.opcode.is_a("setp.eq") and numbers == [0]):
            plain = (y for y in names_in(sources) if not y.negated)
            return reduce(or_, (self._masks[x.find(y)] for y in plain), 0)
        if not (is_integer and (bits := self._bits(x, sources[0]))):
            return None
        match numbers:
            case [int(limit)] if x.opcode.is_a("setp.lt") and 0 < limit < 1 << _EXACT_BITS:
                return bits.under(-1 << (limit - 1).bit_length())
        return _moved(bits, x.opcode, numbers)

    def _chosen(self, index: int) -> list[Hashable] | None:
        """Returns the registers that a statement decides, if it has no other effect.

        So does a branch over arithmetic, of which libdevice has many.
        """
        x, cfg = self._statements[index], self._flow.cfg
        if _is_per_thread(x):
            return self._targets[index]
        if x.opcode.mnemonic != "bra" or (join := cfg.post_dominators.get(index, 0)) <= index:
            return None
        for at in range(index, join):
            is_harmless = _is_per_thread(y := self._statements[at]) or y.opcode.mnemonic == "bra"
            if not (is_harmless and all(at < after <= join for after in cfg.successors[at])):
                return None
        return [target for at in range(index, join) for target in self._targets[at]]

    def _reduced(self) -> set[Hashable]:
        """Returns the registers that a thread computes from a butterfly shuffle's result."""

        def results(value: Hashable) -> Iterator[Hashable]:
            users = (at for at in self._flow.readers[value] if _is_per_thread(self._statements[at]))
            return (target for at in users for target in self._targets[at])

        shuffles = (at for at, x in enumerate(self._statements) if x.opcode.has("bfly"))
        return reachable((target for at in shuffles for target in self._targets[at]), results)

    def _bits(self, x: Statement, operand: Operand) -> _Bits | None:
        if isinstance(operand, Name) and operand.text == "%tid.x":
            return _Bits(_ALL_BITS, 0)
        return self._known_bits.get(x.find(operand))

    def _needed(self) -> dict[Hashable, int]:
        """Returns the mask of the threads in which each register may have an effect."""
        needed: dict[Hashable, int] = defaultdict(lambda: _UNUSED)
        pending = set(range(len(self._statements)))
        chosen = {at: targets for at in pending if (targets := self._chosen(at)) is not None}
        choosers = defaultdict(set, {x: set(at) for x, at in self._flow.writers.items()})
        for index, targets in chosen.items():
            for target in targets:
                choosers[target].add(index)
        while pending:
            x = self._statements[index := pending.pop()]
            mask, skipper = 0, None
            if index in chosen:
                mask = _meet(needed[target] for target in chosen[index])
            elif x.opcode.is_a("shfl", "redux", "mma") and not x.predicate:
                mask = _meet(needed[target] for target in self._targets[index]) & ~_lanes_read(x)
            elif x.opcode.is_a("st", "red", "atom") and x.predicate and not x.predicate.negated:
                mask = self._masks[skipper := x.find(x.predicate)]
            for source in self._sources[index]:
                if (narrower := needed[source] & mask * (source != skipper)) != needed[source]:
                    needed[source] = narrower
                    pending |= choosers[source]
        return needed

    def _varying(self) -> dict[Hashable, int]:
        """Returns the bits of `%tid.x` that each register may depend on."""
        varying: dict[Hashable, int] = defaultdict(int)
        pending = set(range(len(self._statements)))
        while pending:
            x = self._statements[index := pending.pop()]
            bits = reduce(or_, (varying[source] for source in self._sources[index]), 0)
            is_plain = _is_per_thread(x) or _is_global_load(x) or x.opcode.is_a("div", "rem")
            is_uniform = x.opcode.is_a("ld.param") or x.opcode.is_a("shfl.sync.idx")
            if not (is_plain or is_uniform) or _names_a_thread(x):
                bits = _ALL_BITS
            for target in self._targets[index]:
                known = self._known_bits.get(target)
                if (wider := varying[target] | (known.mask if known else bits)) != varying[target]:
                    varying[target] = wider
                    pending |= self._flow.readers[target]
        return varying


def _moved(bits: _Bits, opcode: Opcode, numbers: Sequence[object]) -> _Bits | None:
    """Follows the bits through an instruction whose other sources are `numbers`."""
    match opcode.mnemonic, numbers:
        case "mov" | "cvt", []:
            shift, kept = bits.shift, -1
        case "and", [int(kept)]:
            shift = bits.shift
        case "shl", [int(by)] if by in _SHIFTS:
            shift, kept = bits.shift + by, -1
        case "shr", [int(by)] if by in _SHIFTS:
            shift, kept = bits.shift - by, -1
        case "bfe", [int(by), int(width)] if opcode.type_name[0] == "u" and {by, width} <= _SHIFTS:
            shift, kept = bits.shift - by, (1 << width) - 1
        case _:
            return None
    mask = _Bits(bits.mask, shift).under(kept)
    return _Bits(mask, shift) if mask.bit_length() + shift <= _EXACT_BITS else None


def _lanes_read(x: Statement) -> int:
    """Returns the bits in which a lane may differ from one that it takes a value from."""
    if x.opcode.has("bfly") and isinstance(partner := x.operands[2], Number):
        return int(partner.value) & _LANE_BITS
    return _LANE_BITS


def _meet(masks: Iterable[int]) -> int:
    return reduce(and_, masks, _UNUSED)


def _is_per_thread(x: Statement) -> bool:
    is_float_division = x.opcode.mnemonic == "div" and x.opcode.type_name[0] == "f"
    return (x.opcode.mnemonic in _PER_THREAD or is_float_division) and not x.opcode.has("cc")


def _is_global_load(x: Statement) -> bool:
    return x.opcode.mnemonic == "ld" and x.opcode.space == "global"


def _names_a_thread(x: Statement) -> bool:
    """Whether it reads a special register that may differ between the threads of a block."""
    special = (y.text for y in names_in(x.operands) if y.text.startswith("%") and not x.find(y))
    return any(not name.startswith(("%ctaid", "%nctaid", "%ntid", "%cluster")) for name in special)
