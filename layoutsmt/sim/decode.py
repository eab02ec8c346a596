"""Decodes a kernel once into closures, so that running it involves no text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from layoutsmt.ptx.cfg import ControlFlowGraph
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.definitions import Definitions
from layoutsmt.ptx.errors import UnknownOpcodesError
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Entity, Kernel, Name, Register, Statement, elements
from layoutsmt.sim.isa import find_decoder
from layoutsmt.sim.isa.batched import is_batched
from layoutsmt.sim.isa.instruction import (
    EXIT,
    Aligned,
    DecodedInstruction,
    Elementwise,
    Exchange,
    Fused,
)
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import Decoder
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.sim.memcheck.initcheck import InitCheck
from layoutsmt.sim.memcheck.overflow import overflow_checks
from layoutsmt.sim.memcheck.overrun import overrun_checks
from layoutsmt.sim.memcheck.scoreboard import Scoreboard, TmemScoreboard

# One result keeps alive the array of all that were fused with it.
_MAX_FUSED = 64


@dataclass(frozen=True, slots=True)
class DecodedKernel:
    """A kernel's instructions, one per node of `cfg`."""

    instructions: tuple[DecodedInstruction, ...]
    cfg: ControlFlowGraph
    initcheck: InitCheck
    scoreboards: tuple[Scoreboard, ...]
    is_batched: bool


def decode(kernel: Kernel, symbols: Symbols) -> DecodedKernel:
    """Checks every opcode and operand, and gives each register that is used a slot in `symbols`."""
    decoders, dataflow = _decoders(kernel), Dataflow(kernel.statements)
    has_wgmma = any(opcode.mnemonic == "wgmma" for opcode in decoders)
    instructions, arithmetic = [], {}
    operands = [Operands(statement, symbols, dataflow) for statement in kernel.statements]
    for index, op in enumerate(operands):
        statement, line = op.statement, op.line
        predicate = op.reader(statement.predicate, "pred") if statement.predicate else None
        action = decoders[op.opcode](op)
        collective = action if isinstance(action, Aligned | Exchange) else None
        if isinstance(action, Elementwise):
            arithmetic[index] = action
        if isinstance(action, Aligned | Exchange | Elementwise):
            action = action.execute
        sources = tuple(map(symbols.slot, _consumed(statement))) if has_wgmma else ()
        instructions.append(DecodedInstruction(line, predicate, action, collective, sources))
    definitions = Definitions(kernel.statements)
    # Wraps come first, since one may be the cause of an overrun.
    wraps = overflow_checks(definitions, operands)
    for index, check in chain(wraps, overrun_checks(definitions, symbols, operands)):
        instruction = instructions[index]
        instructions[index] = replace(instruction, checks=(*instruction.checks, check))
        arithmetic.pop(index, None)
    # Beside a wgmma, each instruction's sources must be checked as it runs. A jump into the middle
    # of a fused group runs the rest singly.
    for group in _independent_groups(kernel.statements, {} if has_wgmma else arithmetic):
        if len(group) > 1:
            fused = _fused([arithmetic[index] for index in group])
            instructions[group[0]] = replace(instructions[group[0]], fused=fused)
    # A thread that runs off the end exits.
    last_line = instructions[-1].line if instructions else kernel.line
    instructions.append(DecodedInstruction(last_line, None, EXIT))
    cfg = dataflow.cfg
    _ = cfg.loops  # Refuses too deep a nest now, whether or not a warp ever diverges.
    initcheck = InitCheck(cfg, operands, symbols)
    kinds = (kind for kind in (Scoreboard, TmemScoreboard) if kind.matters(decoders))
    scoreboards = tuple(kind(kernel.statements, initcheck.roles) for kind in kinds)
    return DecodedKernel(
        tuple(instructions), cfg, initcheck, scoreboards, all(map(is_batched, kernel.statements))
    )


def _decoders(kernel: Kernel) -> dict[Opcode, Decoder]:
    """Finds the decoder of each opcode in the kernel. Those that have none are refused together."""
    first_lines: dict[Opcode, int] = {}
    for statement in kernel.statements:
        first_lines.setdefault(statement.opcode, statement.line)
    decoders = {opcode: decoder for opcode in first_lines if (decoder := find_decoder(opcode))}
    if refused := {str(x): line for x, line in first_lines.items() if x not in decoders}:
        raise UnknownOpcodesError(refused)
    return decoders


def _consumed(statement: Statement) -> list[Register]:
    """Returns the source registers that must be ready at issue. A `mov` only renames one."""
    sources = statement.operands[1:]
    if statement.opcode.mnemonic == "mov" and all(isinstance(x, Name) for x in sources):
        return []
    found = (statement.find(item) for source in sources for item in elements(source))
    return [entity for entity in found if isinstance(entity, Register)]


def _independent_groups(
    statements: Sequence[Statement], actions: Mapping[int, Elementwise]
) -> Iterator[list[int]]:
    """Yields unpredicated runs of one opcode, in which none names an earlier one's result."""
    group: list[int] = []
    written: set[Entity] = set()
    for index in (index for index in actions if not statements[index].predicate):
        named = list(statements[index].entities())
        follows = group[-1:] == [index - 1] and len(group) < _MAX_FUSED
        is_alike = follows and statements[index - 1].opcode == statements[index].opcode
        if not (is_alike and written.isdisjoint(named)):
            yield group
            group, written = [], set()
        group.append(index)
        written.update(named[:1])
    yield group


def _fused(parts: Sequence[Elementwise]) -> Fused:
    """Joins instructions into one numpy call, since a call on 32 values is nearly all overhead."""
    function, writes = parts[0].function, [part.write for part in parts]
    columns = list(zip(*(part.reads for part in parts), strict=True))

    def execute(warp: Warp, lanes: Lanes) -> None:
        operands = [np.concatenate([read(warp) for read in reads]) for reads in columns]
        for write, row in zip(writes, function(*operands).reshape(len(writes), -1), strict=True):
            write(warp, lanes, row)

    return Fused(len(parts), execute)
