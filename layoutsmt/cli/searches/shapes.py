"""Reads the lists of integers that `--shape` and `--axes` take."""

import re

from layoutsmt.errors import LayoutError, quote


def read_integers(option: str, text: str, example: str) -> list[int]:
    """Takes `4096,1024`, `4096x1024`, `(4096, 1024)` and `[4096,]` alike."""
    items = re.split(r"\s*[,x]\s*|\s+", text.strip("()[] ").removesuffix(","))
    if not all(re.fullmatch(r"-?[0-9]{1,20}", x) for x in items):
        raise LayoutError(f"{option} is {quote(text)}; give integers, such as {example}")
    if any(re.fullmatch(r"0[0-9]{2}", x) for x in items):
        raise LayoutError(f"{option} is {quote(text)}; commas separate, so write 1024 for 1,024")
    return [int(x) for x in items]
