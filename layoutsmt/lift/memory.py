"""The accesses of loads, stores, atomics, matrix transfers and `cp.async`."""

from dataclasses import replace

from layoutsmt.hardware.banks import Kind as BankKind
from layoutsmt.lift.bulk import touch_in_bulk
from layoutsmt.lift.contents import loaded
from layoutsmt.lift.integers import extended, number
from layoutsmt.lift.kernel import Access, Count, Mode, UnliftableError
from layoutsmt.lift.pointers import bound, record, require_multiple
from layoutsmt.lift.step import Step
from layoutsmt.poly.arithmetic import div, less, mod, select
from layoutsmt.poly.terms import FALSE, Level, Poly
from layoutsmt.ptx.syntax import elements
from layoutsmt.ptx.types import DTYPES

_MATRIX_ROWS, _MATRIX_ROW_BYTES = 8, 16
_LINE_LANES, _WMMA_ALIGN_BYTES = 4, 32
_HINTS = ("prefetch", "prefetchu", "applypriority", "createpolicy")
_IN_BULK = (
    *("st.async", "st.bulk", "red.async", "mbarrier"),
    *("cp.async.mbarrier", "cp.async.bulk", "cp.reduce"),
)


def touch_memory(step: Step) -> list[Poly] | None:
    """Records the accesses of a statement that has an address, and returns its results if known."""
    opcode = step.opcode
    if opcode.is_a("fence", *_HINTS):
        return None
    if opcode.is_a(*_IN_BULK):
        touch_in_bulk(step)
    elif opcode.is_a("ld", "ldu"):
        return _load(step)
    elif opcode.is_a("st", "atom", "red"):
        values = map(step.value, elements(step.operands[1])) if opcode.is_a("st") else ()
        blank = replace(_plain(step, Mode.WRITE, "st"), values=tuple(values))
        record(step, blank, step.addresses[0], _space(step))
    elif opcode.is_a("ldmatrix", "stmatrix"):
        _matrix_rows(step)
    elif opcode.is_a("wmma") and not opcode.has("m8n8k32", "m8n8k128"):
        _fragment(step)
    elif opcode.is_a("cp.async.ca", "cp.async.cg"):
        _copy(step)
    else:
        raise UnliftableError(step.line, f"{opcode} has no model")
    return None


def _space(step: Step) -> str:
    """A generic access of 256 bits must be to global memory."""
    return step.opcode.space or "global" * (step.width_bytes > _MATRIX_ROW_BYTES)


def _plain(step: Step, mode: Mode, bank_kind: BankKind) -> Access:
    opcode, strength = step.opcode, step.opcode.pick("volatile")
    if opcode.is_a("atom", "red") or opcode.has("relaxed", "acquire", "release"):
        strength = opcode.pick("cta", "cluster") or "gpu"
    return replace(step.access(step.width_bytes, mode), strength=strength, bank_kind=bank_kind)


def _load(step: Step) -> list[Poly]:
    unused = tuple(x not in step.program.used for x in step.targets)
    blank = replace(_plain(step, Mode.READ, "ld"), unused=unused)
    found, values = record(step, blank, step.addresses[0], _space(step)), []
    bits = 8 * step.width_bytes // len(unused)
    for at in range(len(unused)):
        choices = [(is_chosen, loaded(step, x, at, bits // 8)) for is_chosen, x in found]
        value = choices.pop()[1] if choices else FALSE
        for is_chosen, other in choices:
            value = select(is_chosen, other, value)
        is_wider = step.result_bits(at) > bits
        values.append(extended(value, f"{step.opcode.type_name[0]}{bits}") if is_wider else value)
    return values


def _matrix_rows(step: Step) -> None:
    is_load = step.opcode.is_a("ldmatrix")
    blank = step.access(_MATRIX_ROW_BYTES, Mode.READ if is_load else Mode.WRITE)
    blank = replace(blank, bank_kind="ldmatrix" if is_load else "stmatrix", is_collective=True)
    gives_row = less(step.launch.lane, _MATRIX_ROWS * step.opcode.vector)
    record(step, blank, step.addresses[0], step.opcode.space, gives_row)
    step.write(Count.MATRIX_STORES, step.counts[Count.MATRIX_STORES] + (not is_load))


def _fragment(step: Step) -> None:
    """A `wmma` moves 8 lines at a time, with 4 lanes to a line."""
    opcode, lane = step.opcode, step.launch.lane
    shape = next(x for x in opcode.modifiers if x[0] == "m" and x[1].isdigit())
    m, n, k = map(int, shape[1:].replace("n", "k").split("k"))
    role, is_row, is_load = opcode.pick("a", "b", "c", "d"), opcode.has("row"), opcode.has("load")
    lines, length = {"a": (m, k), "b": (k, n)}.get(role, (m, n))[:: 1 if is_row else -1]
    element_bytes = DTYPES[opcode.type_name].itemsize
    wanted = 2 if role in "cd" and is_row else max(4 // element_bytes, 1)
    per_lane = min(wanted, length // _LINE_LANES)
    given = step.operands[2:]
    stride = number(step.value(given[0]), "u32") if given else Poly.of(length)
    down, across = map(_part, (lines // _MATRIX_ROWS, length // (_LINE_LANES * per_lane)))
    line = _MATRIX_ROWS * down + div(lane, _LINE_LANES)
    column = (_LINE_LANES * across + mod(lane, _LINE_LANES)) * per_lane
    blank = replace(
        step.access(per_lane * element_bytes, Mode.READ if is_load else Mode.WRITE),
        offset=(line * stride + column) * element_bytes,
        bank_kind="ld" if is_load else "st",
        is_collective=True,
    )
    record(step, blank, step.addresses[0], opcode.space, less(line, lines))
    step.write(Count.MATRIX_STORES, step.counts[Count.MATRIX_STORES] + (not is_load))
    # From the CUDA C++ Programming Guide. The simulator asks only what each lane needs.
    require_multiple(step, step.address(step.addresses[0])[0], _WMMA_ALIGN_BYTES)
    require_multiple(step, stride * element_bytes, _MATRIX_ROW_BYTES)


def _part(count: int) -> Poly:
    return Poly.symbol("part", 0, count - 1, Level.ITERATION) if count > 1 else FALSE


def _copy(step: Step) -> None:
    (target, source), (size, *rest) = step.addresses, step.sources[2:]
    width_bytes = read_bytes = step.value(size)
    if rest and step.operand_bits(rest[0]) == 1:  # This is `ignore-src`.
        read_bytes = (1 - step.value(rest[0])) * width_bytes
    elif rest:
        read_bytes = number(step.value(rest[0]), "u32")
        bound(step, "the size of the copy", read_bytes, width_bytes + 1)
    reading = step.access(read_bytes, Mode.COPY_READ, width_bytes.constant)
    record(step, reading, source, "global", less(0, read_bytes))
    writing = replace(step.access(width_bytes, Mode.COPY_WRITE), bank_kind="cp.async")
    record(step, writing, target, "shared")
    # This count only orders a thread's own accesses, so it need not heed the predicate.
    step.state.registers[Count.COPIES] += 1
