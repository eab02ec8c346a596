"""`tcgen05.ld` and `.st`, between registers and tensor memory, and `.cp`, from shared memory.

The PTX ISA shows the shapes only in figures. These are the layouts of CuTe's copy atoms.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import DTYPES, Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.floats import extreme
from layoutsmt.sim.isa.instruction import Action, Aligned, Writer
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.matrix_descriptor import operand_chunks
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import each_lane
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.isa.tcgen05.issue import (
    ABSOLUTE_LBO_BIT,
    CTA_GROUP,
    cta_group,
    fetch_chunks,
    group_size,
    issuers,
    shared_descriptor,
    tmem_address,
    uniform,
)
from layoutsmt.sim.lanes import LANE_IDS, WARPGROUP_WARPS, Lanes, to_bits
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.memory import gather, scatter
from layoutsmt.sim.machine.tma import CHUNK_BYTES
from layoutsmt.sim.machine.tmem import (
    ALL_TMEM_LANES,
    CELL_BYTES,
    TMEM_COLUMNS,
    TMEM_LANES,
    TmemAddress,
    span,
)
from layoutsmt.sim.machine.undefined import DEFINED, RehearsalPort, UndefinedRead
from layoutsmt.sim.racecheck.tcgen05 import Region

_MAX_REGISTERS = 128
# By shape: the registers for `.x1`, and the lane and column of thread `t`'s register `r`.
_SHAPES: dict[str, tuple[int, Callable[[Array, Array], tuple[Array, Array]]]] = {
    "32x32b": (1, lambda t, r: (t, r)),
    "16x64b": (1, lambda t, r: (t // 4 + 8 * (t % 2), 2 * r + t // 2 % 2)),
    "16x128b": (2, lambda t, r: (t // 4 + 8 * (r % 2), t % 4 + 4 * (r // 2))),
    "16x256b": (4, lambda t, r: (t // 4 + 8 * (r // 2 % 2), 2 * (t % 4) + r % 2 + 8 * (r // 4))),
    "16x32bx2": (1, lambda t, r: (t % 16, r)),
}
_MOVED = f"sync.aligned.({'|'.join(_SHAPES)}).x(1|2|4|8|16|32|64|128)"
_REDUCED = "sync.aligned.(32x32b|16x32bx2).x(2|4|8|16|32|64|128)"
_LANES = np.arange(TMEM_LANES)
# By the shape of a copy: the 16-byte chunks of a row, and the row that each lane receives.
_COPIES = {
    "128x256b": (2, _LANES),
    "128x128b": (1, _LANES),
    "64x128b.warpx2::02_13": (1, _LANES % 64),
    "64x128b.warpx2::01_23": (1, _LANES // 64 * 32 + _LANES % 32),
    "32x128b.warpx4": (1, _LANES % 32),
}


class _TmemFragment(NamedTuple):
    """The `cells` that a warp moves, counted from its address, by register and then by thread.

    With packing, a register has two, and only their low halves count.
    """

    registers: int
    width_bytes: int
    cells: Array
    threads: Array
    rows: int
    columns: int


@cache
def _fragment(shape: str, registers: int, half_split: int, *, packs: bool) -> _TmemFragment:
    threads, numbers = np.meshgrid(LANE_IDS, np.arange(registers))
    rows, columns = (x[..., None] for x in _SHAPES[shape][1](threads, numbers))
    columns = (2 * columns + np.arange(2) if packs else columns) + (threads // 16 * half_split)[
        ..., None
    ]
    cells, mask = rows * TMEM_COLUMNS + columns, sum(1 << x for x in set(columns.ravel().tolist()))
    by_cell = threads.repeat(1 + packs)
    return _TmemFragment(
        registers, CELL_BYTES >> packs, cells.ravel(), by_cell, int(rows.max()) + 1, mask
    )


def _decode_fragment(
    op: Operands, shape: str, repeats: str, split: Sequence[Operand]
) -> _TmemFragment:
    if (registers := _SHAPES[shape][0] * int(repeats)) > _MAX_REGISTERS:
        raise op.error(f"would move more than {_MAX_REGISTERS} registers")
    half_split = op.integer(split[0], range(TMEM_COLUMNS)) if split else 0
    packs = op.opcode.has("pack::16b", "unpack::16b")
    return _fragment(shape, registers, half_split, packs=packs)


def _locate(warp: Warp, address: int, fragment: _TmemFragment) -> tuple[Region, Addresses]:
    """Checks a warp's access, and returns the offset of each of its cells, in bytes."""
    tmem, (lane, column) = warp.block.tmem, TmemAddress.of(address % 2**32)
    if lane % fragment.rows:
        message = f"an access of {fragment.rows} lanes starts at lane {lane} of tensor memory"
        raise FatalFaultError("misaligned", message)
    own = warp.index % WARPGROUP_WARPS * WARP_LANES
    if not own <= lane < own + WARP_LANES:
        message = (
            f"warp {warp.index} addresses lane {lane} of tensor memory, but can reach only lanes "
            f"{own} to {own + WARP_LANES - 1}"
        )
        if lane < WARP_LANES or own <= lane % TMEM_LANES < own + WARP_LANES:
            message += ". The hardware is said to give it those; if so meant, allow lane-quarter"
        warp.launch.log.report("lane-quarter", message, threads=(warp.first_thread(1),))
    # DeepGEMM leaves the quarter out, and others add the peer's rows: the hardware ignores both.
    lane = own + lane % WARP_LANES
    region = Region(span(lane, fragment.rows), fragment.columns << column)
    tmem.require(region)
    return region, (lane * TMEM_COLUMNS + column + fragment.cells) * CELL_BYTES


