"""A kernel to trace: its source file, its launch and its arguments."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from layoutsmt.errors import LayoutError, require
from layoutsmt.ir.options import count, option
from layoutsmt.layout.dtype import DType
from layoutsmt.text import quote

MAX_ARRAY_BYTES = 1 << 44
_MAX_NAMED_BLOCKS = 1 << 20
_number = partial(option, least=0, most=2**63)
_count = partial(count, most=2**63)


@dataclass(frozen=True, slots=True)
class Generated:
    """An array that is made for the launch.

    `fill` is one value, a range to draw from, "arange", or None for the dtype's random default.
    """

    dtype: DType
    shape: tuple[int, ...]
    fill: int | float | range | str | None = None


@dataclass(frozen=True, slots=True)
class Typed:
    """A number that is passed as the bits of a dtype."""

    dtype: DType
    value: int | float


@dataclass(frozen=True, slots=True)
class Mapped:
    """A TMA tensor map of an array. `keywords` are the rest of `TensorMap`'s, such as `strides`."""

    array: "Described"
    box: tuple[int, ...]
    swizzle_bytes: int | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Struct:
    """A struct by value, or a C array among a struct's fields."""

    fields: tuple["Described", ...]


@dataclass(frozen=True, slots=True)
class PointerTo:
    """The address of a struct in global memory, or of an array's element in flat order.

    A string is the label of an earlier array.
    """

    target: "Described | str"
    element: int = 0


@dataclass(frozen=True, slots=True)
class Labelled:
    """An argument or a field, with the name that messages and pointers know it by."""

    label: str
    value: "Described"


# A kernel's argument. A path is that of a .npy file.
Described = Generated | Typed | Mapped | Struct | PointerTo | Labelled | Path | int | float


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelRun:
    """One launch of a kernel. Paths are relative to the spec, and None is what was left out."""

    name: str
    file: Path
    kernel: str | None = None
    include: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    compile_commands: Path | None = None
    grid: tuple[int, ...] = (1,)
    block: tuple[int, ...] | None = None
    cluster: tuple[int, ...] | None = None
    only_blocks: frozenset[int] | None = None
    args: tuple[Described, ...] = ()
    variables: dict[str, Described] = field(default_factory=dict)
    shared_bytes: int | None = _number(
        None, "Bytes of dynamic shared memory.", "BYTES", name="shared"
    )
    seed: int = _number(0, "Seeds the random arrays. The default is 0.", "NUMBER")
    blocks: int | None = _count(
        None, "Runs only this many blocks, spread from the first to the last.", "COUNT"
    )
    max_steps: int | None = _count(
        None, "Ends the run after this many warp instructions. The default is 10000000.", "COUNT"
    )
    max_ways: int = _count(1, "Tolerates bank conflicts of up to this many ways.", "WAYS")

    @property
    def label(self) -> str:
        return f"kernel.{self.name}"


def parts(argument: Described) -> Iterator[Described]:
    """Yields an argument, and all that it holds or points to."""
    yield argument
    match argument:
        case Struct(fields):
            yield from (part for each in fields for part in parts(each))
        case Mapped(inner) | PointerTo(inner) | Labelled(_, inner) if not isinstance(inner, str):
            yield from parts(inner)


def block_numbers(grid: Sequence[int], chosen: Iterable[Sequence[range]]) -> frozenset[int]:
    """Numbers the chosen blocks, with x fastest. A choice has a range for each coordinate.

    One range alone is of block numbers.

    >>> sorted(block_numbers((4, 3), [[range(2)], [range(3, 4), range(1, 3)]]))
    [0, 1, 7, 11]
    """
    numbers: list[int] = []
    nx, ny, nz = (*grid, 1, 1)[:3]
    for spans in chosen:
        axes = {"x": nx, "y": ny, "z": nz} if len(spans) > 1 else {"number": nx * ny * nz}
        for span, (axis, extent) in zip(spans, axes.items(), strict=False):
            require(span, "a range of blocks is empty; give LOW..HIGH, in that order")
            if outside := [x for x in (span[0], span[-1]) if not 0 <= x < extent]:
                cause = f"a block's {axis} is from 0 to {extent - 1}, not {quote(outside[0])}"
                raise LayoutError(cause + "; name each block separately" * (axis in "yz"))
        named = len(numbers) + math.prod(len(x[: _MAX_NAMED_BLOCKS + 1]) for x in spans)
        require(named <= _MAX_NAMED_BLOCKS, f"at most {_MAX_NAMED_BLOCKS} blocks can be named")
        places = product(*(*spans, [0], [0])[:3])
        numbers += (x + nx * (y + ny * z) for x, y, z in places)
    require(numbers, "name at least one block")
    return frozenset(numbers)
