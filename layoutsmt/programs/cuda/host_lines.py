"""Finds the source lines of a host thread's stack, with binutils' addr2line if that is there."""

import re
import subprocess
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cache

from layoutsmt.ptx.debug_info import Location, Stack

_LINE = re.compile(r"(.+?):([1-9]\d*)\b")
_NOT_THE_USERS = re.compile(r"^/(usr/)?(lib|lib64|include)/|^\?\?|/libstand_in\.so$")
_LAUNCH_STUB = ".cudafe1.stub.c"


class HostLines(ExitStack):
    """Keeps an addr2line running for each file, since it may take a second to read one."""

    def __init__(self) -> None:
        super().__init__()
        self._reader, self._lines = cache(self._start), cache(self._look_up)

    def stack(self, frames: Iterable[tuple[str, int]]) -> Stack:
        """Returns the user's own lines, innermost first."""
        own = [frame for frame in frames if not _NOT_THE_USERS.search(frame[0])]
        lines = [line for frame in own for line in self._lines(*frame)]
        # nvcc's stub is called by one that has the kernel's own line, and that by the launch.
        stubs = [index for index, line in enumerate(lines) if line.path.endswith(_LAUNCH_STUB)]
        return tuple(dict.fromkeys(lines[stubs[-1] + 2 if stubs else 0 :]))

    def _start(self, path: str) -> subprocess.Popen[str]:
        command = ["addr2line", "--addresses", "--inlines", f"--exe={path}"]
        pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=nothing, text=True, errors="replace"
        )
        self.enter_context(suppress(OSError))
        return self.enter_context(process)

    def _look_up(self, path: str, address: int) -> list[Location]:
        found = []
        with suppress(OSError):
            reader = self._reader(path)
            assert reader.stdin
            assert reader.stdout
            # The answer has any number of lines, so a second question marks its end.
            print(f"{address:#x}\n0", file=reader.stdin, flush=True)
            for text in reader.stdout:
                if re.fullmatch(r"0x0+\s*", text):
                    reader.stdout.readline()
                    break
                if (match := _LINE.match(text)) and not _NOT_THE_USERS.search(match[1]):
                    found.append(Location(match[1], int(match[2])))
        return [line for line in found if not line.library]
