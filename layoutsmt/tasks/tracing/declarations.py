"""Finds a shared array's type and extents in CUDA, since PTX declares only its bytes.

This is a search of the text, not a parse. Its caller holds the answer against the array's size,
and a wrong one could only make a spec harder to read: the addresses come from the trace.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.notation.expression import Reader

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONSTANT = re.compile(r"#\s*define\s+(\w+)[ \t]+(.+)|\bconst(?:expr)?\b[\w \t]*?(\w+)\s*=([^;]+);")
_SHARED = re.compile(r"\b__shared__\b([^;]{0,500});")
_QUALIFIER = re.compile(r"\b(?:__align__|alignas)\s*\([^)]*\)|\b(?:volatile|static)\b")
_TEMPLATE = re.compile(r"\btemplate\s*<([^<>]*)>[^;{}]{0,500}?\b(?!__)(\w+)\s*\(")


class Declaration(NamedTuple):
    """None stands for what could not be read."""

    dtype: DType | None
    extents: tuple[int | None, ...]


def declarations(
    text: str, variable: str, kernel: str, defines: Sequence[str]
) -> Iterator[Declaration]:
    """`variable` is such as `f(int)::tile`, and `kernel` such as `transpose<32, float>`."""
    owner, _, name = variable.rpartition("::")
    text = _COMMENT.sub("", text)
    words = {key.strip(): value for key, _, value in (x.partition("=") for x in defines)}
    for match in _CONSTANT.finditer(text):
        words.setdefault(match[1] or match[3], match[2] or match[4])
    words |= _template_arguments(text, kernel)
    values: dict[str, int] = {}
    for word in [*words, *words]:  # Twice, since template arguments come last.
        if (value := _value(words[word], values)) is not None:
            values[word] = value
    array = re.compile(rf"\b{re.escape(name)}\s*((?:\[[^\]]*\]\s*)+)")
    for statement in _SHARED.findall(_body(text, owner)):
        if found := array.search(statement):
            kind = (_QUALIFIER.sub("", statement).split() or [""])[0]
            extents = re.findall(r"\[([^\]]*)\]", found[1])
            yield Declaration(
                _dtype(words.get(kind, kind)), tuple(_value(x, values) for x in extents)
            )


def _body(text: str, function: str) -> str:
    """Other functions may have arrays of the same name. With no definition, all the text."""
    name = re.split(r"[<(]", function)[0].rpartition("::")[2]
    found = name and re.search(rf"\b{re.escape(name)}\s*\([^;{{}}]*\{{", text)
    if not found:
        return text
    depth = 1
    for brace in re.finditer(r"[{}]", rest := text[found.end() :]):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return rest[: brace.start()]
    return rest


def _template_arguments(text: str, kernel: str) -> dict[str, str]:
    name, _, arguments = kernel.removesuffix(">").partition("<")
    for parameters, function in _TEMPLATE.findall(text):
        if function == name.rpartition("::")[2]:
            names = ((x.partition("=")[0].split() or [""])[-1] for x in parameters.split(","))
            return dict(zip(names, arguments.split(","), strict=False))
    return {}


def _value(text: str, values: Mapping[str, int]) -> int | None:
    with suppress(LayoutError):
        value = Reader(values).read(re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text.strip()))
        return value if isinstance(value, int) else None
    return None


def _dtype(name: str) -> DType | None:
    with suppress(LayoutError):
        return dtype(name)
    return None
