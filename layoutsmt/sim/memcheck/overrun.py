"""Finds an access that leaves the shared or local array that its pointer was derived from.

A write is a fault at once. A load only gives undefined bytes, since kernels prefetch past the end
of a tile, and compilers hoist a load above its guard. Leaving the whole memory is that memory's
fault to report.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.definitions import Definitions, Holder
from layoutsmt.ptx.provenance import Provenance, Rule
from layoutsmt.ptx.syntax import Address, Number, Register, Scope, Statement
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.addresses import RANK_SHIFT
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.fragments import element_bits
from layoutsmt.sim.isa.instruction import Check
from layoutsmt.sim.isa.load_store import MATRIX_ROW_BYTES, bulk_size, row_lanes, value_shape
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.tensor_map import box_bytes, box_count
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.sim.machine.undefined import Origin, UndefinedRead

# These bits of an address are the same in the generic window, and in every block of a cluster.
_OFFSET_MASK = (1 << RANK_SHIFT) - 1
_MBARRIER_BYTES, _WORD_BYTES = 8, 4
_USERS = (
    *("ld", "st", "atom", "red", "ldmatrix", "stmatrix", "wmma"),
    *("cp", "mbarrier", "clusterlaunchcontrol"),
)

# The number of bytes that an instruction spans from an address, in each lane or in all.
_Extent = int | Callable[[Warp, Lanes], Array]


class _Use(NamedTuple):
    statement: int
    address: Address
    pointer: Holder | float


class _Room(NamedTuple):
    """How far the `lanes` of a pointer are from the ends of its array, while it holds `values`."""

    values: Array
    lanes: Lanes
    before_bytes: int
    after_bytes: int


def overrun_checks(
    definitions: Definitions, symbols: Symbols, operands: Sequence[Operands]
) -> Iterator[tuple[int, Check]]:
    """Yields statements with their checks."""
    shared = [x for x in symbols.addresses if x.space == "shared"]
    local = [x for x in symbols.addresses if x.space == "local"]
    # Dynamic shared memory is one array, however many names it has.
    arrays = local + (shared if any(x.count != 0 for x in shared) and len(shared) > 1 else [])
    if not arrays:
        return
    spaces = {"", *(x.space for x in arrays)}
    found = [
        (index, x, address)
        for index, x in enumerate(definitions.statements)
        if x.opcode.mnemonic in _USERS
        if x.opcode.mnemonic == "cp" or x.opcode.space.partition(":")[0] in spaces
        for address in x.addresses
        if address.base and not address.coordinates
    ]
    bases = (x.find(address.base) for _, x, address in found)
    provenance = Provenance(definitions, arrays, (x for x in bases if isinstance(x, Register)))
    uses = [_Use(at, a, provenance.tag_of(x, a.base or Number(0))) for at, x, a in found]
    has_cas = any(x.opcode.mnemonic == "atom" and x.opcode.has("cas") for _, x, _ in found)
    checker = _Checker(provenance, symbols, has_cas=has_cas)
    for use in uses:
        if check := checker.access(operands[use.statement], use):
            yield use.statement, check
    for rule in provenance.rules(x.pointer for x in uses if not isinstance(x.pointer, float)):
        yield rule.statement, checker.follower(operands[rule.statement], rule)


class _Checker:
    """Builds the checks of one kernel. A tag that varies is kept in a register of its own."""

    def __init__(self, provenance: Provenance, symbols: Symbols, *, has_cas: bool) -> None:
        self._has_cas = has_cas
        self._provenance = provenance
        self._symbols = symbols
        self._tag_registers: dict[Holder, Register] = {}
        self._rooms: dict[int, _Room] = {}

    def follower(self, op: Operands, rule: Rule) -> Check:
        slot, terms = self._slot(rule.target), [(x, self._tags(y)) for x, y in rule.terms]
        is_select = bool(terms) and op.opcode.mnemonic == "selp"
        read_choice = op.reader(op.statement.operands[3], "pred") if is_select else None

        def follow(warp: Warp, lanes: Lanes) -> None:
            tags = np.zeros(lanes.width)
            if read_choice:
                tags = np.where(read_choice(warp), *(read(warp) for _, read in terms))
            else:
                for sign, read in terms:
                    tags = tags + (sign * read(warp) if sign else np.where(read(warp), np.nan, 0))
            warp.write(slot, lanes, tags.view(np.uint64))

        return follow

    def access(self, op: Operands, use: _Use) -> Check | None:
        tag, arrays = self._fixed_tag(use.pointer), self._provenance.arrays
        if (tag is not None and tag not in arrays) or not (extent := _extent(op, use.address)):
            return None
        if (
            isinstance(use.pointer, float)
            and isinstance(extent, int)
            and 0 <= use.address.offset_bytes <= arrays[use.pointer].size_bytes - extent
        ):
            return None
        read_tags, read_address = self._tags(use.pointer), op.address(use.address)
        is_matrix = op.opcode.mnemonic in ("ldmatrix", "stmatrix")

        def check(warp: Warp, lanes: Lanes) -> None:
            ids = (row_lanes(lanes, op.opcode.vector) if is_matrix else lanes).ids
            addresses = read_address(warp)
            extents = extent if isinstance(extent, int) else extent(warp, lanes)
            for each in {tag} if tag else arrays.keys() & np.unique(read_tags(warp)[ids]).tolist():
                own = ids if tag else ids[read_tags(warp)[ids] == each]
                start, size_bytes, _ = self._bounds(warp, each)
                ends = ((addresses - start & _OFFSET_MASK) + extents)[own]
                if ends.item(ends.argmax()) > size_bytes:
                    spans = np.broadcast_to(extents, lanes.width)
                    astray = own[ends > size_bytes]
                    self._report(
                        op, warp, astray, addresses[astray], spans[astray], read_tags(warp)
                    )

        if tag is None or not isinstance(use.pointer, Register) or not isinstance(extent, int):
            return check
        return self._guarded(check, use.pointer, tag, use.address.offset_bytes, extent)

    def _guarded(
        self, check: Check, pointer: Register, tag: float, offset_bytes: int, span_bytes: int
    ) -> Check:
        """Spares most accesses their check. An unrolled loop uses one pointer at many offsets."""
        slot, rooms = self._symbols.slot(pointer), self._rooms

        def guarded(warp: Warp, lanes: Lanes) -> None:
            values, known = warp.registers[slot], rooms.get(slot)
            if known is None or known.values is not values or known.lanes is not lanes:
                start, size_bytes, _ = self._bounds(warp, tag)
                offsets = values[lanes.ids] & _OFFSET_MASK
                least, most = offsets.item(offsets.argmin()), offsets.item(offsets.argmax())
                room = least - start, start + size_bytes - most
                known = rooms[slot] = _Room(values, lanes, *room)
            if not -known.before_bytes <= offset_bytes <= known.after_bytes - span_bytes:
                check(warp, lanes)

        return guarded

    def _report(
        self, op: Operands, warp: Warp, ids: Array, addresses: Addresses, spans: Array, tags: Array
    ) -> None:
        start, size_bytes, memory = self._bounds(warp, tag := tags[ids[0]])
        offsets = (addresses & _OFFSET_MASK) - start
        is_ours = (spans > 0) & (start + offsets >= memory.start)
        is_ours &= start + offsets + spans <= memory.stop
        if op.opcode.is_a("atom", "red") or (self._has_cas and op.opcode.is_a("ld")):
            # An atomic on a byte or a half takes its whole word, which a CAS loop loads first.
            is_ours &= (spans > _WORD_BYTES) | (offsets <= -spans) | (offsets >= size_bytes)
        if not is_ours.any():
            return
        at, array = is_ours.argmax(), self._provenance.arrays[tag]
        what = f"{spans[at]} bytes at byte {offsets[at]} of {array}, which has {size_bytes} bytes"
        if not op.opcode.is_a("ld", "ldmatrix", "wmma.load"):
            fault = FatalFaultError("out-of-bounds", f"{op.opcode} reaches {what}")
            fault.lane = int(ids[at])
            raise fault
        thread = warp.first_thread(1 << int(ids[at]))
        origin = Origin("out-of-bounds", op.line, thread, f"{thread} reads {what}")
        read = UndefinedRead(ids, is_ours[:, None], origin, partial(self._outside, warp, tags))
        warp.launch.undefined_reads.append(read)

    def _outside(
        self, warp: Warp, tags: Array, lanes: Array, addresses: Addresses, width_bytes: int
    ) -> Array:
        each_byte = addresses[:, None] + np.arange(width_bytes)
        flags = np.zeros(each_byte.shape, np.bool_)
        for tag in self._provenance.arrays.keys() & tags[lanes].tolist():
            start, size_bytes, _ = self._bounds(warp, tag)
            flags |= (each_byte - start & _OFFSET_MASK >= size_bytes) & (tags[lanes, None] == tag)
        return flags

    def _bounds(self, warp: Warp, tag: float) -> tuple[int, int, range]:
        """Returns an array's address and size, and the addresses of the memory that it is in."""
        variable, offset_bytes, size_bytes = self._provenance.arrays[tag]
        start = self._symbols.addresses[variable] + offset_bytes
        if variable.space == "local":
            return start, size_bytes, range(warp.launch.footprint.local_bytes)
        base = warp.block.shared.base & _OFFSET_MASK
        memory = range(base, base + warp.block.shared.size_bytes)
        return start, size_bytes or memory.stop - start, memory

    def _fixed_tag(self, source: Holder | float) -> float | None:
        return source if isinstance(source, float) else self._provenance.tags[source]

    def _tags(self, source: Holder | float) -> Callable[[Warp], Array]:
        if isinstance(source, float) or self._fixed_tag(source) is not None:
            tags = np.full(WARP_LANES, self._fixed_tag(source))
            return lambda warp: warp.widened(tags)
        slot = self._slot(source)
        return lambda warp: warp.registers[slot].view(np.float64)

    def _slot(self, holder: Holder) -> int:
        register = self._tag_registers.setdefault(holder, Register(Scope(), "tag", "f64"))
        return self._symbols.slot(register)


