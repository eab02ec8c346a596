"""The shapes in which tcgen05 moves and keeps data: `ld` and `st`, `cp`, and an MMA's operands.

`docs/hardware.md` lists the sources. Thread 5's register 2, in a load of 16x256b:

>>> TmemShape("16x256b", 1).cell(5, 2)
(9, 2)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from layoutsmt.errors import LayoutError, require, unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.arch import WARPGROUP_WARPS, Arch
from layoutsmt.hardware.tmem import CELL_BITS, QUARTER_LANES, TCOL, TLANE, require_tmem
from layoutsmt.integers import round_up
from layoutsmt.layout.axis import AXES, TMEM_LANES
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.layout.tirx.canonical import without_units
from layoutsmt.layout.tirx.iters import Iter
from layoutsmt.layout.tirx.layouts import TileLayout

TmemRole = Literal["d", "a", "sfa", "sfb"]

# The registers that a thread moves with .x1.
SHAPE_REGISTERS = {"32x32b": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4, "16x32bx2": 1}
SCALES_PER_CELL = 4
# The elements that share a scale, and the scales of a row that one MMA reads.
SCALE_FORMATS = {"mxfp8": (32, 1), "mxfp4": (32, 2), "nvfp4": (16, 4)}
_MAX_REGISTERS = 128
MAX_MMA_N = 256
_LANE = AXES["laneid"]


@dataclass(frozen=True, slots=True)
class TmemShape:
    """The `.shape` and `.num` of a `tcgen05.ld` or `st`.

    If it `packs`, a register is the low halves of two adjacent columns.
    """

    name: str
    repeats: int
    packs: bool = False

    def __post_init__(self) -> None:
        if self.name not in SHAPE_REGISTERS:
            raise unknown_name("tcgen05 shape", self.name, SHAPE_REGISTERS)
        most = _MAX_REGISTERS // SHAPE_REGISTERS[self.name]
        if self.repeats.bit_count() != 1 or self.repeats > most:
            raise LayoutError(f"{self.name} takes .x1, .x2, .x4 and so on, up to .x{most}")

    @property
    def registers(self) -> int:
        return SHAPE_REGISTERS[self.name] * self.repeats

    @property
    def lanes(self) -> int:
        return int(self.name.partition("x")[0])

    @property
    def has_halves(self) -> bool:
        return self.name == "16x32bx2"

    def cell(self, thread: Int, register: Int) -> tuple[Int, Int]:
        """Returns a register's lane and column, from the address and before `.pack` or a split."""
        t, r = thread, register
        match self.name:
            case "16x64b":
                return t // 4 + 8 * (t % 2), 2 * r + t // 2 % 2
            case "16x128b":
                return t // 4 + 8 * (r % 2), t % 4 + 4 * (r // 2)
            case "16x256b":
                return t // 4 + 8 * (r // 2 % 2), 2 * (t % 4) + r % 2 + 8 * (r // 4)
        return t % self.lanes, r

    def place(
        self, thread: Int, register_bit: Int, half_split: int | None = None
    ) -> tuple[Int, Int]:
        """Returns the lane and the bit, from the address, of a bit of a thread's registers.

        The upper half warp of 16x32bx2 starts `half_split` columns on; by default, where the lower
        one ends.
        """
        lane, column = self.cell(thread, register_bit // CELL_BITS)
        bit = register_bit % CELL_BITS
        if self.packs:
            column, bit = 2 * column + bit // 16, bit % 16
        if self.has_halves:
            adjacent = self.repeats * (1 + self.packs)
            column += thread // self.lanes * (adjacent if half_split is None else half_split)
        return lane, CELL_BITS * column + bit

    def require(self, arch: Arch, dtype: str) -> None:
        require_tmem(arch, "tcgen05")

    def tile(self, bits: int) -> tuple[int, int]:
        """Returns the rows and columns of elements that one instruction moves."""
        require(CELL_BITS % bits == 0, f"a register does not hold whole {bits}-bit elements")
        return self.lanes, self.registers * QUARTER_LANES // self.lanes * CELL_BITS // bits

    def tiled(self, shape: Sequence[int], warps: tuple[int, int] | None, bits: int) -> TileLayout:
        """Returns the fragment for a tile, of which each of `warps` has one rectangle.

        Warps are numbered along the rows first, as they own the lanes. By default up to four share
        the rows. Registers count through an instruction, then along the columns, then the rows.
        """
        height, width = self.tile(bits)
        along_m, along_n = warps or (max(min(shape[0] // height, WARPGROUP_WARPS), 1), 1)
        step = height * along_m, width * along_n
        if len(shape) != 2 or any(x < 1 or x % y for x, y in zip(shape, step, strict=True)):
            raise LayoutError(
                f"the fragment repeats every {tuple_text(step)} elements, which does not divide "
                f"the shape {tuple_text(shape)}"
            )
        # Any four warps have one of each quarter, wherever they are in the block.
        axis = AXES["wid_in_wg" if along_m * along_n == WARPGROUP_WARPS else "warpid"]
        rows, columns = self._iters(CELL_BITS // bits)
        values, across = self.registers * CELL_BITS // bits, shape[1] // step[1]
        rows = [Iter(along_m, 1, axis), Iter(shape[0] // step[0], values * across), *rows]
        columns = [Iter(along_n, along_m, axis), Iter(across, values), *columns]
        return TileLayout.from_iters(without_units(rows + columns))

    def _iters(self, run: int) -> tuple[list[Iter], list[Iter]]:
        """Returns the iters of one instruction's rows and columns, with `run` values a register."""
        group, quad = Iter(8, 4, _LANE), Iter(4, 1, _LANE)
        repeat = Iter(self.repeats, SHAPE_REGISTERS[self.name] * run)
        rows, columns = {
            "32x32b": ([Iter(32, 1, _LANE)], [repeat]),
            "16x64b": ([Iter(2, 1, _LANE), group], [repeat, Iter(2, 2, _LANE)]),
            "16x128b": ([Iter(2, run), group], [repeat, quad]),
            "16x256b": ([Iter(2, 2 * run), group], [repeat, quad, Iter(2, run)]),
            "16x32bx2": ([Iter(16, 1, _LANE)], [Iter(2, 16, _LANE), repeat]),
        }[self.name]
        return rows, [*columns, Iter(run, 1)]

    def __str__(self) -> str:
        return f"{self.name}.x{self.repeats}"


class CopyShape(NamedTuple):
    """The shape and multicast of a `tcgen05.cp`, which copies `rows` of `row_bytes`."""

    name: str
    rows: int
    row_bytes: int

    def lane(self, nth: Int) -> Int:
        """Returns the nth of the `lanes` that are written, from the address."""
        return nth * (TMEM_LANES // self.lanes)

    @property
    def lanes(self) -> int:
        return self.rows if self.name == "4x256b" else TMEM_LANES

    def row(self, nth: Int) -> Int:
        """Returns the row of the source that the nth lane gets."""
        if self.name.endswith("01_23"):
            return nth // 64 * QUARTER_LANES + nth % QUARTER_LANES
        return nth % self.rows


COPY_SHAPES = {
    shape.name: shape
    for shape in (
        CopyShape("128x256b", 128, 32),
        CopyShape("128x128b", 128, 16),
        CopyShape("64x128b.warpx2::02_13", 64, 16),
        CopyShape("64x128b.warpx2::01_23", 64, 16),
        CopyShape("32x128b.warpx4", 32, 16),
        CopyShape("4x256b", 4, 32),
    )
}

# The PTX ISA's data path layouts, by their letter: one block's rows, and the parts into which N is
# folded over the lanes. Those of 64 rows in one part take half of each quarter.
DATA_PATHS = {"A": (128, 1), "B": (64, 2), "C": (64, 1), "D": (128, 1), "E": (64, 2)}
DATA_PATHS |= {"F": (64, 1), "G": (32, 4)}
# The letter for (cta_group, M, whether it is .ws), of a dense MMA.
_LETTERS = {(1, 128, False): "D", (1, 64, False): "F", (2, 256, False): "A", (2, 128, False): "B"}
_LETTERS |= {(1, 128, True): "D", (1, 64, True): "E", (1, 32, True): "G"}


def data_path(cta_group: int, m: int, is_ws: bool = False) -> str:
    if not (letter := _LETTERS.get((cta_group, m, is_ws))):
        raise LayoutError(
            "tcgen05.mma has an M of 64 or 128 with cta_group::1, of 128 or 256 with "
            "cta_group::2, and of 32, 64 or 128 with .ws"
        )
    return letter


def data_path_iters(letter: str, n: int, pitch: int = 1) -> tuple[list[Iter], list[Iter]]:
    """Returns the iters of one block's rows, and of `n` columns that are `pitch` apart on TCol."""
    rows, parts = DATA_PATHS[letter]
    require(n > 0 and n % parts == 0, f"data path {letter} needs a multiple of {parts} columns")
    down = [Iter(rows, 1, TLANE)]
    if rows * parts < TMEM_LANES:
        down = [Iter(WARPGROUP_WARPS, QUARTER_LANES, TLANE), Iter(QUARTER_LANES // 2, 1, TLANE)]
    return down, [Iter(parts, rows, TLANE), Iter(n // parts, pitch, TCOL)]


@dataclass(frozen=True, slots=True)
class TmemOperand:
    """An operand of `tcgen05.mma` in tensor memory: the accumulator, A, or the scales of A or B."""

    operand: TmemRole
    m: int
    n: int
    cta_group: int = 1
    is_ws: bool = False

    def __post_init__(self) -> None:
        letter, step = self.data_path, 8 * self.cta_group
        is_legal = self.n in ((64, 128, 256) if self.is_ws else range(step, MAX_MMA_N + 1, step))
        widths = "64, 128 or 256" if self.is_ws else f"a multiple of {step} up to {MAX_MMA_N}"
        require(is_legal, f"this tcgen05.mma has an N of {widths}, not {self.n}")
        if self.operand in ("sfa", "sfb"):
            cause = "a block-scaled tcgen05.mma has an M of 128 or 256, and no .ws"
            require(self.m >= 128 and not self.is_ws, cause)
        require(self.operand != "a" or letter in "ABDF", "the A of this .ws is not built in")

    @property
    def data_path(self) -> str:
        return data_path(self.cta_group, self.m, self.is_ws)

    def require(self, arch: Arch, dtype: str) -> None:
        require_tmem(arch, "tcgen05")

    def tile(self, bits: int) -> tuple[int, int]:
        """Returns one instruction's shape, over both blocks of a pair. Scales fill whole cells."""
        depths = {"d": self.n, "a": 8 * CELL_BITS // bits}
        return self.n if self.operand == "sfb" else self.m, depths.get(self.operand, 4)

    def tiled(self, shape: Sequence[int], bits: int) -> TileLayout:
        """Repeats the operand along the columns: first along the last dimension, then any stages.

        With the M rows of a pair, the layout has the axis `cbx`. Half as many are one block's.
        """
        widths = {"d": (16, 32), "a": (4, 8, 16, 32)}.get(self.operand, (8,))
        cause = f"this operand has elements of {' or '.join(map(str, widths))} bits, not {bits}"
        require(bits in widths, cause)
        height, width = self.tile(bits)
        blocks = 1 if self.operand == "sfb" else self.cta_group
        *stages, rows, columns = shape if len(shape) > 1 else (0, 0)
        if rows not in (height, height // blocks) or min(shape) < 1 or columns % width:
            own = f" (or one block's {height // blocks})" * (blocks > 1)
            raise LayoutError(
                f"the operand has {height} rows{own} and a multiple of {width} columns, after any "
                f"stages; not the shape {tuple_text(shape)}"
            )
        down, across, replica = self._iters(height // blocks, width, bits)
        span = TileLayout.from_iters(down + across).span(TCOL)
        pitch = round_up(span * bits, CELL_BITS) // bits
        pair = Iter(rows * blocks // height, 1, "cbx")
        stage = Iter(prod(stages), pitch * columns // width, TCOL)
        shard = [stage, pair, *down, Iter(columns // width, pitch, TCOL), *across]
        return TileLayout.from_iters(without_units(shard), without_units(replica))

    def _iters(self, rows: int, width: int, bits: int) -> tuple[list[Iter], list[Iter], list[Iter]]:
        letter = self.data_path
        if self.operand == "d":
            # A 16-bit accumulator takes the low half of a cell.
            return *data_path_iters(letter, width, CELL_BITS // bits), []
        across = [Iter(width, 1, TCOL)]
        if self.operand == "a":
            down, (halves, _) = data_path_iters(letter, width)
            return down, across, [halves]
        down, replica = scale_iters(rows, is_folded=self.operand == "sfb" and letter == "B")
        return down, across, replica


def scale_iters(rows: int, is_folded: bool = False) -> tuple[list[Iter], list[Iter]]:
    """Returns the iters of the rows of scale factors, and their replicas in each quarter.

    They are folded for the B of a pair with M = 128, whose second half goes to lanes 64 and up.
    """
    parts = 1 + is_folded
    cause = f"this layout of scales is for a multiple of {parts * QUARTER_LANES} rows, not {rows}"
    require(rows > 0 and rows % (parts * QUARTER_LANES) == 0, cause)
    columns = Iter(rows // parts // QUARTER_LANES, SCALES_PER_CELL, TCOL)
    down = [Iter(parts, TMEM_LANES // 2, TLANE), columns, Iter(QUARTER_LANES, 1, TLANE)]
    return down, [Iter(WARPGROUP_WARPS // parts, QUARTER_LANES, TLANE)]
