"""What the gemm designs share: the tile scheduler, and the way out for the accumulators."""

from abc import abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

from layoutsmt.codegen.kernel import FAR, Kernel
from layoutsmt.codegen.shared_access import Part
from layoutsmt.cuda.plan import (
    FREE_SIZE,
    OUTPUT,
    WORKSPACE,
    Call,
    FreeSize,
    LaunchPlan,
    MapOf,
    Tensor,
)
from layoutsmt.expr.printing import to_c
from layoutsmt.expr.tree import Int, index
from layoutsmt.families.gemm.global_access import DirectStore, Finish, Fuse, Place
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.devices import Device
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ir.subjects import LANE, Access, IterationDomain, Loop, Storage
from layoutsmt.layout.dtype import dtype

ELEMENT_BYTES = 2
# For mma.sync and wgmma alike, a warp's fragment has 16 rows and takes 16 elements along K.
FRAGMENT = 16
SLAB_STORE_ELEMENTS = 8
# A row of 128 bytes fills a cache line, and is the widest that TMA swizzles.
_MAX_SLAB_COLUMNS = 64
_FINISH_THREADS = 256

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class GemmConfig:
    """`warps_m` by `warps_n` warps multiply, and tiles are taken in bands of `band_tiles` rows.

    `splits` blocks share each tile's K. A store of 8 elements goes through shared memory, and one
    of 1 or 2 comes straight from the accumulators.
    """

    block_m: int
    block_n: int
    block_k: int
    warps_m: int
    warps_n: int
    stages: int
    band_tiles: int
    splits: int
    store_elements: int


class Side(NamedTuple):
    """A or B. A block takes `extent` of its M or N, and a warp `warp_extent`."""

    tensor: Tensor
    is_k_major: bool
    extent: int
    warp_extent: int

    def stored(self, mn: _T, k: _T) -> tuple[_T, _T]:
        """The row and column in global memory."""
        return (mn, k) if self.is_k_major else (k, mn)


