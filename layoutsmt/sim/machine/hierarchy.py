"""The thread hierarchy, whose state instructions act on: launch, cluster, block (CTA) and warp."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import round_up
from layoutsmt.ptx.types import DTYPES, Addresses, Array
from layoutsmt.sim.addresses import GROUP_SCRATCH, RANK_SHIFT, SHARED_BASE
from layoutsmt.sim.faults import FatalFaultError, FaultLog, Thread
from layoutsmt.sim.lanes import LANE_IDS, WARPGROUP_WARPS, Dim3, Lanes, coordinates, first_lanes
from layoutsmt.sim.machine.async_groups import Accumulators, CommitGroups
from layoutsmt.sim.machine.barriers import Barrier, BlockBarrier, ClusterBarrier
from layoutsmt.sim.machine.global_port import GlobalPort
from layoutsmt.sim.machine.launch_queue import LaunchQueue
from layoutsmt.sim.machine.local import LocalMemory
from layoutsmt.sim.machine.mbarriers import MBarriers
from layoutsmt.sim.machine.memory import GlobalMemory, Segment
from layoutsmt.sim.machine.polls import Polls
from layoutsmt.sim.machine.setmaxnreg import RegisterPool
from layoutsmt.sim.machine.shared import SharedMemory, SharedPort
from layoutsmt.sim.machine.tmem import TensorMemory
from layoutsmt.sim.machine.undefined import Rehearsal, Taint, UndefinedRead
from layoutsmt.sim.profile.counters import Profiler
from layoutsmt.sim.profile.metrics import Site
from layoutsmt.sim.racecheck.clocks import READS, Timeline, WarpClock
from layoutsmt.sim.racecheck.divergence import DivergenceWatch
from layoutsmt.sim.racecheck.flags import Observations
from layoutsmt.sim.racecheck.global_screen import GlobalScreen
from layoutsmt.sim.racecheck.global_shadow import GlobalShadow
from layoutsmt.sim.racecheck.semantics import PLAIN, Semantics, Strength
from layoutsmt.sim.racecheck.tcgen05 import WarpUnits

BARRIERS_PER_BLOCK = 16
_JUMPS_KEPT = 512
# An H100's.
SM_COUNT, SM_WARPS, _SM_BLOCKS = 132, 64, 32
_SHARED_UNIT_BYTES = 128
_GRID_VECTORS = ("ntid", "ctaid", "nctaid")
_CLUSTER_VECTORS = ("cluster_ctaid", "cluster_nctaid", "clusterid", "nclusterid")
# The special registers, which take the first register slots, in this order.
SPECIAL_REGISTERS = (
    *(f"%tid.{axis}" for axis in "xyz"),
    "%laneid",
    "%warpid",
    *(f"%{name}.{axis}" for name in _GRID_VECTORS + _CLUSTER_VECTORS for axis in "xyz"),
    "%cluster_ctarank",
    "%cluster_nctarank",
    *("%dynamic_smem_size", "%total_smem_size", "%aggr_smem_size", "%reserved_smem_offset_1"),
    *("%smid", "%nsmid", "%nwarpid", "%envreg1", "%envreg2", "%gridid", "%is_explicit_cluster"),
)
# All others are `.u32`.
SPECIAL_TYPES = {"%gridid": "u64", "%is_explicit_cluster": "pred"}
BLOCK_REGISTER_TYPES = tuple(
    SPECIAL_TYPES.get(name, "u32")
    for name in SPECIAL_REGISTERS[SPECIAL_REGISTERS.index("%ntid.x") :]
)


@dataclass(frozen=True, slots=True)
class Footprint:
    """The resources that a kernel declares. `registers` are the initial values of its slots."""

    registers: tuple[Array, ...]
    static_shared_bytes: int
    local_bytes: int
    uses_reserved_shared: bool = False
    has_cluster_directive: bool = False


@dataclass(frozen=True, slots=True)
class LaunchState:
    """The state that all blocks share.

    `workspace` is the address of the driver's memory for `grid.sync()`, or 0 if there is none.
    """

    grid: Dim3
    cluster: Dim3
    block: Dim3
    entry_registers: int
    dynamic_shared_bytes: int
    footprint: Footprint
    memory: GlobalMemory
    params: Segment
    workspace: int
    profiler: Profiler
    log: FaultLog
    printed: list[str] = field(default_factory=list)
    queue: LaunchQueue = field(default_factory=LaunchQueue)
    # What the running instruction has read that is undefined.
    undefined_reads: list[UndefinedRead] = field(default_factory=list)

    @property
    def clusters(self) -> Dim3:
        x, y, z = (extent // size for extent, size in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    @property
    def shared_bytes(self) -> int:
        return self.footprint.static_shared_bytes + self.dynamic_shared_bytes

    @property
    def warps_per_block(self) -> int:
        return math.ceil(math.prod(self.block) / WARP_LANES)

    @property
    def resident_blocks(self) -> int:
        """The most that can run at once, and so wait for each other."""
        return SM_COUNT * min(_SM_BLOCKS, SM_WARPS // self.warps_per_block)


@lru_cache(maxsize=1024)
def _uniform(value: int, type_name: str = "u32") -> Array:
    return np.full(WARP_LANES, value, DTYPES[type_name])


@lru_cache(maxsize=SM_WARPS)
def warp_registers(index: int, block: Dim3) -> tuple[Array, ...]:
    """Returns `%tid`, `%laneid` and `%warpid`."""
    tid = coordinates(index * WARP_LANES + LANE_IDS, block)
    return *(values.astype(np.uint32) for values in (*tid, LANE_IDS)), _uniform(index)


def block_registers(launch: LaunchState, cluster: Any, rank: int) -> tuple[Any, ...]:
    """Returns the special registers that a block's threads share. `cluster` may be an array."""
    footprint, blocks = launch.footprint, math.prod(launch.cluster)
    outer, inner = coordinates(cluster, launch.clusters), coordinates(rank, launch.cluster)
    index = (x * size + y for x, size, y in zip(outer, launch.cluster, inner, strict=True))
    total_bytes = round_up(launch.shared_bytes, _SHARED_UNIT_BYTES)
    return (
        *(*launch.block, *index, *launch.grid, *inner, *launch.cluster, *outer, *launch.clusters),
        *(rank, blocks, launch.dynamic_shared_bytes, total_bytes, total_bytes + SHARED_BASE),
        *((rank << RANK_SHIFT) + GROUP_SCRATCH, (cluster * blocks + rank) % SM_COUNT),
        *(SM_COUNT, SM_WARPS, *divmod(launch.workspace, 2**32), 1),
        blocks > 1 or footprint.has_cluster_directive,
    )


