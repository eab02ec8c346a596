"""Loads and stores: `ld`, `st`, `ldmatrix` and `stmatrix`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES, Kind
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Operand, Variable, elements
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.isa.instruction import (
    POLL,
    POLLS_BEFORE_SPIN,
    SPIN,
    Action,
    Reader,
    Wait,
    matrix_transfer,
)
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.per_lane import shared_address
from layoutsmt.sim.isa.routing import AnyPort, route
from layoutsmt.sim.isa.spellings import OWN_SHARED, SHARED, decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.global_port import GlobalPort
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.memory import Segment, scatter
from layoutsmt.sim.machine.shared import SharedPort
from layoutsmt.sim.profile.metrics import Site
from layoutsmt.sim.racecheck.semantics import SCOPES, Scope, Semantics

SCOPE = "(?:cta|cluster|gpu|sys)"

_MAX_ACCESS_BYTES = 16
_MAY_BE_SHARED = ("shared", "shared::cluster", "")
MATRIX_ROWS = 8
MATRIX_ROW_BYTES = 16

_WEAK = ".volatile|.weak"
_SPACES = f"{SHARED}|global|local"
_VALUE = "(?:(?:.v[24])?.(?:[bsu](?:8|16|32|64)|f32|f64)|.b128)"
_MMIO = "mmio.relaxed.sys(?:.global)?.(?:[bsu](?:8|16|32|64)|f32|f64|b128)"
# Cache policies, which change no value. `without_hints` leaves `.nc`, and all those of `ldu`.
_EVICTION = "(?:.L1::(?:evict_normal|evict_unchanged|evict_first|evict_last|no_allocate))?"
_LOAD_HINTS = f"(?:.(?:ca|cg|cs|lu|cv))?(?:.nc)?{_EVICTION}(?:.L2::(?:64|128|256)B)?"
_MATRICES = f"sync.aligned.m8n8.x[124](?:.trans)?(?:.(?:{OWN_SHARED}))?.b16"


def value_shape(opcode: Opcode) -> tuple[int, str]:
    """Returns the count and type of a lane's registers. A `.b128` one is held as two halves."""
    return (2, "b64") if opcode.type_name == "b128" else (opcode.vector, opcode.type_name)


def interleaved(registers: Sequence[Array]) -> Array:
    """Returns a row for each lane, with its registers as they lie in memory."""
    rows = np.empty((len(registers[0]), len(registers)), registers[0].dtype)
    for column, values in enumerate(registers):
        rows[:, column] = values
    return rows


def access_site(op: Operands, kind: Kind) -> Site:
    """Describes an `ld`, an `st` or an atomic, whose width is that of its vector."""
    count, type_name = value_shape(op.opcode)
    width_bytes = count * DTYPES[type_name].itemsize
    if width_bytes > _MAX_ACCESS_BYTES and op.opcode.space != "const":
        raise op.error(f"moves more than {_MAX_ACCESS_BYTES} bytes a lane")
    return Site(op.line, op.opcode, kind, width_bytes)


def scope_of(opcode: Opcode) -> Scope:
    return next((scope for scope in SCOPES if opcode.has(scope)), "gpu")


def semantics_of(op: Operands) -> Semantics:
    """Reads the memory order of an `ld`, an `st` or an atomic."""
    opcode, updates = op.opcode, op.opcode.mnemonic in ("atom", "red")
    if not (updates or opcode.has("volatile", "relaxed", "acquire", "release")):
        return Semantics(bypasses_l1=opcode.has("cg", "cv"))
    # A thread that ignores the value cannot count on what it was, so it learns nothing from a flag.
    results = elements(op.statement.operands[0]) if opcode.mnemonic in ("ld", "atom") else ()
    registers = filter(None, map(op.statement.find, results))
    is_sum = updates and "f" in opcode.type_name
    return Semantics(
        "volatile" if opcode.has("volatile") else "atomic",
        scope_of(opcode),
        updates=updates,
        signals=opcode.mnemonic != "ld" and not is_sum,
        observes=any(op.dataflow.mentions[register] > 1 for register in registers),
        acquires=opcode.has("acquire", "acq_rel"),
    )


@decodes(f"ld(?:{_WEAK}|.(?:relaxed|acquire).{SCOPE})?(?:.(?:{_SPACES}|param))?{_VALUE}")
@decodes(f"ld(?:.weak)?.(?:const|param::entry){_VALUE}|ld.{_MMIO}|ldu{_VALUE}")
@decodes(f"ldu?.global{_LOAD_HINTS}{_VALUE}")
def _load(op: Operands) -> Action:
    space, (count, kind), site = op.opcode.space, value_shape(op.opcode), access_site(op, "ld")
    targets, source = op.take(2)
    write = op.vector_writer(targets, count, kind, loose=True)
    address, semantics = op.address(source, generic=not space), semantics_of(op)
    results, used = list(map(op.statement.find, elements(targets))), None
    # Code from before the memory model polls with `.cg`, or with a plain load and a fence.
    polls = semantics.observes or (semantics.bypasses_l1 and count == 1)
    may_poll = polls or (space in ("global", "") and count == 1 and not op.opcode.has("nc"))
    if len(results) == 1 and results[0] in op.dataflow.cas_guesses and not semantics.observes:
        semantics = Semantics("atomic")
    # Compilers pad a vector with unused elements, which may be unwritten or another thread's.
    if len(results) > 1 and space in _MAY_BE_SHARED:
        flags = [op.dataflow.mentions[result] > 1 for result in results]
        used = np.array(flags) if any(flags) and not all(flags) else None
    if used is not None:
        site = replace(site, used=tuple(used.tolist()))

    base = op.statement.find(op.statement.addresses[0].base)
    if space.startswith("param") and isinstance(base, Variable):
        return _load_parameter(address, site.width_bytes, kind, write)

    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        by_lane = np.zeros((lanes.width, site.width_bytes), np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp), semantics):
            if used is not None and isinstance(memory, SharedPort):
                values = memory.load(addresses, site.width_bytes, used)
            else:
                values = memory.load(addresses, site.width_bytes)
            if len(ids) == lanes.width:
                by_lane = values
            else:
                scatter(by_lane.reshape(-1), ids, values)
        write(warp, lanes, by_lane.view(DTYPES[kind]).T)
        if not may_poll or not (polls or warp.clock.fences) or warp.rehearsal:
            return None
        fences = None if polls else warp.clock.fences
        place, is_global = (op.line, addresses.tobytes()), isinstance(memory, GlobalPort)
        if not warp.polls.is_futile(place, by_lane.tobytes(), is_global=is_global, fences=fences):
            return None
        return SPIN if warp.polls.streak >= POLLS_BEFORE_SPIN else POLL

    return execute


