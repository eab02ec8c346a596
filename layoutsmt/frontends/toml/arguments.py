"""Reads the text of a kernel's argument, such as `f16[256,256]=0`, `a.npy` or `{f32[32], 7}`.

>>> read_argument("{.n = 2 * N, {1.5} * 2}", {"N": 4})
Struct(fields=(Labelled(label='n', value=8), Struct(fields=(1.5, 1.5))))
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from layoutsmt.errors import LayoutError, located, require, unknown_name
from layoutsmt.expr.tree import Expr, Int, variables
from layoutsmt.ir.kernel import (
    MAP_GEOMETRY,
    Described,
    Generated,
    Labelled,
    Mapped,
    PointerTo,
    Span,
    Struct,
    Typed,
)
from layoutsmt.ir.validate import check_argument
from layoutsmt.layout.dtype import DType, dtype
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
_ARRAY = re.compile(r"([\w.:]+)\s*\[([^\]]*)\]\s*(?:[=:](.*?))?(?:\bwith\b(.*))?", re.DOTALL)
_ENTRY = re.compile(r"\[([^][]*)\]\s*=([^][]*)")
_TYPED = re.compile(r"(?!min\b|max\b)([\w.:]+)\s*\((.*)\)", re.DOTALL)
_FLOAT = re.compile(r"([-+]?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)f?|([-+]?inf|nan)")
_TENSOR_MAP = re.compile(r"tensor_?map\s*\((.*)\)", re.DOTALL | re.IGNORECASE)
_KEYWORD = re.compile(r",\s*(\w+)\s*=")
_MAP_KEYWORDS = (
    *("box", "shape", "strides", "element_strides", "lower_corner", "upper_corner"),
    *("swizzle", "atom", "nan_fill", "packing"),
)
_WORDS = {"null": 0, "nullptr": 0, "false": 0, "true": 1, "zeros": 0, "ones": 1}
# A parameter states its own width, but a field has only that of its value.
_FIELD_TYPES = {"null": "u64", "nullptr": "u64", "false": "u8", "true": "u8"}
_FORMS = (
    "f16[256,256], i32[64]=0..9, a.npy, 256, 1.5, f16(1.5), {f32[32], 7}, &LABEL[8] "
    "or tensormap(ARRAY, box=[64,64])"
)


def read_argument(value: object, names: Names, given: Int = 1) -> Described:
    """Reads an argument whose arithmetic must be safe where `given` holds."""
    if isinstance(value, Expr):
        value = repr(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    if not isinstance(value, str) or "\0" in value:
        raise LayoutError(f"expected an argument such as {_FORMS}, not {quote(value)}")
    return _ArgumentReader(names, given).whole(value)


def with_files_moved(text: str, move: Callable[[str], str]) -> str:
    """Returns the text of an argument that uses no param, with `move` applied to each path."""
    reader = _ArgumentReader({})
    reader.whole(text)
    paths = "|".join(map(re.escape, sorted(reader.paths, key=len, reverse=True)))
    return re.sub(paths, lambda match: move(match[0]), text) if paths else text


def read_span(text: str, names: Names) -> range:
    """Reads `LOW..HIGH`, which includes both ends, or one integer."""
    ends = [fixed(_ArgumentReader(names).integer(x), "a block") for x in text.split("..", 1)]
    return range(ends[0], ends[-1] + 1)


def fixed(value: Int, what: str) -> int:
    """Refuses a symbol where even a proof needs a number."""
    if isinstance(value, int):
        return value
    name = variables(value)[0].name
    cause = f"{what} must be a constant, but it depends on the symbol {name}"
    raise LayoutError(f"{cause}; sweep a list of its values instead, as in {name} = [64, 128]")


class _ArgumentReader:
    """Reads one argument, and keeps its files' `paths` as they were written."""

    def __init__(self, names: Names, given: Int = 1) -> None:
        self.paths: set[str] = set()
        self._names, self._given = names, given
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
        if text.lower().endswith(".npy"):
            self.paths.add(text)
            return Path(text)
        if text.startswith("{"):
            return self._struct(text, depth)
        if text.startswith("&") and (target := text[1:].strip()).startswith("{"):
            return PointerTo(self._struct(target, depth))
        if match := _POINTER.fullmatch(text):
            array = match[1] or self._read(match[2], depth + 1)
            return PointerTo(array, self.integer(match[3] or "0"))
        if match := _TENSOR_MAP.fullmatch(text):
            return self._tensor_map(match[1], depth)
        if match := _ARRAY.fullmatch(text):
            kind, shape = _dtype(match[1]), self._integers(match[2])
            return Generated(kind, shape, self._fill(match[3]), self._entries(match[4]))
        if (match := _TYPED.fullmatch(text)) and "map" not in match[1].lower():
            return Typed(_dtype(match[1]), self._number(match[2]))
        if depth and text not in self._names and (word := text.lower()) in _FIELD_TYPES:
            return Typed(dtype(_FIELD_TYPES[word]), _WORDS[word])
        try:
            return self._number(text)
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
        count = 1 if match[2] is None else fixed(self.integer(match[2]), "a repeat count")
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
                given[keyword] = self._map_keyword(keyword, value)
        require("box" in given, "a tensor map needs its box, as in tensormap(ARRAY, box=[64,64])")
        box, swizzle_bytes = given.pop("box"), given.pop("swizzle", None)
        return Mapped(self._read(array, depth + 1), box, swizzle_bytes, given)

    def _map_keyword(self, keyword: str, text: str) -> object:
        if keyword == "packing":
            return text.strip().strip("'\"")
        if keyword in ("swizzle", "atom"):
            return fixed(self.integer(re.sub(r"^(\s*\d+)[Bb]\b", r"\1", text)), "it")
        if keyword in MAP_GEOMETRY:
            return self._integers(text)
        if keyword == "nan_fill":
            flag = self._number(text)
            return bool(fixed(flag, "it") if isinstance(flag, Expr) else flag)
        return tuple(fixed(x, "each number") for x in self._integers(text))

    def _fill(self, text: str | None) -> int | float | range | Span | str | None:
        if not text or (word := text.strip().lower()) == "random":
            return None
        if word == "arange":
            return word
        if ".." not in text:
            value = self._number(text)
            return Span(value, value) if isinstance(value, Expr) else value
        lo, hi = map(self.integer, text.split("..", 1))
        return range(lo, hi + 1) if isinstance(lo, int) and isinstance(hi, int) else Span(lo, hi)

    def _entries(self, text: str | None) -> tuple[tuple[int, int], ...]:
        if text is None:
            return ()
        found = _ENTRY.findall(text)
        cause = "`with` takes flat indices and their values, as in i32[64] with [3]=7 [4]=-1"
        require(found and not _ENTRY.sub("", text).strip(), cause)
        numbers = [fixed(self.integer(x), "an entry") for entry in found for x in entry]
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))

    def _number(self, text: str) -> Int | float:
        word = "".join(text.lower().split())
        if text.strip() in self._names:
            return self.integer(text)
        if match := _FLOAT.fullmatch(word):
            return float(match[1] or match[2])
        return _WORDS[word] if word in _WORDS else self.integer(text)

    def _integers(self, text: str) -> tuple[Int, ...]:
        return tuple(map(self.integer, split_list(text))) if text.strip() else ()

    def integer(self, text: str) -> Int:
        reader = ExprReader(self._names)
        value = reader.read(text.strip())
        reader.refuse_hazards(self._given)
        return value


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


def _dtype(name: str) -> DType:
    return dtype({"bool": "u8", "tf32": "f32"}.get(name.lower(), name))