class Cluster:
    """Blocks that run together, in order of rank, and have distributed shared memory (DSMEM)."""

    def __init__(self, launch: LaunchState, number: int, shadow: GlobalShadow) -> None:
        self.launch = launch
        self.number = number
        self.index = coordinates(number, launch.clusters)
        self.timeline = Timeline(math.prod(launch.cluster), launch.warps_per_block)
        self.global_shadow = shadow
        self.observations = shadow.enrol(self.timeline)
        self.blocks = [Block(self, rank) for rank in range(math.prod(launch.cluster))]
        self.barrier = ClusterBarrier([warp for block in self.blocks for warp in block.warps])
        # Lets the scheduler tell threads that poll in vain from a pipeline that is moving.
        self.mbarrier_arrivals = 0

    def reach(self, rank: int) -> "Block":
        """Returns the block whose shared memory is about to be touched, which must be running."""
        if not 0 <= rank < len(self.blocks):
            message = f"this reaches for rank {rank}, in a cluster of {len(self.blocks)}"
            raise FatalFaultError("out-of-bounds", message)
        block = self.blocks[rank]
        if not block.has_started or block.has_exited:
            state = "has exited" if block.has_exited else "has not started"
            message = f"this touches {block.name}, which {state}; is a cluster barrier missing?"
            raise FatalFaultError("cluster", message)
        return block

    def receivers(self, mask: int) -> list["Block"]:
        """Returns the blocks of a multicast, which must be running."""
        if not 0 < mask < 1 << len(self.blocks):
            message = f"the multicast mask is {mask:#b}, in a cluster of {len(self.blocks)}"
            raise FatalFaultError("cluster", message)
        return [self.reach(rank) for rank in range(mask.bit_length()) if mask >> rank & 1]

    def owner(self, address: int) -> "Block":
        """Returns the block that a shared::cluster address is in. A lone block owns them all."""
        return self.reach(address >> RANK_SHIFT if len(self.blocks) > 1 else 0)


