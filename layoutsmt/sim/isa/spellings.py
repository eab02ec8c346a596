"""The table of the opcodes that the simulator knows, each with the function that decodes it."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from layoutsmt.ptx.opcode import Opcode
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.operands import Operands

Decoder = Callable[[Operands], Action]
_Builder = TypeVar("_Builder", bound=Callable[..., Action])

INTEGERS = "[su]16|[su]32|[su]64"
BITS = "b16|b32|b64"
OWN_SHARED = "shared|shared::cta"
SHARED = f"{OWN_SHARED}|shared::cluster"

_BUILDERS: dict[str, Callable[..., Action]] = {}


def decodes(spelling: str) -> Callable[[_Builder], _Builder]:
    """Registers a function as the decoder of the opcodes that a spelling matches.

    A spelling is a regular expression whose dots are literal. It must match the whole of
    `Opcode.canonical`, so it has the manual's order, and no unknown modifier is passed over. The
    function gets the operands, then each group ("" if absent). It asks `op.opcode` for the rest.
    """

    def register(builder: _Builder) -> _Builder:
        _BUILDERS[spelling] = builder
        return builder

    return register


def no_operands(spelling: str, action: Action) -> None:
    """Registers opcodes that take no operands, and so always decode to the same action."""

    @decodes(spelling)
    def decode(op: Operands) -> Action:
        op.take(0)
        return action


def listed_decoder(opcode: Opcode) -> Decoder | None:
    for spelling, builder in _BUILDERS.items():
        if match := _pattern(spelling).fullmatch(opcode.canonical):
            return lambda operands: builder(operands, *match.groups(""))
    return None


@cache
def _pattern(spelling: str) -> re.Pattern[str]:
    """Compiles a spelling when it is first needed, since all of them would slow every import."""
    return re.compile(spelling.replace(".", r"\."))
