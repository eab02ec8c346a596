"""The errors that every part raises."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from layoutsmt.text import QUOTE_CHARS, quote


class LayoutError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class FileError(LayoutError):
    """Bad input in a file, with its line if it has one. Whoever opened the file names it."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {message}" if line else message)
        self.line = line


class InexactError(LayoutError):
    """An operation has no exact answer for these operands. The message says why."""


class InternalError(RuntimeError):
    """Two parts of layoutsmt disagree, so neither answer can be shown."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a place, such as a file's path, before the message of any bad input met inside."""
    try:
        yield
    except LayoutError as error:
        raise LayoutError(f"{place}: {error}") from None


def unknown_name(what: str, name: str, known: Iterable[str]) -> LayoutError:
    """An error for a misspelt name, which suggests the nearest one or else lists them."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name[:QUOTE_CHARS], choices, n=1):
        remedy = f"did you mean {quote(nearest[0])}?"
    elif choices:
        remedy = f"use one of {', '.join(choices)}"[:240]
    else:
        remedy = "none is defined"
    return LayoutError(f"unknown {what} {quote(name)}; {remedy}")
