"""What every family of problems has, and the checks of their arguments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from layoutsmt.codegen.fusion import Axis, Variable
from layoutsmt.cuda.plan import Operand, Scalar, Tensor
from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.text import quote

# Gemm sizes, TMA coordinates and block indices are 32-bit integers, with room for a ragged tile.
MAX_EXTENT = 2**31 - 2**16
# Far more than any GPU holds, and far less than a 64-bit offset reaches.
MAX_ELEMENTS = 2**40


class Problem(ABC):
    """A frozen dataclass. Its classmethod `of` takes the keys of a workload's table."""

    family: ClassVar[str]

    dtype: DType

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def inputs(self) -> tuple[Operand, ...]:
        """In the order in which a loaded kernel takes them."""

    @property
    @abstractmethod
    def output(self) -> Tensor: ...

    @abstractmethod
    def as_json(self) -> dict[str, Any]:
        """The family, and the keys from which `of` makes it again."""

    @property
    def reads_output(self) -> bool:
        return False

    @property
    def flops(self) -> int:
        """Those that run on the tensor cores."""
        return 0

    @property
    def traffic_bytes(self) -> int:
        """Each input read once, and the output written once."""
        tensors = [*self.inputs, *[self.output] * (1 + self.reads_output)]
        return sum(x.size_bytes for x in tensors if isinstance(x, Tensor))


def fused_operand(variable: Variable, extents: Mapping[Axis, int], dtype: DType) -> Operand:
    if not variable.axes:
        return Scalar(variable.name)
    return Tensor(variable.name, tuple(extents[axis] for axis in variable.axes), dtype)


def checked_dtype(name: object, known: Sequence[str], key: str = "dtype") -> DType:
    try:
        found = dtype(str(name))
    except LayoutError:
        raise LayoutError(f"unknown {key} {quote(name)}; use one of {', '.join(known)}") from None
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


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise LayoutError(f"{name} is {quote(value)}; use true or false")
    return value
