"""Decodes a kernel once, so that running it involves no text."""

from dataclasses import dataclass

from layoutsmt.errors import quote
from layoutsmt.ptx.faults import UnsupportedPtxError
from layoutsmt.ptx.flow import FlowOrder
from layoutsmt.ptx.instruction import Collective, Instruction, Jump
from layoutsmt.ptx.isa import find_decoder
from layoutsmt.ptx.isa.forms import Decoder
from layoutsmt.ptx.machine import Footprint
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.symbols import Symbols
from layoutsmt.ptx.syntax import Kernel, Statement

_MAX_OPCODES_NAMED = 6
_MAX_OPCODE_CHARS = 160


@dataclass(frozen=True, slots=True)
class Program:
    instructions: tuple[Instruction, ...]
    order: FlowOrder
    footprint: Footprint


def decode(kernel: Kernel, symbols: Symbols) -> Program:
    decoders = _decoders(kernel)
    instructions = [
        _instruction(statement, decoders[statement.opcode], symbols)
        for statement in kernel.statements
    ]
    # A thread that runs off the end exits.
    last_line = instructions[-1].line if instructions else kernel.line
    instructions.append(Instruction(last_line, None, None, Jump(None)))
    return Program(tuple(instructions), FlowOrder(instructions), symbols.footprint())


def _decoders(kernel: Kernel) -> dict[str, Decoder]:
    """The decoder of each spelling in the kernel. Those that have none are refused together."""
    decoders: dict[str, Decoder] = {}
    refused: dict[str, int] = {}
    for statement in kernel.statements:
        opcode = statement.opcode
        if opcode not in decoders and opcode not in refused:
            if decoder := find_decoder(opcode):
                decoders[opcode] = decoder
            else:
                refused[opcode] = statement.line
    if refused:
        # Real spellings are longer than `quote` allows, and the unknown part may be at the end.
        named = [
            f"{repr(opcode) if len(opcode) <= _MAX_OPCODE_CHARS else quote(opcode)} (line {line})"
            for opcode, line in list(refused.items())[:_MAX_OPCODES_NAMED]
        ]
        rest = f" and {len(refused) - len(named)} more" if len(refused) > len(named) else ""
        raise UnsupportedPtxError(f"unsupported PTX instruction {', '.join(named)}{rest}")
    return decoders


def _instruction(statement: Statement, decoder: Decoder, symbols: Symbols) -> Instruction:
    operands = Operands(statement, symbols)
    guard = operands.reader(statement.guard, "pred") if statement.guard else None
    action = decoder(operands)
    if isinstance(action, Collective):
        return Instruction(statement.line, guard, action.members, action.execute)
    return Instruction(statement.line, guard, None, action)
