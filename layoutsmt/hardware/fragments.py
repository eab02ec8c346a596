"""The register fragments of mma and wgmma, as layouts. The source is the PTX ISA.

In every fragment, lane 4g + t has row g of each 8 rows, and the t-th of 4 runs along a row. A run
is one 32-bit register of an input, or 2 elements of an accumulator.

>>> accumulator = Atom(is_wgmma=False, m=16, n=8, k=16, operand="c")
>>> accumulator.tiled((16, 8), units=(1, 1), bits=32).size("m")  # Registers per lane.
4
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import WARPGROUP_WARPS, Arch, Feature
from layoutsmt.layout.axis import AXES
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.layout.tirx.canonical import without_units
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import TileLayout

Operand = Literal["a", "b", "c"]

_REGISTER_BITS = 32
_LANE = AXES["laneid"]
_GROUP, _RUN = Iter(8, 4, _LANE), Iter(4, 1, _LANE)


@dataclass(frozen=True, slots=True)
class Atom:
    """One operand of one instruction. A is (M, K), B is (N, K) and C is (M, N)."""

    is_wgmma: bool
    m: int
    n: int
    k: int
    operand: Operand

    def __post_init__(self) -> None:
        if self.is_wgmma and self.operand == "b":
            raise LayoutError("wgmma reads B from shared memory; give that buffer the key wgmma")
        if self.is_wgmma and not (self.m == 64 and self.n in range(8, 257, 8)):
            raise LayoutError("wgmma's shapes are m64nNkK, with N a multiple of 8 up to 256")
        if not self.is_wgmma and (self.m, self.n) != (16, 8):
            raise LayoutError("the fragments of mma that are built in are those of m16n8kK")

    @property
    def shape(self) -> tuple[int, int]:
        return {"a": (self.m, self.k), "b": (self.n, self.k), "c": (self.m, self.n)}[self.operand]

    def require(self, arch: Arch, dtype: str) -> None:
        """Refuses an architecture without the instruction.

        An accumulator's dtype does not say what the inputs are, so the oldest are assumed.
        """
        name = f"m{self.m}n{self.n}k{self.k}"
        feature: Feature = "mma.m16n8k16"
        if self.is_wgmma:
            feature = "wgmma"
        elif self.k == 8 and (self.operand == "c" or dtype == "f16"):
            feature = "mma.m16n8k8"
        elif self.operand != "c" and dtype in ("e4m3", "e5m2"):
            feature = "mma on fp8"
        inputs = "" if self.is_wgmma or self.operand == "c" else f" on {dtype}"
        arch.require(feature, what=f"{'wgmma' if self.is_wgmma else 'mma'}.{name}{inputs}")

    def tiled(self, shape: Sequence[int], units: tuple[int, int], bits: int) -> TileLayout:
        """Repeats the atom over a block's tile, with `units` warps or warpgroups along M and N.

        Each unit has one rectangle of the tile, and they are numbered N fastest. Registers count
        through an instruction's values, then along N, M and K.
        """
        axis = AXES["wgid" if self.is_wgmma else "warpid"]
        along_m, along_n = Iter(units[0], units[1], axis), Iter(units[1], 1, axis)
        owner, other = (along_n, along_m) if self.operand == "b" else (along_m, along_n)
        rows, columns = self._iters(bits)
        is_accumulator = self.operand == "c"
        step = (
            self.shape[0] * owner.extent,
            self.shape[1] * (other.extent if is_accumulator else 1),
        )
        if len(shape) != 2 or any(x < 1 or x % y for x, y in zip(shape, step, strict=True)):
            raise LayoutError(
                f"the fragment repeats every {tuple_text(step)} elements, which does not divide "
                f"the shape {tuple_text(shape)}"
            )
        values = TileLayout.from_iters(rows + columns).size("m")
        down, across = shape[0] // step[0], shape[1] // step[1]
        if is_accumulator:
            columns = [other, Iter(across, values), *columns]
            rows = [owner, Iter(down, values * across), *rows]
        else:
            columns = [Iter(across, values * down), *columns]
            rows = [owner, Iter(down, values), *rows]
        replica = [] if is_accumulator else [other]
        return TileLayout.from_iters(without_units(rows + columns), without_units(replica))

    def _iters(self, bits: int) -> tuple[list[Iter], list[Iter]]:
        """Returns the iters that lay out one instruction's rows, and then its columns."""
        if self.operand != "c" and _REGISTER_BITS % bits:
            raise LayoutError(
                f"the fragments of {bits}-bit inputs are not built in; write the layout as tv(...)"
            )
        run = 2 if self.operand == "c" else _REGISTER_BITS // bits
        depths = [8 * run] if self.is_wgmma else [4 * run, 8 * run]
        if self.operand != "c" and self.k not in depths:
            raise LayoutError(f"there is no such instruction with k{self.k} on {bits}-bit elements")
        halves = 1 if self.operand == "b" else 2
        warps = [Iter(WARPGROUP_WARPS, 1, AXES["wid_in_wg"])] if self.is_wgmma else []
        columns = [Iter(self.shape[1] // (4 * run), halves * run), _RUN, Iter(run, 1)]
        return [*warps, Iter(halves, run), _GROUP], columns
