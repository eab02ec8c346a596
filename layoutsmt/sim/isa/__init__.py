"""The instruction set, one module per family. What no family lists is refused."""

from layoutsmt.sim.isa import async_copy as copies
from layoutsmt.sim.isa import (
    atomics,
    bitwise,
    calls,
    cluster,
    compare,
    control,
    convert,
    doubles,
    floating,
    halves,
    hints,
    integer,
    mbarrier,
    mma,
    move,
    warp_level,
    wgmma,
    wmma,
)
from layoutsmt.sim.isa import load_store as access
from layoutsmt.sim.isa.forms import Decoder

_FAMILIES = (
    access.FORMS,
    atomics.FORMS,
    bitwise.FORMS,
    calls.FORMS,
    cluster.FORMS,
    compare.FORMS,
    control.FORMS,
    convert.FORMS,
    copies.FORMS,
    doubles.FORMS,
    floating.FORMS,
    halves.FORMS,
    hints.FORMS,
    integer.FORMS,
    mbarrier.FORMS,
    mma.FORMS,
    move.FORMS,
    warp_level.FORMS,
    wgmma.FORMS,
    wmma.FORMS,
)


def find_decoder(opcode: str) -> Decoder | None:
    decoder = _listed(opcode) or _listed(hints.without_hints(opcode))
    if decoder and hints.POLICY in opcode:
        return lambda operands: decoder(operands.without_last())
    return decoder


def _listed(opcode: str) -> Decoder | None:
    return next(filter(None, (forms.find(opcode) for forms in _FAMILIES)), None)
