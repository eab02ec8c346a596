"""The SM80 GEMM: a multistage cp.async pipeline, ldmatrix and mma.sync.

Its software pipeline double-buffers the register fragments, and its MMAs go in serpentine order. It
handles any alignment, and runs on later architectures too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from layoutsmt.codegen.shared_access import DeviceFunction, SharedTransfer, allocate
from layoutsmt.expr.tree import Int
from layoutsmt.families.base import Space
from layoutsmt.families.gemm.epilogue import SubtileStore
from layoutsmt.families.gemm.kernel import (
    FRAGMENT,
    GROUP_ROWS,
    GemmConfig,
    GemmKernel,
    MainloopCost,
    config_points,
    widest_bytes,
)
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.tile_access import ThreadMap, TileCopy, vector_at
from layoutsmt.hardware.arch import Feature
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.devices import Device
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.subjects import LANE, Access, IterationDomain, Loop, Storage
from layoutsmt.layout.indexing import unflatten
from layoutsmt.synth.swizzle.search import remap_for

# The registers estimated for addresses, counters and predicates.
_OTHER_REGISTERS = 40
# Assumed: the fraction of its peak that mma.sync reaches on a GPU that has a newer instruction.
_MMA_SYNC_EFFICIENCY: dict[Feature, float] = {"wgmma": 0.6, "tensor memory": 0.3}

MMA_SPACE: Space = {
    "block_m": (16, 32, 64, 128, 256),
    "block_n": (64, 128, 256),
    "block_k": (32, 64, 128),
    ("warps_m", "warps_n"): ((2, 2), (2, 4), (4, 2), (1, 4), (1, 2)),
    "stages": (2, 3, 4, 5),
    "is_padded": (False, True),
    "copy_bytes": (16, 8),
    "band_rows": (GROUP_ROWS,),
    "splits": (1, 2, 4, 8),
}


@dataclass(frozen=True, kw_only=True)
class MmaConfig(GemmConfig):
    """Adds the cp.async widths of A and B, and whether shared memory is padded or swizzled.

    Copies of 2 bytes, which cp.async lacks, go through registers.
    """

    copy_a_bytes: int
    copy_b_bytes: int
    is_padded: bool


@dataclass(frozen=True)
class MmaGemm(GemmKernel):
    """The GEMM on mma.sync. In its private methods, `ab` is 0 for the operand A and 1 for B."""

    template = "mainloop_sm80"

    config: MmaConfig

    @property
    def name(self) -> str:
        c = self.config
        return f"{super().name}_v{c.copy_a_bytes}x{c.copy_b_bytes}" + "_padded" * c.is_padded

    @property
    def registers(self) -> int:
        fragments = (self.warp_m + self.warp_n) // FRAGMENT
        # Each fragment is four registers, and is double-buffered. Each copy keeps an address.
        return self.accumulators + 2 * 4 * fragments + sum(self.copies) + _OTHER_REGISTERS

    @property
    def load_elements(self) -> tuple[int, int]:
        c = self.config
        return self.elements_in(c.copy_a_bytes), self.elements_in(c.copy_b_bytes)

    @property
    def copies(self) -> tuple[int, ...]:
        """The copies that each thread issues to fill one stage of A, and one of B."""
        return tuple(vectors // self.threads for vectors in self._stage_vectors)

    @property
    def least_shared_bytes(self) -> int:
        return self.config.stages * self.stage_bytes

    def effective_config(self, device: Device) -> Any:
        """Normalizes the config, and drops padding: it is only another cure for conflicts."""
        return replace(super().effective_config(device), is_padded=False)

    def config_error(self) -> str | None:
        # Register fragments are double-buffered, and each stage must start on the first buffer.
        if self.config.block_k % (2 * FRAGMENT):
            return "a stage is not whole pairs of fragments"
        if any(vectors % self.threads for vectors in self._stage_vectors):
            return "the threads cannot share a copy evenly"
        return super().config_error()

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        a = self._stages(0, after=None)
        subtiles = [self._subtiles()] if self.has_shared_epilogue else []
        return a, self._stages(1, after=a), *subtiles

    @property
    def coexisting(self) -> Sequence[Storage]:
        """The stages of A and B. The epilogue's buffer is left out, since it reuses them."""
        return self.buffers[:2]

    @cached_property
    def device_functions(self) -> Sequence[DeviceFunction]:
        functions: list[DeviceFunction] = []
        for ab, stages in enumerate(self.buffers[:2]):
            functions += self._copy(ab, stages, self.stage), self._load(ab, stages, self.stage)
        for d in self.buffers[2:]:
            functions += SharedTransfer(self._subtile_store(d)), self._store_d(d)
        return *functions, *self._epilogue_functions()

    def fragment_origin(self, fragment: Int) -> tuple[Int, Int]:
        c = self.config
        row, column = unflatten(IterationDomain(self.threads).warp, (c.warps_m, c.warps_n))
        return self.warp_m * row + FRAGMENT * fragment, self.warp_n * column

    def mainloop_cost(self, device: Device) -> MainloopCost:
        row_bytes = self.bytes_of(self.config.block_k)
        # A narrow copy takes as long to issue as a wide one.
        fill_bytes = sum(self.copies) * self.threads * CHUNK_BYTES
        shares = [x for feature, x in _MMA_SYNC_EFFICIENCY.items() if device.arch.has(feature)]
        return MainloopCost(
            shared_bytes=fill_bytes + self.math_warps * (self.warp_m + self.warp_n) * row_bytes,
            run_bytes=row_bytes,
            stages_ahead=self.config.stages - 1,
            stall_cycles=self._barrier_stall_cycles,
            tensor_efficiency=min(shares, default=1),
        )

    def access_repeats(self, name: str) -> Fraction | int:
        if name in ("stage_d", "store_d"):
            return self.tiles * self.subtiles
        return Fraction(self.tiles * self.k_tiles, self.config.stages)

    @property
    def _stage_vectors(self) -> tuple[int, int]:
        c, (a_elements, b_elements) = self.config, self.load_elements
        return c.block_m * c.block_k // a_elements, c.block_n * c.block_k // b_elements

    def _tile(self, ab: int) -> tuple[int, int]:
        """Returns a stage's shape, which has the same major dimension as the matrix."""
        return self.operands[ab].stored(self.operands[ab].extent, self.config.block_k)

    def _stages(self, ab: int, after: Storage | None) -> Storage:
        """Allocates an operand's pipeline stages, with the layout that is found for one of them."""
        name, tile, once = "ab"[ab], self._tile(ab), Loop("stage", 1)
        plain = allocate(name, (1, *tile), self.problem.dtype)
        accesses = self._copy(ab, plain, once).access, self._load(ab, plain, once).access
        remap = remap_for(accesses, self.arch, by_padding=self.config.is_padded)
        shape = (self.config.stages, *tile)
        return allocate(name, shape, self.problem.dtype, after=after, remap=remap)

    def _subtiles(self) -> Storage:
        """Allocates the epilogue's subtiles over the stages, which are idle after the mainloop."""
        shape = (self.math_warps, FRAGMENT, self.subtile_columns)
        plain = allocate("d", shape, self.target.dtype)
        accesses = self._subtile_store(plain), self._store_d(plain).access
        return allocate("d", shape, self.target.dtype, remap=remap_for(accesses, self.arch))

    def _copy(self, ab: int, stages: Storage, stage: Loop) -> TileCopy:
        operand, elements = self.operands[ab], self.load_elements[ab]
        i, tile = Loop("i", self.copies[ab]), self._tile(ab)
        one_stage, domain = (IterationDomain(self.threads, x) for x in ((i,), (stage, i)))
        at = vector_at(self.threads * i.variable + domain.tid, elements, tile[1])
        name, op = f"copy_{stages.name}", INSTRUCTIONS["cp.async" if elements > 1 else "st"]
        place, width_bytes = (stage.variable, *at), self.bytes_of(elements)
        access = Access(name, stages, op, place, width_bytes, domain, covers=True)
        return TileCopy(access, operand.tensor, ThreadMap(tile, at, one_stage))

    def _load(self, ab: int, stages: Storage, stage: Loop) -> SharedTransfer:
        operand = self.operands[ab]
        i = Loop("i", operand.warp_extent // FRAGMENT)
        k = Loop("k", self.config.block_k // FRAGMENT)
        # ldmatrix fills registers in the order of its lanes' 8x8 matrices. mma.sync wants the four
        # of A column by column, and those of B, which make two operands, row by row.
        slow, fast = LANE // 16, LANE // 8 % 2
        mn_half, k_half = (slow, fast) if ab else (fast, slow)
        mn = self.fragment_origin(0)[ab] + FRAGMENT * i.variable + 8 * mn_half
        row, column = operand.stored(mn, FRAGMENT * k.variable + 8 * k_half)
        op = INSTRUCTIONS["ldmatrix.x4" if operand.is_k_major else "ldmatrix.x4.trans"]
        at = (stage.variable, row + LANE % 8, column)
        domain = IterationDomain(self.threads, (stage, i, k))
        return SharedTransfer(Access(f"load_{stages.name}", stages, op, at, CHUNK_BYTES, domain))

    def _store_d(self, subtiles: Storage) -> SubtileStore:
        elements, tile = self.config.store_elements, (FRAGMENT, self.subtile_columns)
        i = Loop("i", FRAGMENT * self.subtile_columns // (WARP_LANES * elements))
        at = vector_at(WARP_LANES * i.variable + LANE, elements, self.subtile_columns)
        domain, op = IterationDomain(self.threads, (i,)), INSTRUCTIONS["ld"]
        load = Access("store_d", subtiles, op, (domain.warp, *at), CHUNK_BYTES, domain, covers=True)
        return SubtileStore(load, self.target, ThreadMap(tile, at, IterationDomain(loops=(i,))))


def candidates(problem: Gemm, device: Device) -> Iterator[MmaGemm]:
    widths = widest_bytes(problem.a), widest_bytes(problem.b)
    for point in config_points(MMA_SPACE, problem, device):
        # A narrower copy gives a different kernel only if some pitch allows a wider one.
        if (limit := point.pop("copy_bytes")) == CHUNK_BYTES or limit < max(widths):
            a_bytes, b_bytes = (min(limit, width) for width in widths)
            config = MmaConfig(**point, copy_a_bytes=a_bytes, copy_b_bytes=b_bytes)
            yield MmaGemm(problem, config, device.arch)
