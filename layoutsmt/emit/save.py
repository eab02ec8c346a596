"""Writes a traced kernel's spec to a file, with a kernel table for what the spec cannot show."""

import os
import shlex
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from layoutsmt.cuda.flags import with_absolute_paths
from layoutsmt.emit.spec import emit_spec
from layoutsmt.files import write_whole
from layoutsmt.frontends.toml.arguments import with_files_moved
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.spec import Setting
from layoutsmt.tracing.launch import Finished

_RETRACED = "so the spec has a kernel table, with which verify traces the kernel again."


def save_spec(
    path: Path, run: KernelRun, finished: Finished, keys: Mapping[str, Any]
) -> tuple[bool, list[str]]:
    """Returns whether there was anything to write, and notes. `keys` are the launch's table."""
    emitted, trace = emit_spec(run, Setting(), finished, Path()), finished.trace
    notes = [*emitted.warnings, *(f"Not in the spec: {x.text}" for x in emitted.omitted)]
    if not (text := emitted.text):
        return False, notes
    conflicted = {x.site.line for x in trace.instructions if x.metrics.ways > run.max_ways}
    # The spec's own claims would pass over these.
    if trace.faults or conflicted - emitted.lifted:
        cause = "An access that fix does not see has a conflict"
        notes.append(f"{'The kernel has a fault' if trace.faults else cause}, {_RETRACED}")
        table = tomlkit.dumps({"kernel": {"traced": _table_keys(keys, path.parent)}})
        text += f"\n{textwrap.indent(textwrap.fill(notes[-1], 98), '# ')}\n{table}"
    write_whole(path, text)
    command = "fix" if conflicted & emitted.lifted else "verify"
    return True, [*notes, f"Wrote {path}. Next, run: layoutsmt {command} {shlex.quote(str(path))}"]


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
