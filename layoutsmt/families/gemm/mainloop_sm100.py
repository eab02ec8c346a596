"""The SM100 GEMM: TMA, tcgen05.mma into tensor memory, and an epilogue that overlaps the next tile.

The first warps are the epilogue's, since warp `w` reaches only the quarter `w % 4` of tensor
memory's lanes. They read it with tcgen05.ld.16x256b, whose registers are laid out as wgmma's
accumulators are, so that the rest of the epilogue is that of the other mainloops.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from layoutsmt.codegen.kernel import SIMULATED_WAVE
from layoutsmt.codegen.shared_access import (
    DeviceFunction,
    OperandDescriptor,
    SharedAddress,
    SharedTransfer,
    TmaLoad,
    TmaStore,
    allocate,
)
from layoutsmt.codegen.tensor_memory import (
    AccumulatorAddress,
    TmemLoad,
    instruction_descriptor,
    place_operand,
)
from layoutsmt.expr.tree import Int
from layoutsmt.families.base import Space
from layoutsmt.families.gemm.kernel import (
    FRAGMENT,
    GROUP_ROWS,
    GemmOperand,
    MainloopCost,
    config_points,
)
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.tma_pipeline import MBARRIER, SLOTS, TmaConfig, TmaGemm
from layoutsmt.hardware.arch import WARPGROUP_WARPS
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import Device
from layoutsmt.hardware.instructions import INSTRUCTIONS, instruction
from layoutsmt.hardware.tcgen05 import TmemOperand
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage, Umma
from layoutsmt.layout.axis import TMEM_COLUMNS, TMEM_LANES
from layoutsmt.layout.dtype import dtype

# The load warp and the MMA warp.
ISSUING_WARPS = 2
# The registers estimated for an epilogue subtile, its fused operands, and addresses.
_REGISTERS = 128
_NARROW_SUBTILE_COLUMNS = 32
_LEAST_TMEM_COLUMNS = 32
# The barriers, with the padding up to the first stage's swizzle period.
_CONTROL_BYTES = 1024

UMMA_SPACE: Space = {
    ("block_m", "cluster_blocks"): ((128, 1), (128, 2), (64, 1)),
    "block_n": (32, 64, 128, 192, 256),
    ("block_k", "swizzle_bytes"): ((64, 128), (128, 128), (64, 64)),
    ("warps_m", "warps_n"): ((WARPGROUP_WARPS, 1), (WARPGROUP_WARPS, 2)),
    "stages": (2, 3, 4, 5, 6, 8),
    "accumulator_stages": (2,),
    ("band_rows", "splits"): ((GROUP_ROWS, 1), (1, 1), *((GROUP_ROWS, x) for x in (2, 4, 8))),
}


@dataclass(frozen=True, kw_only=True)
class UmmaConfig(TmaConfig):
    """Adds the cta_group, and the number of accumulators in tensor memory.

    With `cluster_blocks` of 2, a pair of blocks shares each MMA, whose M is twice `block_m`.
    `warps_m` and `warps_n` lay out the epilogue's warps. The kernel is always persistent.
    """

    cluster_blocks: int
    accumulator_stages: int

    producer_warps = ISSUING_WARPS
    is_persistent = True


class Barriers(NamedTuple):
    """An mbarrier for each stage of a pipeline, and the arrivals that complete one phase."""

    name: str
    stages: int
    arrivals: int


@dataclass(frozen=True)
class UmmaGemm(TmaGemm):
    """The GEMM on tcgen05.mma, which CUTLASS calls UMMA. One MMA spans the whole tile."""

    template = "mainloop_sm100"
    has_register_accumulators = False

    config: UmmaConfig

    @property
    def name(self) -> str:
        c = self.config
        return f"{super().name}_sw{c.swizzle_bytes}_c{c.cluster_blocks}_a{c.accumulator_stages}"

    @property
    def registers(self) -> int:
        return _REGISTERS

    @property
    def subtile_columns(self) -> int:
        """Only a TMA store gains from a wide subtile, and each fused tensor takes registers."""
        tensors = sum(bool(x.axes) for x in self.problem.fusion.variables)
        is_wide = self.has_shared_epilogue and tensors <= 1
        return min(super().subtile_columns, self.warp_n if is_wide else _NARROW_SUBTILE_COLUMNS)

    @property
    def operands(self) -> tuple[GemmOperand, GemmOperand]:
        """A and B as one block holds them. A pair splits B's tile."""
        a, b = super().operands
        return a, b._replace(extent=b.extent // self.cluster_blocks)

    @property
    def barriers(self) -> Sequence[Barriers]:
        """A commit is one arrival, and so is each epilogue warp of either block."""
        c = self.config
        return (
            Barriers("full", c.stages, 1),
            Barriers("empty", c.stages, 1),
            Barriers("accumulator_full", c.accumulator_stages, 1),
            Barriers("accumulator_empty", c.accumulator_stages, c.cluster_blocks * self.math_warps),
        )

    @property
    def instruction_descriptor(self) -> int:
        c, (a, b), scales = self.config, self.operands, self.problem.scales
        shape = c.cluster_blocks * c.block_m, c.block_n
        scale_dtype = scales.dtype if scales else None
        return instruction_descriptor(shape, self.problem.dtype, (a.major, b.major), scale_dtype)

    @property
    def tmem_columns(self) -> int:
        """The columns to allocate, which are a power of two."""
        return max(1 << (self._used_columns - 1).bit_length(), _LEAST_TMEM_COLUMNS)

    @property
    def least_shared_bytes(self) -> int:
        used = _CONTROL_BYTES + self._pipeline_bytes + self._subtiles_bytes
        return max(used, self._exclusive_bytes)

    @cached_property
    def shared_bytes(self) -> int:
        return max(super().shared_bytes, self._exclusive_bytes)

    def config_error(self) -> str | None:
        c = self.config
        if c.warps_m != WARPGROUP_WARPS:
            return "the epilogue needs a warp for each quarter of the lanes"
        if c.cluster_blocks > 1 and c.block_m != TMEM_LANES:
            return "a pair's blocks must each have 128 rows"
        if self._used_columns > TMEM_COLUMNS:
            return "too much tensor memory"
        if not self._has_whole_panels(*(x.extent for x in self.operands)):
            return "a row is not whole swizzles"
        return super().config_error()

    def effective_config(self, device: Device) -> Any:
        """Normalizes the config, and drops a second accumulator that no tile would use."""
        stages = min(self.config.accumulator_stages, self._work_tiles_per_block(device))
        return replace(super().effective_config(device), accumulator_stages=stages)

    def small_problems(self) -> Sequence[Self]:
        """Adds a problem with so many tiles that a block comes round to each stage again."""
        c, (m, n, _) = self.config, self.alignments
        clusters = SIMULATED_WAVE // c.cluster_blocks
        tiles = ceil_div(clusters * self._tiles_in_flight + 1, c.splits)
        wide = self._resized(m, (tiles - 1) * c.block_n + 3 * n, self._least_k)
        return *super().small_problems(), wide

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        pipeline = self._pipeline_buffers
        subtiles = [self._subtiles(after=pipeline[-1])] if self.has_shared_epilogue else []
        return *self._control_buffers, *pipeline, *subtiles

    @property
    def coexisting(self) -> Sequence[Storage]:
        return *self.buffers, self._accumulators

    @cached_property
    def tma_copies(self) -> Sequence[TmaLoad | TmaStore]:
        loads = (
            TmaLoad(f"copy_{x.name}", x, (self.stage,), 1, cta_group=self.cluster_blocks)
            for x in self._pipeline_buffers[:2]
        )
        return *loads, *map(self._store_d, self._named("d"))

    @cached_property
    def device_functions(self) -> Sequence[DeviceFunction]:
        c, slot, (a, b, *_) = self.config, self.buffers[0], self._pipeline_buffers
        step = Loop("k", c.block_k // self.mma_k)
        everyone = IterationDomain(self.threads)
        return (
            *(
                SharedAddress(f"{x.name}_barrier", storage, (Loop("stage", x.stages),))
                for x in self.barriers
                for storage in self._named(x.name)
            ),
            SharedAddress("tmem_slot", slot, ()),
            SharedTransfer(Access("read_tmem_slot", slot, INSTRUCTIONS["ld"], (0,), 4, everyone)),
            *self.tma_copies,
            *(OperandDescriptor(f"descriptor_{x.name}", x, (self.stage, step)) for x in (a, b)),
            AccumulatorAddress(self._accumulators, self._accumulator_stage),
            self._load_accumulators(),
            *map(self._stage_d, self._named("d")),
            *self._epilogue_functions(),
        )

    def fragment_origin(self, fragment: Int) -> tuple[Int, Int]:
        warp = IterationDomain(WARP_LANES * self.math_warps).warp
        row = self.warp_m * (warp % WARPGROUP_WARPS) + FRAGMENT * fragment
        return row, self.warp_n * (warp // WARPGROUP_WARPS)

    def mainloop_cost(self, device: Device) -> MainloopCost:
        c = self.config
        return MainloopCost(
            # An MMA reads each element once, and a pair's blocks pass B to each other.
            shared_bytes=2 * self._pipeline_bytes // c.stages,
            run_bytes=c.swizzle_bytes,
            stages_ahead=c.stages - 1,
            stall_cycles=0,
            # An MMA of 64 rows takes as long as one of 128.
            tensor_efficiency=c.block_m / TMEM_LANES,
            overlaps_epilogue=c.accumulator_stages > 1,
        )

    def wavefronts(self, blocks: int = 0) -> int:
        """Adds each warp's one read of the allocation's address."""
        return super().wavefronts() + blocks * self.threads // WARP_LANES

    def access_repeats(self, name: str) -> Fraction | int:
        return Fraction(self.tiles * self.subtiles, SLOTS) if name == "stage_d" else 0

    @property
    def _tiles_in_flight(self) -> int:
        return self.config.accumulator_stages

    @property
    def _pipeline_bytes(self) -> int:
        return self.config.stages * self.stage_bytes

    @property
    def _exclusive_bytes(self) -> int:
        """So much shared memory that an SM holds one block, which never waits for tensor memory."""
        return self.arch.shared_bytes // 2

    @property
    def _used_columns(self) -> int:
        return self.config.accumulator_stages * self.config.block_n

    @cached_property
    def _control_buffers(self) -> Sequence[Storage]:
        """The word to which tcgen05.alloc writes its address, and the barriers.

        The word comes first, where a proof from the PTX sees at once that no other store meets it.
        """
        buffers = [allocate("tmem_slot", (1,), dtype("u32"))]
        for x in self.barriers:
            buffers.append(allocate(x.name, (x.stages,), MBARRIER, after=buffers[-1]))
        return buffers

    @cached_property
    def _pipeline_buffers(self) -> Sequence[Storage]:
        a = self._stages(0, self.operands[0].extent, 1, after=self._control_buffers[-1])
        return a, self._stages(1, self.operands[1].extent, 1, after=a)

    @cached_property
    def _accumulators(self) -> Storage:
        c = self.config
        shape = c.accumulator_stages, c.block_m, c.block_n
        return place_operand("accumulators", self._tmem_operand("d"), shape, dtype("f32"))

    @property
    def _accumulator_stage(self) -> Int:
        """The stage as a coordinate. A layout has no stride for a single one."""
        stages = self.config.accumulator_stages
        return Loop("stage", stages).variable if stages > 1 else 0

    def _tmem_operand(self, name: Literal["d", "sfa", "sfb"]) -> TmemOperand:
        c = self.config
        return TmemOperand(name, c.cluster_blocks * c.block_m, c.block_n, c.cluster_blocks)

    def _named(self, name: str) -> list[Storage]:
        return [x for x in self.buffers if x.name == name]

    def _stages(self, ab: int, rows: int, multicast_blocks: int, after: Storage | None) -> Storage:
        umma = Umma(self.operands[ab].major, self.config.swizzle_bytes)
        return replace(super()._stages(ab, rows, multicast_blocks, after), umma=umma)

    def _load_accumulators(self) -> TmemLoad:
        """Loads one subtile of each warp, in repeats of 16 rows by 8 columns."""
        op = instruction(f"tcgen05.ld.16x256b.x{self.subtile_columns // 8}")
        i, subtile = self.fragment, Loop("subtile", self.warp_n // self.subtile_columns)
        top, left = self.fragment_origin(i.variable)
        stage = Loop("stage", self.config.accumulator_stages)
        at = self._accumulator_stage, top, left + self.subtile_columns * subtile.variable
        domain = IterationDomain(WARP_LANES * self.math_warps, (stage, i, subtile))
        name, width_bytes = "load_accumulators", op.widths_bytes[0]
        return TmemLoad(Access(name, self._accumulators, op, at, width_bytes, domain, covers=True))


def candidates(problem: Gemm, device: Device) -> Iterator[UmmaGemm]:
    for point in config_points(UMMA_SPACE, problem, device):
        yield UmmaGemm(problem, UmmaConfig(**point), device.arch)
