"""Finds the source line that a line of PTX was compiled from."""

import re
from pathlib import PurePath

# The next kernel's lines owe nothing to the last `.loc` of the kernel before it.
_MARK = re.compile(r"\.entry\b|^\s*\.loc\s+(\d{1,9})\s+(\d{1,9})", re.MULTILINE)


def source_location(ptx: str, line: int) -> str | None:
    """Such as "kernel.cu:12", or None if the compiler left no line information there."""
    marks = _MARK.findall("\n".join(ptx.split("\n")[:line]))
    file_number, source_line = marks[-1] if marks else ("", "")
    # Line 0 marks code that the compiler made up.
    if not int(source_line or 0):
        return None
    file = re.search(rf'\.file\s+{file_number}\s+"([^"]*)"', ptx)
    return f"{PurePath(file[1]).name}:{source_line}" if file else None
