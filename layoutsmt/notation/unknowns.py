"""The CuTe DSL prints a run-time value as `?`, or as `?{div=8}` for a multiple of 8."""

import re

from layoutsmt.errors import LayoutError

_UNKNOWN = re.compile(r"\?(?:\s*\{\s*(?:i\d+)?\s*,?\s*(?:div\s*=\s*(\d{1,18}))?\s*\})?")


def named_unknowns(text: str, prefix: str) -> tuple[str, dict[str, int]]:
    """The text with `prefix_1`, `prefix_2`, ... for its unknowns, and the divisor of each."""
    divisors: dict[str, int] = {}
    if re.search(r"\blambda\b", text):  # There, a ? is C's conditional.
        return text, divisors
    stem = re.sub(r"\W|^(?=\d)", "_", prefix)

    def named(match: re.Match[str]) -> str:
        name = f"{stem}_{len(divisors) + 1}"
        divisors[name] = int(match[1] or 1)
        if not divisors[name]:
            raise LayoutError("a run-time value cannot be a multiple of 0")
        return name

    return _UNKNOWN.sub(named, text), divisors
