"""Reads the manual's pages, for the tests that run and check them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
FENCED = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)


def blocks(page):
    """Returns the language and the text of each fenced block."""
    return FENCED.findall(page.read_text("utf-8"))


def commands(console):
    """Returns each command of a console block, with the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", console.replace("\\\n", ""), re.M)


def is_shown(output, shown):
    """Compares whole lines. In `shown`, the line `...` stands for any number of them."""
    parts = re.split(r"^\.\.\.\n", shown, flags=re.M)
    return re.fullmatch(r"(?:.*\n)*".join(map(re.escape, parts)), output) is not None
