"""Loads and stores: `ld`, `st`, `st.bulk`, `ldmatrix` and `stmatrix`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES, Kind
from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Operand, Register, Variable, elements
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import (
    POLL,
    POLLS_BEFORE_SPIN,
    SPIN,
    Action,
    Reader,
    Wait,
    matrix_transfer,
)
from layoutsmt.sim.isa.narrow_floats import unpadded
from layoutsmt.sim.isa.operands import SINK, Operands
from layoutsmt.sim.isa.per_lane import each_lane, shared_address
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

_MAX_ACCESS_BYTES, _MAX_GLOBAL_ACCESS_BYTES = 16, 32
_BULK_UNIT_BYTES = 8
_MAY_BE_SHARED = ("shared", "shared::cluster", "")
MATRIX_ROWS = 8
MATRIX_ROW_BYTES = 16

_WEAK = ".volatile|.weak"
_SPACES = f"{SHARED}|global|local"
_VALUE = "(?:(?:.v[24])?.(?:[bsu](?:8|16|32|64)|f32|f64)|.v8.[bsuf]32|.b128)"
_MMIO = "mmio.relaxed.sys(?:.global)?.(?:[bsu](?:8|16|32|64)|f32|f64|b128)"
# Cache policies, which change no value. `without_hints` leaves `.nc`, and all those of `ldu`.
_EVICTION = "(?:.L1::(?:evict_normal|evict_unchanged|evict_first|evict_last|no_allocate))?"
_LOAD_HINTS = f"(?:.(?:ca|cg|cs|lu|cv))?(?:.nc)?{_EVICTION}(?:.L2::(?:64|128|256)B)?"
_IF_SHARED = f"(?:.(?:{OWN_SHARED}))?"
_MATRICES = f"sync.aligned.m8n8.x[124](?:.trans)?{_IF_SHARED}.b16"
# The formats that `ldmatrix` unpacks into bytes, each with a type of its width.
_PADDED = {"b6x16_p32": "e2m3", "b4x16_p64": "e2m1"}
_UNPACKED = f"b8x16.(?:{'|'.join(_PADDED)})"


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
    may_be_wide = op.opcode.is_a("ld", "st") and op.opcode.space in ("global", "const", "")
    if width_bytes > (most := _MAX_GLOBAL_ACCESS_BYTES if may_be_wide else _MAX_ACCESS_BYTES):
        raise op.error(f"moves more than {most} bytes a lane")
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
    if SINK in elements(sources):
        raise unsupported(op.line, "a store that skips an element with _")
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


@decodes("st.bulk(?:.weak)?(?:.shared::cta)?")
def _store_zeros(op: Operands) -> Action:
    """The PTX ISA makes it a weak store of each thread's own, with nothing to wait for."""
    target, _, value = op.take(3)
    op.integer(value, (0,))
    read_address, read_size = shared_address(op, target), bulk_size(op)

    def fill(warp: Warp, lane: int) -> None:
        address, size_bytes = int(read_address(warp)[lane]), int(read_size(warp)[lane])
        if size_bytes % _BULK_UNIT_BYTES:
            message = f"st.bulk is given {size_bytes} bytes, which is no multiple of 8"
            raise FatalFaultError("misaligned", message)
        # One piece past the end of shared memory is enough for the fault.
        size_bytes = min(size_bytes, warp.block.shared.size_bytes + _BULK_UNIT_BYTES)
        width_bytes = math.gcd(address, size_bytes, _MAX_ACCESS_BYTES)
        if len(addresses := np.arange(address, address + size_bytes, width_bytes)):
            warp.launch.profiler.bulk_copies += 1
            port = warp.port(warp.block, op.line, np.full(len(addresses), lane))
            port.store(addresses, np.zeros((len(addresses), width_bytes), np.uint8))

    return each_lane(fill)


def bulk_size(op: Operands) -> Reader:
    """Reads the size of an `st.bulk`, whose register has 32 bits or 64."""
    size = op.take(3)[1]
    is_short = isinstance(found := op.statement.find(size), Register) and "32" in found.type_name
    return op.reader(size, "u32" if is_short else "u64")


# Lanes 8m to 8m+7 give the rows of matrix m. Lane l holds elements 2l and 2l+1 of each matrix, in
# row-major order, so a register across the warp has exactly the bytes of its matrix. One of
# 16x16 bytes counts as two. The orders of bytes are those of CuTe's `SM100_U8x*` copy atoms.


@decodes(f"ldmatrix.{_MATRICES}")
@decodes(f"ldmatrix.sync.aligned.m8n16.x[124]{_IF_SHARED}.{_UNPACKED}")
@decodes(f"ldmatrix.sync.aligned.m16n16.x[12].trans{_IF_SHARED}.(?:b8|{_UNPACKED})")
def _load_matrices(op: Operands) -> Action:
    count, arrange = op.opcode.vector, _arrangement(op.opcode)
    packed = _PADDED.get(op.opcode.pick(*_PADDED))
    targets, source = op.take(2)
    write, reach = op.vector_writer(targets, count, "b32"), _matrix_rows(op, "ldmatrix", source)

    def execute(warp: Warp, lanes: Lanes) -> None:
        for memory, _, addresses in reach(warp, lanes):
            rows = memory.load(addresses, MATRIX_ROW_BYTES)
        matrices = arrange(unpadded(packed, rows) if packed else rows).view(np.uint32)
        registers = np.zeros((count, len(lanes.words), WARP_LANES), np.uint32)
        registers[:, _running(lanes)] = matrices.reshape(-1, count, WARP_LANES).swapaxes(0, 1)
        write(warp, lanes, registers.reshape(count, -1))

    return matrix_transfer(execute)


@decodes(f"stmatrix.{_MATRICES}")
@decodes(f"stmatrix.sync.aligned.m16n8.x[124].trans{_IF_SHARED}.b8")
def _store_matrices(op: Operands) -> Action:
    count, arrange = op.opcode.vector, _arrangement(op.opcode)
    target, sources = op.take(2)
    read, reach = op.vector_reader(sources, count, "b32"), _matrix_rows(op, "stmatrix", target)

    def execute(warp: Warp, lanes: Lanes) -> None:
        registers = np.array(read(warp)).reshape(count, -1, WARP_LANES)
        matrices = registers[:, _running(lanes)].swapaxes(0, 1).copy()
        rows = arrange(matrices).view(np.uint8)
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


def _arrangement(opcode: Opcode) -> Callable[[Array], Array]:
    """Returns what `.trans` does to the bytes of the matrices, on their way."""
    if not opcode.has("trans"):
        return np.asarray
    if opcode.has("m16n8"):
        # From (quad, lane in quad, half of the row, odd row).
        return lambda x: x.view(np.uint8).reshape(-1, 8, 4, 2, 2).transpose(0, 2, 4, 3, 1).copy()
    dtype, side = (np.uint8, 16) if opcode.has("m16n16") else (np.uint16, 8)
    return lambda x: x.view(dtype).reshape(-1, side, side).mT.copy()
