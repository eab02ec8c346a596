"""The instruction set. Each module registers its opcodes, and what none lists is refused."""

from layoutsmt.ptx.opcode import Opcode
from layoutsmt.sim.isa import (  # noqa: F401
    async_copy,
    atomics,
    bitwise,
    bulk_copy,
    compare,
    control,
    convert,
    convert_narrow,
    floats,
    hints,
    integer,
    launch_control,
    load_store,
    mbarrier,
    mma,
    move,
    sync,
    tcgen05,
    tensor_map,
    video,
    warp_level,
    wgmma,
    wmma,
)
from layoutsmt.sim.isa.spellings import Decoder, listed_decoder


def find_decoder(opcode: Opcode) -> Decoder | None:
    decoder = listed_decoder(opcode) or listed_decoder(hints.without_hints(opcode))
    if decoder and opcode.has(hints.POLICY):
        return lambda operands: decoder(operands.without_last())
    return decoder
