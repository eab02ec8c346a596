"""The instruction set, one module per family. What no family lists is refused."""

from layoutsmt.ptx.isa import (
    access,
    atomics,
    bitwise,
    calls,
    carry,
    cluster,
    compare,
    constants,
    control,
    convert,
    copies,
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
from layoutsmt.ptx.isa.forms import Decoder

_FAMILIES = (
    access.FORMS,
    atomics.FORMS,
    bitwise.FORMS,
    calls.FORMS,
    carry.FORMS,
    cluster.FORMS,
    compare.FORMS,
    constants.FORMS,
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