class Block:
    """A thread block (CTA): its shared memory, its barriers and its warps."""

    def __init__(self, cluster: Cluster, rank: int) -> None:
        self.launch = launch = cluster.launch
        self.cluster = cluster
        self.rank = rank
        index_in_cluster = coordinates(rank, launch.cluster)
        axes = zip(cluster.index, launch.cluster, index_in_cluster, strict=True)
        x, y, z = (outer * size + inner for outer, size, inner in axes)
        self.index = cluster.timeline.block_indices[rank] = x, y, z
        self.name = f"block {self.index}"
        self.has_started = self.has_exited = False
        self.window = rank << RANK_SHIFT
        shared_bytes = launch.shared_bytes
        is_alone = math.prod(launch.cluster) == 1
        name = "shared memory" if is_alone else f"{self.name}'s shared memory"
        self.shared = SharedMemory(
            name, self.window, shared_bytes, cluster.timeline, launch.log, launch.undefined_reads
        )
        self.mbarriers = MBarriers(self.shared, rank, launch.log)
        self.divergence = DivergenceWatch(launch.log)
        # The copies between it and another block: the PTX line, and whether it may exit yet.
        self.crossing_copies: list[tuple[int, Callable[[], bool]]] = []
        # By thread of another block, the time and line of its last arrival at an mbarrier here.
        self.remote_arrivals: dict[int, tuple[int, int]] = {}
        # By address, the bytes of each tensor map as `fence.proxy.tensormap` last acquired them.
        self.acquired_maps: dict[int, bytes] = {}
        values = block_registers(launch, cluster.number, rank)
        self.special_registers = [*map(_uniform, values, BLOCK_REGISTER_TYPES)]
        self.reserved = self._reserved_shared() if launch.footprint.uses_reserved_shared else None
        warps = launch.warps_per_block
        self.warps = [Warp(self, index) for index in range(warps)]
        shadow = self.shared.shadow if is_alone else None
        self.barriers = [
            BlockBarrier(self.warps, self.divergence, shadow) for _ in range(BARRIERS_PER_BLOCK)
        ]
        self.warpgroup_barriers = [Barrier(self.warps) for _ in self.warps[::WARPGROUP_WARPS]]
        self.register_pool = RegisterPool(warps, launch.entry_registers)

    def _reserved_shared(self) -> SharedMemory:
        """Makes the scratch space of cooperative groups. It passes flags on, but is not checked."""
        launch, origin = self.launch, self.window + GROUP_SCRATCH - SHARED_BASE
        unread = self.cluster.timeline, FaultLog(launch.log.locations), launch.undefined_reads
        memory = SharedMemory(
            "reserved shared memory", origin, SHARED_BASE - GROUP_SCRATCH, *unread
        )
        memory.shadow.assume_written()
        return memory

    def owner(self, address: int) -> "Block":
        return self.cluster.owner(address)

    @cached_property
    def tmem(self) -> TensorMemory:
        """It is made when it is first used."""
        whose = f"{self.name}'s " if len(self.cluster.blocks) > 1 else ""
        return TensorMemory(f"{whose}tensor memory", self.cluster.timeline, self.launch.log)

    def exit(self) -> None:
        """Checks what the block leaves behind, once its last thread has exited."""
        self.has_exited = True
        for warp in self.warps:
            warp.bulk_stores.drain()
        log = self.launch.log
        log.actor = self.name
        if "tmem" in vars(self):
            self.tmem.report_leaks()
            self._report_late_arrivals()
        if line := next((line for line, is_over in self.crossing_copies if not is_over()), None):
            log.line = line
            message = (
                "it exits while this copy between blocks may be in flight; "
                "is a cluster barrier missing after the wait?"
            )
            raise FatalFaultError("cluster", message)
        if skipped := self.register_pool.first_skipped():
            index, request = skipped
            log.line = request.line
            message = f"warp {index} never runs the {request} that others of its warpgroup run"
            raise FatalFaultError("divergence", message)

    def _report_late_arrivals(self) -> None:
        """A pair's `tcgen05.dealloc` is easily taken to keep each block alive for the other."""
        known = np.max([view[READS] for x in self.warps for view in x.clock.views.values()], axis=0)
        for thread, (time, line) in self.remote_arrivals.items():
            if known[thread] < time:
                sender = self.cluster.timeline.thread(thread)
                message = (
                    f"{sender} arrives at an mbarrier of {self.name}, which may have exited; "
                    "is a wait or a cluster barrier missing before that exit?"
                )
                self.launch.log.report("cluster", message, line, threads=(sender,))


