"""Searches CUDA text for a shared array's type and extents, and for the lines that name it.

PTX declares only an array's bytes. A wrong answer here could only make a spec harder to read, since
it is held against that size, and the addresses come from the PTX.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from layoutsmt.cuda.names import demangled
from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.notation.python_expr import ExprReader
from layoutsmt.ptx.syntax import Variable
from layoutsmt.tracing.launch import Finished

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONSTANT = re.compile(r"#\s*define\s+(\w+)[ \t]+(.+)|\bconst(?:expr)?\b[\w \t]*?(\w+)\s*=([^;]+);")
_SHARED = re.compile(r"\b__shared__\b([^;]{0,500});")
_QUALIFIER = re.compile(r"\b(?:__align__|alignas)\s*\([^)]*\)|\b(?:volatile|static)\b")
_TEMPLATE = re.compile(r"\btemplate\s*<([^<>]*)>[^;{}]{0,500}?\b(?!__)(\w+)\s*\(")


def declarations(
    finished: Finished, variable: Variable
) -> Iterator[tuple[DType | None, tuple[int, ...]]]:
    """Yields the type and extents of each `__shared__` array of that name that can be read."""
    owner, _, name = demangled(variable.name).rpartition("::")
    text = _code(finished)
    defines = (x.partition("=") for x in finished.source.defines)
    words = {key.strip(): value for key, _, value in defines}
    for match in _CONSTANT.finditer(text):
        words.setdefault(match[1] or match[3], match[2] or match[4])
    words |= _template_arguments(text, finished.entry.name)
    values: dict[str, int] = {}
    for word in [*words, *words]:  # Twice, since template arguments come last.
        if (value := _value(words[word], values)) is not None:
            values[word] = value
    array = re.compile(rf"\b{re.escape(name)}\s*((?:\[[^\]]*\]\s*)+)")
    for statement in _SHARED.findall(text[_body(text, owner)]):
        if found := array.search(statement):
            kind = (_QUALIFIER.sub("", statement).split() or [""])[0]
            extents = [_value(x, values) or 0 for x in re.findall(r"\[([^\]]*)\]", found[1])]
            if min(extents) > 0:
                yield _dtype(words.get(kind, kind)), tuple(extents)


def mentions(finished: Finished, variable: Variable) -> Iterator[int]:
    """Yields each line of the file that has the array's name, within the function that owns it."""
    owner, _, name = demangled(variable.name).rpartition("::")
    text = _code(finished)
    word, body = re.compile(rf"(?<![\w.])(?<!->){re.escape(name)}\b"), _body(text, owner)
    # A function's `extern` array does not have that function in its symbol.
    if not owner and word.search(text[(own := _body(text, finished.entry.name))]):
        body = own if any(map(word.search, _SHARED.findall(text[own]))) else body
    line, counted = 1, 0
    for found in word.finditer(text, body.start, body.stop):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        yield line


def _code(finished: Finished) -> str:
    text = "" if finished.source.is_ptx else finished.source.text
    return _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text)


def _body(text: str, function: str) -> slice:
    """Narrows the text to one function if it can, since others may have arrays of the same name."""
    name = re.split(r"[<(]", function)[0].rpartition("::")[2]
    found = name and re.search(rf"\b{re.escape(name)}\s*\([^;{{}}]*\{{", text)
    if not found:
        return slice(0, len(text))
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, found.end()):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return slice(found.end(), brace.start())
    return slice(found.end(), len(text))


def _template_arguments(text: str, kernel: str) -> dict[str, str]:
    """Binds a template's parameters to the arguments in a name such as `transpose<32, float>`."""
    name, _, arguments = kernel.removesuffix(">").partition("<")
    for parameters, function in _TEMPLATE.findall(text):
        if function == name.rpartition("::")[2]:
            names = ((x.partition("=")[0].split() or [""])[-1] for x in parameters.split(","))
            return dict(zip(names, arguments.split(","), strict=False))
    return {}


def _value(text: str, values: Mapping[str, int]) -> int | None:
    with suppress(LayoutError):
        value = ExprReader(values).read(re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text.strip()))
        return value if isinstance(value, int) else None
    return None


def _dtype(name: str) -> DType | None:
    with suppress(LayoutError):
        return dtype(name)
    return None
