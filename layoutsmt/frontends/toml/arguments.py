"""Reads the text of a kernel's argument, such as `f16[256,256]=0`, `a.npy` or `{f32[32], 7}`.

>>> read_argument("{.n = 2 * N, {1.5} * 2}", {"N": 4})
Struct(fields=(Labelled(label='n', value=8), Struct(fields=(1.5, 1.5))))
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from layoutsmt.errors import LayoutError, located, require, unknown_name
from layoutsmt.ir.kernel import Described, Generated, Labelled, Mapped, PointerTo, Struct, Typed
from layoutsmt.ir.validate import check_argument
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.layout.indexing import constant
from layoutsmt.notation.python_expr import ExprReader, Names, split_list
from layoutsmt.text import quote

_MAX_CHARS = 1 << 16
_MAX_DEPTH = 32
# A kernel's parameters take less than 32 KiB in all.
_MAX_FIELDS = 1 << 15

# `//` also divides, so it starts a comment only where a field could start.
_COMMENT = re.compile(r"(?<![^\s,{])#[^\n]*|/\*.*?(?:\*/|\Z)|(?<=[,{\n])[ \t]*//[^\n]*", re.DOTALL)
_LABEL = re.compile(r"\.?([a-z_]\w*)\s*[=:](?![=:])(.*)", re.DOTALL | re.IGNORECASE)
# Outside a struct, this is one file's name even if it looks labelled, as `lr=0.1.npy` does.
_FILE = re.compile(r"\S*\.npy", re.IGNORECASE)
_STRUCT = re.compile(r"\{(.*)\}\s*(?:\*([^{}]*))?", re.DOTALL)
_POINTER = re.compile(r"&\s*(?:(\w+)|\((.*)\))\s*(?:\[([^\]]*)\])?", re.DOTALL)
_ARRAY = re.compile(r"([\w.:]+)\s*\[([^\]]*)\]\s*(?:[=:](.*))?", re.DOTALL)
_TYPED = re.compile(r"(?!min\b|max\b)([\w.:]+)\s*\((.*)\)", re.DOTALL)
_FLOAT = re.compile(r"([-+]?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)f?|([-+]?inf|nan)")
_TENSOR_MAP = re.compile(r"tensor_?map\s*\((.*)\)", re.DOTALL | re.IGNORECASE)
_KEYWORD = re.compile(r",\s*(\w+)\s*=")
_WORDS = {"null": 0, "nullptr": 0, "false": 0, "true": 1, "zeros": 0, "ones": 1}
# A parameter states its own width, but a field has only that of its value.
_FIELD_TYPES = {"null": "u64", "nullptr": "u64", "false": "u8", "true": "u8"}
_FORMS = (
    "f16[256,256], i32[64]=0..9, a.npy, 256, 1.5, f16(1.5), {f32[32], 7}, &LABEL[8] "
    "or tensormap(ARRAY, box=[64,64])"
)


def read_argument(value: object, names: Names) -> Described:
    if isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    if not isinstance(value, str) or "\0" in value:
        raise LayoutError(f"expected an argument such as {_FORMS}, not {quote(value)}")
    return _ArgumentReader(names).whole(value)


def with_files_moved(text: str, move: Callable[[str], str]) -> str:
    """Returns the text of an argument that uses no param, with `move` applied to each path."""
    reader = _ArgumentReader({})
    reader.whole(text)
    paths = "|".join(map(re.escape, sorted(reader.paths, key=len, reverse=True)))
    return re.sub(paths, lambda match: move(match[0]), text) if paths else text


def read_span(text: str, names: Names) -> range:
    """Reads `LOW..HIGH`, which includes both ends, or one integer."""
    ends = [_integer(end, names) for end in text.split("..", 1)]
    return range(ends[0], ends[-1] + 1)


class _ArgumentReader:
    """Reads one argument, and keeps its files' `paths` as they were written."""

    def __init__(self, names: Names) -> None:
        self.paths: set[str] = set()
        self._names = names
        self._fields = 0

    def whole(self, text: str) -> Described:
        require(len(text) <= _MAX_CHARS, f"it is too long: the limit is {_MAX_CHARS} characters")
        return self._read(_COMMENT.sub(" ", text) if "{" in text else text, 0)

    def _read(self, text: str, depth: int, is_field: bool = False) -> Described:
        """Checks each part at once, so that the error says which field is at fault."""
        require(depth <= _MAX_DEPTH, f"it is nested too deeply: the limit is {_MAX_DEPTH} levels")
        text = text.strip()
        label = _LABEL.fullmatch(text) if is_field or not _FILE.fullmatch(text) else None
        check_argument(value := self._value(label[2].strip() if label else text, depth))
        return Labelled(label[1], value) if label else value

    def _value(self, text: str, depth: int) -> Described:
        names = self._names
        if text.lower().endswith(".npy"):
            self.paths.add(text)
            return Path(text)
        if text.startswith("{"):
            return self._struct(text, depth)
        if text.startswith("&") and (target := text[1:].strip()).startswith("{"):
            return PointerTo(self._struct(target, depth))
        if match := _POINTER.fullmatch(text):
            array = match[1] or self._read(match[2], depth + 1)
            return PointerTo(array, _integer(match[3] or "0", names))
        if match := _TENSOR_MAP.fullmatch(text):
            return self._tensor_map(match[1], depth)
        if match := _ARRAY.fullmatch(text):
            return Generated(_dtype(match[1]), _integers(match[2], names), _fill(match[3], names))
        if (match := _TYPED.fullmatch(text)) and "map" not in match[1].lower():
            return Typed(_dtype(match[1]), _number(match[2], names))
        if depth and text not in names and (word := text.lower()) in _FIELD_TYPES:
            return Typed(dtype(_FIELD_TYPES[word]), _WORDS[word])
        try:
            return _number(text, names)
        except LayoutError as error:
            raise LayoutError(f"{error}. An argument is such as {_FORMS}") from None

    def _struct(self, text: str, depth: int) -> Struct:
        if not (match := _STRUCT.fullmatch(text)):
            raise LayoutError("a struct ends with }, or with } * COUNT to repeat it")
        fields, before = [], self._fields
        for at, field in enumerate(_split_fields(match[1])):
            label = _LABEL.fullmatch(field)
            with located(f"field {label[1] if label else at}"):
                fields.append(self._read(field, depth + 1, is_field=True))
        count = 1 if match[2] is None else _integer(match[2], self._names)
        require(count >= 1, f"a struct is repeated at least once, not {quote(count)} times")
        self._fields = before + (self._fields - before + max(len(fields), 1)) * count
        require(self._fields <= _MAX_FIELDS, f"it has too many fields: the limit is {_MAX_FIELDS}")
        # Each element of an array of structs is padded to the struct's alignment.
        is_flat = len(fields) == 1 or count == 1
        return Struct(tuple(fields if is_flat else [Struct(tuple(fields))]) * count)

    def _tensor_map(self, text: str, depth: int) -> Mapped:
        array, *rest = _KEYWORD.split(text.rstrip().removesuffix(","))
        given: dict[str, Any] = {}
        for keyword, value in zip(map(str.lower, rest[::2]), rest[1::2], strict=True):
            if keyword not in _MAP_KEYWORDS:
                raise unknown_name("keyword", keyword, _MAP_KEYWORDS)
            require(keyword not in given, f"{keyword} is given twice; keep one")
            with located(keyword):
                given[keyword] = _MAP_KEYWORDS[keyword](value, self._names)
        require("box" in given, "a tensor map needs its box, as in tensormap(ARRAY, box=[64,64])")
        box, swizzle_bytes = given.pop("box"), given.pop("swizzle", None)
        return Mapped(self._read(array, depth + 1), box, swizzle_bytes, given)


