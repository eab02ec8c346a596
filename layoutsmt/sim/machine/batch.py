"""Whole blocks side by side, which instructions take for one very wide warp in one block.

Lane `i` is thread `i % block_threads` of the batch's block `i // block_threads`. Each class here
has only what the instructions that may run in a batch ask of the class that it stands in for.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import round_up
from layoutsmt.ptx.types import DTYPES, Addresses, Array, Bytes, poison
from layoutsmt.sim.addresses import SHARED_BASE
from layoutsmt.sim.faults import DoubtError, Thread
from layoutsmt.sim.lanes import WARPGROUP_WARPS, Dim3, Lanes, coordinates, lanes_of, to_bits
from layoutsmt.sim.machine.async_groups import CommitGroups
from layoutsmt.sim.machine.barriers import BarrierPhase
from layoutsmt.sim.machine.batch_async import BatchAccumulators, BatchMBarriers
from layoutsmt.sim.machine.hierarchy import (
    BARRIERS_PER_BLOCK,
    BLOCK_REGISTER_TYPES,
    Block,
    LaunchState,
    Warp,
    block_registers,
    warp_registers,
)
from layoutsmt.sim.machine.polls import Polls
from layoutsmt.sim.machine.shared import EndRead, SharedMemory
from layoutsmt.sim.profile.counters import scrambled
from layoutsmt.sim.profile.metrics import Site
from layoutsmt.sim.racecheck.global_screen import GlobalScreen
from layoutsmt.sim.racecheck.screen import BatchClock
from layoutsmt.sim.racecheck.shadow import WarpAccess
from layoutsmt.sim.racecheck.shared_screen import SharedScreen

_WIDEST_ACCESS_BYTES = 16


class Widener:
    """Makes the registers that are alike in every batch of some blocks, each of them once."""

    def __init__(self, launch: LaunchState, blocks: int) -> None:
        self.blocks, self.block_threads = blocks, launch.warps_per_block * WARP_LANES
        self.width = blocks * self.block_threads
        self._made: dict[int, tuple[Array, Array]] = {}
        by_warp = (warp_registers(index, launch.block) for index in range(launch.warps_per_block))
        self.own = [np.tile(np.concatenate(x), blocks) for x in zip(*by_warp, strict=True)]
        self.initial = list(map(self, launch.footprint.registers))
        threads = np.arange(self.width) % self.block_threads
        self.live_bits = to_bits(threads < math.prod(launch.block))

    def __call__(self, values: Array) -> Array:
        if (known := self._made.get(id(values))) is None:
            is_uniform = values.tobytes() == values[:1].tobytes() * len(values)
            wide = np.broadcast_to(values[:1], self.width)
            wide = wide if is_uniform else np.tile(values, self.width // WARP_LANES)
            known = self._made[id(values)] = values, wide
        return known[1]


class WarpBatch(Warp):
    """The warps of the blocks `numbers`, which follow `earlier` ones. A `screen` checks them."""

    warps_per_fetch = WARPGROUP_WARPS

    def __init__(
        self,
        launch: LaunchState,
        numbers: Sequence[int],
        earlier: int,
        widener: Widener,
        screen: GlobalScreen | None,
    ) -> None:
        self.launch, self.name, self.width = launch, "a batch", widener.width
        self.block_threads, self._widener = widener.block_threads, widener
        self._numbers = np.array(numbers)
        self.issuer = partial(_issuer, launch, numbers)
        self.clock = self.batch_clock = BatchClock(
            earlier * self.block_threads, self.block_threads, self.width
        )
        self.global_shadow, self.observations = screen, None
        self.live_bits, self.syncing_bits, self.exited_bits = widener.live_bits, 0, 0
        values = block_registers(launch, self._numbers, 0)
        shared = map(self._by_block, values, BLOCK_REGISTER_TYPES)
        self.registers = [*widener.own, *shared, *widener.initial]
        self.taints, self.misled, self.rehearsal, self.jumps = {}, {}, None, deque(maxlen=0)
        self.copies, self.wgmmas = CommitGroups(self.width), CommitGroups(self.width)
        self.bulk_stores, self.index = CommitGroups(self.width), 0
        self.accumulators = self._accumulators = BatchAccumulators()
        self.polls, self.epoch, self.idle_cycles = Polls(), 0, 0
        # For each block, the barriers that it has passed.
        self.epochs = np.zeros(len(numbers), np.uint64)
        self.block = _BlockBatch(self, is_checked=screen is not None)

    def _by_block(self, values: Array | int, type_name: str) -> Array:
        if isinstance(values, np.ndarray):
            return values.astype(DTYPES[type_name]).repeat(self.block_threads)
        return np.broadcast_to(np.array(values, DTYPES[type_name]), self.width)

    @cached_property
    def tickets(self) -> Array:
        """A hash of each warp's block, place and count of barriers, in a row for each block."""
        blocks = scrambled(scrambled(self._numbers.astype(np.uint64)) + self.epochs)
        return scrambled(blocks[:, None] + np.arange(self.launch.warps_per_block, dtype=np.uint64))

    def first_thread(self, bits: int) -> Thread:
        warp, lane = divmod((bits & -bits).bit_length() - 1, WARP_LANES)
        block, index = self.issuer(warp)
        return Thread(block, index * WARP_LANES + lane)

    def widened(self, values: Array) -> Array:
        return self._widener(values)

    def first_value(self, values: Array, lanes: Lanes) -> int:
        first = super().first_value(values, lanes)
        if values.strides != (0,) and lanes.where(values != first).bits:
            raise DoubtError("warps use different barriers")
        return first

    def count_in_block(self, lanes: Lanes) -> Array:
        return self._by_block(lanes.mask.reshape(-1, self.block_threads).sum(axis=1), "u32")

    def split_by_block(self, bits: int) -> Iterator[int]:
        threads = self.block_threads
        while bits:
            start = (bits.bit_length() - 1) // threads * threads
            yield (own := bits >> start << start)
            bits ^= own

    def tensor_core(self, lanes: Lanes) -> Lanes:
        return lanes

    def require_warpgroups(self, lanes: Lanes) -> None:
        is_whole = not self.launch.warps_per_block % WARPGROUP_WARPS
        if not is_whole or np.count_nonzero(np.diff(lanes.words.reshape(-1, WARPGROUP_WARPS))):
            raise DoubtError("a warpgroup is out of step")

    def write(self, slot: int, lanes: Lanes, value: Array) -> None:
        if lanes.bits != self.live_bits:
            sources = value, self.registers[slot]
            value = np.where(lanes.mask, *sources)
            if self._accumulators.pending:
                self._accumulators.inherit(value, sources)
        self.registers[slot] = value

    def contend(self, lanes: Array, addresses: Addresses) -> None:
        """In step, a lock's holder would wait for those that spin, and a CAS loop take ages."""
        order = addresses.argsort(kind="stable")
        addresses, warps = addresses[order], lanes[order] // WARP_LANES
        if np.count_nonzero((addresses[1:] == addresses[:-1]) & (warps[1:] != warps[:-1])):
            raise DoubtError("warps contend for one address")

    def blocks_with(self, bits: int) -> Array:
        """Flags the blocks that have one of these lanes."""
        words = lanes_of(bits, self.width).words.reshape(len(self._numbers), -1)
        return np.asarray(words.any(axis=1))

    def lanes_in(self, blocks: Array) -> int:
        return (1 << self.width) - 1 if blocks.all() else to_bits(blocks.repeat(self.block_threads))

    def pass_barrier(self, blocks: Array) -> None:
        warps = self.launch.warps_per_block
        live = self.blocks_with(self.live_bits)
        self.batch_clock.pass_barrier(blocks.repeat(warps), live.repeat(warps))
        self.epochs += blocks
        vars(self).pop("tickets", None)


