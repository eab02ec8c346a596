"""Use-def chains of integers, for the analyses that walk back from a kernel's addresses.

Those visit a small part of a large kernel. So unlike `Dataflow`, this resolves a statement's names
only when it is asked about one of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from layoutsmt.ptx.syntax import (
    Address,
    Name,
    Operand,
    Register,
    Statement,
    Variable,
    names_in,
)

# What holds a value: a register, or a scalar parameter of a call that has been inlined.
Holder = Register | Variable


class Definitions:
    """Knows which statements write each holder. Statements go by their index."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._writers: dict[Holder | None, list[int]] = defaultdict(list)
        self._aliased: set[object] = set()
        for index, x in enumerate(statements):
            if not x.operands:
                continue
            if not isinstance(first := x.operands[0], Address):
                for name in names_in(x.operands[: x.result_count]):
                    self._by_name[name.text].append(index)
                last = x.operands[-1]
                if isinstance(last, Name) and not last.text.startswith("%"):
                    self._aliased.add(x.find(last))
            elif x.opcode.space == "local" and isinstance(found := x.find(first.base), Variable):
                self._writers[found].append(index)

    def writers(self, holder: Holder) -> list[int]:
        if isinstance(holder, Register):
            for index in self._by_name.pop(holder.name, ()):
                found = self.statements[index].scope.find(holder.name)
                if isinstance(found, Register):
                    self._writers[found].append(index)
        return self._writers[holder]

    def copied(self, statement: Statement) -> Operand | None:
        """Returns the source of a `mov`, or of a load or store that passes a call's argument."""
        opcode, operands = statement.opcode, statement.operands
        if len(operands) != 2:
            return None
        if opcode.mnemonic == "mov":
            return operands[1] if isinstance(operands[0], Name) else None
        if opcode.space == "local" and statement.addresses:
            found = self.holder(statement, statement.addresses[0])
            bits = opcode.type_name[1:]
            if isinstance(found, Variable) and found.type_name[1:] == bits and opcode.vector == 1:
                return operands[1]
        return None

    def holder(self, statement: Statement, operand: Operand) -> Holder | None:
        """Returns the register that an operand names, or the parameter that `[name]` is."""
        if not isinstance(operand, Address):
            return found if isinstance(found := statement.find(operand), Register) else None
        found = statement.find(operand.base)
        if isinstance(found, Variable) and found.count is None and found not in self._aliased:
            return found
        return None


def read_before_set(statements: Sequence[Statement]) -> Iterator[tuple[Register, int]]:
    """Yields each register that the text first mentions as a source, with the line of that."""
    seen: set[str] = set()
    for x in statements:
        count = x.result_count or 1
        for name in names_in(x.operands[count:]):
            if name.text not in seen:
                seen.add(name.text)
                if isinstance(found := x.find(name), Register):
                    yield found, x.line
        seen.update(name.text for name in names_in(x.operands[:count]))
