"""Finds a file's flags in a build's `compile_commands.json`. Its commands are never run."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path

from layoutsmt.cuda.flags import Flag, read_flags, split_command
from layoutsmt.errors import FileError, LayoutError, located
from layoutsmt.files import read_json
from layoutsmt.text import quote

_BY_HAND = "give the flags with --nvcc-flag"
_MALFORMED = "expected a list of entries, each with `file`, and `command` or `arguments`"


def flags_of(source: Path, database: Path) -> list[Flag]:
    """`database` may also be the build folder that holds it."""
    if os.path.isdir(database):
        database /= "compile_commands.json"
    with located(database):
        entries = list(_entries(database))
        wanted = os.path.realpath(source)
        own = [(folder, x) for file, folder, x in entries if os.path.realpath(file) == wanted]
        if not own:
            files = {file.name: str(file) for file, *_ in entries if file.suffix == ".cu"}
            near = ", ".join(files[x] for x in get_close_matches(source.name, files, cutoff=0))
            raise FileError(
                f"no entry compiles {wanted}; trace a file that includes it, or {_BY_HAND}"
                + f". The nearest are {near}" * bool(near)
            )
        builds = [read_flags(_arguments(x), folder, is_split=True) for folder, x in own]
        first, *others = ([x for x in flags if x.name != "-arch"] for flags in builds)
        if others := [flags for flags in others if flags != first]:
            differences = " ".join(sorted(map(str, {*first} ^ {*others[0]}))) or "their order"
            raise FileError(
                f"{len(own)} entries compile {source.name}, and differ in {differences}; "
                f"keep one in a copy of this file, or {_BY_HAND}"
            )
        return first + [x for flags in builds for x in flags if x.name == "-arch"]


def _entries(database: Path) -> Iterator[tuple[Path, Path, str | list[str]]]:
    """Yields each entry's file, its working folder and its command."""
    if not isinstance(entries := read_json(database), list):
        raise FileError(_MALFORMED)
    for entry in entries:
        match entry:
            case {"file": str(file)} if isinstance(folder := entry.get("directory", ""), str):
                command = entry.get("arguments", entry.get("command"))
                if isinstance(command, str | list) and (folder + file).isprintable():
                    yield database.parent / folder / file, database.parent / folder, command
                    continue
        raise FileError(_MALFORMED)


def _arguments(command: str | list[str]) -> list[str]:
    """Returns what follows nvcc, which may itself follow a launcher such as ccache."""
    words = split_command(command) if isinstance(command, str) else list(map(str, command))
    for at, word in enumerate(takewhile(lambda x: not x.startswith("-"), words)):
        if "=" not in word and Path(word).name.startswith("nvcc"):
            return list(takewhile(lambda x: x not in ("&&", "||", ";"), words[at + 1 :]))
    raise LayoutError(f"the command {quote(' '.join(words))} is not nvcc's; {_BY_HAND}")
