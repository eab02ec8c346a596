"""The errors that every package raises. An error carries its place as data, never only as text."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from layoutsmt.text import QUOTE_CHARS, quote

KeyPath = tuple[str, ...]


class LayoutError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class FileError(LayoutError):
    """Bad input in a file, with its line if it has one. Whoever opened the file names it."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {message}" if line else message)
        self.line = line


class KeyedError(LayoutError):
    """Bad input at a key, such as `("access", "load", "bytes")`.

    The TOML reader turns the path into a line, and the command line turns it into a flag.
    """

    def __init__(self, path: KeyPath, cause: str) -> None:
        super().__init__(f"{'.'.join(path)}: {cause}" if path else cause)
        self.path = path
        self.cause = cause

    def __reduce__(self) -> tuple[type, tuple[KeyPath, str]]:
        return type(self), (self.path, self.cause)


class UnknownNameError(LayoutError):
    """The input uses a `name` that nothing defines."""

    name: str


class InexactError(LayoutError):
    """An operation has no exact answer for these operands. The message says why."""


class InternalError(RuntimeError):
    """Two independent computations disagree, so neither answer can be shown."""


def require(holds: object, cause: str, path: KeyPath = ()) -> None:
    """Refuses input for which a condition does not hold, and blames the key at `path` if given."""
    if not holds:
        raise KeyedError(path, cause) if path else LayoutError(cause)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a place, such as a file's path, before the message of any bad input met inside."""
    try:
        yield
    except LayoutError as error:
        raise LayoutError(f"{place}: {error}") from None


@contextmanager
def at_line(line: int) -> Iterator[None]:
    """Attributes any bad input met inside to a line of a file."""
    try:
        yield
    except LayoutError as error:
        raise FileError(str(error), line) from None


@contextmanager
def blame(*path: str) -> Iterator[None]:
    """Attributes any bad input met inside to a key, unless it already has one."""
    try:
        yield
    except KeyedError:
        raise
    except LayoutError as error:
        raise KeyedError(path, str(error)) from None


def unknown_name(what: str, name: str, known: Iterable[str]) -> LayoutError:
    """Returns the error for a misspelt name, which suggests the nearest one or else lists them."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name[:QUOTE_CHARS], choices, n=1):
        remedy = f"did you mean {quote(nearest[0])}?"
    elif choices:
        remedy = f"use one of {', '.join(choices)}"[:240]
    else:
        remedy = "none is defined"
    error = UnknownNameError(f"unknown {what} {quote(name)}; {remedy}")
    error.name = name
    return error
