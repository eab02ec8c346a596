"""The accesses of tcgen05: its operands in shared memory, and its lanes and columns of TMEM.

Where an allocation lies is unknown, so a column is in bounds only by way of the address that
`tcgen05.alloc` stores. How long an allocation lasts, and all order, are left to traces.
"""

from dataclasses import replace

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.tcgen05 import COPY_SHAPES
from layoutsmt.integers import ceil_div
from layoutsmt.layout.axis import TMEM_COLUMNS, TMEM_LANES
from layoutsmt.lift.bulk import signal_mbarrier
from layoutsmt.lift.descriptors import fixed_field, only_value, read_lines, read_operand, unwrapped
from layoutsmt.lift.integers import number
from layoutsmt.lift.kernel import Allocation, Mode, UnliftableError
from layoutsmt.lift.pointers import bound, record
from layoutsmt.lift.step import Step
from layoutsmt.poly.arithmetic import all_of, any_of, congruent, div, equal, mod, within
from layoutsmt.poly.bitwise import bit_field
from layoutsmt.poly.terms import FALSE, Level, Poly
from layoutsmt.ptx.syntax import Address, Operand

_COLUMN_UNIT, _CELL_BYTES = 32, 4
# By the shape of a load or store: its lanes, and its columns for `.x1`.
_MOVES = {
    "32x32b": (32, 1),
    "16x64b": (16, 2),
    "16x128b": (16, 4),
    "16x256b": (16, 8),
    "16x32bx2": (16, 1),
}
# The copies that fill every lane, by their shape without its multicast.
_COPIES = {x.name.partition(".")[0]: x for x in COPY_SHAPES.values() if x.lanes == TMEM_LANES}
_DEPTHS = {"tf32": 8, "f16": 16, "f8f6f4": 32, "i8": 32, "mxf8f6f4": 32, "mxf4": 64, "mxf4nvf4": 64}
_A_COLUMNS = 8


