"""Colours that stay apart for colour-blind readers, and are light enough for dark text."""

from functools import cache

# From Paul Tol's "light" scheme, ordered so that neighbours differ in lightness as well as hue.
_HUES = ("77aadd", "eedd88", "ee8866", "99ddff", "bbcc33", "ffaabb", "44bb99", "dddddd")
_PALEST = 0.5

HUES = len(_HUES)
INK = "#1b1f24"
FAINT_INK = "#57606a"
ALARM = "#a3001b"
PAPER = "#ffffff"


@cache
def colour(number: int, period: int) -> str:
    """One of `period` colours. Of 32 banks, the four of a 16-byte vector are tints of one hue."""
    tints = max(period // HUES, 1)
    hue, tint = divmod(number % period, tints)
    white = _PALEST * tint / tints
    return "#" + bytes(round(x + (255 - x) * white) for x in bytes.fromhex(_HUES[hue])).hex()


@cache
def terminal_colour(rgb: str) -> int:
    """The nearest in xterm's cube, which more terminals have than 24-bit colour."""
    levels = (0, 95, 135, 175, 215, 255)
    r, g, b = (min(range(6), key=lambda i: abs(levels[i] - x)) for x in bytes.fromhex(rgb[1:]))
    return 16 + 36 * r + 6 * g + b
