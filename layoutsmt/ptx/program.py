"""Decodes a kernel once, so that running it involves no text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from layoutsmt.errors import quote
from layoutsmt.ptx.batches import find_batches
from layoutsmt.ptx.exchanges import at_one_instruction
from layoutsmt.ptx.faults import UnsupportedPtxError
from layoutsmt.ptx.flow import FlowOrder
from layoutsmt.ptx.instruction import (
    Collective,
    Elementwise,
    Exchange,
    Instruction,
    Jump,
    Mergeable,
    Switch,
)
from layoutsmt.ptx.isa import find_decoder
from layoutsmt.ptx.isa.forms import Decoder
from layoutsmt.ptx.machine import Footprint
from layoutsmt.ptx.merges import Run, find_runs
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.symbols import Symbols
from layoutsmt.ptx.syntax import Group, Kernel, Name, Register, Statement
from layoutsmt.ptx.uses import Uses

_MAX_OPCODES_NAMED = 6
_MAX_OPCODE_CHARS = 160


@dataclass(frozen=True, slots=True)
class Program:
    instructions: tuple[Instruction, ...]
    order: FlowOrder
    footprint: Footprint
    runs: tuple[Run, ...]


def decode(kernel: Kernel, symbols: Symbols) -> Program:
    decoders = _decoders(kernel)
    has_wgmma = any(opcode.startswith("wgmma") for opcode in decoders)
    instructions, sites, targets = [], {}, set[int | None]()
    uses, arithmetic = Uses(kernel.statements), {}
    for index, statement in enumerate(kernel.statements):
        operands = Operands(statement, symbols, uses)
        guard = operands.reader(statement.guard, "pred") if statement.guard else None
        action, members = decoders[statement.opcode](operands), None
        exchange = None
        if isinstance(action, Exchange):
            exchange, action = action, at_one_instruction(action)
        if isinstance(action, Collective):
            members, action = action.members, action.execute
        elif isinstance(action, Elementwise):
            arithmetic[index], action = action, action.execute
        elif isinstance(action, Mergeable):
            sites[index], action = action.site, action.execute
        elif isinstance(action, Jump | Switch):
            targets.update(action.targets if isinstance(action, Switch) else (action.target,))
        sources = tuple(map(symbols.slot, _consumed(statement))) if has_wgmma else ()
        instructions.append(Instruction(statement.line, guard, members, action, sources, exchange))
    # Beside a wgmma, each instruction's sources must be checked as it runs.
    for index, batch in find_batches(kernel.statements, {} if has_wgmma else arithmetic).items():
        instructions[index] = replace(instructions[index], batch=batch)
    # A thread that runs off the end exits.
    last_line = instructions[-1].line if instructions else kernel.line
    instructions.append(Instruction(last_line, None, None, Jump(None)))
    runs = tuple(find_runs(kernel.statements, sites, targets)) if sites else ()
    return Program(tuple(instructions), FlowOrder(instructions), symbols.footprint(), runs)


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


def _consumed(statement: Statement) -> Iterator[Register]:
    """The registers whose values it needs at once. A move only gives a value or its parts names."""
    is_move = statement.opcode.startswith("mov.") and all(
        isinstance(operand, Name) for operand in statement.operands[1:]
    )
    for operand in () if is_move else statement.operands[1:]:
        for item in operand.items if isinstance(operand, Group) else (operand,):
            found = statement.scope.find(item.text) if isinstance(item, Name) else None
            if isinstance(found, Register):
                yield found