def _issuer(launch: LaunchState, numbers: Sequence[int], warp: int) -> tuple[Dim3, int]:
    block, index = divmod(warp, launch.warps_per_block)
    return coordinates(numbers[block], launch.grid), index


class _BlockBatch(Block):
    def __init__(self, batch: WarpBatch, *, is_checked: bool) -> None:
        self.launch, self.window, self.reserved = batch.launch, 0, None
        self.shared = (_CheckedShared if is_checked else _SharedBatch)(batch)
        barrier = _LockstepBarrier(batch, self.shared)
        self.barriers = [cast(Any, barrier)] * BARRIERS_PER_BLOCK
        self.divergence = cast(Any, barrier)
        self.mbarriers = cast(Any, BatchMBarriers(batch, self.shared, self.shared.screen))
        # Each block is a cluster of its own.
        self.cluster, self.mbarrier_arrivals, self.acquired_maps = cast(Any, self), 0, {}

    def owner(self, address: int) -> Block:
        return self


class _SharedBatch(SharedMemory):
    """The blocks' shared memories, end to end in `data`. Only its bounds are checked."""

    screen: SharedScreen | None = None

    def __init__(self, batch: WarpBatch) -> None:
        self.name, self.base = "shared memory", SHARED_BASE
        self.size_bytes = batch.launch.shared_bytes
        pitch_bytes = round_up(self.size_bytes, _WIDEST_ACCESS_BYTES)
        self.data = poison(batch.width // batch.block_threads * pitch_bytes)
        self._starts = np.arange(batch.width) // batch.block_threads * pitch_bytes

    def offsets(self, lanes: Array, addresses: Addresses, width_bytes: int) -> Addresses:
        starts = self._starts.take(lanes)
        offsets: Addresses = super().offsets(lanes, addresses, width_bytes) + starts
        return offsets

    def bases(self, lanes: Array) -> Array:
        bases: Array = self.base - self._starts.take(lanes)
        return bases

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        raise DoubtError("a string in shared memory is printed")

    def read(self, access: WarpAccess, used: Array | None = None) -> Bytes:
        return self._gather(self.data, access)

    def write(self, access: WarpAccess, values: Bytes) -> None:
        self._scatter(self.data, access, values)

    def begin_async_read(self, access: WarpAccess) -> tuple[Bytes, EndRead]:
        return self._gather(self.data, access), lambda reader: None

    def check_proxy_fence(self, access: WarpAccess) -> None:
        pass

    def begin_copy(self, access: WarpAccess, values: Bytes) -> None:
        pass

    def land_copy(self, access: WarpAccess, values: Bytes, orderer: int | None = None) -> None:
        self._scatter(self.data, access, values)

    def forget(self) -> None:
        """Follows a barrier."""


class _CheckedShared(_SharedBatch):
    """The same, with a screen for its shadow."""

    read, write = SharedMemory.read, SharedMemory.write
    begin_copy, land_copy = SharedMemory.begin_copy, SharedMemory.land_copy
    begin_async_read = SharedMemory.begin_async_read
    check_proxy_fence = SharedMemory.check_proxy_fence

    def __init__(self, batch: WarpBatch) -> None:
        super().__init__(batch)
        self.screen = self._screen = SharedScreen(len(self.data), batch.batch_clock)
        self.shadow, self._batch = cast(Any, self._screen), batch
        self._settled, self._flags, self._origins = self.data.copy(), {}, None
        self._reads = batch.launch.undefined_reads

    def _thread(self, access: WarpAccess, row: int) -> Thread:
        return self._batch.first_thread(1 << int(access.lanes[row]))

    def forget(self) -> None:
        self._screen.forget()


class _LockstepBarrier:
    """A barrier that a block passes only if all its live threads come in one instruction.

    It also does the job of `DivergenceWatch`: `_beyond` has, for each access that only threads
    which missed a barrier have run, the lanes of their blocks.
    """

    def __init__(self, batch: WarpBatch, shared: _SharedBatch) -> None:
        self._batch, self._shared = batch, shared
        self._arrived_bits, self._threads = 0, cast(int | None, None)
        self._visits: dict[Site, int] = {}
        self._beyond: dict[Site, int] = {}
        self._missing_bits = 0

    def attend(self, warp: Warp, bits: int, threads: int | None, line: int | None) -> BarrierPhase:
        self._arrived_bits, self._threads = bits, threads
        return BarrierPhase()

    def has_passed(self, phase: BarrierPhase) -> bool:
        batch = self._batch
        members = batch.lanes_in(blocks := batch.blocks_with(self._arrived_bits))
        if members & batch.live_bits != self._arrived_bits:
            return False
        missing_bits = members & batch.exited_bits
        if self._threads is not None and (missing_bits or self._threads != batch.block_threads):
            return False
        if missing_bits & ~self._missing_bits:
            self._missing_bits |= missing_bits
            self._note_exits(blocks)
        batch.pass_barrier(blocks)
        self._shared.forget()
        return True

    def describe(self) -> str:
        return "only a part of a block comes"

    def visit(self, warp: Warp, site: Site, bits: int) -> None:
        self._visits[site] = self._visits.get(site, 0) | bits
        if late_bits := bits & self._beyond.get(site, 0):
            thread = self._batch.clock.first_thread + late_bits.bit_length() - 1
            raise DoubtError("threads may skip a barrier", [thread])

    def _note_exits(self, blocks: Array) -> None:
        batch = self._batch
        for site, bits in self._visits.items():
            if bits & batch.exited_bits:
                alone = (
                    blocks & batch.blocks_with(bits) & ~batch.blocks_with(bits & batch.live_bits)
                )
                self._beyond[site] = self._beyond.get(site, 0) | batch.lanes_in(alone)
