"""Reads `[kernel.NAME]`, and the text of each argument, such as `f16[256,256]=0` or `a.npy`."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from layoutsmt.errors import LayoutError, located, require
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.ir.kernel import Described, Generated, KernelRun, Mapped, Typed
from layoutsmt.ir.validate import check_argument
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.layout.indexing import constant
from layoutsmt.notation.python_expr import ExprReader, Names, split_list
from layoutsmt.text import quote

_MAX_CHARS = 4096

_ARRAY = re.compile(r"([\w.:]+)\s*\[([^\]]*)\]\s*(?:[=:](.*))?", re.DOTALL)
_TYPED = re.compile(r"(?!min\b|max\b)([\w.:]+)\s*\((.*)\)", re.DOTALL)
_FLOAT = re.compile(r"([-+]?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)f?|([-+]?inf|nan)")
_TENSOR_MAP = re.compile(
    r"tensor_?map\s*\((.*),\s*box\s*=\s*\[([^\]]*)\]\s*(?:,\s*swizzle\s*=(.*))?\)",
    re.DOTALL | re.IGNORECASE,
)
_WORDS = {"null": 0, "nullptr": 0, "false": 0, "true": 1, "zeros": 0, "ones": 1}
_FORMS = "f16[256,256], i32[64]=0..9, a.npy, 256, 1.5, f16(1.5) or tensormap(ARRAY, box=[64,64])"


def read_kernel(table: Table, params: Params) -> KernelRun:
    database = table.text("compile_commands") if "compile_commands" in table else None
    return KernelRun(
        name=table.name,
        file=_path(table, "file", table.text("file")),
        kernel=table.text("kernel") if "kernel" in table else None,
        include=tuple(_path(table, "include", item) for item in table.items("include")),
        defines=_defines(table, params),
        nvcc_flags=_nvcc_flags(table),
        compile_commands=_path(table, "compile_commands", database) if database else None,
        grid=_extents(table, "grid", params) or (1,),
        block=_extents(table, "block", params),
        cluster=_extents(table, "cluster", params),
        args=_arguments(table, params),
        variables=_variables(table, params),
        **params.options(table, KernelRun),
    )


def _path(table: Table, key: str, value: object) -> Path:
    if not isinstance(value, str) or "\0" in value:
        raise table.error(key, f"expected a path in quotes, not {quote(value)}")
    return Path(value)


def _nvcc_flags(table: Table) -> tuple[str, ...]:
    """Takes a list of flags, or one text that is split as a shell would."""
    flags = table.items("nvcc_flags")
    for flag in flags:
        if not isinstance(flag, str) or "\0" in flag:
            raise table.error("nvcc_flags", f"expected a flag in quotes, not {quote(flag)}")
    is_one_text = flags and isinstance(table.raw("nvcc_flags"), str)
    try:
        return tuple(shlex.split(flags[0]) if is_one_text else flags)
    except ValueError:
        raise table.error("nvcc_flags", "a quote or a backslash is left open") from None


def _extents(table: Table, key: str, params: Params) -> tuple[int, ...] | None:
    if key not in table:
        return None
    if isinstance(raw := table.raw(key), str) and re.fullmatch(r"[1-9][\d\sxX]*", raw.strip()):
        table = Table({key: raw.lower().replace("x", ",")}, table.path, None)  # As in 32x8.
    with table.at(key):
        return tuple(constant(x, "each extent") for x in params.shape(table, key))


def _definitions(table: Table, key: str) -> list[object]:
    """Takes a list of `NAME=VALUE`, or a table of the same."""
    items = table.items(key)
    if len(items) == 1 and isinstance(items[0], Mapping):
        return [f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in items[0].items()]
    return items


def _defines(table: Table, params: Params) -> tuple[str, ...]:
    """Reads `defines`. A value that names a param is replaced, so that sweeps reach the code."""
    defines = []
    with table.at("defines"):
        for item in _definitions(table, "defines"):
            if not isinstance(item, str):
                raise LayoutError(f"expected a table such as {{ TILE = 32 }}, not {quote(item)}")
            name, _, value = (part.strip() for part in item.partition("="))
            param = params.values.get(value)
            defines.append(item if param is None else f"{name}={constant(param, value)}")
    return tuple(defines)


def _arguments(table: Table, params: Params) -> tuple[Described, ...]:
    arguments = []
    for item in table.items("args"):
        with table.at("args"), located(f"in {quote(item)}"):
            arguments.append(read_argument(item, params.names))
    return tuple(arguments)


def _variables(table: Table, params: Params) -> dict[str, Described]:
    variables: dict[str, Described] = {}
    with table.at("variables"):
        for item in _definitions(table, "variables"):
            name, _, value = (part.strip() for part in str(item).partition("="))
            array = read_argument(value, params.names) if value else None
            if not isinstance(array, Generated | Path):
                raise LayoutError(f"expected a name and an array, as w=f32[9], not {quote(item)}")
            require(name not in variables, f"{quote(name)} is given twice; keep one")
            variables[name] = array
    return variables


def read_argument(value: object, names: Names) -> Described:
    """Checks the argument at once, so that the caller can say which one is at fault."""
    check_argument(argument := _argument(value, names))
    return argument


def _argument(value: object, names: Names) -> Described:
    if isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    if not isinstance(value, str) or len(value) > _MAX_CHARS or "\0" in value:
        raise LayoutError(f"expected an argument such as {_FORMS}, not {quote(value)}")
    text = value.strip()
    if match := _TENSOR_MAP.fullmatch(text):
        array = _argument(match[1], names)
        if not isinstance(array, Generated | Path):
            raise LayoutError(f"a tensor map is of an array, not of {quote(match[1])}")
        return Mapped(array, _integers(match[2], names), _integer(match[3] or "0", names))
    if text.lower().endswith(".npy"):
        return Path(text)
    if match := _ARRAY.fullmatch(text):
        return Generated(_dtype(match[1]), _integers(match[2], names), _fill(match[3], names))
    if (match := _TYPED.fullmatch(text)) and "map" not in match[1].lower():
        return Typed(_dtype(match[1]), _number(match[2], names))
    try:
        return _number(text, names)
    except LayoutError as error:
        raise LayoutError(f"{error}. An argument is such as {_FORMS}") from None


def _fill(text: str | None, names: Names) -> int | float | range | str | None:
    if not text or (word := text.strip().lower()) == "random":
        return None
    if word == "arange":
        return word
    if ".." not in text:
        return _number(text, names)
    low, high = (_integer(end, names) for end in text.split("..", 1))
    return range(low, high + 1)


def _dtype(name: str) -> DType:
    return dtype({"bool": "u8", "tf32": "f32"}.get(name.lower(), name))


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
    return constant(ExprReader(names).read(text.strip()), "a value in an argument")
