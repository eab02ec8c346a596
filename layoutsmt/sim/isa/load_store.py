"""Loads and stores: `ld`, `st`, `ldmatrix` and `stmatrix`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES, Kind
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Operand, elements
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.addresses import WINDOWS
from layoutsmt.sim.isa.instruction import Action, Mergeable, matrix_transfer
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.routing import AnyPort, route
from layoutsmt.sim.isa.spellings import OWN_SHARED, SHARED, decodes
from layoutsmt.sim.lanes import Lanes, first_lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.shared import SharedPort
from layoutsmt.sim.profile.metrics import Site
from layoutsmt.sim.racecheck.semantics import Strength

_MAX_ACCESS_BYTES = 16
_MAY_BE_SHARED = ("shared", "shared::cluster", "")
_MATRIX_ROWS = 8
_MATRIX_ROW_BYTES = 16

_WEAK = ".volatile|.weak"
_SPACES = f"{SHARED}|global|local"
_SCOPE = "(?:cta|cluster|gpu|sys)"
_VALUE = "(?:.v[24])?.(?:[bsu](?:8|16|32|64)|f32|f64)"
# Cache policies, which change no value. `without_hints` leaves `.nc`, and all those of `ldu`.
_EVICTION = "(?:.L1::(?:evict_normal|evict_unchanged|evict_first|evict_last|no_allocate))?"
_LOAD_HINTS = f"(?:.(?:ca|cg|cs|lu|cv))?(?:.nc)?{_EVICTION}(?:.L2::(?:64|128|256)B)?"
# The manual puts the count and `.trans` after the shape, and CUTLASS before it.
_MATRICES = (
    f"sync.aligned.(?:m8n8.x[124](?:.trans)?|x[124](?:.trans)?.m8n8)(?:.(?:{OWN_SHARED}))?.b16"
)


def access_site(op: Operands, kind: Kind) -> Site:
    """Describes an `ld`, an `st` or an atomic, whose width is that of its vector."""
    width_bytes = op.opcode.vector * DTYPES[op.opcode.type_name].itemsize
    if width_bytes > _MAX_ACCESS_BYTES and op.opcode.space != "const":
        raise op.error(f"moves more than {_MAX_ACCESS_BYTES} bytes a lane")
    return Site(op.line, op.opcode, kind, width_bytes)


def _strength(opcode: Opcode) -> Strength:
    if opcode.has("relaxed", "acquire", "release"):
        return "atomic"
    return "volatile" if opcode.has("volatile") else "plain"


@decodes(f"ld(?:{_WEAK}|.(?:relaxed|acquire).{_SCOPE})?(?:.(?:{_SPACES}|param))?{_VALUE}")
@decodes(f"ld.const{_VALUE}")
@decodes(f"ldu?.global{_LOAD_HINTS}{_VALUE}")
def _load(op: Operands) -> Action:
    space, kind, site = op.opcode.space, op.opcode.type_name, access_site(op, "ld")
    targets, source = op.take(2)
    write = op.vector_writer(targets, op.opcode.vector, kind, loose=True)
    address, strength = op.address(source, generic=not space), _strength(op.opcode)
    is_mergeable = (space, strength) == ("shared", "plain")
    results, used = list(map(op.statement.find, elements(targets))), None
    if len(results) == 1 and results[0] in op.dataflow.cas_guesses:
        strength = "atomic"
    # Compilers pad a vector with unused elements, which may be unwritten or another thread's.
    if len(results) > 1 and space in _MAY_BE_SHARED:
        flags = [op.dataflow.mentions[result] > 1 for result in results]
        used = np.array(flags) if any(flags) and not all(flags) else None
    if used is not None:
        site = replace(site, used=tuple(used.tolist()))

    def execute(warp: Warp, lanes: Lanes) -> None:
        by_lane = np.zeros((WARP_LANES, site.width_bytes), np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp), strength):
            if used is not None and isinstance(memory, SharedPort):
                by_lane[ids] = memory.load(addresses, site.width_bytes, used)
            else:
                by_lane[ids] = memory.load(addresses, site.width_bytes)
        write(warp, lanes, by_lane.view(DTYPES[kind]).T)

    return Mergeable(site, execute) if is_mergeable else execute


@decodes(f"st(?:{_WEAK}|.(?:relaxed|release).{_SCOPE})?(?:.(?:{_SPACES}))?{_VALUE}")
def _store(op: Operands) -> Action:
    space, site = op.opcode.space, access_site(op, "st")
    target, sources = op.take(2)
    read = op.vector_reader(sources, op.opcode.vector, op.opcode.type_name, loose=True)
    address, strength = op.address(target, generic=not space), _strength(op.opcode)
    releases = op.opcode.has("release")

    def execute(warp: Warp, lanes: Lanes) -> None:
        if releases:
            warp.clock.fence(lanes)
        by_lane = np.array(read(warp)).T.copy().view(np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp), strength):
            memory.store(addresses, by_lane[ids])

    return Mergeable(site, execute) if (space, strength) == ("shared", "plain") else execute


# Lanes 8m to 8m+7 give the rows of matrix m. Lane l holds elements 2l and 2l+1 of each matrix, in
# row-major order, so a register across the warp has exactly the bytes of its matrix.


@decodes(f"ldmatrix.{_MATRICES}")
def _load_matrices(op: Operands) -> Action:
    count, transposes = op.opcode.vector, op.opcode.has("trans")
    targets, source = op.take(2)
    write, reach = op.vector_writer(targets, count, "b32"), _matrix_rows(op, "ldmatrix", source)

    def execute(warp: Warp, lanes: Lanes) -> None:
        for memory, _, addresses in reach(warp):
            rows = memory.load(addresses, _MATRIX_ROW_BYTES)
        registers = (_transposed(rows) if transposes else rows).view(np.uint32)
        write(warp, lanes, registers.reshape(count, -1))

    return matrix_transfer(execute)


@decodes(f"stmatrix.{_MATRICES}")
def _store_matrices(op: Operands) -> Action:
    count, transposes = op.opcode.vector, op.opcode.has("trans")
    target, sources = op.take(2)
    read, reach = op.vector_reader(sources, count, "b32"), _matrix_rows(op, "stmatrix", target)

    def execute(warp: Warp, lanes: Lanes) -> None:
        registers = np.array(read(warp))
        rows = (_transposed(registers) if transposes else registers).view(np.uint8)
        for memory, _, addresses in reach(warp):
            memory.store(addresses, rows.reshape(-1, _MATRIX_ROW_BYTES))

    return matrix_transfer(execute)


def _matrix_rows(
    op: Operands, kind: Kind, location: Operand
) -> Callable[[Warp], Iterator[tuple[AnyPort, Array, Addresses]]]:
    """Decodes the rows' addresses. A generic one that is not to shared memory is out of bounds."""
    site = Site(op.line, op.opcode, kind, _MATRIX_ROW_BYTES)
    row_lanes = first_lanes(op.opcode.vector * _MATRIX_ROWS)
    address = op.address(location, generic=not op.opcode.space)
    window = 0 if op.opcode.space else WINDOWS["shared"]
    return lambda warp: route(warp, site, "shared", row_lanes, address(warp) - window)


def _transposed(matrices: Array) -> Array:
    """Transposes each 8x8 matrix of 16-bit values."""
    return matrices.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1).copy()
