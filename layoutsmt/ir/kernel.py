"""A kernel to trace: its source file, its launch and its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from layoutsmt.ir.options import count, option
from layoutsmt.layout.dtype import DType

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