@decodes(f"tcgen05.ld.{_MOVED}(?:.pack::16b)?.b32")
@decodes(f"tcgen05.ld.red.{_REDUCED}.(?:min|max).(?:(?:abs.)?(?:NaN.)?f32|[su]32)")
def _load(op: Operands, shape: str, repeats: str) -> Action:
    operands = list(op.take(2 + op.opcode.has("red") + (shape == "16x32bx2")))
    write_extreme = _extreme_writer(op, operands.pop(1)) if op.opcode.has("red") else None
    target, source, *split = operands
    fragment, read_address = _decode_fragment(op, shape, repeats, split), op.address(source)
    write, issuer = op.vector_writer(target, fragment.registers, "b32"), issuers(op, "ld")
    width_bytes = fragment.width_bytes

    def load(warp: Warp) -> Bytes:
        tmem = warp.block.tmem
        region, offsets = _locate(warp, uniform(read_address, warp, "addresses"), fragment)
        if warp.rehearsal:
            port = RehearsalPort(warp.rehearsal, tmem.origins, fragment.threads, 0)
            return port.load(offsets, width_bytes)
        warp.clock.share_execution()
        tmem.shadow.access(issuer(warp, 0), region, writes=False)
        if (flags := tmem.origins.flags(offsets, width_bytes)).any():
            places = offsets[:, None] + np.arange(width_bytes)
            thread = warp.first_thread(1 << int(fragment.threads[flags.any(axis=1).argmax()]))
            origin = tmem.origin(tmem.origins.codes[places], places, op.line, thread)
            warp.launch.undefined_reads.append(UndefinedRead(fragment.threads, flags, origin))
        return gather(tmem.cells.reshape(-1), offsets // width_bytes, width_bytes)

    def execute(warp: Warp, lanes: Lanes) -> None:
        registers = load(warp).reshape(fragment.registers, -1).view(np.uint32)
        write(warp, lanes, registers)
        if write_extreme:
            write_extreme(warp, lanes, registers)

    return Aligned(execute)


def _extreme_writer(op: Operands, target: Operand) -> Writer:
    """Decodes the second result of `.red`, which reduces each thread's registers."""
    name, kind, write = op.opcode.pick("min", "max"), op.opcode.type_name, op.writer(target, "b32")
    choose = extreme(name, keeps_nan=op.opcode.has("NaN")) if kind == "f32" else OPERATIONS[name]
    given = np.abs if op.opcode.has("abs") else np.asarray

    def write_extreme(warp: Warp, lanes: Lanes, registers: Array) -> None:
        # In a rehearsal the registers are masks of undefined bits.
        if warp.rehearsal:
            write(warp, lanes, np.bitwise_or.reduce(registers))
        else:
            write(warp, lanes, reduce(choose, given(registers.view(DTYPES[kind]))))

    return write_extreme


@decodes(f"tcgen05.st.{_MOVED}(?:.unpack::16b)?.b32")
def _store(op: Operands, shape: str, repeats: str) -> Action:
    target, *split, source = op.take(2 + (shape == "16x32bx2"))
    fragment, read_address = _decode_fragment(op, shape, repeats, split), op.address(target)
    read, issuer = op.vector_reader(source, fragment.registers, "b32"), issuers(op, "st")
    width_bytes = fragment.width_bytes

    def changed_columns(data: Bytes, offsets: Addresses, values: Bytes) -> int:
        differs = (gather(data, offsets // width_bytes, width_bytes) != values).any(axis=1)
        return to_bits(
            np.isin(np.arange(TMEM_COLUMNS), offsets[differs] // CELL_BYTES % TMEM_COLUMNS)
        )

    def execute(warp: Warp, lanes: Lanes) -> None:
        tmem, values = warp.block.tmem, np.array(read(warp)).view(np.uint8).reshape(-1, width_bytes)
        region, offsets = _locate(warp, uniform(read_address, warp, "addresses"), fragment)
        if warp.rehearsal:
            RehearsalPort(warp.rehearsal, tmem.origins, fragment.threads, 0).store(offsets, values)
            return
        warp.clock.share_execution()
        data = tmem.cells.reshape(-1)
        changed = partial(changed_columns, data, offsets, values)
        tmem.shadow.access(issuer(warp, 0), region, writes=True, changed_columns=changed)
        scatter(data, offsets // width_bytes, values)
        tmem.origins.define(offsets, width_bytes)

    return Aligned(execute)


@decodes(f"tcgen05.cp.{CTA_GROUP}.({'|'.join(_COPIES)})")
def _copy(op: Operands, shape: str) -> Action:
    """In a pair, each block copies from its own shared memory to its own tensor memory."""
    target, source = op.take(2)
    read_target, read_descriptor = tmem_address(op, target), op.reader(source, "b64")
    size, issuer_of = group_size(op), issuers(op, "cp")
    row_chunks, rows = _COPIES[shape]
    lines, count = range(int(rows.max()) + 1), row_chunks * CHUNK_BYTES // CELL_BYTES

    def copy(warp: Warp, lane: int) -> None:
        issuer, address, bits = (
            issuer_of(warp, lane),
            read_target(warp, lane),
            int(read_descriptor(warp)[lane]),
        )
        descriptor = shared_descriptor(bits, op.line)
        if bits & ABSOLUTE_LBO_BIT:
            raise unsupported(op.line, "an absolute LBO in the descriptor of tcgen05.cp")
        chunks = operand_chunks(descriptor, lines, range(row_chunks), k_major=True)
        region = Region(ALL_TMEM_LANES << address.lane, span(address.column, count))
        columns = slice(address.column, address.column + count)
        for block in cta_group(warp.block, size):
            tmem, (data, undefined, origin) = block.tmem, fetch_chunks(warp, issuer, block, chunks)
            tmem.write(issuer, region)
            tmem.cells[:, columns] = data.reshape(-1, count, CELL_BYTES)[rows]
            tmem.codes[:, columns] = DEFINED
            if undefined is not None and origin:
                spoilt = undefined.reshape(-1, count, CELL_BYTES)[rows]
                tmem.codes[:, columns][spoilt] = tmem.origins.code(origin)

    return each_lane(copy)
