"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layoutsmt.errors import LayoutError


def write_whole(path: Path, text: str) -> None:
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
    try:
        yield
    except OSError as error:
        raise LayoutError(f"cannot write {path}: {error.strerror}; choose another output") from None
