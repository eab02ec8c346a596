"""The instruction set, one module per family. What no family lists is refused."""

from layoutsmt.ptx.isa import (
    access,
    bitwise,
    cluster,
    compare,
    control,
    convert,
    copies,
    floating,
    integer,
    mbarrier,
    mma,
    move,
    warp_level,
    wgmma,
)
from layoutsmt.ptx.isa.forms import Decoder

_FAMILIES = (
    access.FORMS,
    bitwise.FORMS,
    cluster.FORMS,
    compare.FORMS,
    control.FORMS,
    convert.FORMS,
    copies.FORMS,
    floating.FORMS,
    integer.FORMS,
    mbarrier.FORMS,
    mma.FORMS,
    move.FORMS,
    warp_level.FORMS,
    wgmma.FORMS,
)


def find_decoder(opcode: str) -> Decoder | None:
    return next(filter(None, (forms.find(opcode) for forms in _FAMILIES)), None)
