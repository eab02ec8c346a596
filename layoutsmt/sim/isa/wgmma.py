"""`wgmma`, with f32, f16 or s32 accumulators.

Each warp multiplies its own 16 rows. At issue its accumulators are replaced by fresh poison, which
is overwritten in place when it retires. So a copy of such a register, or a later wgmma that takes
it as input, sees the result, and arithmetic before the wait sees NaN.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.syntax import Group, Number, Operand
from layoutsmt.ptx.types import DTYPES, Addresses, Array, poison
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa import fragments
from layoutsmt.sim.isa.instruction import Action, Aligned, VectorReader, Wait
from layoutsmt.sim.isa.matrix_descriptor import MatrixDescriptor, operand_chunks
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import WARPGROUP_WARPS, Lanes
from layoutsmt.sim.machine.batch import WarpBatch
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.shared import EndRead
from layoutsmt.sim.machine.tma import CHUNK_BYTES
from layoutsmt.sim.racecheck.clocks import READS, row_threads

# K, in units of 16 bits. The B of a sparse wgmma is twice as deep.
_DEPTH = 16
_CHUNK_ELEMENTS = 8
_ROWS_PER_WARP = 16
_WIDTHS = "|".join(map(str, range(8, 257, 8)))
_MMA, _SPARSE = (f"wgmma.mma_async{x}.sync(?:.aligned)?.m64n({_WIDTHS})" for x in ("", ".sp"))
_HALVES = "(?:f32.f16.f16|f32.bf16.bf16|f16.f16.f16)"
_FP8 = "(?:f32|f16).(?:e4m3|e5m2).(?:e4m3|e5m2)"


class _Input(NamedTuple):
    """A or B at issue, with shape (fetches, M or N, K). One in memory has a read to end."""

    matrix: Array
    end_read: EndRead | None = None
    registers: Sequence[Array] = ()


_Fetch = Callable[[Warp, Array], _Input]


def _uniform(values: Array, warps: Array, what: str) -> Array:
    """Returns the value that all lanes have, for each row of `warps`."""
    rows = values.reshape(-1, WARP_LANES)[warps].reshape(len(warps), -1)
    if np.count_nonzero(rows != rows[:, :1]):
        raise FatalFaultError("divergence", f"the lanes give this wgmma different {what}")
    return rows[:, 0]


def _shared_input(
    op: Operands, operand: Operand, transpose: Operand, kind: str, rows: int, *, per_warp: bool
) -> _Fetch:
    read_descriptor = op.reader(operand, "b64")
    k_major = not op.integer(transpose, (0, 1))
    depth = 2 * _DEPTH if fragments.is_sparse(op.opcode) and not per_warp else _DEPTH

    def chunks_of(bits: int, warp_index: int) -> Addresses:
        descriptor = MatrixDescriptor.of(bits, bits >> 62 << 1, op.line)
        # The manual gives no step from one swizzle span to the next along K.
        if k_major and 0 < descriptor.swizzle_bytes < 2 * depth:
            raise unsupported(op.line, "a K-major B with the 32-byte swizzle in a sparse wgmma")
        first = warp_index % WARPGROUP_WARPS * rows if per_warp else 0
        mn, k = range(first, first + rows), range(depth)
        lines, along = (mn, k) if k_major else (k, mn)
        chunks = range(along.start // _CHUNK_ELEMENTS, along.stop // _CHUNK_ELEMENTS)
        return operand_chunks(descriptor, lines, chunks, k_major=k_major)

    def fetch(warp: Warp, warps: Array) -> _Input:
        sharers = warps.reshape(-1, 1 if per_warp else warp.warps_per_fetch)
        descriptors, firsts = _uniform(read_descriptor(warp), sharers, "descriptors"), sharers[:, 0]
        parts = list(map(chunks_of, descriptors.tolist(), (warp.index + firsts).tolist()))
        port = warp.port(warp.block, op.line, (firsts * WARP_LANES).repeat(len(parts[0])))
        access = port.access(warp.block.window + np.concatenate(parts), CHUNK_BYTES)
        data, end_read = warp.block.shared.begin_async_read(access)
        values = fragments.operand_values(data, kind)
        if k_major:
            return _Input(values.reshape(len(parts), rows, -1), end_read)
        return _Input(values.reshape(-1, depth, rows).mT, end_read)

    return fetch


def _register_input(read: VectorReader, kind: str, warp: Warp, warps: Array) -> _Input:
    registers = read(warp)
    return _Input(fragments.operand_matrix(registers, _ROWS_PER_WARP, kind)[warps], None, registers)


def _products(a: Array, b: Array, warps: Array, count: int) -> Array:
    """Multiplies each running warp's A by its B. The others, of `count` in all, get zeros."""
    by_fetch = a.reshape(len(b), -1, *a.shape[1:]) @ b.mT[:, None]
    products: Array = by_fetch.reshape(len(a), _ROWS_PER_WARP, -1)
    if len(warps) == count:
        return products
    spread = np.zeros((count, *products.shape[1:]), products.dtype)
    spread[warps] = products
    return spread


def _all_operands(op: Operands, kind: str) -> tuple[Operand, ...]:
    """Fills in omitted scales and transposes. Floats can be negated; 16-bit ones, transposed."""
    fewest = 6 if fragments.is_sparse(op.opcode) else 4
    _, a, *_ = op.take(*(fewest + more for more in (0, 2, 3, 4)))
    most = 3 if isinstance(a, Group) else 4
    more = most if "16" in kind else 0 if kind in ("s8", "u8", "b1") else 2
    return (*op.take(fewest + more), *map(Number, (1, 1, 0, 0)[more:]))


