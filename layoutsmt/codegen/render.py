"""Renders the Jinja templates of CUDA source, and gives them helpers for inline PTX."""

import functools
from collections.abc import Iterable
from pathlib import Path

import jinja2

from layoutsmt.expr.printing import to_c

_SHARED_TEMPLATES = Path(__file__).with_name("templates")
_OPERANDS_PER_LINE = 16
_LINE_CHARS = 96


def render(template: str, folder: Path = _SHARED_TEMPLATES, /, **values: object) -> str:
    """Fills in `template`.cu.j2. Templates are looked up in `folder`, then among the shared."""
    return _environment(folder).get_template(f"{template}.cu.j2").render(values)


@functools.cache
def _environment(folder: Path = _SHARED_TEMPLATES) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, _SHARED_TEMPLATES]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {"ints": _ints, "operands": _operands, "bind": _bind, "fold": _fold}
    environment.filters["c"] = to_c
    return environment


def _ints(names: Iterable[str]) -> str:
    return ", ".join(f"int {name}" for name in names)


def _operands(first: int, count: int, indent: int = 0) -> str:
    """Prints a PTX vector operand, such as `{%1, %2}`. A long one spans several string literals."""
    names = [f"%{number}" for number in range(first, first + count)]
    return "{" + f', "\n{" " * indent}"'.join(_lines(names, _OPERANDS_PER_LINE)) + "}"


def _bind(constraint: str, array: str, count: int, indent: int = 0) -> str:
    """Prints the asm constraints of such a vector, such as `"r"(x[0]), "r"(x[1])`."""
    names = [f'"{constraint}"({array}[{number}])' for number in range(count)]
    return f",\n{' ' * indent}".join(_lines(names, 4))


def _fold(expression: str, indent: int) -> str:
    """Breaks a long sum into lines, but never inside parentheses."""
    terms: list[str] = []
    for piece in expression.split(" + "):
        is_open = bool(terms) and terms[-1].count("(") > terms[-1].count(")")
        terms.append(f"{terms.pop()} + {piece}" if is_open else piece)
    lines = terms[:1]
    for term in terms[1:]:
        fits = indent + len(f"{lines[-1]} + {term}") <= _LINE_CHARS
        lines.append(f"{lines.pop()} + {term}" if fits else term)
    return f" +\n{' ' * indent}".join(lines)


def _lines(items: list[str], per_line: int) -> list[str]:
    return [", ".join(items[at : at + per_line]) for at in range(0, len(items), per_line)]
