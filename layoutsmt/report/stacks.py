"""Shows inline stacks briefly: as the name of a table's row, and beneath a finding.

>>> from layoutsmt.ptx.debug_info import Location
>>> cute = [Location("include/cute/copy.hpp", line) for line in (70, 120, 160)]
>>> describe((*cute, Location("src/gemm.cu", 12)))
'copy.hpp:70 < (2 in cute) < gemm.cu:12'
"""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from layoutsmt.ptx.debug_info import Stack, own_frames
from layoutsmt.text import printable

_TRUNK_SHARE = 0.75


def describe(stack: Stack) -> str:
    """Keeps the innermost frame and the user's own, and counts each run of a library's."""
    own = own_frames(stack)
    parts: list[object] = [*stack[:1]]
    for library, run in groupby(stack[1:], lambda frame: frame not in own and frame.library):
        frames = list(run)
        parts += [f"({len(frames)} in {library})"] if library and frames[1:] else frames
    return _joined(parts)


class CallTree:
    """The call sites of a kernel's accesses.

    Its trunk is the outer frames that most of them share, such as a `__global__` function that
    only calls the real body. Those tell nothing apart.
    """

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self._stacks = stacks
        counts = Counter(stack[at:] for stack in stacks for at in range(1, len(stack)))
        # The compiler drops the callers of some accesses, so one rooted elsewhere has no say.
        roots = Counter(stack[-1].path for stack in stacks if stack)
        self._trunk = {x for x, n in counts.items() if n > max(1, _TRUNK_SHARE * roots[x[-1].path])}

    def branch(self, stack: Stack) -> Stack:
        """Returns the user's own frames outside the trunk. The last is a line of the body."""
        own = own_frames(stack)
        return next((own[:at] for at in range(1, len(own)) if own[at:] in self._trunk), own)

    def names(self) -> list[str]:
        """Names each call site by its first and last frames, or by all if those are not enough."""
        branches = list(map(self.branch, self._stacks))
        short = [_joined([x[0], "...", x[-1]] if len(x) > 2 else x) for x in branches]
        counts = Counter(short)
        return [x if counts[x] == 1 else _joined(y) for x, y in zip(short, branches, strict=True)]


def relative(path: str) -> str | None:
    """Returns a path from the working folder, as CI needs it, or None if it lies elsewhere."""
    found = Path(os.path.realpath(path.replace("\0", "")))
    return found.relative_to(Path.cwd()).as_posix() if found.is_relative_to(Path.cwd()) else None


def _joined(parts: Iterable[object]) -> str:
    return printable(" < ".join(map(str, parts)))
