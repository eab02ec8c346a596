"""Loads and stores: `ld`, `st`, `ldmatrix` and `stmatrix`."""

from collections.abc import Iterator

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.faults import FatalFaultError
from layoutsmt.ptx.figures import Site
from layoutsmt.ptx.instruction import Action
from layoutsmt.ptx.isa.forms import SHARED, Forms, whole_warp
from layoutsmt.ptx.lanes import Lanes, first_lanes, lanes_of
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.memory import RANK_SHIFT, WINDOW_BITS, WINDOWS, GlobalMemory, Segment
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.scalars import DTYPES, Addresses, Array

FORMS = Forms()

_MAX_ACCESS_BYTES = 16
_MATRIX_ROWS = 8
_MATRIX_ROW_BYTES = 16
_SPACE_OF_WINDOW = {base >> WINDOW_BITS: space for space, base in WINDOWS.items()}

_VALUE = "(?:.v([24]))?.([bsu](?:8|16|32|64)|f32|f64)"
# Cache policies, which change no value.
_EVICTION = "(?:.L1::(?:evict_normal|evict_unchanged|evict_first|evict_last|no_allocate))?"
_LOAD_HINTS = f"(?:.(?:ca|cg|cs|lu|cv))?(?:.nc)?{_EVICTION}(?:.L2::(?:64|128|256)B)?"
_STORE_HINTS = f"(?:.(?:wb|cg|cs|wt))?{_EVICTION}"
_MATRICES = "sync.aligned.(?:m8n8.x([124])(.trans)?|x([124])(.trans)?.m8n8).shared(?:::cta)?.b16"


def route(
    warp: Warp, site: Site, space: str, lanes: Lanes, addresses: Addresses
) -> Iterator[tuple[Segment | GlobalMemory, Array, Addresses]]:
    """Splits an access into parts that each reach one memory: the memory, lane ids, addresses."""
    if space == "shared":
        yield warp.block.shared, lanes.ids, addresses[lanes.ids]
        # Reached only if that part did not fault, so that the addresses are known to be aligned.
        warp.launch.counter.add(site, warp, lanes, addresses)
    elif space == "shared::cluster":
        ranks = addresses >> RANK_SHIFT
        for rank in sorted(set(ranks[lanes.ids].tolist())):
            inside = lanes.where(ranks == rank)
            block = warp.block.cluster.owner(rank << RANK_SHIFT)
            if block is warp.block:
                yield from route(warp, site, "shared", inside, addresses)
            else:
                yield block.shared, inside.ids, addresses[inside.ids]
    elif space == "global":
        yield warp.launch.memory, lanes.ids, addresses[lanes.ids]
        warp.launch.counter.add_global(site, lanes, addresses)
    elif space == "local":
        for lane in lanes.ids.tolist():
            own = lanes_of(1 << lane).ids
            yield warp.local[lane], own, addresses[own]
    elif space == "param":
        if site.kind == "st":
            raise FatalFaultError("out-of-bounds", "a store to the kernel's parameters")
        yield warp.launch.params, lanes.ids, addresses[lanes.ids]
    else:
        windows = addresses >> WINDOW_BITS
        for window in set(windows[lanes.ids].tolist()):
            space = _SPACE_OF_WINDOW.get(window, "global")
            inside = lanes.where(windows == window)
            reach = "shared::cluster" if space == "shared" else space
            yield from route(warp, site, reach, inside, addresses - WINDOWS[space])


def _vector(op: Operands, length: str, kind: str) -> tuple[int, int]:
    """The number of values that a lane moves, and their bytes."""
    count = int(length or 1)
    width_bytes = count * DTYPES[kind].itemsize
    if width_bytes > _MAX_ACCESS_BYTES:
        raise op.error(f"moves more than {_MAX_ACCESS_BYTES} bytes a lane")
    return count, width_bytes


