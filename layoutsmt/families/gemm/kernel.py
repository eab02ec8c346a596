"""What all the mainloops share: tiling, the accumulator layout and the launch plan."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

from layoutsmt.codegen.kernel import FAR_OFFSET, GeneratedKernel
from layoutsmt.codegen.shared_access import DeviceFunction
from layoutsmt.cuda.plan import FREE_SIZE, DenseTensor, FreeSize, KernelCall, LaunchPlan, MapOf
from layoutsmt.expr.tree import Int
from layoutsmt.families.base import Space, points
from layoutsmt.families.cost import BARRIER_CYCLES
from layoutsmt.families.gemm.epilogue import DirectStore, FusedEpilogue
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.split_k import SplitKReduction
from layoutsmt.families.gemm.tile_access import ThreadMap
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.descriptors import CHUNK_BYTES, WGMMA_K_BYTES, Major
from layoutsmt.hardware.devices import SM_PARTITIONS, Device
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.ir.subjects import LANE, Access, IterationDomain, Loop, Storage

# A warp's fragment of accumulators has 16 rows.
FRAGMENT = 16
# The epilogue that goes through shared memory stores 8 elements of 2 bytes at a time.
SHARED_EPILOGUE_ELEMENTS = 8
SUBTILE_ELEMENT_BYTES = 2
# A rasterization group is about as tall as the patch of D that one wave covers is wide.
GROUP_ROWS = 2048
# A subtile row of 128 bytes fills a cache line, and is the widest that TMA swizzles.
_MAX_SUBTILE_COLUMNS = 64

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class GemmConfig:
    """A block tile, its warp layout, and the number of pipeline `stages`.

    `band_tiles` is the rasterization group size (Triton's GROUP_M, CUTLASS's threadblock swizzle),
    and `splits` the split-K factor. With `store_elements` of 8 the epilogue goes through shared
    memory; with 1 or 2 it stores straight from the accumulators.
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

    # These are constants, except in the configs of the TMA mainloops, where they are fields.
    producer_warps = 0
    cluster_blocks = 1
    is_persistent = False


class GemmOperand(NamedTuple):
    """The matrix A or B. `extent` is the block tile's M or N, and `warp_extent` the warp tile's."""

    tensor: DenseTensor
    is_k_major: bool
    extent: int
    warp_extent: int

    @property
    def major(self) -> Major:
        return "K" if self.is_k_major else "MN"

    def stored(self, mn: _T, k: _T) -> tuple[_T, _T]:
        """Orders an (M or N, K) pair as the matrix's (row, column) in global memory."""
        return (mn, k) if self.is_k_major else (k, mn)


class MainloopCost(NamedTuple):
    """What the cost model needs to know of one iteration, which takes one K tile."""

    shared_bytes: int
    """The traffic in shared memory: the stage's fill, and the MMAs' reads of it."""
    run_bytes: int
    """The length of the contiguous runs that are loaded from global memory."""
    stages_ahead: float
    """The stages whose loads are in flight."""
    stall_cycles: float
    """How long the tensor cores idle at barriers, unless another block keeps them busy."""
    tensor_efficiency: float = 1
    overlaps_epilogue: bool = False


