"""`[kernel.NAME]`: a kernel to trace, with its launch and its arguments.

The text of a kernel's argument, such as `f16[256,256]=0`, `a.npy` or `1.5`.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from layoutsmt.errors import LayoutError
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware.arch import Arch
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.layout.indexing import constant
from layoutsmt.notation.python_expr import Names, Reader, split_list
from layoutsmt.text import quote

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


KERNEL_KEYS = (
    *("file", "kernel", "include", "defines", "grid", "block", "shared", "args", "seed"),
    *("variables", "blocks", "max_steps", "max_ways"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelRun:
    """Paths are as written, so relative to the spec. None is what was left out."""

    name: str
    file: Path
    kernel: str | None
    include: tuple[Path, ...]
    defines: tuple[str, ...]
    grid: tuple[int, ...]
    block: tuple[int, ...] | None
    shared_bytes: int | None
    args: tuple[Described, ...]
    variables: dict[str, Described]
    seed: int
    blocks: int | None
    max_steps: int | None
    max_ways: int

    @property
    def label(self) -> str:
        return f"kernel.{self.name}"


def read_kernel(table: Table, params: Params, arch: Arch) -> KernelRun:
    if arch.is_amd:
        raise LayoutError(f"only NVIDIA's kernels can be traced, and the arch is {arch}")

    def count(key: str, least: int) -> int | None:
        return params.constant(table, key, least, 2**63) if key in table else None

    return KernelRun(
        name=table.path[-1],
        file=_path(table, "file", table.text("file")),
        kernel=table.text("kernel") if "kernel" in table else None,
        include=tuple(_path(table, "include", item) for item in _items(table, "include")),
        defines=_defines(table, params),
        grid=_extents(table, "grid", params) or (1,),
        block=_extents(table, "block", params),
        shared_bytes=count("shared", 0),
        args=_arguments(table, params),
        variables=_variables(table, params),
        seed=count("seed", 0) or 0,
        blocks=count("blocks", 1),
        max_steps=count("max_steps", 1),
        max_ways=count("max_ways", 1) or 1,
    )


def _items(table: Table, key: str) -> list[object]:
    """A list, or a single value. Commas do not split it, since an item may hold some."""
    value = table.raw(key) if key in table else []
    return list(value) if isinstance(value, list | tuple) else [value]


def _path(table: Table, key: str, value: object) -> Path:
    if not isinstance(value, str) or "\0" in value:
        raise table.error(key, f"expected a path in quotes, not {quote(value)}")
    return Path(value)


def _extents(table: Table, key: str, params: Params) -> tuple[int, ...] | None:
    if key not in table:
        return None
    if isinstance(raw := table.raw(key), str) and re.fullmatch(r"[1-9][\d\sxX]*", raw.strip()):
        table = Table({key: raw.lower().replace("x", ",")}, table.path, None)  # As in 32x8.
    with table.at(key):
        extents = tuple(constant(x, "each extent") for x in params.shape(table, key))
        if len(extents) > 3 or min(extents) < 1:
            raise LayoutError("give one to three positive extents")
    return extents


def _defines(table: Table, params: Params) -> tuple[str, ...]:
    """A value that is the name of a param stands for that param, so that sweeps reach the code."""
    items = _items(table, "defines")
    if len(items) == 1 and isinstance(items[0], Mapping):
        items = [f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in items[0].items()]
    defines = []
    with table.at("defines"):
        for item in items:
            if not isinstance(item, str):
                raise LayoutError(f"expected a table such as {{ TILE = 32 }}, not {quote(item)}")
            name, _, value = (part.strip() for part in item.partition("="))
            param = params.values.get(value)
            defines.append(item if param is None else f"{name}={constant(param, value)}")
    return tuple(defines)


def _arguments(table: Table, params: Params) -> tuple[Described, ...]:
    arguments = []
    for item in _items(table, "args"):
        try:
            arguments.append(read_argument(item, params.names))
        except LayoutError as error:
            raise table.error("args", f"in {quote(item)}: {error}") from None
    return tuple(arguments)


def _variables(table: Table, params: Params) -> dict[str, Described]:
    items = _items(table, "variables")
    if len(items) == 1 and isinstance(items[0], Mapping):
        items = [f"{name}={value}" for name, value in items[0].items()]
    variables: dict[str, Described] = {}
    with table.at("variables"):
        for item in items:
            name, _, value = (part.strip() for part in str(item).partition("="))
            array = read_argument(value, params.names) if value else None
            if not isinstance(array, Generated | Path):
                raise LayoutError(f"expected a name and an array, as w=f32[9], not {quote(item)}")
            if name in variables:
                raise LayoutError(f"{quote(name)} is given twice; keep one")
            variables[name] = array
    return variables
