"""A kernel to trace or to prove: its source file, its launch and its arguments."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from layoutsmt.expr.tree import Expr, Int, variables
from layoutsmt.ir.options import count, option
from layoutsmt.layout.dtype import DType

_number = partial(option, least=0, most=2**63)
_count = partial(count, most=2**63)


@dataclass(frozen=True, slots=True)
class Span:
    """The integers from `lo` to `hi`, both included, where one of them depends on a symbol."""

    lo: Int
    hi: Int


@dataclass(frozen=True, slots=True)
class Generated:
    """An array that is made for the launch.

    `fill` is one value, a range to draw from, "arange", or None for the dtype's random default.
    `entries` override it. Each is a flat index and its value.
    """

    dtype: DType
    shape: tuple[Int, ...]
    fill: int | float | range | Span | str | None = None
    entries: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Typed:
    """A number that is passed as the bits of a dtype."""

    dtype: DType
    value: Int | float


MAP_GEOMETRY = ("shape", "strides")


@dataclass(frozen=True, slots=True)
class Mapped:
    """A TMA tensor map of an array. `keywords` are the rest of `TensorMap`'s, such as `strides`."""

    array: "Described"
    box: tuple[int, ...]
    swizzle_bytes: int | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)

    @property
    def geometry(self) -> dict[str, tuple[Int, ...]]:
        """The keywords that may use symbols."""
        return {name: x for name, x in self.keywords.items() if name in MAP_GEOMETRY}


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
    element: Int = 0


@dataclass(frozen=True, slots=True)
class Labelled:
    """An argument or a field, with the name that messages and pointers know it by."""

    label: str
    value: "Described"


# A kernel's argument. A path is that of a .npy file.
Described = Generated | Typed | Mapped | Struct | PointerTo | Labelled | Path | int | float | Expr


def parts(described: Described) -> Iterator[Described]:
    """Yields an argument, and all that is inside it."""
    yield described
    match described:
        case Struct(fields):
            yield from (part for x in fields for part in parts(x))
        case Mapped(inner) | PointerTo(inner) | Labelled(_, inner) if not isinstance(inner, str):
            yield from parts(inner)


def _integers(part: Described) -> tuple[Int, ...]:
    match part:
        case Generated(shape=shape, fill=Span(lo, hi)):
            return *shape, lo, hi
        case Generated(shape=shape):
            return shape
        case Mapped():
            return tuple(x for numbers in part.geometry.values() for x in numbers)
        case Typed(value=Expr() as x) | PointerTo(element=Expr() as x) | (Expr() as x):
            return (x,)
    return ()


def _at(described: Described, value: Callable[[Int], int]) -> Described:
    match described:
        case Generated(shape=shape, fill=fill):
            shape = tuple(map(value, shape))
            if isinstance(fill, Span):
                fill = range(value(fill.lo), value(fill.hi) + 1)
                # An empty array needs no value, so its range may be empty too.
                fill = None if not fill and 0 in shape else fill
            return replace(described, shape=shape, fill=fill)
        case Typed(kind, Expr() as number):
            return Typed(kind, value(number))
        case Mapped(array, keywords=keywords):
            geometry = {name: tuple(map(value, x)) for name, x in described.geometry.items()}
            return replace(described, array=_at(array, value), keywords={**keywords, **geometry})
        case Struct(fields):
            return Struct(tuple(_at(x, value) for x in fields))
        case PointerTo(target, element):
            pointee = target if isinstance(target, str) else _at(target, value)
            return PointerTo(pointee, value(element))
        case Labelled(label, inner):
            return Labelled(label, _at(inner, value))
    return value(described) if isinstance(described, Expr) else described


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelRun:
    """A launch of a kernel, or one for each value of its symbols.

    Paths are relative to the spec, and None is what was left out.
    """

    name: str
    file: Path
    kernel: str | None = None
    include: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    compile_commands: Path | None = None
    grid: tuple[Int, ...] = (1,)
    block: tuple[int, ...] | None = None
    cluster: tuple[int, ...] | None = None
    only_blocks: frozenset[int] | None = None
    args: tuple[Described, ...] = ()
    variables: dict[str, Described] = field(default_factory=dict)
    shared_bytes: Int | None = _number(  # noqa: RUF009
        None, "Bytes of dynamic shared memory.", "BYTES", name="shared", may_vary=True
    )
    seed: int = _number(0, "Seeds the random arrays. The default is 0.", "NUMBER")
    blocks: int | None = _count(
        None, "Runs only this many blocks, spread from the first to the last.", "COUNT"
    )
    max_steps: int | None = _count(
        None, "Ends the run after this many warp instructions. The default is 10000000.", "COUNT"
    )
    max_ways: int = _count(1, "Tolerates bank conflicts of up to this many ways.", "WAYS")
    prove: bool = option(False, "Proves the kernel for all data, as a table with a symbol does.")

    @property
    def label(self) -> str:
        return f"kernel.{self.name}"

    @property
    def symbols(self) -> list[Expr]:
        arguments = (*self.args, *self.variables.values())
        used = (x for argument in arguments for part in parts(argument) for x in _integers(part))
        return variables(*self.grid, 0 if self.shared_bytes is None else self.shared_bytes, *used)

    @property
    def wants_proof(self) -> bool:
        return self.prove or bool(self.symbols)

    def at(self, value: Callable[[Int], int]) -> "KernelRun":
        """Returns the launch to trace for some values of the symbols, such as a `Model` has."""
        return replace(
            self,
            grid=tuple(map(value, self.grid)),
            shared_bytes=None if self.shared_bytes is None else value(self.shared_bytes),
            args=tuple(_at(x, value) for x in self.args),
            variables={name: _at(x, value) for name, x in self.variables.items()},
            prove=False,
        )
