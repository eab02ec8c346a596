"""Shows inline stacks briefly: as the name of a table's row, and beneath a finding.

>>> cute = [Location("include/cute/copy.hpp", line) for line in (70, 120, 160)]
>>> describe((*cute, Location("src/gemm.cu", 12)))
'copy.hpp:70 < (2 in cute) < gemm.cu:12'
"""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from layoutsmt.ptx.debug_info import Location, Stack, own_frames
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

    def names(self, quoted: Container[Location] = ()) -> list[str]:
        """Names each call site by its first and last frames, and those that tell it from others.

        Its outermost frame among the `quoted` is kept too, since a row shows that line's text.
        """
        branches = list(map(self.branch, self._stacks))
        alike = defaultdict(set)
        for branch in branches:
            alike[branch[:1], branch[-1:]].add(branch)
        names = []
        for branch in branches:
            kept = {*branch[:1], *branch[-1:], *[x for x in branch if x in quoted][-1:]}
            for other in alike[branch[:1], branch[-1:]]:
                pairs = zip(branch[::-1], other[::-1], strict=False)
                kept.update([x for x, y in pairs if x != y][:1])
            names.append(_joined(_abridged(branch, kept)))
        return names


def _abridged(branch: Stack, kept: Container[Location]) -> Iterator[object]:
    """Yields "..." for each run of frames that are left out, and a file's name once in a row."""
    path = None
    for is_kept, frames in groupby(branch, kept.__contains__):
        for frame in frames if is_kept else ():
            yield frame.line if frame.path == path else frame
            path = frame.path
        yield from ["..."] * (not is_kept)


def relative(path: str) -> str | None:
    """Returns a path from the working folder, as CI needs it, or None if it lies elsewhere."""
    found = Path(os.path.realpath(path.replace("\0", "")))
    return found.relative_to(Path.cwd()).as_posix() if found.is_relative_to(Path.cwd()) else None


def _joined(parts: Iterable[object]) -> str:
    return printable(" < ".join(map(str, parts)))