@FORMS.add(f"ld(?:.volatile|.weak)?(?:.({SHARED}|global|local|param))?{_VALUE}")
@FORMS.add(f"ldu?.(global){_LOAD_HINTS}{_VALUE}")
def _load(op: Operands, qualifier: str, length: str, kind: str) -> Action:
    space = qualifier.removesuffix("::cta")
    count, width_bytes = _vector(op, length, kind)
    targets, source = op.take(2)
    writes = [op.writer(target, kind, loose=True) for target in op.items(targets, count)]
    address = op.address(source, generic=not space)
    site = Site(op.line, op.opcode, "ld", width_bytes)

    def execute(warp: Warp, lanes: Lanes) -> None:
        by_lane = np.zeros((WARP_LANES, width_bytes), np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp)):
            by_lane[ids] = memory.load(addresses, width_bytes)
        for write, values in zip(writes, by_lane.view(DTYPES[kind]).T, strict=True):
            write(warp, lanes, values)

    return execute


@FORMS.add(f"st(?:.volatile|.weak)?(?:.({SHARED}|global|local))?{_VALUE}")
@FORMS.add(f"st.(global){_STORE_HINTS}{_VALUE}")
def _store(op: Operands, qualifier: str, length: str, kind: str) -> Action:
    space = qualifier.removesuffix("::cta")
    count, width_bytes = _vector(op, length, kind)
    target, sources = op.take(2)
    reads = [op.reader(source, kind, loose=True) for source in op.items(sources, count)]
    address = op.address(target, generic=not space)
    site = Site(op.line, op.opcode, "st", width_bytes)

    def execute(warp: Warp, lanes: Lanes) -> None:
        by_lane = np.array([read(warp) for read in reads]).T.copy().view(np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp)):
            memory.store(addresses, by_lane[ids])

    return execute


def _transposed(matrices: Array) -> Array:
    """Transposes each 8x8 matrix of 16-bit values."""
    return matrices.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1).copy()


# Lanes 8m to 8m+7 give the rows of matrix m. Lane l holds elements 2l and 2l+1 of each matrix, in
# row-major order, so a register across the warp has exactly the bytes of its matrix.


@FORMS.add(f"ldmatrix.{_MATRICES}")
def _load_matrices(op: Operands, *modifiers: str) -> Action:
    count, transposes = _matrix_modifiers(modifiers)
    targets, source = op.take(2)
    writes, address = op.writers(targets, count, "b32"), op.address(source)
    site = Site(op.line, op.opcode, "ldmatrix", _MATRIX_ROW_BYTES)
    row_lanes = first_lanes(count * _MATRIX_ROWS)

    def execute(warp: Warp, lanes: Lanes) -> None:
        addresses = address(warp)
        rows = warp.block.shared.load(addresses[row_lanes.ids], _MATRIX_ROW_BYTES)
        warp.launch.counter.add(site, warp, row_lanes, addresses)
        registers = (_transposed(rows) if transposes else rows).view(np.uint32).reshape(count, -1)
        for write, values in zip(writes, registers, strict=True):
            write(warp, lanes, values)

    return whole_warp(execute)


@FORMS.add(f"stmatrix.{_MATRICES}")
def _store_matrices(op: Operands, *modifiers: str) -> Action:
    count, transposes = _matrix_modifiers(modifiers)
    target, sources = op.take(2)
    reads, address = op.readers(sources, count, "b32"), op.address(target)
    site = Site(op.line, op.opcode, "stmatrix", _MATRIX_ROW_BYTES)
    row_lanes = first_lanes(count * _MATRIX_ROWS)

    def execute(warp: Warp, lanes: Lanes) -> None:
        addresses = address(warp)
        registers = np.array([read(warp) for read in reads])
        rows = (_transposed(registers) if transposes else registers).view(np.uint8)
        warp.block.shared.store(addresses[row_lanes.ids], rows.reshape(-1, _MATRIX_ROW_BYTES))
        warp.launch.counter.add(site, warp, row_lanes, addresses)

    return whole_warp(execute)


def _matrix_modifiers(modifiers: tuple[str, ...]) -> tuple[int, bool]:
    """The count and `.trans`, which the manual puts after the shape and CUTLASS before it."""
    return int(next(filter(str.isdigit, modifiers))), ".trans" in modifiers
