"""Finds the line of each table and key, which tomllib does not report."""

import re
import tomllib

from layoutsmt.spec.table import KeyPath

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
