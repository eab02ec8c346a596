"""Loads and stores: `ld`, `st`, `ldmatrix` and `stmatrix`.

`ld.const`. It has a cache of its own, so it is counted neither in sectors nor in wavefronts.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.instruction import Action, Mergeable
from layoutsmt.sim.isa.forms import SHARED, Forms, matrix_transfer
from layoutsmt.sim.machine.lanes import Lanes, first_lanes, lanes_of
from layoutsmt.sim.machine.memory import RANK_SHIFT, WINDOW_BITS, WINDOWS, Port
from layoutsmt.sim.machine.shared import SharedPort
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import Operands
from layoutsmt.sim.profile.metrics import Site
from layoutsmt.sim.racecheck.shadow import Strength

FORMS = Forms()

_MAX_ACCESS_BYTES = 16
_MAY_BE_SHARED = ("shared", "shared::cluster", "")
_MATRIX_ROWS = 8
_MATRIX_ROW_BYTES = 16
_SPACE_OF_WINDOW = {base >> WINDOW_BITS: space for space, base in WINDOWS.items()}

_SCOPE = "(?:cta|cluster|gpu|sys)"
_VALUE = "(?:.v([24]))?.([bsu](?:8|16|32|64)|f32|f64)"
# Cache policies, which change no value. `without_hints` leaves `.nc`, and all those of `ldu`.
_EVICTION = "(?:.L1::(?:evict_normal|evict_unchanged|evict_first|evict_last|no_allocate))?"
_LOAD_HINTS = f"(?:.(?:ca|cg|cs|lu|cv))?(?:.nc)?{_EVICTION}(?:.L2::(?:64|128|256)B)?"
_MATRICES = "sync.aligned.(?:m8n8.x([124])(.trans)?|x([124])(.trans)?.m8n8).shared(?:::cta)?.b16"


def route(
    warp: Warp,
    site: Site,
    space: str,
    lanes: Lanes,
    addresses: Addresses,
    strength: Strength = "plain",
) -> Iterator[tuple[Port | SharedPort, Array, Addresses]]:
    """Splits an access into parts that each reach one memory: its port, lane ids, addresses."""
    ids = lanes.ids
    if space == "shared":
        warp.block.divergence.visit(warp, site, lanes.bits)
        yield warp.port(warp.block, site.line, ids, strength), ids, addresses[ids]
        # Reached only if that part did not fault, so that the addresses are known to be aligned.
        warp.launch.counter.add(site, warp, lanes, addresses)
    elif space == "shared::cluster":
        ranks = addresses >> RANK_SHIFT
        for rank in sorted(set(ranks[ids].tolist())):
            inside = lanes.where(ranks == rank)
            block = warp.block.cluster.owner(rank << RANK_SHIFT)
            if block is warp.block:
                yield from route(warp, site, "shared", inside, addresses, strength)
            else:
                port = warp.port(block, site.line, inside.ids, strength)
                yield port, inside.ids, addresses[inside.ids]
    elif space == "global":
        warp.block.divergence.visit(warp, site, lanes.bits)
        yield Port(warp.launch.memory, ids), ids, addresses[ids]
        warp.launch.counter.add_global(site, lanes, addresses)
    elif space == "local":
        for lane in ids.tolist():
            own = lanes_of(1 << lane).ids
            yield Port(warp.local[lane], own), own, addresses[own]
    elif space == "param":
        if site.kind == "st":
            raise FatalFaultError("out-of-bounds", "a store to the kernel's parameters")
        yield Port(warp.launch.params, ids), ids, addresses[ids]
    else:
        windows = addresses >> WINDOW_BITS
        for window in set(windows[ids].tolist()):
            space = _SPACE_OF_WINDOW.get(window, "global")
            inside = lanes.where(windows == window)
            reach = "shared::cluster" if space == "shared" else space
            yield from route(warp, site, reach, inside, addresses - WINDOWS[space], strength)


def _strength(opcode: str) -> Strength:
    ordering = opcode.split(".")[1]
    if ordering in ("relaxed", "acquire", "release"):
        return "atomic"
    return "volatile" if ordering == "volatile" else "plain"


def vector(op: Operands, length: str, kind: str) -> tuple[int, int]:
    """The number of values that a lane moves, and their bytes."""
    count = int(length or 1)
    width_bytes = count * DTYPES[kind].itemsize
    if width_bytes > _MAX_ACCESS_BYTES:
        raise op.error(f"moves more than {_MAX_ACCESS_BYTES} bytes a lane")
    return count, width_bytes


@FORMS.add(
    f"ld(?:.volatile|.weak|.(?:relaxed|acquire).{_SCOPE})?(?:.({SHARED}|global|local|param))?{_VALUE}"
)
@FORMS.add(f"ldu?.(global){_LOAD_HINTS}{_VALUE}")
def _load(op: Operands, qualifier: str, length: str, kind: str) -> Action:
    space = qualifier.removesuffix("::cta")
    count, width_bytes = vector(op, length, kind)
    targets, source = op.take(2)
    items = op.items(targets, count)
    writes = [op.writer(target, kind, loose=True) for target in items]
    address = op.address(source, generic=not space)
    site, strength = Site(op.line, op.opcode, "ld", width_bytes), _strength(op.opcode)
    is_mergeable = (space, strength) == ("shared", "plain")
    if count == 1 and op.is_guess(items[0]):
        strength = "atomic"
    used = _used_elements(op, items) if count > 1 and space in _MAY_BE_SHARED else None

    def execute(warp: Warp, lanes: Lanes) -> None:
        by_lane = np.zeros((WARP_LANES, width_bytes), np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp), strength):
            if used is not None and isinstance(memory, SharedPort):
                by_lane[ids] = memory.load(addresses, width_bytes, used)
            else:
                by_lane[ids] = memory.load(addresses, width_bytes)
        for write, values in zip(writes, by_lane.view(DTYPES[kind]).T, strict=True):
            write(warp, lanes, values)

    return Mergeable(site, execute) if is_mergeable else execute


def _used_elements(op: Operands, targets: Sequence[Operand]) -> Array | None:
    """Which elements of a vector the kernel goes on to read, if only some."""
    used = [op.is_read(target) for target in targets]
    return np.array(used) if any(used) and not all(used) else None


@FORMS.add(
    f"st(?:.volatile|.weak|.(?:relaxed|release).{_SCOPE})?(?:.({SHARED}|global|local))?{_VALUE}"
)
def _store(op: Operands, qualifier: str, length: str, kind: str) -> Action:
    space = qualifier.removesuffix("::cta")
    count, width_bytes = vector(op, length, kind)
    target, sources = op.take(2)
    reads = [op.reader(source, kind, loose=True) for source in op.items(sources, count)]
    address = op.address(target, generic=not space)
    site, strength = Site(op.line, op.opcode, "st", width_bytes), _strength(op.opcode)
    releases = op.opcode.startswith("st.release")

    def execute(warp: Warp, lanes: Lanes) -> None:
        if releases:
            warp.clock.fence(lanes)
        by_lane = np.array([read(warp) for read in reads]).T.copy().view(np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp), strength):
            memory.store(addresses, by_lane[ids])

    return Mergeable(site, execute) if (space, strength) == ("shared", "plain") else execute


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
        port = warp.port(warp.block, op.line, row_lanes.ids)
        rows = port.load(addresses[row_lanes.ids], _MATRIX_ROW_BYTES)
        warp.launch.counter.add(site, warp, row_lanes, addresses)
        registers = (_transposed(rows) if transposes else rows).view(np.uint32).reshape(count, -1)
        for write, values in zip(writes, registers, strict=True):
            write(warp, lanes, values)

    return matrix_transfer(execute)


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
        port = warp.port(warp.block, op.line, row_lanes.ids)
        port.store(addresses[row_lanes.ids], rows.reshape(-1, _MATRIX_ROW_BYTES))
        warp.launch.counter.add(site, warp, row_lanes, addresses)

    return matrix_transfer(execute)


def _matrix_modifiers(modifiers: tuple[str, ...]) -> tuple[int, bool]:
    """The count and `.trans`, which the manual puts after the shape and CUTLASS before it."""
    return int(next(filter(str.isdigit, modifiers))), ".trans" in modifiers


@FORMS.add("ld.const(?:.v([24]))?.([bsu](?:8|16|32|64)|f32|f64)")
def _load_constant(op: Operands, length: str, kind: str) -> Action:
    targets, source = op.take(2)
    writes = [op.writer(target, kind, loose=True) for target in op.items(targets, int(length or 1))]
    address, width_bytes = op.address(source), len(writes) * DTYPES[kind].itemsize

    def execute(warp: Warp, lanes: Lanes) -> None:
        by_lane = np.zeros((WARP_LANES, width_bytes), np.uint8)
        by_lane[lanes.ids] = warp.launch.memory.load(address(warp)[lanes.ids], width_bytes)
        for write, values in zip(writes, by_lane.view(DTYPES[kind]).T, strict=True):
            write(warp, lanes, values)

    return execute