class TakenJump(NamedTuple):
    """Lanes that left the statement `source` for `target`, or exited."""

    time: int
    lane_bits: int
    source: int
    target: int | None


class Warp:
    """The registers and the unfinished asynchronous operations of 32 threads.

    A register is an array of 32 values that is replaced, never changed, so a move costs nothing.
    The one exception is wgmma, which fills in its results when it retires.
    """

    width = WARP_LANES
    # How many of its warps, side by side, fetch one B for a wgmma.
    warps_per_fetch = 1

    def __init__(self, block: Block, index: int) -> None:
        self.launch = block.launch
        self.observations: Observations | None = block.cluster.observations
        self.global_shadow: GlobalShadow | GlobalScreen | None = block.cluster.global_shadow
        self.block = block
        self.block_index = block.index
        # The block barriers that it has waited at.
        self.epoch = 0
        self.index = index
        self.name = f"{block.name}, warp {index}"
        threads = math.prod(self.launch.block) - index * WARP_LANES
        self.live_bits = first_lanes(min(threads, WARP_LANES)).bits
        own = warp_registers(index, self.launch.block)
        self.registers = [*own, *block.special_registers, *self.launch.footprint.registers]
        self.taints: dict[int, Taint] = {}
        # By the index of a branch on an undefined value, the lanes that are still in its arms.
        self.misled: dict[int, Taint] = {}
        self.rehearsal: Rehearsal | None = None
        self.jumps: deque[TakenJump] = deque(maxlen=_JUMPS_KEPT)
        self.copies = CommitGroups()
        self.bulk_stores = CommitGroups()
        self.wgmmas = CommitGroups()
        self.accumulators = Accumulators()
        self.syncing_bits = self.exited_bits = 0
        timeline = block.cluster.timeline
        self.clock = WarpClock(timeline, timeline.warp_row(block.rank, index))
        self.visits: dict[Site, int] = {}
        self.polls = Polls()
        # The tensor maps that it has built since its last release in the tensormap proxy.
        self.unreleased_maps: set[bytes] = set()
        # The time that it has spent in loops that only wait for a clock.
        self.idle_cycles = 0

    def first_thread(self, bits: int) -> Thread:
        return Thread(self.block_index, self.index * WARP_LANES + (bits & -bits).bit_length() - 1)

    def widened(self, values: Array) -> Array:
        """Returns a register from the 32 values that every warp has in it, which never change."""
        return values

    def first_value(self, values: Array, lanes: Lanes) -> int:
        """Reads an operand that the hardware takes from one lane."""
        return int(values[lanes.ids[0]])

    def count_in_block(self, lanes: Lanes) -> Array | int:
        """Counts, for each lane, those of `lanes` that are in its block."""
        return lanes.bits.bit_count()

    def split_by_block(self, bits: int) -> Iterable[int]:
        return (bits,)

    def tensor_core(self, lanes: Lanes) -> int | Lanes:
        """Names the reader of these lanes' wgmma operands, for the race detector."""
        return self.clock.timeline.tensor_core_row(self.block.rank, self.index)

    def contend(self, lanes: Array, addresses: Addresses) -> None:
        """Precedes an atomic that only one lane for each address can win, such as a CAS."""

    def port(
        self, block: Block, line: int, lanes: Array, strength: Strength = "plain"
    ) -> SharedPort:
        """Returns a block's shared memory as these lanes of one instruction see it."""
        return SharedPort(block.shared, self.clock, line, lanes, strength)

    def global_port(self, line: int, lanes: Array, semantics: Semantics = PLAIN) -> GlobalPort:
        """Returns global memory as these lanes of one instruction see it."""
        detector = self.global_shadow, self.clock, self.observations
        return GlobalPort(self.launch.memory, *detector, line, semantics, lanes)

    def write(self, slot: int, lanes: Lanes, value: Array) -> None:
        if lanes.bits != self.live_bits:
            value = np.where(lanes.mask, value, self.registers[slot])
        self.registers[slot] = value

    @cached_property
    def local(self) -> LocalMemory:
        """It is made when it is first used."""
        launch = self.launch
        sizes = launch.footprint.local_bytes, self.width
        return LocalMemory(*sizes, self.first_thread, launch.undefined_reads)

    @cached_property
    def tcgen05(self) -> WarpUnits:
        return WarpUnits(self.clock, self.launch.log)
