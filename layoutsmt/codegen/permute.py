"""Prints a permute's schedule as a CUDA device function.

Each instruction is inline PTX, so that the compiler neither splits nor joins the proved vectors.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import lcm, prod
from typing import NamedTuple

from layoutsmt.claims.inquiry import each_copy
from layoutsmt.codegen.render import render
from layoutsmt.codegen.shared_access import DeviceFunction
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.expr.printing import to_c
from layoutsmt.expr.tree import Expr, Int, index, nodes, substitute, variable, variables
from layoutsmt.hardware.arch import Arch
from layoutsmt.ir.permute_schedule import BlockFormula, unknowns
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.subjects import Permute, Subject, SynthesizedPermute, UnscheduledPermute
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import Placement
from layoutsmt.layout.indexing import Shape, constant, unflatten
from layoutsmt.synth.permute import with_schedules

_WORD_BITS = 32
# Every intermediate value fits an int, or else the function is refused.
_INT_LIMIT = 1 << 31


class _VectorAccess(NamedTuple):
    """One load or store: its first element, and which of the round's elements it moves."""

    at: Shape
    slots: Sequence[int]
    is_active: Int = 1


@dataclass(frozen=True, slots=True)
class _Round:
    """One round of a schedule. A thread's first element comes from `formula` or from `table`."""

    threads: int
    rounds: int
    loads: Sequence[_VectorAccess]
    stores: Sequence[_VectorAccess]
    formula: BlockFormula | None = None
    table: Sequence[Sequence[int]] = ()


@dataclass(frozen=True)
class PermuteFunction(DeviceFunction):
    """A permute inside a generated kernel, with the schedule that is found for it."""

    macro = "shared_access.permute"

    permute: UnscheduledPermute
    arch: Arch

    @cached_property
    def scheduled(self) -> SynthesizedPermute:
        (found,) = with_schedules(Spec(Setting(self.arch), (self.permute,))).subjects
        assert isinstance(found, SynthesizedPermute)
        return found

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return self.permute.src, self.permute.dst, self.scheduled

    @property
    def source(self) -> str:
        """The function, without the first line of a file of its own."""
        name = self.permute.name
        text = permute_function(self.scheduled, name, self.arch, [f"Proved as permute.{name}."])
        return text.partition("\n")[2]


