"""The state that instructions act on: a launch, its blocks and their warps."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.barriers import Barrier, MBarriers
from layoutsmt.ptx.faults import FaultLog
from layoutsmt.ptx.groups import CommitGroups
from layoutsmt.ptx.lanes import LANE_IDS, Lanes, first_lanes
from layoutsmt.ptx.memory import GlobalMemory, Segment, SharedMemory
from layoutsmt.ptx.scalars import Array, poison
from layoutsmt.ptx.tensor_map import TensorMap
from layoutsmt.ptx.wavefronts import WavefrontCounter

Dim3 = tuple[int, int, int]

BARRIERS_PER_BLOCK = 16
WARPGROUP_WARPS = 4
# These take the first register slots, in this order.
SPECIAL_REGISTERS = (
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    "%laneid",
    "%warpid",
    "%dynamic_smem_size",
)


@dataclass(frozen=True, slots=True)
class Footprint:
    """What a kernel needs for itself. `registers` are the initial values of its own slots."""

    registers: tuple[Array, ...]
    static_shared_bytes: int
    local_bytes: int


@dataclass(frozen=True, slots=True)
class Launch:
    """What all blocks share. `tensor_maps` is keyed by generic address."""

    grid: Dim3
    block: Dim3
    dynamic_shared_bytes: int
    footprint: Footprint
    params: Segment
    memory: GlobalMemory
    tensor_maps: dict[int, TensorMap]
    log: FaultLog = field(default_factory=FaultLog)
    counter: WavefrontCounter = field(default_factory=WavefrontCounter)


class Block:
    def __init__(self, launch: Launch, number: int) -> None:
        size_x, size_y, _ = launch.grid
        self.launch = launch
        self.index = (number % size_x, number // size_x % size_y, number // (size_x * size_y))
        self.name = f"block {self.index}"
        shared_bytes = launch.footprint.static_shared_bytes + launch.dynamic_shared_bytes
        self.shared = SharedMemory(shared_bytes, launch.log)
        self.mbarriers = MBarriers(self.shared)
        warps = math.ceil(math.prod(launch.block) / WARP_LANES)
        self.warps = [Warp(self, index) for index in range(warps)]
        self.barriers = [Barrier(self.warps) for _ in range(BARRIERS_PER_BLOCK)]
        self.warpgroup_barriers = [Barrier(self.warps) for _ in self.warps[::WARPGROUP_WARPS]]
        # Lets the scheduler tell threads that poll in vain from a pipeline that is moving.
        self.mbarrier_arrivals = 0


class Warp:
    """32 threads' registers and unfinished operations.

    A register is an array of 32 values that is replaced, never changed, so a move costs nothing.
    The one exception is wgmma, which fills in its results when it retires.
    """

    def __init__(self, block: Block, index: int) -> None:
        self.launch = block.launch
        self.block = block
        self.index = index
        self.name = f"{block.name}, warp {index}"
        threads = math.prod(self.launch.block) - index * WARP_LANES
        self.live_bits = first_lanes(min(threads, WARP_LANES)).bits
        self.registers = [*self._special_registers(), *self.launch.footprint.registers]
        self.copies = CommitGroups()
        self.bulk_stores = CommitGroups()
        self.wgmmas = CommitGroups()
        self.syncing_bits = 0

    def write(self, slot: int, lanes: Lanes, value: Array) -> None:
        if lanes.bits != self.live_bits:
            value = np.where(lanes.mask, value, self.registers[slot])
        self.registers[slot] = value

    @cached_property
    def local(self) -> list[Segment]:
        """Each lane's local memory."""
        size_bytes = self.launch.footprint.local_bytes
        return [Segment("local memory", 0, poison(size_bytes)) for _ in range(WARP_LANES)]

    def _special_registers(self) -> list[Array]:
        launch = self.launch
        size_x, size_y, _ = launch.block
        thread = self.index * WARP_LANES + LANE_IDS
        tid = (thread % size_x, thread // size_x % size_y, thread // (size_x * size_y))
        by_axis = (*tid, *launch.block, *self.block.index, *launch.grid)
        values = (*by_axis, LANE_IDS, self.index, launch.dynamic_shared_bytes)
        return [np.full(WARP_LANES, value, np.uint32) for value in values]