@dataclass(frozen=True)
class GemmKernel(GeneratedKernel):
    has_register_accumulators = True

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
        """The cluster size, along M."""
        return self.config.cluster_blocks

    @property
    def threads(self) -> int:
        return WARP_LANES * (self.math_warps + self.config.producer_warps)

    @property
    def math_warps(self) -> int:
        """The warps that hold the accumulators, or that read them from tensor memory."""
        return self.config.warps_m * self.config.warps_n

    @property
    def warp_m(self) -> int:
        return self.config.block_m // self.config.warps_m

    @property
    def warp_n(self) -> int:
        return self.config.block_n // self.config.warps_n

    @property
    def accumulators(self) -> int:
        """The accumulator registers of each thread."""
        return self.warp_m * self.warp_n // WARP_LANES

    @property
    def operands(self) -> tuple[GemmOperand, GemmOperand]:
        problem, c = self.problem, self.config
        return (
            GemmOperand(problem.a, problem.layout[0] == "n", c.block_m, self.warp_m),
            GemmOperand(problem.b, problem.layout[1] == "t", c.block_n, self.warp_n),
        )

    @property
    def tiles(self) -> int:
        """The output tiles, including those past M that only complete a cluster."""
        tiles_m = round_up(ceil_div(self.problem.m, self.config.block_m), self.cluster_blocks)
        return tiles_m * ceil_div(self.problem.n, self.config.block_n)

    @property
    def work_tiles(self) -> int:
        """The tile scheduler's units of work, each of which is one split-K slice of one tile."""
        return self.tiles * self.config.splits

    @property
    def k_tiles(self) -> int:
        return ceil_div(self.problem.k, self.config.block_k)

    @property
    def element_bits(self) -> int:
        """The width of an element of A and B: 4, 8 or 16."""
        return self.problem.dtype.bits

    def bytes_of(self, elements: int) -> int:
        return elements * self.element_bits // 8

    def elements_in(self, size_bytes: int) -> int:
        return 8 * size_bytes // self.element_bits

    @property
    def mma_k(self) -> int:
        """The elements along K in one MMA. mma.sync takes as many bytes as the later ones do."""
        return self.elements_in(WGMMA_K_BYTES)

    @property
    def stage_bytes(self) -> int:
        return self.bytes_of(sum(x.extent for x in self.operands) * self.config.block_k)

    @property
    def has_shared_epilogue(self) -> bool:
        """Whether the epilogue stages D in shared memory, in subtiles of 16 rows."""
        return self.config.store_elements == SHARED_EPILOGUE_ELEMENTS

    @property
    def subtile_columns(self) -> int:
        return min(self.warp_n & -self.warp_n, _MAX_SUBTILE_COLUMNS)

    @property
    def subtiles(self) -> int:
        """The epilogue subtiles in one warp's tile."""
        return self.warp_m // FRAGMENT * (self.warp_n // self.subtile_columns)

    @property
    def split_k(self) -> SplitKReduction | None:
        splits = self.config.splits
        return SplitKReduction(self.problem, splits) if splits > 1 else None

    @property
    def workspace(self) -> DenseTensor | None:
        return split_k.partials if (split_k := self.split_k) else None

    @property
    def target(self) -> DenseTensor:
        """The tensor that the mainloop's kernel writes: D, or the split-K workspace."""
        return self.workspace or self.problem.output

    @property
    def alignments(self) -> tuple[int, int, int]:
        """The multiples that M, N and K must be, for every vector to be whole and aligned."""
        (a, b), (a_elements, b_elements) = self.operands, self.load_elements
        m, a_k = a.stored(1, a_elements)
        n, b_k = b.stored(1, b_elements)
        return m, max(n, self.config.store_elements), max(a_k, b_k)

    @cached_property
    def stage(self) -> Loop:
        return Loop("stage", self.config.stages)

    @property
    @abstractmethod
    def load_elements(self) -> tuple[int, int]:
        """The elements in one load of A and of B, which must divide their pitches."""

    @abstractmethod
    def fragment_origin(self, fragment: Int) -> tuple[Int, Int]:
        """Returns where in the block tile a warp's given 16 rows of accumulators start."""

    @abstractmethod
    def mainloop_cost(self, device: Device) -> MainloopCost: ...

    @property
    def _barrier_stall_cycles(self) -> float:
        """A tensor core idles at a barrier unless it has another warp to switch to."""
        return BARRIER_CYCLES * SM_PARTITIONS / self.math_warps

    @property
    def fragment(self) -> Loop:
        """The loop over a warp's fragments along M."""
        return Loop("i", self.warp_m // FRAGMENT)

    def grid(self, resident_blocks: int) -> int:
        """Returns the blocks to launch: one for each work tile, or one wave if persistent."""
        resident = max(resident_blocks // self.cluster_blocks, 1) * self.cluster_blocks
        return min(self.work_tiles, resident) if self.config.is_persistent else self.work_tiles

    @property
    def matrix_arguments(self) -> tuple[str | MapOf, ...]:
        return self.problem.a.name, self.problem.b.name, self.target.name

    def effective_config(self, device: Device) -> Any:
        """Normalizes the config: drops stages that never fill, and rasterization in one wave."""
        c, problem = self.config, self.problem
        order_matters = self.work_tiles > device.multiprocessors and problem.n > c.block_n
        group_m = min(c.band_tiles, ceil_div(problem.m, c.block_m)) if order_matters else 1
        iterations = ceil_div(self.k_tiles, c.splits) * self._work_tiles_per_block(device)
        return replace(c, band_tiles=group_m, stages=min(c.stages, iterations + 1))

    def _work_tiles_per_block(self, device: Device) -> int:
        return ceil_div(self.work_tiles, self.grid(device.multiprocessors))

    def config_error(self) -> str | None:
        if self.warp_m % FRAGMENT or self.warp_n % (2 * FRAGMENT):
            return "a warp's tile is not whole fragments"
        if self.has_shared_epilogue and self.target.dtype.bits != 8 * SUBTILE_ELEMENT_BYTES:
            return "the shared-memory epilogue takes 16-bit elements only"
        return None

    def size_mismatch(self) -> str | None:
        for name, extent, alignment in zip("MNK", self.problem.shape, self.alignments, strict=True):
            if extent % alignment:
                return f"a vector does not divide {name}"
        return "K has fewer steps than splits" if self.k_tiles < self.config.splits else None

    def reduced(self) -> Self:
        c, (m, n, k) = self.config, self.alignments
        # Each size leaves a partial tile, and has only the least alignment that is allowed.
        depth = (c.stages + c.splits - 1) * c.block_k + 3 * k
        return self._resized(self.cluster_blocks * c.block_m + m, c.block_n + 3 * n, depth)

    def small_problems(self) -> Sequence[Self]:
        """Adds a problem with a partial second rasterization group, if the real one has several."""
        c, (m, n, _) = self.config, self.alignments
        cluster_rows = self.cluster_blocks * c.block_m
        group_rows = ceil_div(c.band_tiles, self.cluster_blocks) * cluster_rows
        if self.problem.m <= group_rows:
            return (self.reduced(),)
        rows = group_rows + cluster_rows + m
        return self.reduced(), self._resized(rows, c.block_n + 3 * n, self._least_k)

    def stretched(self) -> Sequence[Self]:
        c, (m, n, _) = self.config, self.alignments
        return (
            self._resized(FAR_OFFSET + 3 * m, 3 * n, self._least_k),
            self._resized(3 * m, round_up(FAR_OFFSET, c.block_n) + 3 * n, self._least_k),
        )

    def last_blocks(self, call: KernelCall) -> Set[int]:
        """Returns every block that contributes to the last tile."""
        return set(range(call.grid)[-max(self.config.splits * self.cluster_blocks, 2) :])

    @property
    def _least_k(self) -> int:
        """The least K to simulate: a K tile per split, and enough terms that sums differ."""
        return (self.config.splits - 1) * self.config.block_k + FRAGMENT + self.alignments[2]

    def _resized(self, m: int, n: int, k: int) -> Self:
        k = round_up(k, self.alignments[2])
        return replace(self, problem=replace(self.problem, m=m, n=n, k=k))

    def calls(self, resident_blocks: int) -> tuple[KernelCall, ...]:
        problem = self.problem
        operands = tuple(x.name for x in problem.fusion.variables)
        scales = (x.name for x in problem.scale_operands)
        args = (*self.matrix_arguments, *scales, FREE_SIZE, problem.n, problem.k)
        geometry = self.grid(resident_blocks), self.threads, self.shared_bytes
        if not (split_k := self.split_k):
            return (KernelCall("gemm", *geometry, args + operands),)
        last = self.target.name, problem.output.name, FREE_SIZE, problem.n
        finish = KernelCall("finish", split_k.blocks, split_k.threads, 0, last + operands)
        return KernelCall("gemm", *geometry, args), finish

    def plan(self, resident_blocks: int) -> LaunchPlan:
        free_size = FreeSize(self.problem.m, self.alignments[0])
        return replace(super().plan(resident_blocks), free_size=free_size)

    def _epilogue_functions(self) -> Sequence[DeviceFunction]:
        """Returns the epilogue's functions that need no shared memory."""
        functions: list[DeviceFunction] = []
        if self.problem.fusion and not self.workspace:
            functions.append(FusedEpilogue(self.problem, self._accumulator_map(1)))
        if not self.has_shared_epilogue:
            elements = self.config.store_elements
            functions.append(DirectStore(self.target, self._accumulator_map(elements), elements))
        return [*functions, self.split_k] if self.split_k else functions

    def _accumulator_map(self, elements: int) -> ThreadMap:
        """Locates the `j`th run of `elements` of a thread's accumulators in the `i`th fragment."""
        i, j = self.fragment, Loop("j", self.warp_n // 2 // elements)
        at = self._accumulator_at(i.variable, elements * j.variable)
        tile = self.config.block_m, self.config.block_n
        return ThreadMap(tile, at, IterationDomain(WARP_LANES * self.math_warps, (i, j)))

    def _accumulator_at(self, fragment: Int, register: Int) -> tuple[Int, Int]:
        """Returns the row and column in the block tile of one of a thread's accumulators."""
        top, left = self.fragment_origin(fragment)
        row = top + LANE // 4 + 8 * (register // 2 % 2)
        return row, left + 8 * (register // 4) + 2 * (LANE % 4) + register % 2

    def _subtile_store(self, subtiles: Storage, *slot: Loop, uses_stmatrix: bool = False) -> Access:
        """Stores a warp's accumulators, packed in pairs, to its subtile. stmatrix takes four."""
        i = Loop("i", self.subtile_columns // (FRAGMENT if uses_stmatrix else 4))
        domain = IterationDomain(WARP_LANES * self.math_warps, (*slot, i))
        if uses_stmatrix:
            op, width_bytes = "stmatrix.x4", 16
            row, column = LANE % 16, 16 * i.variable + 8 * (LANE // 16)
        else:
            op, width_bytes = "st", 2 * SUBTILE_ELEMENT_BYTES
            row, column = LANE // 4 + 8 * (i.variable % 2), 8 * (i.variable // 2) + 2 * (LANE % 4)
        at = (domain.warp, *(loop.variable for loop in slot), row, column)
        return Access("stage_d", subtiles, INSTRUCTIONS[op], at, width_bytes, domain, covers=True)


def config_points(space: Space, problem: Gemm, device: Device) -> Iterator[dict[str, Any]]:
    """Adds the fields that follow from the problem. Split-K is tried only if tiles are few."""
    for point in points(space):
        tiles = ceil_div(problem.m, point["block_m"]) * ceil_div(problem.n, point["block_n"])
        if point["splits"] == 1 or tiles < 2 * device.multiprocessors:
            point["band_tiles"] = ceil_div(point.pop("band_rows"), point["block_m"])
            yield point | {"store_elements": _store_elements(problem, point["splits"])}


def _store_elements(problem: Gemm, splits: int) -> int:
    """Picks the widest store. Pairs of f32 fill whole sectors, so staging them gains nothing."""
    is_narrow = splits == 1 and problem.out_dtype.bits == 8 * SUBTILE_ELEMENT_BYTES
    if is_narrow and problem.n % SHARED_EPILOGUE_ELEMENTS == 0:
        return SHARED_EPILOGUE_ELEMENTS
    return 2 - problem.n % 2


def widest_bytes(matrix: DenseTensor) -> int:
    """Returns the widest vector that every row of the matrix is aligned to."""
    pitch_bits = matrix.shape[1] * matrix.dtype.bits
    return min((pitch_bits & -pitch_bits) // 8, CHUNK_BYTES)
