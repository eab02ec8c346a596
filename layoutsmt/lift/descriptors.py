"""The shared memory that wgmma and tcgen05 read through a matrix descriptor."""

from layoutsmt.lift.integers import number
from layoutsmt.lift.kernel import Mode, UnliftableError
from layoutsmt.lift.pointers import record
from layoutsmt.lift.step import Step
from layoutsmt.poly.arithmetic import div, equal
from layoutsmt.poly.bitwise import bit_field
from layoutsmt.poly.terms import Poly
from layoutsmt.ptx.syntax import Group, Operand
from layoutsmt.sim.addresses import RANK_SHIFT
from layoutsmt.solver.polynomial import BRIEF, Solution

_CHUNK_BYTES = 16
# By tcgen05's mode, which is twice wgmma's: the bytes of a line, and the lines of a group.
_LINES_BY_MODE = {0: (16, 8), 1: (128, 4), 2: (128, 8), 4: (64, 8), 6: (32, 8)}


def read_wgmma_operands(step: Step) -> None:
    opcode, (_, a, b, *rest) = step.opcode, step.operands
    if opcode.has("sp"):
        raise UnliftableError(step.line, "a sparse wgmma has no model")
    shape = next(x for x in opcode.modifiers if x.startswith("m64n"))
    # scale-d, scale-a and scale-b come before the transposes, of which A in registers has none.
    transposes = [0, 0, *(step.value(x).constant for x in rest[3:])]
    read_operand(step, b, int(shape[4:].partition("k")[0]), 16, is_k_major=not transposes[-1])
    if not isinstance(a, Group):
        read_operand(step, a, 64, 16, is_k_major=not transposes[-2])


def read_operand(step: Step, operand: Operand, rows: int, depth: int, is_k_major: bool) -> None:
    """Records an MMA's read of A or B. Its `depth` values of K are always 32 bytes."""
    lines, chunks = (rows, 2) if is_k_major else (depth, 2 * rows // depth)
    read_lines(step, operand, lines, chunks, is_k_major)


def read_lines(step: Step, operand: Operand, lines: int, chunks: int, is_k_major: bool) -> None:
    """Records the span that holds some 16-byte chunks of each of some lines."""
    descriptor, is_wgmma = unwrapped(step, operand, "u64"), step.opcode.is_a("wgmma")
    leading, stride = (fixed_field(step, descriptor, first, 14) for first in (16, 32))
    mode = (
        2 * fixed_field(step, descriptor, 62, 2)
        if is_wgmma
        else fixed_field(step, descriptor, 61, 3)
    )
    has_base_offset = mode and fixed_field(step, descriptor, 49, 3)
    is_absolute = not is_wgmma and fixed_field(step, descriptor, 52, 1)
    if has_base_offset or is_absolute or mode not in _LINES_BY_MODE:
        what = "a base offset, an absolute LBO or no valid swizzle"
        raise UnliftableError(step.line, f"a descriptor with {what} has no model")
    # A swizzle moves a chunk only within its line.
    line_bytes, group_lines = _LINES_BY_MODE[mode]
    group_step, span_step = (stride, leading) if is_k_major or mode else (leading, stride)
    places = (divmod(chunk * _CHUNK_BYTES, line_bytes) for chunk in range(chunks))
    across = max((span * span_step * _CHUNK_BYTES + within for span, within in places), default=0)
    down = (lines - 1) // group_lines * group_step * _CHUNK_BYTES + (group_lines - 1) * line_bytes
    start = _CHUNK_BYTES * bit_field(descriptor, 0, 14)
    first, end = div(start, line_bytes), div(start + down + across, line_bytes) + 1
    blank = step.access(line_bytes * (end - first), Mode.ASYNC_READ, _CHUNK_BYTES)
    record(step, blank, line_bytes * first + step.launch.rank * (1 << RANK_SHIFT), "shared")


def unwrapped(step: Step, operand: Operand, type_name: str) -> Poly:
    value = number(step.value(operand), type_name)
    return value if step.context.is_guessing else step.context.unwrapper.value(step.guard, value)


def fixed_field(step: Step, descriptor: Poly, first: int, bits: int) -> int:
    """Returns the one value that a descriptor's field has here."""
    if (value := only_value(step, bit_field(descriptor, first, bits))) is None:
        raise UnliftableError(step.line, "a descriptor whose strides or shape vary has no model")
    return value


def only_value(step: Step, field: Poly) -> int | None:
    """Returns the one value that all threads which get here have, if there is one."""
    if field.is_constant or step.context.is_guessing:
        return field.constant if field.is_constant else 0
    solver, path = step.context.solver, step.context.unwrapper.path(step.guard)
    probe = Poly.symbol("field", field.lo, field.hi)
    found = solver.decide([*path, equal(probe, field)], BRIEF)
    value = found(probe) if isinstance(found, Solution) else 0
    return value if solver.rules_out(path, 1 - equal(field, value)) else None
