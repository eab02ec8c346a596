"""Runs one instruction straight on arrays, of any length and strides."""

import numpy as np

from layoutsmt.ptx.parser import parse
from layoutsmt.ptx.syntax import CARRY, Number
from layoutsmt.ptx.types import DTYPES, storage
from layoutsmt.sim.isa import find_decoder
from layoutsmt.sim.isa.operands import SINK, Operands


class _Operands(Operands):
    """Operands whose warp is a dictionary of arrays by name. It notes each source's type."""

    def __init__(self, statement):
        self.statement, self.opcode, self.line = statement, statement.opcode, statement.line
        self.source_types = {}

    def without_last(self):
        self.take = lambda *counts: self.statement.operands[:-1]
        return self

    def reader(self, operand, type_name, **options):
        dtype = DTYPES[type_name]
        if isinstance(operand, Number):
            literal = np.broadcast_to(np.array(operand.value).astype(dtype), 1 << 16)
            return lambda registers: literal[: len(registers["a"])]
        self.source_types[operand.text] = type_name
        return lambda registers: registers[operand.text].view(dtype)

    def writer(self, operand, type_name, **options):
        def write(registers, lanes, values):
            if operand != SINK:
                name = "carry out" if operand == CARRY else operand.text
                registers[name] = values.view(storage(type_name))

        return write


class Instruction:
    """A statement such as `add.s32 d, a, 1`, which has a source `a`."""

    def __init__(self, text):
        (statement,) = parse(f".entry k() {{ {text}; }}")["k"].statements
        operands = _Operands(statement)
        action = find_decoder(statement.opcode)(operands)
        self.execute = getattr(action, "execute", action)
        self.source_types = operands.source_types

    def __call__(self, **sources):
        """Returns the bits of each result, by name."""
        registers = dict(sources)
        with np.errstate(all="ignore"):
            self.execute(registers, None)
        return {name: values for name, values in registers.items() if name not in sources}
