"""An instruction's opcode, parsed once. Analyses ask it questions and never take its text apart.

>>> opcode = parse_opcode("ld.volatile.shared::cta.v4.f32")
>>> opcode.mnemonic, opcode.space, opcode.vector, opcode.types
('ld', 'shared', 4, ('f32',))
>>> opcode.is_access, opcode.has("volatile"), opcode.pick("relaxed", "acquire")
(True, True, '')

ptxas takes the modifiers after an instruction's name in any order. `canonical` has the manual's:

>>> parse_opcode("ld.b32.global.gpu.acquire").canonical
'ld.acquire.gpu.global.b32'
"""

import re
from collections.abc import Container
from functools import cache, lru_cache

_SPACES = {
    **{space: space for space in ("global", "shared", "shared::cluster", "local", "const")},
    "shared::cta": "shared",
    **dict.fromkeys(("param", "param::func", "param::entry"), "param"),
}
_TYPE = re.compile(r"pred|(?:[bsuf]\d+|bf16|tf32|u?e\dm\d)(?:x\d)?")
_VECTORS = {"v2": 2, "v4": 4, "v8": 8, "x2": 2, "x4": 4}
_ACCESSES = ("ld", "st", "ldmatrix", "stmatrix", "atom", "red", "wmma.load", "wmma.store")

_SPACE = "|".join(_SPACES)
_ORDERING = "weak|volatile|relaxed|acquire|release|acq_rel|sc"
_SCOPE = "cta|cluster|gpu|sys"
_OPERATION = "add|min|max|inc|dec|and|or|xor|exch|cas"
_COMPLETION = "mbarrier::complete_tx::bytes|bulk_group"
_ROUNDING = "r[nzmp]i?|rna|rs|approx"
_TYPES, _SHAPE = _TYPE.pattern, r"m\d+n\d+(?:k\d+)?"
_COPY = rf"tile\S*|im2col\S* {_COMPLETION} multicast::cluster cta_group::\d L2::cache_hint L2::\d+B"
# The places of the modifiers in the PTX ISA's syntax, by how the opcode begins. Words that have no
# place here come first, like the `async.bulk` of `cp.async.bulk`. Words that share a place stay in
# the order written, since it tells a destination from a source, or A from B.
_ORDERS = {
    r"cp\.reduce\.async\.bulk\.tensor": f"{_SPACE} {_OPERATION} {_COPY}",
    "cp": f"L2 {_SPACE} {_COPY} {_OPERATION} noftz {_TYPES}",
    "tensormap": f"tile [a-z]+_[a-z]+|rank|elemtype {_SPACE} tensormap::generic "
    f"{_ORDERING} {_SCOPE} sync aligned b1024 {_TYPES}",
    "bar|barrier|setmaxnreg": f"sync {_ORDERING} aligned {_TYPES}",
    "wmma": f"and|xor popc sync aligned row|col {_SHAPE} {_SPACE} {_ROUNDING} {_TYPES} satfinite",
    "mma|wgmma|(?:ld|st|mov)matrix": rf"sync aligned {_SHAPE} row|col x\d trans {_SPACE} "
    rf"kind::\w+ block_scale scale_vec::\w+ {_ROUNDING} satfinite b8x16 b\dx16_p\d+ {_TYPES} "
    "and|xor popc",
    "clusterlaunchcontrol": rf"{_SPACE} {_COMPLETION} multicast\S+ v4 {_TYPES}",
    "tcgen05": r"cta_group::\d sync aligned \d+x\d+b(?:x2)? x\d+ (?:un)?pack::16b warpx\S+ b8x16 "
    r"b\dx16_p\d+ kind::\w+ block_scale scale_vec::\w+|block\d+ ashift collector\S+ mbarrier\S+ "
    f"{_SPACE} multicast::cluster down min|max abs NaN {_TYPES}",
    "shfl|vote": f"sync up|down|bfly|idx|all|any|uni|ballot {_TYPES}",
    "prmt": f"{_TYPES} [fb]4e|rc8|rc16|ec[lr]",
    r"v\w+": f"{_TYPES} eq|ne|[lg][te] sat clamp|wrap {_OPERATION}",
    r"\w+": rf"sync aligned mmio {_ORDERING} sync_restrict\S+ {_SCOPE} {_SPACE} {_COMPLETION} "
    rf"{_OPERATION} noftz c[agsv]|lu|w[bt] nc L1\S* L2|L2::evict_\w+|tensormap L2::cache_hint "
    rf"L2::\d+B {_ROUNDING} ftz NaN xorsign abs oob sat|satfinite relu cc v\d {_TYPES}",
}
# ptxas lets these be repeated, to no effect.
_REPEATABLE = ("sync", "approx", "sat", "satfinite", "relu", "NaN", "cc", "shiftamt")


@cache
def _places(order: str) -> re.Pattern[str]:
    return re.compile("|".join(f"({place})" for place in order.split()))


def _in_order(text: str) -> tuple[str, ...]:
    order = next((x for name, x in _ORDERS.items() if re.match(rf"(?:{name})\b", text)), "")
    places, words = _places(order), text.split(".")[1:]
    words = [*(x for x in words if x not in _REPEATABLE), *(x for x in _REPEATABLE if x in words)]

    def place(word: str) -> int:
        found = places.fullmatch(word)
        return found.lastindex or 0 if found else 0

    return tuple(sorted(words, key=place))


class Opcode(str):
    """An opcode's text, with its mnemonic and modifiers. The simulator decides which it knows.

    The text is as written, for messages. `modifiers` are the words after the mnemonic, in the order
    that `canonical` has them. `space` is the first state space among them, or "" for a generic
    address. `type_name` is the last of `types`, which is that of the source operands, or "".
    `vector` counts registers: 4 for `.v4` or `.x4`, and for the `.x2` of `ldmatrix.m16n16`.
    """

    def __init__(self, text: str) -> None:
        self.mnemonic = text.partition(".")[0]
        self.modifiers = modifiers = _in_order(text)
        self.canonical = ".".join((self.mnemonic, *modifiers))
        self.space = next(filter(None, map(_SPACES.get, modifiers)), "")
        self.types = tuple(filter(_TYPE.fullmatch, modifiers))
        self.type_name = self.types[-1] if self.types else ""
        self.vector = next(filter(None, map(_VECTORS.get, modifiers)), 1)
        self.vector *= 2 if "m16n16" in modifiers else 1

    @property
    def is_access(self) -> bool:
        """Whether it moves data between registers and the memory at its address operand."""
        return self.is_a(*_ACCESSES)

    @property
    def is_shared(self) -> bool:
        return self.space in ("shared", "shared::cluster")

    def is_a(self, *names: str) -> bool:
        """Whether it begins with the whole words of one of the names, such as "cp.async.bulk"."""
        return any(f"{self.canonical}.".startswith(f"{name}.") for name in names)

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