def _extent(op: Operands, address: Address) -> _Extent:
    """Returns how far an instruction reaches from one of its addresses, or 0 if it only hints."""
    opcode, x = op.opcode, op.statement
    position = next(at for at, each in enumerate(x.addresses) if each is address)
    if opcode.has("prefetch"):
        return 0
    is_last = 0 < position == len(x.addresses) - 1
    if opcode.is_a("mbarrier", "cp.async.mbarrier") or (
        is_last and opcode.has("mbarrier::complete_tx::bytes")
    ):
        return _MBARRIER_BYTES
    if opcode.has("tensor"):
        return _box_bytes(op)
    if opcode.is_a("st.bulk"):
        read_bulk = bulk_size(op)
        return lambda warp, lanes: read_bulk(warp).clip(0, _OFFSET_MASK).astype(np.int64)
    if opcode.mnemonic == "cp":
        if isinstance(size := x.operands[2], Number):
            return int(size.value)
        read_size = op.reader(size, "u32")
        return lambda warp, lanes: read_size(warp)
    if opcode.mnemonic == "wmma":
        return _matrix_bytes(op, x)
    if opcode.mnemonic in ("ldmatrix", "stmatrix"):
        return MATRIX_ROW_BYTES
    count, type_name = value_shape(opcode)
    return count * DTYPES[type_name].itemsize


def _box_bytes(op: Operands) -> _Extent:
    tensor = next(x for x in op.statement.addresses if x.coordinates)
    read_map = op.address(Address(tensor.base, tensor.offset_bytes), generic=True)

    def extents(warp: Warp, lanes: Lanes) -> Array:
        maps, sizes = read_map(warp), np.zeros(lanes.width, np.int64)
        for address in set(maps[lanes.ids].tolist()):
            sizes[maps == address] = box_count(op.opcode) * box_bytes(warp, address)
        return sizes

    return extents


def _matrix_bytes(op: Operands, x: Statement) -> _Extent:
    opcode = op.opcode
    shape = next(word for word in opcode.modifiers if word[0] == "m" and word[1].isdigit())
    m, n, k = map(int, shape[1:].replace("n", "k").split("k"))
    rows, columns = {"a": (m, k), "b": (k, n)}.get(opcode.pick("a", "b"), (m, n))
    lines, length = (rows, columns) if opcode.has("row") else (columns, rows)
    read_stride = op.reader((*x.operands, Number(length))[2], "u32")
    bits = element_bits(opcode.type_name)
    return lambda warp, lanes: ((lines - 1) * read_stride(warp) + length) * bits // 8