@decodes(f"{_MMA}k16.{_HALVES}")
@decodes(f"{_MMA}k8.f32.tf32.tf32")
@decodes(f"{_MMA}k32.{_FP8}")
@decodes(f"{_MMA}k32(?:.satfinite)?.s32.[su]8.[su]8")
@decodes(f"{_MMA}k256.s32.b1.b1.and.popc")
@decodes(f"{_SPARSE}k(?:32.{_HALVES}|16.f32.tf32.tf32|64.{_FP8})")
@decodes(f"{_SPARSE}k64(?:.satfinite)?.s32.[su]8.[su]8")
def _multiply(op: Operands, width: str) -> Action:
    columns, saturates = int(width), op.opcode.has("satfinite")
    sums, kind, b_kind = op.opcode.types
    d, a, b, *rest = _all_operands(op, kind)
    sparsity = rest[:2] if fragments.is_sparse(op.opcode) else []
    scale_d, scale_a, scale_b, *transposes = rest[len(sparsity) :]
    spread = fragments.spreader(op, sparsity, kind)
    fetch_a: _Fetch
    if isinstance(a, Group):
        transposes.pop()
        fetch_a = partial(_register_input, op.vector_reader(a, 4, "b32"), kind)
    else:
        fetch_a = _shared_input(op, a, transposes[0], kind, _ROWS_PER_WARP, per_warp=True)
    fetch_b = _shared_input(op, b, transposes[-1], b_kind, columns, per_warp=False)
    read_accumulate = op.reader(scale_d, "pred")
    sign = op.integer(scale_a, (1, -1)) * op.integer(scale_b, (1, -1))
    dtype = DTYPES[sums]
    count = _ROWS_PER_WARP * columns * dtype.itemsize // (4 * WARP_LANES)
    read_d, write_d = op.vector_reader(d, count, "b32"), op.vector_writer(d, count, "b32")

    def execute(warp: Warp, lanes: Lanes) -> None:
        if isinstance(warp, WarpBatch):
            warp.require_warpgroups(lanes)
        warp.clock.synchronise(lanes.bits)
        warps, accumulators = np.flatnonzero(lanes.words), warp.accumulators
        left, right = fetch_a(warp, warps), fetch_b(warp, warps)
        matrix = spread(warp, left.matrix if sign > 0 else -left.matrix)
        (accumulates,) = _uniform(read_accumulate(warp), warps[None], "scale-d predicates")
        addends = read_d(warp) if accumulates else []
        if accumulators.lacks_fence(chain(addends, left.registers), lanes):
            thread = warp.first_thread(lanes.bits)
            message = f"{thread} starts a wgmma with no wgmma.fence since it set the registers"
            warp.launch.log.report("wgmma", message, threads=(thread,))

        def computed() -> Array:
            products = _products(matrix, right.matrix, warps, len(lanes.words))
            terms = fragments.accumulator_registers(products, sums)
            before = np.array(addends).view(dtype) if addends else np.zeros(terms.shape, dtype)
            return fragments.accumulate(terms, before, saturates=saturates)

        is_eager, end_reads = accumulators.is_eager, (left.end_read, right.end_read)
        results = computed() if is_eager else poison(count * 4 * WARP_LANES).view(dtype)
        results, late = results.reshape(count, -1), None if is_eager else computed
        accumulators.issue(results, op.line, lanes)
        write_d(warp, lanes, results)

        def retire(due: Lanes) -> None:
            for end_read in filter(None, end_reads):
                end_read(warp.tensor_core(due))
            accumulators.retire(results, due)
            if late:
                results[:] = late()

        warp.wgmmas.issue(lanes, retire)

    return Aligned(execute)


@decodes("wgmma.(fence|commit_group).sync(?:.aligned)?")
def _fence_or_commit(op: Operands, name: str) -> Action:
    op.take(0)
    if name == "fence":
        return Aligned(lambda warp, lanes: warp.accumulators.fence(warp.registers, lanes))
    return Aligned(lambda warp, lanes: warp.wgmmas.commit(lanes))


@decodes("wgmma.wait_group.sync(?:.aligned)?")
def _wait(op: Operands) -> Action:
    groups_left = op.integer(op.take(1)[0], range(2**31))

    # A warpgroup retires its wgmmas as one. Kernels rely on that when a single thread releases a
    # stage on behalf of all four warps.
    def execute(warp: Warp, lanes: Lanes) -> Wait | None:
        if isinstance(warp, WarpBatch):
            warp.require_warpgroups(lanes)
            warp.wgmmas.wait(lanes, groups_left)
            warp.accumulators.wait(lanes)
            return None
        group = warp.index // WARPGROUP_WARPS
        barrier = warp.block.warpgroup_barriers[group]
        phase = barrier.arrive(warp, lanes.bits, WARPGROUP_WARPS * WARP_LANES)
        if barrier.has_passed(phase):
            first = group * WARPGROUP_WARPS
            members = warp.block.warps[first : first + WARPGROUP_WARPS]
            for member in members:
                member.wgmmas.wait(lanes, groups_left)
                member.accumulators.wait(lanes)
            timeline = warp.clock.timeline
            unit = row_threads(timeline.tensor_core_row(warp.block.rank, warp.index))
            time = timeline.tick()
            for member in members:
                member.clock.learn(lanes.bits, READS, unit, time)
        return Wait(
            lambda: barrier.has_passed(phase),
            lambda: f"the rest of its warpgroup, of which {barrier.describe()}",
        )

    return Aligned(execute)
