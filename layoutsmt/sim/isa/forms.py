"""How a family lists its spellings, and the pieces that several families share."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.instruction import Action, Collective, Execute, Wait
from layoutsmt.sim.machine.lanes import ALL_LANES, Lanes
from layoutsmt.sim.machine.warp import Warp
from layoutsmt.sim.operands import Operands

Decoder = Callable[[Operands], Action]
_Builder = TypeVar("_Builder", bound=Callable[..., Action])

INTEGERS = "[su]16|[su]32|[su]64"
BITS = "b16|b32|b64"
OWN_SHARED = "shared|shared::cta"
SHARED = f"{OWN_SHARED}|shared::cluster"


class Forms:
    """A table from spellings to builders.

    A spelling is a regular expression whose dots are literal. It must match the whole opcode, so
    no modifier goes unread. The builder gets the operands, then each group ("" if absent).
    """

    def __init__(self) -> None:
        self._forms: list[tuple[str, Callable[..., Action]]] = []

    def add(self, spelling: str) -> Callable[[_Builder], _Builder]:
        def register(builder: _Builder) -> _Builder:
            self._forms.append((spelling, builder))
            return builder

        return register

    def find(self, opcode: str) -> Decoder | None:
        for spelling, builder in self._forms:
            if match := _pattern(spelling).fullmatch(opcode):
                return _with_modifiers(builder, match.groups(""))
        return None


@cache
def _pattern(spelling: str) -> re.Pattern[str]:
    """Compiled when first needed, since all of them together would slow every import."""
    return re.compile(spelling.replace(".", r"\."))


def _with_modifiers(builder: Callable[..., Action], modifiers: tuple[str, ...]) -> Decoder:
    return lambda operands: builder(operands, *modifiers)


def no_effect(warp: Warp, lanes: Lanes) -> None:
    """For hints, and for fences that order nothing in shared memory."""


def live_warp(execute: Execute) -> Collective:
    """An `.aligned` instruction that all lanes must run together, unless they have exited."""

    def checked(warp: Warp, lanes: Lanes) -> Wait | None:
        if lanes.bits != warp.live_bits:
            message = f"this instruction needs the whole warp, but only {lanes.bits:#010x} run it"
            raise FatalFaultError("divergence", message)
        return execute(warp, lanes)

    return Collective(lambda warp, lanes: ALL_LANES.bits, checked)


def matrix_transfer(execute: Execute) -> Collective:
    """A load or store by the warp as one. No lane owns a byte, so it is in order with them all."""

    def ordered(warp: Warp, lanes: Lanes) -> None:
        warp.clock.synchronise(lanes.bits)
        execute(warp, lanes)
        warp.clock.synchronise(lanes.bits)

    return whole_warp(ordered)


def whole_warp(execute: Execute) -> Collective:
    """An `.aligned` matrix instruction, which is undefined unless all 32 lanes run it together."""

    def checked(warp: Warp, lanes: Lanes) -> Wait | None:
        if lanes.bits != ALL_LANES.bits:
            message = f"this instruction needs all 32 lanes, but only {lanes.bits:#010x} run it"
            raise FatalFaultError("divergence", message)
        warp.clock.meet(lanes)
        return execute(warp, lanes)

    return Collective(lambda warp, lanes: ALL_LANES.bits, checked)
