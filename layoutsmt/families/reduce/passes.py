"""One launch of a reduction: which thread loads what, and how the block combines its threads' sums.

A block's threads form `groups` of `row_threads`, each of which lies along a row. A thread reduces
serially in a loop of `steps`, then across its warp by a butterfly tree reduction of warp shuffles,
then across warps in shared memory. If the reduced axis is split, block s takes the steps s, s +
splits and so on, so that concurrent blocks read adjacent memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from layoutsmt.codegen.global_access import (
    WIDEST_BYTES,
    GlobalArray,
    GlobalTransfer,
    counter,
    loops,
    size,
)
from layoutsmt.codegen.shared_access import DeviceFunction, SharedTransfer, allocate
from layoutsmt.cuda.plan import DenseTensor
from layoutsmt.expr.tree import Int, all_of, eq, index, le, lt, select
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import LANE, Access, IterationDomain, Storage
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import Shape

_ROWS, _COLUMNS, _SPLITS = size("rows"), size("columns"), size("splits")
_TILE, _SPLIT, _STEP = counter("tile"), counter("split"), counter("step")

_Place = tuple[Shape, IterationDomain]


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


@dataclass(frozen=True)
class Pass(ABC):
    """Reduces the matrix `source` along `axis`, to one value for each result and split."""

    axis: ClassVar[int]

    entry: str
    config: ReduceConfig
    source: DenseTensor
    target: DenseTensor
    accumulator: DType
    reads_target: bool = False

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int]:
        """The rows and columns that a block reads in one step."""

    @property
    @abstractmethod
    def roundings(self) -> int:
        """An upper bound on one term's additions, within its thread and then between threads."""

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
    def _exchange(self) -> tuple[_Place, _Place]:
        """Returns where in the partials each thread stores, and then where it loads."""

    @property
    def tiles(self) -> int:
        """The number of blocks along the axis that is kept."""
        return ceil_div(self.source.shape[1 - self.axis], self.tile[1 - self.axis])

    @property
    def steps(self) -> int:
        """The loop iterations that cover the reduced axis, over all splits."""
        return ceil_div(self.source.shape[self.axis], self.tile[self.axis])

    def block(self, tile: int, split: int) -> int:
        """Returns the `blockIdx.x` that computes this split of this tile."""
        return tile * self.config.splits + split if self.axis else split * self.tiles + tile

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
    def shared_transfers(self) -> Sequence[SharedTransfer]:
        """The store of the partials to shared memory and their load, if there are partials."""
        if not (partials := self.partials):
            return ()
        transfers, width_bytes = [], self.accumulator.bits // 8
        for op, (at, domain) in zip(("st", "ld"), self._exchange(), strict=True):
            name = f"{'store' if op == 'st' else 'load'}_{partials.name}"
            access = Access(name, partials, INSTRUCTIONS[op], at, width_bytes, domain, covers=True)
            transfers.append(SharedTransfer(access))
        return transfers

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

    def _array(self, tensor: DenseTensor, shape: Shape) -> GlobalArray:
        rows, columns = self.source.shape
        sizes = {_ROWS: rows, _COLUMNS: columns, _SPLITS: self.config.splits}
        return GlobalArray(tensor.name, shape, tensor.dtype, sizes)

    def _store(self, result: Int, is_leader: Int, elements: int, **inner: int) -> GlobalTransfer:
        """Returns the store of `elements` results from `result` on, by the threads that lead."""
        # A single split is a constant, so that the output is a plain vector.
        split, splits = (_SPLIT, _SPLITS) if self.config.splits > 1 else (0, 1)
        at = (result, split) if self.axis else (split, result)
        out = self._array(self.target, (_ROWS, splits) if self.axis else (splits, _COLUMNS))
        when = all_of(is_leader, lt(result, _ROWS if self.axis else _COLUMNS))
        domain = self._domain(when, tile=self.tiles, split=self.config.splits, **inner)
        width_bytes = elements * out.dtype.bits // 8
        return GlobalTransfer(f"store_{out.name}", "st", out, at, width_bytes, domain)

    def _domain(self, when: Int, **extents: int) -> IterationDomain:
        return IterationDomain(self.config.threads, loops(**extents), when)


class RowPass(Pass):
    """Reduces rows. Each group of threads owns `repeats` rows, and loops along them."""

    axis = 1

    @property
    def tile(self) -> tuple[int, int]:
        c = self.config
        return self.groups * c.repeats, c.unroll * c.row_threads * self.vector_elements

    @property
    def row_warps(self) -> int:
        return ceil_div(self.config.row_threads, WARP_LANES)

    @property
    def edge_loads(self) -> int:
        """Each thread's loads of the peeled elements at a row's head and tail."""
        return ceil_div(2 * (self.vector_elements - 1), self.config.row_threads)

    @property
    def roundings(self) -> int:
        c = self.config
        terms = ceil_div(self.steps, c.splits) * c.unroll * self.vector_elements
        return terms + c.peels * self.edge_loads + c.row_threads.bit_length()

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
        is_leader = eq(self._tid % self.config.row_threads, 0)
        return self._store(self._row, is_leader, 1, r=self.config.repeats)

    @property
    def _row(self) -> Int:
        repeat = index("r", self.config.repeats)
        return self.tile[0] * _TILE + self.groups * repeat + self._tid // self.config.row_threads

    def _exchange(self) -> tuple[_Place, _Place]:
        """Each warp stores its own partial, and then loads the partials of its whole row."""
        everyone, leaders = self._domain(1), self._domain(eq(LANE, 0))
        group, own = everyone.warp // self.row_warps, everyone.warp % self.row_warps
        return ((group, own), leaders), ((group, LANE % self.row_warps), everyone)


class ColumnPass(Pass):
    """Reduces columns. Each thread owns a vector of them, and the groups take rows in turn."""

    axis = 0

    @property
    def tile(self) -> tuple[int, int]:
        return self.groups * self.config.unroll, self.config.row_threads * self.vector_elements

    @property
    def partial_slots(self) -> int:
        """The partial results that each column still has after the shuffles within each warp."""
        return self.config.threads // max(self.config.row_threads, WARP_LANES)

    @property
    def store_elements(self) -> int:
        """The results in one store. Results that are wider than the inputs may need several."""
        return min(self.vector_elements, 8 * WIDEST_BYTES // self.target.dtype.bits)

    @property
    def roundings(self) -> int:
        terms = ceil_div(self.steps, self.config.splits) * self.config.unroll
        return terms + WARP_LANES.bit_length() + self.partial_slots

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
        count, pieces = self.store_elements, self.vector_elements // self.store_elements
        column = self._column + count * index("i", pieces)
        return self._store(column, lt(self._tid, self.config.row_threads), count, i=pieces)

    @property
    def _column(self) -> Int:
        thread = self._tid % self.config.row_threads
        return self.tile[1] * _TILE + self.vector_elements * thread

    def _exchange(self) -> tuple[_Place, _Place]:
        """Each slot's threads store their vectors, and then the first group loads every slot."""
        width, count, tid = self.config.row_threads, self.vector_elements, self._tid
        place = index("j", count), tid % width
        leaders = self._domain(le(LANE, width - 1) if width < WARP_LANES else 1, j=count)
        first = self._domain(lt(tid, width), slot=self.partial_slots, j=count)
        own, every = tid // max(width, WARP_LANES), index("slot", self.partial_slots)
        return ((own, *place), leaders), ((every, *place), first)