def _split_fields(text: str) -> Iterator[str]:
    """Splits at the commas that are in no bracket. As in C, one may follow the last field."""
    depth = start = 0
    for sign in re.finditer(r"[][(){},]", text):
        depth += (sign[0] in "[({") - (sign[0] in "])}")
        require(depth >= 0, f"a {sign[0]} closes nothing, in {quote(text[start:].strip())}")
        if sign[0] == "," and not depth:
            yield text[start : sign.start()].strip()
            start = sign.end()
    if last := text[start:].strip():
        require(not depth, f"a bracket is left open, in {quote(last)}")
        yield last


def _fill(text: str | None, names: Names) -> int | float | range | str | None:
    if not text or (word := text.strip().lower()) == "random":
        return None
    if word == "arange":
        return word
    return read_span(text, names) if ".." in text else _number(text, names)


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


_MAP_KEYWORDS: dict[str, Callable[[str, Names], object]] = {
    **dict.fromkeys(("box", "shape", "strides", "element_strides"), _integers),
    **dict.fromkeys(("lower_corner", "upper_corner"), _integers),
    "swizzle": lambda text, names: _integer(re.sub(r"^(\s*\d+)[Bb]\b", r"\1", text), names),
    "nan_fill": lambda text, names: bool(_number(text, names)),
}
