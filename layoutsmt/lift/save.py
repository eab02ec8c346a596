"""Writes a lifted spec to a file, with the paths of its launch starting at that file's folder."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layoutsmt.cuda.flags import with_absolute_paths
from layoutsmt.files import write_whole
from layoutsmt.frontends.toml.arguments import with_files_moved
from layoutsmt.lift.emit import emit_spec
from layoutsmt.lift.recording import Recording
from layoutsmt.tracing.launch import Finished


def save_spec(
    path: Path, finished: Finished, recording: Recording, keys: Mapping[str, Any], max_ways: int
) -> tuple[bool, list[str]]:
    """Returns whether there was anything to write, and notes. `keys` are the launch's table."""
    emitted = emit_spec(finished, recording, _table_keys(keys, path.parent), max_ways)
    if not emitted.text:
        return False, [*emitted.warnings]
    write_whole(path, emitted.text)
    command = f"layoutsmt {'fix' if emitted.has_conflict else 'verify'} {shlex.quote(str(path))}"
    return True, [*emitted.warnings, f"Wrote {path}. Next, run: {command}"]


def _table_keys(keys: Mapping[str, Any], folder: Path) -> dict[str, object]:
    """Returns the keys for a kernel table in `folder`, where its paths start."""

    def moved(path: str) -> str:
        return os.path.relpath(Path(path).resolve(), folder.resolve())

    def argument(text: str) -> str:
        return with_files_moved(text, moved)

    def variable(text: str) -> str:
        name, _, value = text.partition("=")
        return f"{name}={argument(value)}"

    moves = {"include": moved, "args": argument, "variables": variable}
    lists = {key: list(map(move, keys[key])) for key, move in moves.items() if key in keys}
    if "nvcc_flags" in keys:
        lists["nvcc_flags"] = with_absolute_paths(keys["nvcc_flags"], Path())
    paths = {key: moved(keys[key]) for key in ("file", "compile_commands") if key in keys}
    return {**keys, **paths, **lists}
