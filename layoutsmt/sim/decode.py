"""Decodes a kernel once, so that running it involves no text.

Joins neighbouring arithmetic, since a numpy call on 32 values is nearly all overhead.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layoutsmt.ptx.dataflow import Uses
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.syntax import Entity, Group, Kernel, Name, Register, Statement
from layoutsmt.sim.instruction import (
    Batch,
    Collective,
    Elementwise,
    Exchange,
    Instruction,
    Jump,
    Mergeable,
    Switch,
    at_one_instruction,
)
from layoutsmt.sim.isa import find_decoder
from layoutsmt.sim.isa.forms import Decoder
from layoutsmt.sim.machine.lanes import Lanes
from layoutsmt.sim.machine.warp import Footprint, Warp
from layoutsmt.sim.operands import Operands
from layoutsmt.sim.profile.vectorize import Run, find_runs
from layoutsmt.sim.reconverge import FlowOrder
from layoutsmt.sim.symbols import Symbols
from layoutsmt.text import quote

# A result keeps the array of its whole batch alive.
_MAX_BATCH = 64


def find_batches(
    statements: Sequence[Statement], actions: Mapping[int, Elementwise]
) -> dict[int, Batch]:
    """By the index of the first statement. A jump to a later one runs the rest singly."""
    return {
        group[0]: _batch([actions[index] for index in group])
        for group in _independent_groups(statements, actions)
        if len(group) > 1
    }


def _independent_groups(
    statements: Sequence[Statement], actions: Mapping[int, Elementwise]
) -> Iterator[list[int]]:
    """Unguarded statements in a row, of one opcode, of which none names an earlier one's result."""
    group: list[int] = []
    written: set[Entity] = set()
    for index in (index for index in actions if not statements[index].guard):
        named = list(statements[index].entities())
        follows = group[-1:] == [index - 1] and len(group) < _MAX_BATCH
        is_alike = follows and statements[index - 1].opcode == statements[index].opcode
        if not (is_alike and written.isdisjoint(named)):
            yield group
            group, written = [], set()
        group.append(index)
        written.update(named[:1])
    yield group


def _batch(parts: Sequence[Elementwise]) -> Batch:
    function, writes = parts[0].function, [part.write for part in parts]
    columns = list(zip(*(part.reads for part in parts), strict=True))

    def execute(warp: Warp, lanes: Lanes) -> None:
        operands = [np.concatenate([read(warp) for read in reads]) for reads in columns]
        for write, row in zip(writes, function(*operands).reshape(len(writes), -1), strict=True):
            write(warp, lanes, row)

    return Batch(len(parts), execute)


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
