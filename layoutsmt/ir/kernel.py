"""A kernel to trace: its source file, its launch and its arguments."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from layoutsmt.ir.keys import Key
from layoutsmt.layout.dtype import DType

MAX_ARRAY_BYTES = 1 << 30
_MAX_COUNT = 2**63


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
    """A TMA tensor map of an array."""

    array: Generated | Path
    box: tuple[int, ...]
    swizzle_bytes: int


# A kernel's argument. A path is that of a .npy file.
Described = Generated | Typed | Mapped | Path | int | float


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelRun:
    """One launch of a kernel. Paths are relative to the spec, and None is what was left out."""

    name: str
    file: Annotated[
        Path, Key("file", "text", "A .cu or .ptx file, relative to the spec.", is_required=True)
    ]
    kernel: Annotated[
        str | None,
        Key(
            "kernel",
            "text",
            "The kernel, if the file has several: gemm, ns::gemm or 'transpose<32>'.",
            flag="--kernel NAME",
        ),
    ] = None
    include: Annotated[
        tuple[Path, ...],
        Key("include", "names", "Folders of headers.", flag="-I --include FOLDER..."),
    ] = ()
    defines: Annotated[
        tuple[str, ...],
        Key(
            "defines",
            "definitions",
            "Macros. In a spec, a value may name a param.",
            flag="-D --define NAME[=VALUE]...",
        ),
    ] = ()
    grid: Annotated[
        tuple[int, ...],
        Key(
            "grid",
            "expressions",
            "Blocks, in up to three dimensions. The default is 1.",
            flag="--grid X[,Y[,Z]]",
        ),
    ] = (1,)
    block: Annotated[
        tuple[int, ...] | None,
        Key(
            "block",
            "expressions",
            "Threads, in up to three dimensions. The default is the PTX's .reqntid.",
            flag="--block X[,Y[,Z]]",
        ),
    ] = None
    shared_bytes: Annotated[
        int | None,
        Key(
            "shared",
            "constant",
            "Bytes of dynamic shared memory.",
            flag="--shared BYTES",
            least=0,
            most=_MAX_COUNT,
        ),
    ] = None
    args: Annotated[
        tuple[Described, ...],
        Key(
            "args",
            "arguments",
            "One for each parameter: 'f16[256,256]', 'f32[64]=0', 'i32[64]=0..9', a.npy, 256, 1.5, "
            "'f16(1.5)' or 'tensormap(f16[256,256], box=[64,64], swizzle=128)'.",
            flag="--arg VALUE...",
        ),
    ] = ()
    variables: Annotated[
        dict[str, Described],
        Key(
            "variables",
            "definitions",
            "The contents of __constant__ and __device__ variables, by name.",
            flag="--var NAME=ARRAY...",
        ),
    ] = field(default_factory=dict)
    seed: Annotated[
        int,
        Key(
            "seed",
            "constant",
            "Seeds the random arrays. The default is 0.",
            flag="--seed NUMBER",
            least=0,
            most=_MAX_COUNT,
        ),
    ] = 0
    blocks: Annotated[
        int | None,
        Key(
            "blocks",
            "constant",
            "Runs only this many blocks, spread from the first to the last.",
            flag="--blocks COUNT",
            least=1,
            most=_MAX_COUNT,
        ),
    ] = None
    max_steps: Annotated[
        int | None,
        Key(
            "max_steps",
            "constant",
            "Ends the run after this many warp instructions. The default is 10000000.",
            flag="--max-steps COUNT",
            least=1,
            most=_MAX_COUNT,
        ),
    ] = None
    max_ways: Annotated[
        int,
        Key(
            "max_ways",
            "constant",
            "Tolerates bank conflicts of up to this many ways.",
            flag="--max-ways WAYS",
            least=1,
            most=_MAX_COUNT,
        ),
    ] = 1

    @property
    def label(self) -> str:
        return f"kernel.{self.name}"