def permute_function(
    permute: Permute | SynthesizedPermute, name: str, arch: Arch, notes: Sequence[str]
) -> str:
    """Returns the function's CUDA source, with the `notes` in its header comment."""
    if arch.is_amd:
        raise LayoutError(f"the function is CUDA, which {arch} does not run")
    routine = _given_round(permute) if isinstance(permute, Permute) else _synthesized_round(permute)
    src, dst = permute.src.buffer, permute.dst.buffer
    printer = _CPrinter()
    bits, slots = src.dtype.bits, [slot for vector in routine.loads for slot in vector.slots]
    # A load of less than a word still has a register of its own.
    stride_bits = max(8 * permute.load_bytes, _WORD_BITS)
    count = len(routine.loads[0].slots)
    positions = {x: k // count * stride_bits + k % count * bits for k, x in enumerate(slots)}
    loads = [
        {"guard": printer.guard(x.is_active), "offset": printer.offset(src, x.at, (), "src")}
        for x in routine.loads
    ]
    stores = [
        {
            "guard": printer.guard(x.is_active),
            "offset": printer.offset(dst, x.at, copy, "dst"),
            "words": _words([positions[slot] for slot in x.slots], bits),
        }
        for x in routine.stores
        for copy in (each_copy(dst) if isinstance(permute, SynthesizedPermute) else [()])
    ]
    block = routine.formula and {
        "first": printer.c(routine.formula.first),
        "guard": printer.guard(routine.formula.is_active),
    }
    return render(
        "permute",
        name="permute_" + re.sub(r"[^A-Za-z0-9]+", "_", name),
        # A backslash would join the next line to the comment.
        notes=[x for note in notes for x in textwrap.wrap(re.sub(r"[^ -\[\]-~]", "_", note), 96)],
        permute=permute,
        routine=routine,
        block=block,
        loads=loads,
        stores=stores,
        load_words=stride_bits // _WORD_BITS,
        parameters=list(printer.parameters.values()),
    )


def _synthesized_round(permute: SynthesizedPermute) -> _Round:
    schedule, shape = permute.schedule, permute.src.buffer.shape
    first = variable("[first]", 0, int(schedule.firsts().max()))
    loads, stores = (
        [_VectorAccess(unflatten(first + vector[0], shape), vector) for vector in vectors]
        for vectors in (schedule.loads, schedule.stores)
    )
    if isinstance(schedule.blocks, BlockFormula):
        return _Round(schedule.threads, schedule.rounds, loads, stores, formula=schedule.blocks)
    return _Round(schedule.threads, schedule.rounds, loads, stores, table=schedule.blocks.tolist())


def _given_round(permute: Permute) -> _Round:
    """Unrolls the fewest steps of a user's schedule that make whole loads and whole stores."""
    domain, bits = permute.domain, permute.src.buffer.dtype.bits
    extents = [constant(loop.extent, "a loop's extent, in a function,") for loop in domain.loops]
    counts = 8 * permute.load_bytes // bits, 8 * permute.store_bytes // bits
    steps = lcm(*counts)
    tid, round_index = unknowns(domain.threads, rounds := prod(extents) // steps)

    def vector(at: Shape, start: int, count: int) -> _VectorAccess:
        counters = unflatten(steps * round_index + start, extents)
        point = *counters, tid // domain.lanes, tid % domain.lanes
        values = dict(zip(domain.variables, point, strict=True))
        here = tuple(substitute(x, values) for x in at)
        return _VectorAccess(here, range(start, start + count), substitute(domain.when, values))

    loads, stores = (
        [vector(at, start, count) for start in range(0, steps, count)]
        for at, count in zip((permute.at, permute.store_at), counts, strict=True)
    )
    return _Round(domain.threads, rounds, loads, stores)


class _CPrinter:
    """Prints C. A user's symbols become parameters, with names that clash with nothing else."""

    def __init__(self) -> None:
        self.parameters: dict[Expr, str] = {}

    def c(self, value: Int) -> str:
        for x in (x for x in variables(value) if x.name.isidentifier()):
            self.parameters.setdefault(
                x, f"p_{x.name if x.name.isascii() else len(self.parameters)}"
            )
        if any(x.range.magnitude >= _INT_LIMIT for x in nodes(value)):
            raise LayoutError("the function's offsets may not fit an int; give each symbol a max")
        names = {
            x: variable(self.parameters.get(x, x.name.strip("[]")), *x.range)
            for x in variables(value)
        }
        try:
            return to_c(substitute(value, names))
        except InternalError:
            raise LayoutError("C would round a negative quotient in `at` towards zero") from None

    def guard(self, is_active: Int) -> str | None:
        return None if is_active == 1 else self.c(is_active)

    def offset(self, buffer: Buffer, at: Shape, copy: Shape, pointer: str) -> str:
        """Prints the byte offset from the base. An address swizzle needs the base's low bits."""
        if buffer.swizzle and buffer.swizzles_address:
            period = buffer.swizzle.size() * buffer.dtype.bits // 8
            if buffer.align and buffer.align < period:
                buffer = replace(buffer, base=index(f"int({pointer}_base % {period})", period))
        offset = Placement.of(buffer.layout, buffer.shape, buffer.given).point(at, copy)
        return self.c(buffer.bit_address_of_offset(sum(offset.values())) // 8 - buffer.base)


def _words(positions: Sequence[int], bits: int) -> list[str]:
    """Prints a store's registers, given each element's bit position among the loaded words."""
    unit = min(bits, _WORD_BITS)
    sources = [start + bit for start in positions for bit in range(0, bits, unit)]
    words = []
    for begin in range(0, len(sources), _WORD_BITS // unit):
        runs: list[list[int]] = []
        for place, source in enumerate(sources[begin : begin + _WORD_BITS // unit]):
            if runs and source == runs[-1][0] + runs[-1][2] and source % _WORD_BITS:
                runs[-1][2] += unit
            else:
                runs.append([source, place * unit, unit])
        words.append(" | ".join(_field(*run) for run in runs))
    return words


def _field(source: int, target: int, width: int) -> str:
    word, shift = divmod(source, _WORD_BITS)
    text = f"w[{word}]" + f" >> {shift}" * bool(shift)
    if width < _WORD_BITS:
        text = f"({text} & {(1 << width) - 1:#x}u)"
    return f"{text} << {target}" if target else text
