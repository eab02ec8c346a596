"""One launch of a reduction: which thread loads what, and how the block combines its threads' sums.

A block's threads form `groups` of `row_threads`, each of which lies along a row. A thread reduces
serially in a loop of `steps`, then across its warp by shuffles, then across warps in shared memory.
If the reduced axis is split, block s takes the steps s, s + splits and so on, so that concurrent
blocks read adjacent memory.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from layoutsmt.codegen.global_access import (
    WIDEST_BYTES,
    GlobalArray,
    GlobalTransfer,
    counter,
    loops,
    size,
)
from layoutsmt.codegen.shared_access import DeviceFunction, SharedTransfer, allocate
from layoutsmt.expr.tree import Expr, Int, all_of, eq, index, le, lt, select
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import LANE, Access, IterationDomain, Storage
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import Shape

_ROWS, _COLUMNS, _SPLITS = size("rows"), size("columns"), size("splits")
_TILE, _SPLIT, _STEP = counter("tile"), counter("split"), counter("step")


@dataclass(frozen=True, kw_only=True)
class ReduceConfig:
    """Each thread keeps `unroll` loads of `vector_bytes` in flight for each of `repeats` rows.

    `splits` blocks share the reduced axis. With `peels`, rows need not be aligned to the vector:
    the head and tail of each are peeled off, and loaded one element at a time.
    """

    threads: int
    row_threads: int
    vector_bytes: int
    unroll: int
    repeats: int = 1
    splits: int = 1
    peels: bool = False


class PassArray(NamedTuple):
    """An array that a pass reads or writes."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Pass(ABC):
    """Reduces `source`, of `rows` and `columns`, to one value for each result and split."""

    macro: ClassVar[str]

    entry: str
    config: ReduceConfig
    rows: int
    columns: int
    source: PassArray
    target: PassArray
    accumulator: DType
    reads_target: bool = False

    @property
    @abstractmethod
    def tiles(self) -> int:
        """The number of blocks along the axis that is kept."""

    @property
    @abstractmethod
    def steps(self) -> int:
        """The loop iterations that cover the reduced axis, over all splits."""

    @property
    @abstractmethod
    def roundings(self) -> int:
        """An upper bound on one term's additions, within its thread and then between threads."""

    @property
    @abstractmethod
    def target_shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def partials_shape(self) -> tuple[int, ...] | None:
        """The shape of the warps' partial results in shared memory, if warps must combine any."""

    @property
    @abstractmethod
    def loads(self) -> tuple[GlobalTransfer, ...]: ...

    @property
    @abstractmethod
    def store(self) -> GlobalTransfer: ...

    @abstractmethod
    def block(self, tile: int, split: int) -> int:
        """Returns the `blockIdx.x` that computes this split of this tile."""

    @abstractmethod
    def _shared_transfers(self, partials: Storage) -> tuple[SharedTransfer, SharedTransfer]: ...

    @property
    def blocks(self) -> int:
        return self.tiles * self.config.splits

    @property
    def groups(self) -> int:
        return self.config.threads // self.config.row_threads

    @property
    def vector_elements(self) -> int:
        return 8 * self.config.vector_bytes // self.source.dtype.bits

    @cached_property
    def partials(self) -> Storage | None:
        shape = self.partials_shape
        return allocate(f"{self.entry}_partials", shape, self.accumulator) if shape else None

    @cached_property
    def shared_transfers(self) -> tuple[SharedTransfer, ...]:
        """The store of the partials to shared memory and their load, if there are partials."""
        return self._shared_transfers(self.partials) if self.partials else ()

    @cached_property
    def load_old(self) -> GlobalTransfer:
        return replace(self.store, name=f"load_{self.target.name}", kind="ld", is_read_only=False)

    @property
    def device_functions(self) -> tuple[DeviceFunction, ...]:
        old = (self.load_old,) if self.reads_target else ()
        return *self.loads, *self.shared_transfers, *old, self.store

    @property
    def _tid(self) -> Int:
        return IterationDomain(self.config.threads).tid

    @property
    def _splits(self) -> tuple[Int, Int]:
        """A block's split and the number of splits, which are constants if there is only one."""
        return (_SPLIT, _SPLITS) if self.config.splits > 1 else (0, 1)

    def _array(self, end: PassArray, shape: Shape) -> GlobalArray:
        sizes = {_ROWS: self.rows, _COLUMNS: self.columns, _SPLITS: self.config.splits}
        return GlobalArray(end.name, shape, end.dtype, sizes)

    def _domain(self, when: Int, **extents: int) -> IterationDomain:
        return IterationDomain(self.config.threads, loops(**extents), when)

    def _shared(
        self, op: str, partials: Storage, at: Shape, domain: IterationDomain
    ) -> SharedTransfer:
        name = f"{'store' if op == 'st' else 'load'}_{partials.name}"
        width_bytes = self.accumulator.bits // 8
        return SharedTransfer(
            Access(name, partials, INSTRUCTIONS[op], at, width_bytes, domain, covers=True)
        )