@dataclass(frozen=True)
class GemmKernel(Kernel):
    problem: Gemm
    config: GemmConfig

    @property
    def name(self) -> str:
        c, problem = self.config, self.problem
        return (
            f"gemm_{problem.layout}_{problem.dtype}_sm{self.arch.capability}_{c.block_m}x"
            f"{c.block_n}x{c.block_k}_w{c.warps_m}x{c.warps_n}_s{c.stages}_b{c.band_tiles}"
        ) + f"_k{c.splits}" * (c.splits > 1)

    @property
    def tiling(self) -> tuple[int, ...]:
        c = self.config
        return c.block_m, c.block_n, c.splits, self.cluster_blocks

    @property
    def cluster_blocks(self) -> int:
        """How many blocks take a column of tiles together."""
        return 1

    @property
    def math_warps(self) -> int:
        return self.config.warps_m * self.config.warps_n

    @property
    def warp_m(self) -> int:
        return self.config.block_m // self.config.warps_m

    @property
    def warp_n(self) -> int:
        return self.config.block_n // self.config.warps_n

    @property
    def accumulators(self) -> int:
        """Per thread."""
        return self.warp_m * self.warp_n // WARP_LANES

    @property
    def sides(self) -> tuple[Side, Side]:
        problem, c = self.problem, self.config
        return (
            Side(problem.a, problem.layout[0] == "n", c.block_m, self.warp_m),
            Side(problem.b, problem.layout[1] == "t", c.block_n, self.warp_n),
        )

    @property
    def tiles(self) -> int:
        """With those that lie past M but complete a cluster."""
        c, cluster = self.config, self.cluster_blocks
        return (
            ceil_div(self.problem.m, cluster * c.block_m)
            * cluster
            * ceil_div(self.problem.n, c.block_n)
        )

    @property
    def tasks(self) -> int:
        """A task is one split of one tile."""
        return self.tiles * self.config.splits

    @property
    def steps(self) -> int:
        return ceil_div(self.problem.k, self.config.block_k)

    @property
    def stage_bytes(self) -> int:
        return (self.config.block_m + self.config.block_n) * self.config.block_k * ELEMENT_BYTES

    @property
    def has_slabs(self) -> bool:
        """Whether a warp sends its results out through shared memory, in *slabs* of 16 rows."""
        return self.config.store_elements == SLAB_STORE_ELEMENTS

    @property
    def slab_columns(self) -> int:
        return min(self.warp_n & -self.warp_n, _MAX_SLAB_COLUMNS)

    @property
    def slabs(self) -> int:
        """Per warp and tile."""
        return self.warp_m // FRAGMENT * (self.warp_n // self.slab_columns)

    @property
    def workspace(self) -> Tensor | None:
        splits = self.config.splits
        shape = (splits, self.problem.m, self.problem.n)
        return Tensor(WORKSPACE, shape, dtype("f32")) if splits > 1 else None

    @property
    def target(self) -> Tensor:
        """Where the accumulators go."""
        return self.workspace or self.problem.output

    @property
    def grains(self) -> tuple[int, int, int]:
        """What M, N and K must be multiples of, for every vector to be whole and aligned."""
        (a, b), (a_elements, b_elements) = self.sides, self.load_elements
        m, a_k = a.stored(1, a_elements)
        n, b_k = b.stored(1, b_elements)
        return m, max(n, self.config.store_elements), max(a_k, b_k)

    @cached_property
    def stage(self) -> Loop:
        return Loop("stage", self.config.stages)

    @property
    @abstractmethod
    def load_elements(self) -> tuple[int, int]:
        """What the pitches of A and B must be multiples of."""

    @abstractmethod
    def fragment_corner(self, fragment: Int) -> tuple[Int, Int]:
        """Where in its tile a warp's rows of accumulators start."""

    @property
    def corner_text(self) -> tuple[str, ...]:
        """`fragment_corner` in C, over `i` and `warp`."""
        return tuple(map(to_c, self.fragment_corner(index("i", self.warp_m // FRAGMENT))))

    @abstractmethod
    def grid(self, resident_blocks: int) -> int: ...

    @property
    def matrix_arguments(self) -> tuple[str | MapOf, ...]:
        return self.problem.a.name, self.problem.b.name, self.target.name

    def effective_config(self, device: Device) -> GemmConfig:
        """A ring is no deeper than its loop, and the order of tiles matters only between waves."""
        c, problem = self.config, self.problem
        has_order = self.tasks > device.multiprocessors and problem.n > c.block_n
        return replace(
            c,
            band_tiles=min(c.band_tiles, ceil_div(problem.m, c.block_m)) if has_order else 1,
            stages=min(c.stages, ceil_div(self.steps, c.splits) * self._block_tasks(device) + 1),
        )

    def _block_tasks(self, device: Device) -> int:
        """The most that one block takes."""
        return ceil_div(self.tasks, self.grid(device.multiprocessors))

    def flaw(self) -> str | None:
        if self.warp_m % FRAGMENT or self.warp_n % (2 * FRAGMENT):
            return "a warp's tile is not whole fragments"
        if self.has_slabs and self.target.dtype.bits != 8 * ELEMENT_BYTES:
            return "slabs hold 16-bit elements only"
        return None

    def size_mismatch(self) -> str | None:
        for name, extent, grain in zip("MNK", self.problem.shape, self.grains, strict=True):
            if extent % grain:
                return f"a vector does not divide {name}"
        return "K has fewer steps than splits" if self.steps < self.config.splits else None

    def reduced(self) -> Self:
        c, (m, n, k) = self.config, self.grains
        # Each size is ragged, and no better aligned than it has to be.
        return self._resized(
            m=self.cluster_blocks * c.block_m + m,
            n=c.block_n + 3 * n,
            k=(c.stages + c.splits - 1) * c.block_k + 3 * k,
        )

    def small_problems(self) -> Sequence[Self]:
        """If the problem has a second band of tiles, also a shallow one that has a short one."""
        c, (m, n, _) = self.config, self.grains
        cluster_rows = self.cluster_blocks * c.block_m
        band_rows = ceil_div(c.band_tiles, self.cluster_blocks) * cluster_rows
        if self.problem.m <= band_rows:
            return (self.reduced(),)
        rows = band_rows + cluster_rows + m
        return self.reduced(), self._resized(rows, c.block_n + 3 * n, self._least_depth)

    def stretched(self) -> Sequence[Self]:
        c, (m, n, _) = self.config, self.grains
        return (
            self._resized(FAR + 3 * m, 3 * n, self._least_depth),
            self._resized(3 * m, round_up(FAR, c.block_n) + 3 * n, self._least_depth),
        )

    def last_blocks(self, call: Call) -> Set[int]:
        """All that share in the last tile."""
        return set(range(call.grid)[-max(self.config.splits * self.cluster_blocks, 2) :])

    @property
    def _least_depth(self) -> int:
        """One step for each split, with enough terms that few sums are alike."""
        return (self.config.splits - 1) * self.config.block_k + FRAGMENT + self.grains[2]

    def _resized(self, m: int, n: int, k: int) -> Self:
        return replace(self, problem=replace(self.problem, m=m, n=n, k=k))

    def calls(self, resident_blocks: int) -> tuple[Call, ...]:
        problem = self.problem
        operands = tuple(x.name for x in problem.fusion.variables)
        args = (*self.matrix_arguments, FREE_SIZE, problem.n, problem.k)
        first = Call("gemm", self.grid(resident_blocks), self.threads, self.shared_bytes, args)
        if not (finish := self.finish):
            return (replace(first, args=args + operands),)
        args = (WORKSPACE, OUTPUT, FREE_SIZE, problem.n, *operands)
        return first, Call("finish", finish.blocks, finish.threads, 0, args)

    def plan(self, resident_blocks: int) -> LaunchPlan:
        free_size = FreeSize(self.problem.m, self.grains[0])
        return replace(super().plan(resident_blocks), free_size=free_size)

    @property
    def finish(self) -> Finish | None:
        return Finish(self.problem, self.workspace, _FINISH_THREADS) if self.workspace else None

    def _epilogue_parts(self) -> Sequence[Part]:
        """Those that need no shared memory."""
        parts: list[Part] = []
        if self.problem.fusion and not self.workspace:
            parts.append(Fuse(self.problem, self._accumulators(1)))
        if not self.has_slabs:
            elements = self.config.store_elements
            parts.append(DirectStore(self.target, self._accumulators(elements), elements))
        return [*parts, self.finish] if self.finish else parts

    def _accumulators(self, elements: int) -> Place:
        """The `j`th run of `elements` in a thread's share of its warp's `i`th 16 rows."""
        i, j = Loop("i", self.warp_m // FRAGMENT), Loop("j", self.warp_n // 2 // elements)
        (top, left), first = self.fragment_corner(i.variable), elements * j.variable
        row = top + LANE // 4 + 8 * (first // 2 % 2)
        column = left + 8 * (first // 4) + 2 * (LANE % 4) + first % 2
        tile = self.config.block_m, self.config.block_n
        return Place(tile, (row, column), IterationDomain(WARP_LANES * self.math_warps, (i, j)))

    def _slab_store(self, slabs: Storage, *slot: Loop, by_matrices: bool) -> Access:
        """Stores a warp's accumulators, packed in pairs, in its slab: stmatrix takes four pairs."""
        i = Loop("i", self.slab_columns // (FRAGMENT if by_matrices else 4))
        domain = IterationDomain(WARP_LANES * self.math_warps, (*slot, i))
        if by_matrices:
            op, width_bytes = "stmatrix.x4", 16
            row, column = LANE % 16, 16 * i.variable + 8 * (LANE // 16)
        else:
            op, width_bytes = "st", 2 * ELEMENT_BYTES
            row, column = LANE // 4 + 8 * (i.variable % 2), 8 * (i.variable // 2) + 2 * (LANE % 4)
        at = (domain.warp, *(loop.variable for loop in slot), row, column)
        return Access("stage_d", slabs, INSTRUCTIONS[op], at, width_bytes, domain, covers=True)
