"""Checked TOML: tables whose keys and values are checked as they are read, and their lines.

Nothing here knows about specs, so it serves any TOML file that users write.

>>> text = "[gemm.small]\\nDType = 16"
>>> with Lines(text).locating():
...     for problem in Table(tomllib.loads(text), (), ["gemm"]).named("gemm", ["dtype"]):
...         problem.text("dtype")
Traceback (most recent call last):
layoutsmt.errors.FileError: line 2: gemm.small.dtype: expected text in quotes, not 16
"""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from layoutsmt.errors import FileError, KeyedError, KeyPath, blame, require, unknown_name
from layoutsmt.text import quote

MAX_NAME_CHARS = 64

_PART = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
_KEY = rf"{_PART}(?:\s*\.\s*{_PART}){{0,8}}"
_HEADER = re.compile(rf"\s*\[\s*({_KEY})\s*\]\s*(?:#.*)?")
_ASSIGNMENT = re.compile(rf"\s*({_KEY})\s*=")


def plain_key(written: str) -> str:
    """Returns a key as code spells it. Users may write it in any case, and with hyphens."""
    return written.strip().lower().replace("-", "_")


class Table:
    """A table at `path`. It may have only these `keys`, or with None any that users choose.

    Every error is a `KeyedError`.
    """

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
                require(key not in self._values, "this key is given twice")
            self._values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def name(self) -> str:
        return self.path[-1]

    def at(self, *keys: str) -> AbstractContextManager[None]:
        """Blames a key, or with none the table, for the bad input that is met inside."""
        return blame(*self.path, *keys)

    def error(self, key: str, cause: str) -> KeyedError:
        return KeyedError((*self.path, key), cause)

    def require(self, key: str, holds: object, cause: str) -> None:
        require(holds, cause, (*self.path, key))

    def raw(self, key: str) -> Any:
        if key not in self._values:
            raise KeyedError(self.path, f"the key {quote(key)} is missing")
        return self._values[key]

    def table(self, key: str, keys: Collection[str] | None = None) -> "Table":
        """Returns the table at a key, which is empty if the key is not there."""
        return Table(self._values.get(key, {}), (*self.path, key), keys)

    def named(self, key: str, keys: Collection[str]) -> list["Table"]:
        """Returns each `[key.NAME]` table."""
        if isinstance(self._values.get(key), list):
            raise self.error(key, f"give each one a name, as in [{key}.a], rather than [[{key}]]")
        tables = self.table(key)
        for name in tables:
            if not isinstance(tables.raw(name), Mapping):
                raise tables.error(name, f"the table needs a name, as in [{key}.a]")
        return [tables.table(name, keys) for name in tables]

    def text(self, key: str) -> str:
        if not isinstance(value := self.raw(key), str):
            raise self.error(key, f"expected text in quotes, not {quote(value)}")
        return value

    def items(self, key: str) -> list[Any]:
        """Returns a key's value as a list: one item for a single value, and none if absent."""
        value = self._values.get(key, [])
        return list(value) if isinstance(value, list | tuple) else [value]

    def names(self, key: str) -> list[str]:
        """Returns a key's names, from a list or from text with commas; none if it is absent."""
        value = self._values.get(key, [])
        items = value.split(",") if isinstance(value, str) else value
        if not (isinstance(items, list | tuple) and all(isinstance(x, str) for x in items)):
            raise self.error(key, f"expected a list of names in quotes, not {quote(value)}")
        return [item.strip() for item in items]

    def choice(self, key: str, choices: Collection[str], aliases: Mapping[str, str]) -> str:
        word = self.text(key).strip().lower()
        word = aliases.get(word, word)
        with self.at(key):
            if word not in choices:
                raise unknown_name(key, word, choices)
        return word

    def boolean(self, key: str) -> bool:
        if not isinstance(value := self.raw(key), bool):
            raise self.error(key, f"expected true or false, without quotes, not {quote(value)}")
        return value


class Lines:
    """Finds the line of each table and key of valid TOML, which tomllib does not report.

    A key inside an inline table gets that table's line.
    """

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
        """Returns the line of the key or, if it is not there, of the nearest table around it."""
        prefixes = (_folded(path[:length]) for length in range(len(path), 0, -1))
        return next((self._numbers[p] for p in prefixes if p in self._numbers), None)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turns a `KeyedError` that is met inside into a `FileError` with its key's line."""
        try:
            yield
        except KeyedError as error:
            raise FileError(str(error), self.of(error.path)) from None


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
    """Normalizes the case of a path's keys, except the second, which is a user's name."""
    return tuple(key if at == 1 else plain_key(key) for at, key in enumerate(path))
