"""The gemm for any pitch and any architecture: a ring of stages, ldmatrix and mma.sync."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from layoutsmt.codegen.shared_access import Part, Transfer, allocate
from layoutsmt.expr.tree import Int
from layoutsmt.families.gemm.global_access import CopyIn, CopyOut, Place
from layoutsmt.families.gemm.kernel import ELEMENT_BYTES, FRAGMENT, GemmConfig, GemmKernel, Side
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import Device
from layoutsmt.hardware.hopper import CHUNK_BYTES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.subjects import LANE, Access, IterationDomain, Loop, Storage
from layoutsmt.layout.indexing import unflatten
from layoutsmt.synth.swizzle.search import remap_for

# Addresses, counters and predicates.
_OTHER_REGISTERS = 40
# Each copy keeps an address, and one that is not a cp.async keeps its data too.
_REGISTERS_PER_COPY = 1


@dataclass(frozen=True, kw_only=True)
class MmaConfig(GemmConfig):
    """Copies of 2 bytes, which cp.async lacks, pass through registers.

    The layouts of A and B are the best that `fix` finds, or the best that only pad.
    """

    copy_a_bytes: int
    copy_b_bytes: int
    is_padded: bool


@dataclass(frozen=True)
class MmaGemm(GemmKernel):
    template = "gemm_mma"

    config: MmaConfig

    @property
    def name(self) -> str:
        c = self.config
        return f"{super().name}_v{c.copy_a_bytes}x{c.copy_b_bytes}" + "_padded" * c.is_padded

    @property
    def threads(self) -> int:
        return WARP_LANES * self.math_warps

    @property
    def registers(self) -> int:
        fragments = (self.warp_m + self.warp_n) // FRAGMENT
        copies = _REGISTERS_PER_COPY * sum(self.copies)
        # Each fragment is four registers, and has a second copy that is being loaded.
        return self.accumulators + 2 * 4 * fragments + copies + _OTHER_REGISTERS

    @property
    def load_elements(self) -> tuple[int, int]:
        return self.config.copy_a_bytes // ELEMENT_BYTES, self.config.copy_b_bytes // ELEMENT_BYTES

    @property
    def copies(self) -> tuple[int, ...]:
        """How many each thread makes to fill a stage of A, and of B."""
        return tuple(vectors // self.threads for vectors in self._stage_vectors)

    @property
    def least_shared_bytes(self) -> int:
        return self.config.stages * self.stage_bytes

    def effective_config(self, device: Device) -> GemmConfig:
        """Padding is only another way to have no bank conflict."""
        config = super().effective_config(device)
        assert isinstance(config, MmaConfig)
        return replace(config, is_padded=False)

    def flaw(self) -> str | None:
        # The two sets of fragment registers take turns, and each stage must start on the first.
        if self.config.block_k % (2 * FRAGMENT):
            return "a stage is not whole pairs of fragments"
        if any(vectors % self.threads for vectors in self._stage_vectors):
            return "the threads cannot share a copy evenly"
        return super().flaw()

    @cached_property
    def buffers(self) -> Sequence[Storage]:
        a = self._ring(0, after=None)
        return a, self._ring(1, after=a), *([self._slabs()] if self.has_slabs else [])

    @property
    def coexisting(self) -> Sequence[Storage]:
        """The slabs reuse the rings."""
        return self.buffers[:2]

    @cached_property
    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        for operand, ring in enumerate(self.buffers[:2]):
            parts += self._copy(operand, ring, self.stage), self._load(operand, ring, self.stage)
        for slabs in self.buffers[2:]:
            parts += Transfer(self._slab_store(slabs, by_matrices=False)), self._store_d(slabs)
        return *parts, *self._epilogue_parts()

    def fragment_corner(self, fragment: Int) -> tuple[Int, Int]:
        row, column = unflatten(
            IterationDomain(self.threads).warp, (self.config.warps_m, self.config.warps_n)
        )
        return self.warp_m * row + FRAGMENT * fragment, self.warp_n * column

    def grid(self, resident_blocks: int) -> int:
        return self.tasks

    def sweeps(self) -> Mapping[str, Fraction]:
        laps = Fraction(self.tiles * self.steps, self.config.stages)
        ring = dict.fromkeys(("copy_a", "copy_b", "load_a", "load_b"), laps)
        return ring | dict.fromkeys(("stage_d", "store_d"), Fraction(self.tiles * self.slabs))

    @property
    def _stage_vectors(self) -> tuple[int, int]:
        c, (a_elements, b_elements) = self.config, self.load_elements
        return c.block_m * c.block_k // a_elements, c.block_n * c.block_k // b_elements

    def _tile(self, side: Side) -> tuple[int, int]:
        """A stage is in the same order as the matrix."""
        return side.stored(side.extent, self.config.block_k)

    def _ring(self, operand: int, after: Storage | None) -> Storage:
        side, once = self.sides[operand], Loop("stage", 1)
        name, tile = side.tensor.name, self._tile(side)
        plain = allocate(name, (1, *tile), self.problem.dtype)
        accesses = self._copy(operand, plain, once).access, self._load(operand, plain, once).access
        remap = remap_for(accesses, self.arch, by_padding=self.config.is_padded)
        shape = (self.config.stages, *tile)
        return allocate(name, shape, self.problem.dtype, after=after, remap=remap)

    def _slabs(self) -> Storage:
        """They reuse the ring, which is idle by the time that they are written."""
        shape = (self.math_warps, FRAGMENT, self.slab_columns)
        plain = allocate("d", shape, self.target.dtype)
        accesses = self._slab_store(plain, by_matrices=False), self._store_d(plain).access
        return allocate("d", shape, self.target.dtype, remap=remap_for(accesses, self.arch))

    def _copy(self, operand: int, ring: Storage, stage: Loop) -> CopyIn:
        side, elements = self.sides[operand], self.load_elements[operand]
        i, tile = Loop("i", self.copies[operand]), self._tile(side)
        place = IterationDomain(self.threads, (i,))
        at = _vector_at(self.threads * i.variable + place.tid, elements, tile[1])
        access = Access(
            f"copy_{ring.name}",
            ring,
            INSTRUCTIONS["cp.async" if elements > 1 else "st"],
            (stage.variable, *at),
            elements * ELEMENT_BYTES,
            IterationDomain(self.threads, (stage, i)),
            covers=True,
        )
        return CopyIn(access, side.tensor, Place(tile, at, place))

    def _load(self, operand: int, ring: Storage, stage: Loop) -> Transfer:
        side = self.sides[operand]
        i, k = Loop("i", side.warp_extent // FRAGMENT), Loop("k", self.config.block_k // FRAGMENT)
        # ldmatrix fills registers in the order of its lanes' 8x8 matrices. mma.sync wants the four
        # of A column by column, and those of B, which make two operands, row by row.
        slow, fast = LANE // 16, LANE // 8 % 2
        mn_half, k_half = (slow, fast) if operand else (fast, slow)
        mn = self.fragment_corner(0)[operand] + FRAGMENT * i.variable + 8 * mn_half
        row, column = side.stored(mn, FRAGMENT * k.variable + 8 * k_half)
        op = INSTRUCTIONS["ldmatrix.x4" if side.is_k_major else "ldmatrix.x4.trans"]
        at = (stage.variable, row + LANE % 8, column)
        domain = IterationDomain(self.threads, (stage, i, k))
        return Transfer(Access(f"load_{ring.name}", ring, op, at, CHUNK_BYTES, domain))

    def _store_d(self, slabs: Storage) -> CopyOut:
        elements = CHUNK_BYTES // ELEMENT_BYTES
        i = Loop("i", FRAGMENT * self.slab_columns // (WARP_LANES * elements))
        at = _vector_at(WARP_LANES * i.variable + LANE, elements, self.slab_columns)
        domain, op = IterationDomain(self.threads, (i,)), INSTRUCTIONS["ld"]
        load = Access("store_d", slabs, op, (domain.warp, *at), CHUNK_BYTES, domain, covers=True)
        place = Place((FRAGMENT, self.slab_columns), at, IterationDomain(WARP_LANES, (i,)))
        return CopyOut(load, self.target, place)


def _vector_at(vector: Int, elements: int, columns: int) -> tuple[Int, Int]:
    """The row and column of a tile's vector, counted in row-major order."""
    return vector // (columns // elements), vector % (columns // elements) * elements
