"""What the tcgen05 instructions share: their blocks, their issuer and their shared operands."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.syntax import Operand
from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import YIELD, Execute, Reader, Wait
from layoutsmt.sim.isa.matrix_descriptor import SWIZZLE_MODES, MatrixDescriptor
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.tma import CHUNK_BYTES
from layoutsmt.sim.machine.tmem import TmemAddress
from layoutsmt.sim.machine.undefined import Origin
from layoutsmt.sim.racecheck.tcgen05 import Fences, Operation, OpIssuer

CTA_GROUP = "cta_group::[12]"
ABSOLUTE_LBO_BIT = 1 << 52


@lru_cache(maxsize=1)
def _modifiers(kernel: Dataflow) -> set[str]:
    """Returns all that a kernel's tcgen05 instructions have."""
    return {
        x
        for each in kernel.statements
        if each.opcode.is_a("tcgen05")
        for x in each.opcode.modifiers
    }


def group_size(op: Operands) -> int:
    if _modifiers(op.dataflow) >= {"cta_group::1", "cta_group::2"}:
        raise op.error("is in a kernel that mixes .cta_group::1 and .cta_group::2")
    return 1 + op.opcode.has("cta_group::2")


def peer(block: Block) -> Block:
    """Returns the other block of a CTA pair, which may be yet to start."""
    blocks = block.cluster.blocks
    if len(blocks) % 2:
        message = f".cta_group::2 needs clusters of an even number of blocks, not of {len(blocks)}"
        raise FatalFaultError("cluster", message)
    return blocks[block.rank ^ 1]


def cta_group(block: Block, size: int) -> list[Block]:
    """Returns the blocks that an instruction acts on, the even one first. All must be running."""
    ranks = sorted((block.rank, peer(block).rank)) if size == 2 else [block.rank]
    return [block.cluster.reach(rank) for rank in ranks]


def issuers(op: Operands, operation: Operation) -> Callable[[Warp, int], OpIssuer]:
    words = _modifiers(op.dataflow)
    fences = Fences(*(f"fence::{side}_thread_sync" in words for side in Fences._fields))
    return lambda warp, lane: warp.tcgen05.issuer(operation, op.line, fences, lane)


def yielding(run: Execute) -> Execute:
    """Ends the warp's turn after an instruction."""

    def execute(warp: Warp, lanes: Lanes) -> Wait:
        run(warp, lanes)
        return YIELD

    return execute


def uniform(read: Reader, warp: Warp, what: str) -> int:
    """Reads an operand that all lanes must agree on."""
    values = read(warp)
    if np.count_nonzero(values != values[0]):
        raise FatalFaultError("divergence", f"the lanes give this instruction different {what}")
    return int(values[0])


def tmem_address(op: Operands, operand: Operand) -> Callable[[Warp, int], TmemAddress]:
    read = op.address(operand)
    return lambda warp, lane: TmemAddress.of(int(read(warp)[lane]) % 2**32)


def shared_descriptor(bits: int, line: int) -> MatrixDescriptor:
    if bits >> 46 & 7 != 1:
        message = f"bits 46 to 48 of the descriptor {bits:#x} must be 1, unlike wgmma's"
        raise FatalFaultError("tmem", message)
    if bits >> 61 not in SWIZZLE_MODES:
        raise FatalFaultError("tmem", f"the descriptor {bits:#x} has no valid swizzle mode")
    return MatrixDescriptor.of(bits, bits >> 61, line)


class Fetched(NamedTuple):
    """An operand's bytes. If some are undefined, `undefined` flags them, and `origin` says why."""

    data: Bytes
    undefined: Array | None = None
    origin: Origin | None = None


def fetch_chunks(warp: Warp, issuer: OpIssuer, block: Block, chunks: Addresses) -> Fetched:
    """Starts a pipeline's read of shared memory, which ends with a commit's arrival."""
    port = warp.port(block, issuer.line, np.full(len(chunks), issuer.lane))
    notes = warp.launch.undefined_reads
    data = block.shared.read_by_pipeline(
        port.access(block.window + chunks, CHUNK_BYTES), issuer.unit
    )
    if not notes:
        return Fetched(data)
    # They are no fault yet: they pass into tensor memory.
    _, flags, origin, _ = notes.pop()
    return Fetched(data, flags, origin._replace(padded_to_bytes=0))
