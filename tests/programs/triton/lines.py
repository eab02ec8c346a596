"""Finds the places in the library that the tests run."""

from pathlib import Path

LIBRARY = Path(__file__).with_name("library")


def marked(comment, file="kernels.py"):
    """Returns the place of the line that ends with a comment, as a report spells it."""
    lines = (LIBRARY / file).read_text().splitlines()
    (number,) = (at for at, text in enumerate(lines, 1) if text.endswith(f"# {comment}"))
    return f"{file}:{number}"
