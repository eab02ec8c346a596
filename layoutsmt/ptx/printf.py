"""Formats what a thread passes to `printf`."""

import re
import struct
from collections.abc import Callable

from layoutsmt.ptx.scalars import round_up

# Given an address and a size, the bytes there.
Fetch = Callable[[int, int], bytes]

_MAX_STRING_BYTES = 4096
_MAX_FIELD_CHARS = 4096
_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,4})(?:\.(?P<precision>\*|\d{0,4}))?"
    r"(?P<size>hh|h|ll|l|z|j|t)?(?P<kind>[diouxXcspeEfFgGaA%])"
)


def read_string(fetch: Fetch, address: int) -> str:
    text = b""
    while len(text) < _MAX_STRING_BYTES and (byte := fetch(address + len(text), 1)) != b"\0":
        text += byte
    return text.decode(errors="replace")


def format_call(fetch: Fetch, template: str, address: int) -> tuple[str, int]:
    """The text, and the number of arguments. They lie from `address`, each aligned to its size."""
    count = 0

    def take(code: str) -> int:
        nonlocal address, count
        size_bytes = struct.calcsize(code)
        address, count = round_up(address, size_bytes) + size_bytes, count + 1
        value: int = struct.unpack(code, fetch(address - size_bytes, size_bytes))[0]
        return value

    def field(text: str) -> str:
        return (
            str(max(-_MAX_FIELD_CHARS, min(take("i"), _MAX_FIELD_CHARS))) if text == "*" else text
        )

    def convert(match: re.Match[str]) -> str:
        kind, size = match["kind"], match["size"] or ""
        if kind == "%":
            return "%"
        spec = f"%{match['flags']}{field(match['width'])}"
        if match["precision"] is not None and (digits := field(match["precision"]))[:1] != "-":
            spec += f".{digits}"
        if kind in "eEfFgGaA":
            return float(take("d")).hex() if kind in "aA" else (spec + kind) % take("d")
        if kind in "sp":
            pointer = take("q")
            if kind == "p":
                return hex(pointer)
            return (spec + kind) % (read_string(fetch, pointer) if pointer else "(null)")
        code = "i" if size[:1] in ("", "h") else "q"
        value = take(code if kind in "di" else code.upper())
        return (spec + kind) % (value & 0xFF if kind == "c" else value)

    return _CONVERSION.sub(convert, template), count
