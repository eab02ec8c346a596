"""Runs the programs of the host's toolchain, and turns their failures into bad input."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from layoutsmt.errors import LayoutError

_REMEDY = "`run` needs a C++ compiler and its binutils, such as Debian's g++"


def run_tool(command: Sequence[str | Path], **environment: str) -> tuple[int, str]:
    """Returns the exit code and all the output, which is in English."""
    try:
        done = subprocess.run(
            command,
            env={**os.environ, "LC_ALL": "C", **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise LayoutError(f"cannot run {command[0]}: {error.strerror}; {_REMEDY}") from None
    return done.returncode, done.stdout.decode(errors="replace")


def host_compiler() -> str:
    if found := next(filter(None, map(shutil.which, ("g++", "c++", "clang++"))), None):
        return found
    raise LayoutError(f"there is no g++, c++ or clang++ on PATH; {_REMEDY}")
