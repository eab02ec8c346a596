"""Reads users' files within the limits in docs/verify.md, and writes a file whole or not at all.

The readers raise `FileError`, which leaves the path to the caller: see `errors.located`.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from layoutsmt.errors import FileError, LayoutError

# People write TOML. Programs write the rest: TTGIR, PTX, preprocessed CUDA and reports.
MAX_TOML_CHARS = 1 << 20
MAX_TEXT_CHARS = 1 << 25
_MAX_JSON_BYTES = 1 << 26
MAX_LEVELS = 64
MAX_DIGITS = 1000

_TOO_DEEP = f"nested too deeply: the limit is {MAX_LEVELS} levels"
_TOO_LARGE = f"a number is too large: the limit is {MAX_DIGITS} digits"
# tomllib's time and memory grow with the square of a key's parts, so this is looked for first.
_KEY_PART = r"""(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_LEVELS}}}")


def read_text(
    path: Path, limit: int = MAX_TEXT_CHARS, *, newline: str | None = None, errors: str = "strict"
) -> str:
    """Reads UTF-8, and drops any byte order mark. `newline` and `errors` go to `open`."""
    with _reading(path, encoding="utf-8-sig", newline=newline, errors=errors) as file:
        text: str = file.read(limit + 1)
    if len(text) > limit:
        raise FileError(f"the file is too long: the limit is {limit} characters")
    return text


def read_json(path: Path) -> Any:
    with _reading(path, mode="rb") as file:
        data = file.read(_MAX_JSON_BYTES + 1)
    if len(data) > _MAX_JSON_BYTES:
        raise FileError(f"the file is too long: the limit is {_MAX_JSON_BYTES} bytes")
    return parse_json(data)


def parse_json(data: str | bytes) -> Any:
    try:
        document = json.loads(data)
    except RecursionError:
        raise FileError(f"the JSON is {_TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise FileError(f"this is not valid JSON: {cause}", error.lineno) from None
    except UnicodeDecodeError:
        raise FileError("this is not valid JSON: it is not text") from None
    except ValueError:  # Python refuses to read an integer of thousands of digits.
        raise FileError(_TOO_LARGE) from None
    _require_bounded(document, "JSON")
    return document


def parse_toml(text: str) -> dict[str, Any]:
    """Parses text that came from `read_text(path, MAX_TOML_CHARS)`."""
    if deep := _DEEP_KEY.search(text):
        raise FileError(f"the key is {_TOO_DEEP}", text.count("\n", 0, deep.start()) + 1)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise FileError(f"the TOML is {_TOO_DEEP}") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r" \(at line (\d+), (column \d+)\)", str(error))
        line = int(place[1]) if place else text.rstrip("\n").count("\n") + 1
        cause = str(error).replace(place[0], f" at {place[2]}") if place else str(error)
        raise FileError(f"this is not valid TOML: {cause[:200]}", line) from None
    except ValueError:  # As in `parse_json`.
        raise FileError(_TOO_LARGE) from None
    _require_bounded(document, "TOML")
    return document


def _require_bounded(document: object, notation: str) -> None:
    """Limits depth and digits, so that Python can print and compare any part of the document."""
    level, ceiling = [document], 10**MAX_DIGITS
    for _ in range(MAX_LEVELS + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, dict):
                below += value.values()
            elif isinstance(value, list):
                below += value
            elif isinstance(value, int) and abs(value) >= ceiling:
                raise FileError(_TOO_LARGE)
        if not (level := below):
            return
    raise FileError(f"the {notation} is {_TOO_DEEP}")


@contextmanager
def _reading(path: Path, **options: Any) -> Iterator[IO[Any]]:
    try:
        with path.open(**options) as file:
            yield file
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FileError("the file is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:  # The path has a NUL.
        raise FileError(f"cannot read the file: {error}") from None


def write_whole(path: Path, text: str) -> None:
    """Writes a file atomically."""
    with writing(path):
        # A link, such as /dev/stdout, is written through and not replaced.
        target = path.resolve()
        if target.exists() and not target.is_file():
            path.write_bytes(text.encode())
            return
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.write_bytes(text.encode())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into bad input that names the path."""
    try:
        yield
    except OSError as error:
        raise LayoutError(f"cannot write {path}: {error.strerror}; choose another output") from None
