"""`Problem`: what a kernel must compute. The functions here check a problem's arguments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import Field, fields
from math import prod
from typing import Any, ClassVar

from layoutsmt.codegen.fusion import Axis, FusedVariable, Fusion
from layoutsmt.cuda.plan import DenseTensor, Operand, Scalar
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import DEVICES
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.text import quote

# Matrix extents, TMA coordinates and block indices are 32-bit, with room for a partial tile.
MAX_EXTENT = 2**31 - 2**16
# An array's limit: far more than any GPU holds, and far less than a 64-bit offset reaches.
MAX_ELEMENTS = 2**40


class Problem(ABC):
    """The base of each family's frozen dataclass. `family` is the name in `FAMILIES`."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    family: ClassVar[str]

    dtype: DType
    shape: tuple[int, ...]

    @property
    @abstractmethod
    def inputs(self) -> tuple[Operand, ...]:
        """The operands, in the order in which a loaded kernel takes them."""

    @property
    @abstractmethod
    def output(self) -> DenseTensor: ...

    def options(self) -> dict[str, Any]:
        """Returns the JSON values of the family's options, which make the same problem again.

        By default, they are the dataclass's fields.
        """
        return {x.name: _json_value(getattr(self, x.name)) for x in fields(self)}

    def as_json(self) -> dict[str, Any]:
        return {"family": self.family, **self.options()}

    def has_kernels(self, arch: Arch) -> bool:
        """Says whether the family can solve this problem on one of the `DEVICES`' architectures."""
        return True

    def require_kernels(self, arch: Arch) -> None:
        if not self.has_kernels(arch):
            names = " or ".join(x.name for x in DEVICES if self.has_kernels(x))
            raise LayoutError(f"there is no kernel for {self} on {arch}; set the arch to {names}")

    @property
    def reads_output(self) -> bool:
        return False

    @property
    def flops(self) -> int:
        """The floating-point operations that run on tensor cores."""
        return 0

    @property
    def traffic_bytes(self) -> int:
        """The least DRAM traffic, with each input read once and the output written once."""
        tensors = [*self.inputs, *[self.output] * (1 + self.reads_output)]
        return sum(x.size_bytes for x in tensors if isinstance(x, DenseTensor))


def _json_value(value: object) -> object:
    if isinstance(value, DType | Fusion):
        return str(value) if value else None
    return list(value) if isinstance(value, tuple) else value


def fused_operand(variable: FusedVariable, extents: Mapping[Axis, int], dtype: DType) -> Operand:
    """Returns the scalar or tensor that a fused expression's variable stands for."""
    if not variable.axes:
        return Scalar(variable.name)
    return DenseTensor(variable.name, tuple(extents[axis] for axis in variable.axes), dtype)


def checked_dtype(name: object, known: Sequence[str], key: str = "dtype") -> DType:
    try:
        found = dtype(str(name))
    except LayoutError:
        raise LayoutError(f"unknown {key} {quote(name)}; use one of {', '.join(known)}") from None
    # torch names packed fp4 by the pair, but a problem's sizes count its elements.
    found = dtype("e2m1") if found.name == "e2m1x2" else found
    if found.name not in known:
        raise LayoutError(
            f"there is no kernel for the {key} {found}; use one of {', '.join(known)}"
        )
    return found


def check_extent(name: str, extent: object, limit: int = MAX_EXTENT) -> None:
    if type(extent) is not int or not 1 <= extent <= limit:
        raise LayoutError(f"{name} is {quote(extent)}; use an integer from 1 to {limit}")


def check_size(elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise LayoutError(f"an array would have {elements} elements; the limit is 2^40")


def check_shape(shape: Sequence[int]) -> None:
    for extent in shape:
        check_extent("an extent of the shape", extent, MAX_ELEMENTS)
    check_size(prod(shape))


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise LayoutError(f"{name} is {quote(value)}; use true or false")
    return value
