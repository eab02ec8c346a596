"""An instruction's opcode, parsed once. Analyses ask it questions and never take its text apart.

>>> opcode = parse_opcode("ld.volatile.shared::cta.v4.f32")
>>> opcode.mnemonic, opcode.space, opcode.vector, opcode.types
('ld', 'shared', 4, ('f32',))
>>> opcode.is_access, opcode.has("volatile"), opcode.pick("relaxed", "acquire")
(True, True, '')
"""

import re
from collections.abc import Container
from functools import lru_cache

_SPACES = {
    **{space: space for space in ("global", "shared", "shared::cluster", "local", "const")},
    "shared::cta": "shared",
    **dict.fromkeys(("param", "param::func", "param::entry"), "param"),
}
_TYPE = re.compile(r"pred|(?:[bsuf]\d+|bf16|tf32|e\dm\d)(?:x\d)?")
_VECTORS = {"v2": 2, "v4": 4, "v8": 8, "x2": 2, "x4": 4}
_ACCESSES = ("ld", "st", "ldmatrix", "stmatrix", "atom", "red", "wmma.load", "wmma.store")


class Opcode(str):
    """An opcode's text, with its mnemonic and modifiers. The simulator decides which it knows.

    `modifiers` are all the words after the mnemonic, in the order written. `space` is the first
    state space among them, or "" for a generic address. `type_name` is the last of `types`, which
    is that of the source operands, or "". `vector` is 4 for `.v4` or `.x4`.
    """

    def __init__(self, text: str) -> None:
        self.mnemonic, *modifiers = text.split(".")
        self.modifiers = tuple(modifiers)
        self.space = next(filter(None, map(_SPACES.get, modifiers)), "")
        self.types = tuple(filter(_TYPE.fullmatch, modifiers))
        self.type_name = self.types[-1] if self.types else ""
        self.vector = next(filter(None, map(_VECTORS.get, modifiers)), 1)

    @property
    def is_access(self) -> bool:
        """Whether it moves data between registers and the memory at its address operand."""
        return self.is_a(*_ACCESSES)

    @property
    def is_shared(self) -> bool:
        return self.space in ("shared", "shared::cluster")

    def is_a(self, *names: str) -> bool:
        """Whether it begins with the whole words of one of the names, such as "cp.async.bulk"."""
        return any(self == name or self.startswith(f"{name}.") for name in names)

    def has(self, *modifiers: str) -> bool:
        """Whether it has any of these modifiers, in any position."""
        return bool(self.pick(*modifiers))

    def pick(self, *choices: str) -> str:
        """Returns its first modifier that is one of the choices, or "" if none is."""
        return next((word for word in self.modifiers if word in choices), "")

    def without(self, dropped: Container[str]) -> "Opcode":
        kept = (word for word in self.modifiers if word not in dropped)
        return parse_opcode(".".join((self.mnemonic, *kept)))

    def in_space(self, space: str) -> "Opcode":
        words = (space if word in _SPACES else word for word in self.modifiers)
        return parse_opcode(".".join((self.mnemonic, *words)))


parse_opcode = lru_cache(maxsize=4096)(Opcode)