class RowPass(Pass):
    """Reduces rows. Each group of threads owns `repeats` rows, and loops along them."""

    macro = "row_pass"

    @property
    def block_rows(self) -> int:
        return self.groups * self.config.repeats

    @property
    def step_columns(self) -> int:
        return self.config.unroll * self.config.row_threads * self.vector_elements

    @property
    def row_warps(self) -> int:
        return ceil_div(self.config.row_threads, WARP_LANES)

    @property
    def edge_loads(self) -> int:
        """Each thread's loads of the peeled elements at a row's head and tail."""
        return ceil_div(2 * (self.vector_elements - 1), self.config.row_threads)

    @property
    def tiles(self) -> int:
        return ceil_div(self.rows, self.block_rows)

    @property
    def steps(self) -> int:
        return ceil_div(self.columns, self.step_columns)

    @property
    def roundings(self) -> int:
        c = self.config
        terms = ceil_div(self.steps, c.splits) * c.unroll * self.vector_elements
        return terms + c.peels * self.edge_loads + c.row_threads.bit_length()

    @property
    def target_shape(self) -> tuple[int, int]:
        return self.rows, self.config.splits

    @property
    def partials_shape(self) -> tuple[int, ...] | None:
        return (self.groups, self.row_warps) if self.row_warps > 1 else None

    @cached_property
    def loads(self) -> tuple[GlobalTransfer, ...]:
        """The load of the aligned vectors, and then that of the peeled elements, if any."""
        c, count, row = self.config, self.vector_elements, self._row
        x, thread = self._array(self.source, (_ROWS, _COLUMNS)), self._tid % c.row_threads
        head = -(row * _COLUMNS) % count if c.peels else 0
        vector = c.row_threads * (c.unroll * _STEP + index("i", c.unroll)) + thread
        column = head + count * vector
        when = x.contains((row, column + (count - 1) * c.peels))
        domain = self._domain(when, tile=self.tiles, step=self.steps, r=c.repeats, i=c.unroll)
        name = f"load_{x.name}"
        body = GlobalTransfer(name, "ld", x, (row, column), c.vector_bytes, domain, not c.peels)
        if not c.peels:
            return (body,)
        slot = c.row_threads * index("i", self.edge_loads) + thread
        at = row, select(lt(slot, head), slot, slot + (_COLUMNS - head) // count * count)
        domain = self._domain(x.contains(at), tile=self.tiles, r=c.repeats, i=self.edge_loads)
        return body, GlobalTransfer(f"{name}_edge", "ld", x, at, x.dtype.bits // 8, domain, False)

    @cached_property
    def store(self) -> GlobalTransfer:
        c, (split, splits) = self.config, self._splits
        out = self._array(self.target, (_ROWS, splits))
        when = all_of(eq(self._tid % c.row_threads, 0), lt(self._row, _ROWS))
        domain = self._domain(when, tile=self.tiles, split=c.splits, r=c.repeats)
        at, width_bytes = (self._row, split), out.dtype.bits // 8
        return GlobalTransfer(f"store_{out.name}", "st", out, at, width_bytes, domain)

    def block(self, tile: int, split: int) -> int:
        return tile * self.config.splits + split

    @property
    def _row(self) -> Int:
        repeat: Expr = index("r", self.config.repeats)
        return self.block_rows * _TILE + self.groups * repeat + self._tid // self.config.row_threads

    def _shared_transfers(self, partials: Storage) -> tuple[SharedTransfer, SharedTransfer]:
        """Each warp stores its own partial, and then loads the partials of its whole row."""
        everyone, leaders = self._domain(1), self._domain(eq(LANE, 0))
        group, own = everyone.warp // self.row_warps, everyone.warp % self.row_warps
        return (
            self._shared("st", partials, (group, own), leaders),
            self._shared("ld", partials, (group, LANE % self.row_warps), everyone),
        )


class ColumnPass(Pass):
    """Reduces columns. Each thread owns a vector of them, and the groups take rows in turn."""

    macro = "column_pass"

    @property
    def block_columns(self) -> int:
        return self.config.row_threads * self.vector_elements

    @property
    def step_rows(self) -> int:
        return self.groups * self.config.unroll

    @property
    def partial_slots(self) -> int:
        """The partial results that each column still has after the shuffles within each warp."""
        return self.config.threads // max(self.config.row_threads, WARP_LANES)

    @property
    def store_elements(self) -> int:
        """The results in one store. Results that are wider than the inputs may need several."""
        return min(self.vector_elements, 8 * WIDEST_BYTES // self.target.dtype.bits)

    @property
    def tiles(self) -> int:
        return ceil_div(self.columns, self.block_columns)

    @property
    def steps(self) -> int:
        return ceil_div(self.rows, self.step_rows)

    @property
    def roundings(self) -> int:
        terms = ceil_div(self.steps, self.config.splits) * self.config.unroll
        return terms + WARP_LANES.bit_length() + self.partial_slots

    @property
    def target_shape(self) -> tuple[int, int]:
        return self.config.splits, self.columns

    @property
    def partials_shape(self) -> tuple[int, ...] | None:
        # Threads are innermost, so a warp's scalars are adjacent whatever the vector's width.
        shape = self.partial_slots, self.vector_elements, self.config.row_threads
        return shape if self.partial_slots > 1 else None

    @cached_property
    def loads(self) -> tuple[GlobalTransfer, ...]:
        c, x = self.config, self._array(self.source, (_ROWS, _COLUMNS))
        row = self.groups * (c.unroll * _STEP + index("i", c.unroll)) + self._tid // c.row_threads
        at = row, self._column
        domain = self._domain(x.contains(at), tile=self.tiles, step=self.steps, i=c.unroll)
        return (GlobalTransfer(f"load_{x.name}", "ld", x, at, c.vector_bytes, domain),)

    @cached_property
    def store(self) -> GlobalTransfer:
        c, (split, splits), count = self.config, self._splits, self.store_elements
        out, pieces = self._array(self.target, (splits, _COLUMNS)), self.vector_elements // count
        column = self._column + count * index("i", pieces)
        when = all_of(lt(self._tid, c.row_threads), lt(column, _COLUMNS))
        domain = self._domain(when, tile=self.tiles, split=c.splits, i=pieces)
        width_bytes = count * out.dtype.bits // 8
        return GlobalTransfer(f"store_{out.name}", "st", out, (split, column), width_bytes, domain)

    def block(self, tile: int, split: int) -> int:
        return split * self.tiles + tile

    @property
    def _column(self) -> Int:
        thread = self._tid % self.config.row_threads
        return self.block_columns * _TILE + self.vector_elements * thread

    def _shared_transfers(self, partials: Storage) -> tuple[SharedTransfer, SharedTransfer]:
        """Each slot's threads store their vectors, and then the first group loads every slot."""
        width, count, tid = self.config.row_threads, self.vector_elements, self._tid
        place = index("j", count), tid % width
        leaders = self._domain(le(LANE, width - 1) if width < WARP_LANES else 1, j=count)
        first = self._domain(lt(tid, width), slot=self.partial_slots, j=count)
        return (
            self._shared("st", partials, (tid // max(width, WARP_LANES), *place), leaders),
            self._shared("ld", partials, (index("slot", self.partial_slots), *place), first),
        )
