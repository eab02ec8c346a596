"""The text of a kernel's argument, such as `f16[256,256]=0`, `a.npy` or `1.5`."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from layoutsmt.errors import LayoutError, quote
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.layout.indexing import constant
from layoutsmt.notation.expression import Names, Reader
from layoutsmt.notation.source import split_list

MAX_ARRAY_BYTES = 1 << 30
_MAX_CHARS = 4096
_MAX_DIMENSIONS = 32

_ARRAY = re.compile(r"([\w.:]+)\s*\[([^\]]*)\]\s*(?:[=:](.*))?", re.DOTALL)
_TYPED = re.compile(r"(?!min\b|max\b)([\w.:]+)\s*\((.*)\)", re.DOTALL)
_FLOAT = re.compile(r"([-+]?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)f?|([-+]?inf|nan)")
_TENSOR_MAP = re.compile(
    r"tensor_?map\s*\((.*),\s*box\s*=\s*\[([^\]]*)\]\s*(?:,\s*swizzle\s*=(.*))?\)",
    re.DOTALL | re.IGNORECASE,
)
_WORDS = {"null": 0, "nullptr": 0, "false": 0, "true": 1, "zeros": 0, "ones": 1}
_FORMS = "f16[256,256], i32[64]=0..9, a.npy, 256, 1.5, f16(1.5) or tensormap(ARRAY, box=[64,64])"


@dataclass(frozen=True, slots=True)
class Generated:
    """`fill` is one value, a range to draw from, "arange", or None for the dtype's default."""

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
    """A tensor map."""

    array: Generated | Path
    box: tuple[int, ...]
    swizzle_bytes: int


Described = Generated | Typed | Mapped | Path | int | float


def read_argument(value: object, names: Names) -> Described:
    if isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    if not isinstance(value, str) or len(value) > _MAX_CHARS or "\0" in value:
        raise LayoutError(f"expected an argument such as {_FORMS}, not {quote(value)}")
    text = value.strip()
    if match := _TENSOR_MAP.fullmatch(text):
        array = read_argument(match[1], names)
        if not isinstance(array, Generated | Path):
            raise LayoutError(f"a tensor map is of an array, not of {quote(match[1])}")
        return Mapped(array, _integers(match[2], names), _integer(match[3] or "0", names))
    if text.lower().endswith(".npy"):
        return Path(text)
    if match := _ARRAY.fullmatch(text):
        return _generated(_whole_bytes(match[1]), _integers(match[2], names), match[3], names)
    if (match := _TYPED.fullmatch(text)) and "map" not in match[1].lower():
        return Typed(_whole_bytes(match[1]), _number(match[2], names))
    try:
        return _number(text, names)
    except LayoutError as error:
        raise LayoutError(f"{error}. An argument is such as {_FORMS}") from None


def _generated(kind: DType, shape: tuple[int, ...], fill: str | None, names: Names) -> Generated:
    if not 1 <= len(shape) <= _MAX_DIMENSIONS or min(shape) < 1:
        raise LayoutError(f"an array has 1 to {_MAX_DIMENSIONS} extents, all of them positive")
    if math.prod(shape) * kind.bits // 8 > MAX_ARRAY_BYTES:
        raise LayoutError("the array is too large: the limit is 1 GiB")
    word = (fill or "random").strip().lower()
    if word in ("random", "arange"):
        return Generated(kind, shape, None if word == "random" else word)
    if ".." not in (fill := fill or ""):
        return Generated(kind, shape, _number(fill, names))
    low, high = (_integer(end, names) for end in fill.split("..", 1))
    if not -(2**63) <= low <= high < 2**63:
        raise LayoutError(f"{quote(fill)} is not LOW..HIGH, in that order and within 64 bits")
    return Generated(kind, shape, range(low, high + 1))


def _whole_bytes(name: str) -> DType:
    kind = dtype({"bool": "u8", "tf32": "f32"}.get(name.lower(), name))
    if kind.bits < 8:
        raise LayoutError(f"pass {kind} packed, as u8")
    return kind


def _number(text: str, names: Names) -> int | float:
    word = "".join(text.lower().split())
    if text.strip() in names:
        return _integer(text, names)
    if match := _FLOAT.fullmatch(word):
        return float(match[1] or match[2])
    return _WORDS[word] if word in _WORDS else _integer(text, names)


def _integers(text: str, names: Names) -> tuple[int, ...]:
    return tuple(_integer(item, names) for item in split_list(text)) if text.strip() else ()


def _integer(text: str, names: Names) -> int:
    return constant(Reader(names).read(text.strip()), "a value in an argument")
