"""A launch plan: a generated kernel's operands and launches, as plain data and as JSON.

`result.json` stores a plan with each winner, so that a later release can run it without the
generator.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.parameters import Argument
from layoutsmt.integers import ceil_div
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.sim import TensorMap

# Every array starts at a multiple of this, which allows 16-byte loads and TMA.
ALIGN_BYTES = 16
OUTPUT = "out"
WORKSPACE = "workspace"
# The rows of a gemm, the one size that may be smaller at run time than it was in the search.
FREE_SIZE = "m"

Json = dict[str, Any]

# Keys that the first release did not write. Leaving them out keeps its plans and their checksums.
_IMPLIED = ("interleaved_rows", 1), ("align_bytes", ALIGN_BYTES)


class DenseTensor(NamedTuple):
    """A dense, row-major array. Its extent along `free_axis`, if any, is the free size.

    `shape` counts elements, even if two share a byte. With `interleaved_rows`, the array holds
    block scales, and each index of its first axis stands for that many rows of a matrix.
    """

    name: str
    shape: tuple[int, ...]
    dtype: DType
    free_axis: int | None = None
    interleaved_rows: int = 1

    @property
    def packing(self) -> int:
        """The elements in one item of a host or device array: 2 for e2m1, and otherwise 1."""
        return ceil_div(8, self.dtype.bits)

    @property
    def as_stored(self) -> "DenseTensor":
        """The array that holds this tensor, which is one of bytes if elements are packed."""
        if self.packing == 1:
            return self
        return self._replace(shape=self.stored_extents(self.shape), dtype=dtype("u8"))

    def stored_extents(self, extents: tuple[int, ...]) -> tuple[int, ...]:
        """Converts a shape or a box from elements to the items of the array."""
        return *extents[:-1], extents[-1] // self.packing

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.dtype.bits // 8

    def resized(self, size: int) -> "DenseTensor":
        """Returns the same tensor at another free size."""
        extent = ceil_div(size, self.interleaved_rows)
        shape = (extent if axis == self.free_axis else x for axis, x in enumerate(self.shape))
        return self._replace(shape=tuple(shape))


class Scalar(NamedTuple):
    """An f32 that is passed by value."""

    name: str
    default: float | None = None


class MapOf(NamedTuple):
    """A `CUtensorMap` of a two-dimensional tensor, passed by value. `box` is in elements.

    Packed elements are mapped as bytes, so a kernel halves its e2m1 column coordinates.
    """

    tensor: str
    box: tuple[int, int]
    swizzle_bytes: int


class FreeSize(NamedTuple):
    """The sizes that a plan's launches serve: every multiple of `grain` up to `limit`."""

    limit: int
    grain: int

    def admits(self, size: int) -> bool:
        return 0 < size <= self.limit and size % self.grain == 0


Operand = DenseTensor | Scalar
Values = Mapping[str, Array | float]


class KernelCall(NamedTuple):
    """One kernel launch. Among `args`, a string names an operand or the free size."""

    entry: str
    grid: int
    block: int
    shared_bytes: int
    args: tuple[str | int | MapOf, ...]


@dataclass(frozen=True, slots=True)
class LaunchPlan:
    """The `calls` to run in order on one stream. The workspace needs no initial value."""

    inputs: tuple[Operand, ...]
    output: DenseTensor
    calls: tuple[KernelCall, ...]
    workspace: DenseTensor | None = None
    reads_output: bool = False
    free_size: FreeSize | None = None
    align_bytes: int = ALIGN_BYTES

    @property
    def operands(self) -> dict[str, Operand]:
        """The inputs, the output and any workspace, in that order."""
        return {x.name: x for x in (*self.inputs, self.output, self.workspace) if x}

    def mapped(self, arg: MapOf) -> tuple[DenseTensor, tuple[int, ...]]:
        """Returns the array and the box that a tensor map encodes."""
        tensor = self.operands[arg.tensor]
        assert isinstance(tensor, DenseTensor)
        return tensor.as_stored, tensor.stored_extents(arg.box)

    def resized(self, size: int) -> "LaunchPlan":
        """Returns the plan for another free size, which `free_size` must admit."""
        assert self.free_size
        return replace(
            self,
            inputs=tuple(x.resized(size) if isinstance(x, DenseTensor) else x for x in self.inputs),
            output=self.output.resized(size),
            workspace=self.workspace and self.workspace.resized(size),
            free_size=self.free_size._replace(limit=size),
        )

    def bind(
        self, call: KernelCall, values: Mapping[str, Argument], map_of: Callable[[MapOf], Argument]
    ) -> list[Argument]:
        """Lists a call's arguments, given each operand's value and a way to make tensor maps."""
        named = {**values, FREE_SIZE: self.free_size.limit} if self.free_size else values
        return [
            map_of(x) if isinstance(x, MapOf) else named[x] if isinstance(x, str) else x
            for x in call.args
        ]

    def arguments(self, call: KernelCall, values: Values) -> list[Argument]:
        """Binds host arrays of the plan's own shapes, for `run_ptx` or `Gpu.prepare`."""

        def map_of(arg: MapOf) -> TensorMap:
            array = values[arg.tensor]
            assert not isinstance(array, float)
            return TensorMap(array, self.mapped(arg)[1], arg.swizzle_bytes)

        return self.bind(call, values, map_of)


def plan_to_json(plan: LaunchPlan) -> Json:
    keys = "inputs", "output", "reads_output", "workspace", "free_size", "calls", "align_bytes"
    stored: Json = _to_json({key: getattr(plan, key) for key in keys})
    return stored


def plan_from_json(stored: Json) -> LaunchPlan:
    """Reads what `plan_to_json` wrote, or raises `KeyError`, `TypeError` or `ValueError`."""
    return LaunchPlan(
        inputs=tuple(_tensor(x) if "shape" in x else Scalar(**x) for x in stored["inputs"]),
        output=_tensor(stored["output"]),
        calls=tuple(map(_call, stored["calls"])),
        workspace=_tensor(stored["workspace"]) if stored["workspace"] else None,
        reads_output=stored["reads_output"],
        free_size=FreeSize(**stored["free_size"]) if stored["free_size"] else None,
        align_bytes=stored.get("align_bytes", ALIGN_BYTES),
    )


def _to_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return _to_json(value._asdict())
    if isinstance(value, dict):
        return {key: _to_json(x) for key, x in value.items() if (key, x) not in _IMPLIED}
    if isinstance(value, tuple):
        return [_to_json(x) for x in value]
    return value.name if isinstance(value, DType) else value


def _tensor(stored: Json) -> DenseTensor:
    shape, rows = tuple(stored["shape"]), stored.get("interleaved_rows", 1)
    return DenseTensor(stored["name"], shape, dtype(stored["dtype"]), stored["free_axis"], rows)


def _call(stored: Json) -> KernelCall:
    args = tuple(
        MapOf(x["tensor"], tuple(x["box"]), x["swizzle_bytes"]) if isinstance(x, dict) else x
        for x in stored["args"]
    )
    return KernelCall(**stored)._replace(args=args)
