"""Arithmetic on integers wider than a register, through each thread's carry flag.

A subtraction adds the complement, so it sets the flag when it does *not* borrow. The manual says
the opposite, but nvcc's own 128-bit division reads the flag with `addc` after `subc.cc`.
"""

import numpy as np

from layoutsmt.ptx.instruction import Action
from layoutsmt.ptx.isa.forms import Forms
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.scalars import bit_width, storage
from layoutsmt.ptx.syntax import CARRY

FORMS = Forms()

_KINDS = "[su]32|[su]64"


@FORMS.add(f"(add|sub)(c?)()(.cc).({_KINDS})")
@FORMS.add(f"(add|sub)(c)()().({_KINDS})")
@FORMS.add(f"(mad)(c?).(lo|hi)(.cc).({_KINDS})")
@FORMS.add(f"(mad)(c).(lo|hi)().({_KINDS})")
def _with_carry(op: Operands, name: str, takes: str, part: str, gives: str, kind: str) -> Action:
    target, *sources = op.take(4 if name == "mad" else 3)
    write, reads = op.writer(target, kind), [op.reader(source, kind) for source in sources]
    read_carry, write_carry = op.reader(CARRY, "pred"), op.writer(CARRY, "pred")
    bits = bit_width(kind)
    ones = (1 << bits) - 1

    def execute(warp: Warp, lanes: Lanes) -> None:
        # Python's integers, since a sum needs 65 bits and a product 128.
        *factors, last = (read(warp).astype(object) for read in reads)
        first = np.prod(factors, axis=0) >> (bits if part == "hi" else 0)
        carry = read_carry(warp).astype(object) if takes else int(name == "sub")
        total = (first & ones) + ((~last if name == "sub" else last) & ones) + carry
        write(warp, lanes, (total & ones).astype(storage(kind)))
        if gives:
            write_carry(warp, lanes, total >> bits != 0)

    return execute
