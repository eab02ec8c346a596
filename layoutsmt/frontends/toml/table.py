"""One table of a spec, whose values are checked as they are taken.

Finds the line of each table and key, which tomllib does not report.
"""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.objects import layout_text
from layoutsmt.notation.python_expr import Reader, split_list
from layoutsmt.text import quote

MAX_NAME_CHARS = 64
MAX_DIMENSIONS = 32

KeyPath = tuple[str, ...]


def plain_key(written: str) -> str:
    return written.strip().lower().replace("-", "_")


class KeyedError(LayoutError):
    """Bad input at a key."""

    def __init__(self, path: KeyPath, cause: str) -> None:
        super().__init__(f"{'.'.join(path)}: {cause}" if path else cause)
        self.path = path
        self.cause = cause


class Table:
    """`keys` are the keys that it may have, in any case. None means that users name them."""

    def __init__(self, raw: object, path: KeyPath, keys: Collection[str] | None) -> None:
        self.path = path
        self._values: dict[str, Any] = {}
        if not isinstance(raw, Mapping):
            raise KeyedError(path, f"expected a table of keys, not {quote(raw)}")
        for written, value in raw.items():
            if not (isinstance(written, str) and written.isprintable()):
                raise KeyedError(path, f"the name {quote(written)} is not printable text")
            if not 0 < len(written) <= MAX_NAME_CHARS:
                raise KeyedError(path, f"a name has 1 to {MAX_NAME_CHARS} characters")
            key = written if keys is None else plain_key(written)
            with self.at(written):
                if keys is not None and key not in keys:
                    raise unknown_name("key", key, keys)
                if key in self._values:
                    raise LayoutError("this key is given twice")
            self._values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        """Blames a key, or with none the table, for the bad input that is met inside."""
        try:
            yield
        except KeyedError:
            raise
        except LayoutError as error:
            raise KeyedError((*self.path, *keys), str(error)) from None

    def error(self, key: str, cause: str) -> KeyedError:
        return KeyedError((*self.path, key), cause)

    def raw(self, key: str) -> Any:
        if key not in self._values:
            raise KeyedError(self.path, f"the key {quote(key)} is missing")
        return self._values[key]

    def table(self, key: str, keys: Collection[str] | None = None) -> "Table":
        """An empty table stands in for one that is not there."""
        return Table(self._values.get(key, {}), (*self.path, key), keys)

    def text(self, key: str) -> str:
        if not isinstance(value := self.raw(key), str):
            raise self.error(key, f"expected text in quotes, not {quote(value)}")
        return value

    def layout_text(self, key: str) -> str:
        """A dict's value may be a layout object of ours, or of TVM, pycute or tensor-layouts."""
        value = self.raw(key)
        if isinstance(value, str | int | float | list | Mapping):
            return self.text(key)
        with self.at(key):
            return layout_text(value)

    def names(self, key: str) -> list[str]:
        """A list of names, or one name. A key that is not there gives none."""
        value = self._values.get(key, [])
        items = value.split(",") if isinstance(value, str) else value
        if not (isinstance(items, list | tuple) and all(isinstance(x, str) for x in items)):
            raise self.error(key, f"expected a list of names in quotes, not {quote(value)}")
        return [item.strip() for item in items]

    def choice(self, key: str, choices: Sequence[str], aliases: Mapping[str, str]) -> str:
        word = self.text(key).strip().lower()
        word = aliases.get(word, word)
        with self.at(key):
            if word not in choices:
                raise unknown_name(key, word, choices)
        return word

    def flag(self, key: str, default: bool = False) -> bool:
        if not isinstance(value := self._values.get(key, default), bool):
            raise self.error(key, f"expected true or false, without quotes, not {quote(value)}")
        return value

    def expression(self, key: str, reader: Reader) -> Int:
        with self.at(key):
            return read_value(self.raw(key), reader)

    def expressions(self, key: str, reader: Reader) -> Shape:
        """A list, or one text with commas, or a single value."""
        with self.at(key):
            items = self.raw(key)
            if not isinstance(items, list | tuple):
                items = split_list(items) if isinstance(items, str) else [items]
            if len(items) > MAX_DIMENSIONS:
                raise LayoutError(f"the list is too long: the limit is {MAX_DIMENSIONS} entries")
            return tuple(read_value(item, reader) for item in items)


def read_value(value: object, reader: Reader) -> Int:
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise LayoutError(f"expected an integer, or an expression in quotes, not {quote(value)}")
    return reader.read(value if isinstance(value, str) else hex(value))


_PART = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
_KEY = rf"{_PART}(?:\s*\.\s*{_PART}){{0,8}}"
_HEADER = re.compile(rf"\s*\[\s*({_KEY})\s*\]\s*(?:#.*)?")
_ASSIGNMENT = re.compile(rf"\s*({_KEY})\s*=")


class Lines:
    """For text that is valid TOML. A key inside an inline table gets that table's line."""

    def __init__(self, text: str = "") -> None:
        self._numbers: dict[KeyPath, int] = {}
        table: KeyPath = ()
        for number, line in enumerate(text.split("\n"), start=1):
            if header := _HEADER.fullmatch(line):
                path = table = _path(header[1])
            elif assignment := _ASSIGNMENT.match(line):
                path = table + _path(assignment[1])
            else:
                continue
            for length in range(1, len(path) + 1):
                self._numbers.setdefault(_folded(path[:length]), number)

    def of(self, path: KeyPath) -> int | None:
        """The line of the key or, if it is not there, of the nearest table around it."""
        prefixes = (_folded(path[:length]) for length in range(len(path), 0, -1))
        return next((self._numbers[p] for p in prefixes if p in self._numbers), None)


def _path(dotted_key: str) -> KeyPath:
    try:
        level = tomllib.loads(f"{dotted_key} = 0")
    except tomllib.TOMLDecodeError:  # The line is inside a string.
        return ()
    path = []
    while level:
        ((key, level),) = level.items()
        path.append(key)
    return tuple(path)


def _folded(path: KeyPath) -> KeyPath:
    """Keys may be in any case. The second part of a path is a user's name, which may not."""
    return tuple(key if at == 1 else key.lower().replace("-", "_") for at, key in enumerate(path))