def _load_parameter(
    address: Reader, width_bytes: int, kind: str, write: Callable[[Warp, Lanes, list[Array]], None]
) -> Action:
    """Every warp loads the same value, so that is done once for a launch."""
    loaded: WeakKeyDictionary[Segment, list[Array]] = WeakKeyDictionary()

    def execute(warp: Warp, lanes: Lanes) -> None:
        if (params := warp.launch.params) not in loaded:
            by_lane = params.load(address(warp)[:WARP_LANES], width_bytes)
            loaded[params] = [*by_lane.view(DTYPES[kind]).T.copy()]
        write(warp, lanes, [*map(warp.widened, loaded[params])])

    return execute


@decodes(f"st(?:{_WEAK}|.(?:relaxed|release).{SCOPE})?(?:.(?:{_SPACES}))?{_VALUE}")
@decodes(f"st.{_MMIO}")
def _store(op: Operands) -> Action:
    space, site = op.opcode.space, access_site(op, "st")
    target, sources = op.take(2)
    read = op.vector_reader(sources, *value_shape(op.opcode), loose=True)
    address, semantics = op.address(target, generic=not space), semantics_of(op)
    releases = op.opcode.has("release")

    def execute(warp: Warp, lanes: Lanes) -> None:
        if releases and not warp.rehearsal:
            warp.clock.fence(lanes, semantics.scope)
        by_lane = interleaved(read(warp)).view(np.uint8)
        for memory, ids, addresses in route(warp, site, space, lanes, address(warp), semantics):
            memory.store(addresses, by_lane.take(ids, 0) if len(ids) < lanes.width else by_lane)

    return execute


# Lanes 8m to 8m+7 give the rows of matrix m. Lane l holds elements 2l and 2l+1 of each matrix, in
# row-major order, so a register across the warp has exactly the bytes of its matrix.


@decodes(f"ldmatrix.{_MATRICES}")
def _load_matrices(op: Operands) -> Action:
    count, transposes = op.opcode.vector, op.opcode.has("trans")
    targets, source = op.take(2)
    write, reach = op.vector_writer(targets, count, "b32"), _matrix_rows(op, "ldmatrix", source)

    def execute(warp: Warp, lanes: Lanes) -> None:
        for memory, _, addresses in reach(warp, lanes):
            rows = memory.load(addresses, MATRIX_ROW_BYTES)
        matrices = (_transposed(rows) if transposes else rows).view(np.uint32)
        registers = np.zeros((count, len(lanes.words), WARP_LANES), np.uint32)
        registers[:, _running(lanes)] = matrices.reshape(-1, count, WARP_LANES).swapaxes(0, 1)
        write(warp, lanes, registers.reshape(count, -1))

    return matrix_transfer(execute)


@decodes(f"stmatrix.{_MATRICES}")
def _store_matrices(op: Operands) -> Action:
    count, transposes = op.opcode.vector, op.opcode.has("trans")
    target, sources = op.take(2)
    read, reach = op.vector_reader(sources, count, "b32"), _matrix_rows(op, "stmatrix", target)

    def execute(warp: Warp, lanes: Lanes) -> None:
        registers = np.array(read(warp)).reshape(count, -1, WARP_LANES)
        matrices = registers[:, _running(lanes)].swapaxes(0, 1).copy()
        rows = (_transposed(matrices) if transposes else matrices).view(np.uint8)
        for memory, _, addresses in reach(warp, lanes):
            memory.store(addresses, rows.reshape(-1, MATRIX_ROW_BYTES))

    return matrix_transfer(execute)


def _matrix_rows(
    op: Operands, kind: Kind, location: Operand
) -> Callable[[Warp, Lanes], Iterator[tuple[AnyPort, Array, Addresses]]]:
    """Decodes the rows' addresses. A generic one that is not to shared memory is out of bounds."""
    site = Site(op.line, op.opcode, kind, MATRIX_ROW_BYTES)
    address, count = shared_address(op, location), op.opcode.vector
    return lambda warp, lanes: route(warp, site, "shared", row_lanes(lanes, count), address(warp))


@lru_cache(maxsize=64)
def row_lanes(lanes: Lanes, matrices: int) -> Lanes:
    """Returns the lanes that give the rows' addresses, in each warp that has one of `lanes`."""
    return lanes.whole_warps.where(np.arange(lanes.width) % WARP_LANES < matrices * MATRIX_ROWS)


def _running(lanes: Lanes) -> Array | slice:
    return slice(None) if lanes.warps == len(lanes.words) else lanes.words != 0


def _transposed(matrices: Array) -> Array:
    """Transposes each 8x8 matrix of 16-bit values."""
    return matrices.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1).copy()
