"""A launch whose sizes are symbols: its grid, its block, and one thread that stands for all."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.lift.arrays import Arrays
from layoutsmt.lift.sizes import MAX_GRID, Limit, Sizes, whole_clusters
from layoutsmt.poly.arithmetic import at_least, conjuncts, div, less, mod
from layoutsmt.poly.terms import FALSE, Atom, Level, Poly, total
from layoutsmt.sim.addresses import RANK_SHIFT
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.tracing.launch import Finished

_MAX_ARRAY_BYTES = 1 << 56

_Extent = TypeVar("_Extent")


class SymbolicLaunch:
    """`sample` is any launch of the table that has been traced.

    A thread's index in its block is a sum of `thread_bits`, so masks and swizzles stay exact.
    `limits` are those conditions for a launch that it takes the kernel to know.
    """

    def __init__(self, run: KernelRun, sizes: Sizes, sample: Finished, folder: Path) -> None:
        self.sizes, self.kernel = sizes, sample.kernel
        self.block_shape, self.threads = _padded(sample.block), math.prod(sample.block)
        self.grid = [*map(sizes, _padded(run.grid))]
        self.block = [*map(_index, "xyz", self.grid, MAX_GRID)]
        bits = range((self.threads - 1).bit_length())
        self.thread_bits = [Poly.symbol(f"tid{at}", 0, 1, Level.THREAD).atom for at in bits]
        # The thread whose `cp.async` is in question, which need not take this one's path.
        self.copier_bits = [Poly.symbol(f"copier{at}", 0, 1, Level.THREAD) for at in bits]
        self.thread = total(x.poly * (1 << at) for at, x in enumerate(self.thread_bits))
        self.lane, self.warp = mod(self.thread, WARP_LANES), div(self.thread, WARP_LANES)
        self.cluster = _padded(run.cluster or self.kernel.directives.get(".reqnctapercluster", ()))
        (x, y, z), (nx, ny, _) = map(mod, self.block, self.cluster), self.cluster
        self.rank = x + nx * (y + ny * z)
        self.shared_bytes = sizes(
            sample.shared_bytes if run.shared_bytes is None else run.shared_bytes
        )

        symbols = Symbols(self.kernel)
        self.arrays = Arrays(sizes, symbols, folder)
        self.arrays.bind(run.args, sample)
        self.arrays.place(self.kernel, run, self.shared_bytes, self.rank * (1 << RANK_SHIFT))
        room_bytes = sample.target.shared_bytes - symbols.footprint().static_shared_bytes
        self.limits: list[Limit] = [
            whole_clusters(self.grid, self.cluster),
            (at_least(room_bytes, self.shared_bytes), "shared memory does not fit"),
            *self.arrays.limits,
        ]

    @property
    def block_symbols(self) -> list[Atom]:
        return [x.atom for x in self.block if not x.is_constant]

    @property
    def exists(self) -> list[Poly]:
        """The conditions on a thread and its block that their symbols' ranges lack."""
        return conjuncts([less(self.thread, self.threads), *map(less, self.block, self.grid)])

    def fits(self, limit_bytes: int = _MAX_ARRAY_BYTES) -> list[Poly]:
        """States that each array fits in memory, which bounds the products of its extents."""
        return [at_least(limit_bytes, x.size_bytes) for x in self.arrays.by_origin.values()]

    def special_register(self, name: str) -> Poly | None:
        """Returns None for one whose value is not known, such as a clock."""
        (x, y, _), thread = self.block_shape, self.thread
        tid = [mod(thread, x), mod(div(thread, x), y), div(thread, x * y)]
        vectors: dict[str, Sequence[Poly | int]] = {
            "%tid": [thread, 0, 0] if self.threads == x else tid,
            "%ntid": self.block_shape,
            "%ctaid": self.block,
            "%nctaid": self.grid,
            "%cluster_ctaid": [*map(mod, self.block, self.cluster)],
            "%cluster_nctaid": self.cluster,
            "%clusterid": [*map(div, self.block, self.cluster)],
            "%nclusterid": [*map(div, self.grid, self.cluster)],
        }
        family, _, axis = name.partition(".")
        if family in vectors and axis in ("x", "y", "z"):
            return Poly.of(vectors[family]["xyz".index(axis)])
        return {
            "%laneid": self.lane,
            "%cluster_ctarank": self.rank,
            "%cluster_nctarank": Poly.of(math.prod(self.cluster)),
            "%dynamic_smem_size": self.shared_bytes,
        }.get(name)


def _index(axis: str, extent: Poly, limit: int) -> Poly:
    most = min(extent.hi, limit) - 1
    return Poly.symbol(f"block.{axis}", 0, most, Level.BLOCK) if most > 0 else FALSE


def _padded(extents: Sequence[_Extent]) -> tuple[_Extent | int, ...]:
    padded: list[_Extent | int] = [*extents, 1, 1, 1]
    return tuple(padded[:3])