def touch_by_tcgen05(step: Step) -> None:
    opcode = step.opcode
    if opcode.is_a("tcgen05.alloc"):
        _allocate(step)
    elif opcode.is_a("tcgen05.commit"):
        # A generic address and a shared one agree in the low 32 bits, which are all that count.
        signal_mbarrier(
            step, congruent(step.address(step.addresses[0])[0], 1 << 32), "shared::cluster"
        )
    elif opcode.is_a("tcgen05.ld", "tcgen05.st"):
        _move(step)
    elif opcode.is_a("tcgen05.cp") and (shape := opcode.pick(*_COPIES)):
        _, rows, row_bytes = _COPIES[shape]
        read_lines(step, step.operands[1], rows, row_bytes // CHUNK_BYTES, is_k_major=True)
        _matrix(step, step.addresses[0], row_bytes // _CELL_BYTES)
    elif opcode.is_a("tcgen05.mma") and not opcode.has("sp"):
        _multiply(step)
    elif step.addresses:
        raise UnliftableError(step.line, f"{opcode} has no model")


def _allocate(step: Step) -> None:
    """A use may come first in the walk, so the allocation is kept from one walk to the next."""
    count, known = number(step.value(step.operands[1]), "u32"), step.context.allocations
    earlier = known.get(step.index)
    if not count.is_constant or count.lo > TMEM_COLUMNS or (earlier and count != earlier.columns):
        raise UnliftableError(step.line, "a tcgen05.alloc whose size varies has no model")
    most = (TMEM_COLUMNS - count.constant) // _COLUMN_UNIT
    unit = step.unknowns.fresh("tmem", (0, most), step.launch.block_symbols) if most else FALSE
    first = earlier.first if earlier else _COLUMN_UNIT * unit
    own = (x for x in step.guard if x.level <= Level.BLOCK and x not in step.context.premises)
    known[step.index] = Allocation(first, count.constant, all_of(*own))
    # The one unknown stands for one address, and each execution would get another.
    warp = div(step.launch.thread, WARP_LANES)
    if most and (step.unknowns.counters or only_value(step, warp) is None):
        raise UnliftableError(
            step.line, "a tcgen05.alloc in a loop, or by several warps, has no model"
        )
    blank = replace(step.access(_CELL_BYTES, Mode.WRITE), values=(first,), is_collective=True)
    record(step, blank, step.addresses[0], step.opcode.space, equal(step.launch.lane, 0))


def _place(step: Step, at: Address) -> tuple[Poly, Poly]:
    """Returns the lane and the column of an address."""
    address = number(step.address(at)[0], "u32")
    return bit_field(address, 16, 16), bit_field(address, 0, 16)


def _columns(step: Step, first: Poly, count: int) -> None:
    allocations = step.context.allocations.values()
    # It may be that only the smaller one is made, and one of all columns would cover for it.
    if len(sizes := {x.columns for x in allocations}) > 1 and TMEM_COLUMNS in sizes:
        raise UnliftableError(step.line, "allocations of all columns and of fewer have no model")
    fits = (all_of(x.is_made, within(first - x.first, 0, x.columns - count)) for x in allocations)
    bound(step, "the allocated columns of tensor memory", 1 - any_of(*fits), 1)


def _move(step: Step) -> None:
    opcode, (lane, column) = step.opcode, _place(step, step.addresses[0])
    lanes, columns = _MOVES[opcode.pick(*_MOVES)]
    columns *= next(int(x[1:]) for x in opcode.modifiers if x[0] == "x")
    columns *= 1 + opcode.has("pack::16b", "unpack::16b")
    if opcode.has("16x32bx2"):
        columns += step.value(step.operands[-1 if opcode.has("ld") else 1]).constant
    own = WARP_LANES * mod(div(step.launch.thread, WARP_LANES), TMEM_LANES // WARP_LANES)
    bound(step, "the warp's lanes of tensor memory", lane - own, WARP_LANES, lanes)
    _columns(step, column, columns)


def _matrix(step: Step, at: Address, columns: int, lanes: int = WARP_LANES) -> None:
    """Checks a matrix that has these many `lanes` of each quarter."""
    lane, column = _place(step, at)
    bound(step, "the first quarter of tensor memory", lane, WARP_LANES, lanes)
    _columns(step, column, columns)


def _scales(step: Step, at: Operand, rows: int) -> None:
    """The top two bits of the address may repeat the scale's id."""
    assert isinstance(at, Address)
    lane, column = _place(step, at)
    bound(step, "lane 0 of tensor memory", mod(lane, 1 << 14), 1)
    _columns(step, column, ceil_div(rows, WARP_LANES))


def _multiply(step: Step) -> None:
    opcode, (_, a, b, descriptor, *rest) = step.opcode, step.operands
    bits, blocks = unwrapped(step, descriptor, "u32"), 1 + opcode.has("cta_group::2")
    n, m = 8 * fixed_field(step, bits, 17, 6), 16 * fixed_field(step, bits, 24, 5)
    is_a_k_major, is_b_k_major = (not fixed_field(step, bits, x, 1) for x in (15, 16))
    is_scaled, rows = opcode.has("block_scale"), m // blocks
    if not n or rows not in (32, 64, 128) or (is_scaled and fixed_field(step, bits, 31, 1)):
        raise UnliftableError(step.line, "an mma of K = 96, or of no valid shape, has no model")
    depth = next(k for kind, k in _DEPTHS.items() if opcode.has(f"kind::{kind}"))
    # With 64 rows, one block uses half of each quarter. Otherwise N is folded to fill the lanes.
    is_half = m == 64 and not opcode.has("ws")
    lanes, columns = (WARP_LANES // 2, n) if is_half else (WARP_LANES, n * rows // TMEM_LANES)
    _matrix(step, step.addresses[0], columns, lanes)
    if isinstance(a, Address):
        _matrix(step, a, _A_COLUMNS, lanes)
    else:
        read_operand(step, a, rows, depth, is_a_k_major)
    read_operand(step, b, n // blocks, depth, is_b_k_major)
    if is_scaled:
        _scales(step, rest[0], rows)
        _scales(step, rest[1], columns)
