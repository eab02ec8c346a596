"""A PTX module as the parser leaves it: names unresolved, opcodes unchecked."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from layoutsmt.ptx.tokens import Token
from layoutsmt.ptx.types import DTYPES


@dataclass(frozen=True, slots=True)
class Name:
    """A register, variable or label, or the sink `_`. `!p` is negated."""

    text: str
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Number:
    value: int | float


@dataclass(frozen=True, slots=True)
class FloatBits:
    """An exact literal: `0f3F800000` is an f32, and `0d...` an f64."""

    bits: int
    type_name: str


@dataclass(frozen=True, slots=True)
class Group:
    """`{a, b}`, or the `(a, b)` of a call."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """The two results of `d|p`."""

    first: Name
    second: Name


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`, or a tensor map with its coordinates: `[base, {x, y}]`."""

    base: Name | None
    offset_bytes: int
    coordinates: tuple["Operand", ...] = ()


# The flag of `add.cc`, as a register whose name no text can spell.
CARRY = Name("carry flag")

Operand = Name | Number | FloatBits | Group | Pair | Address


@dataclass(frozen=True, slots=True)
class Pointer:
    """An address among a variable's first values."""

    name: str
    offset_bytes: int


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """A declaration in a state space. `count` is None for a scalar, and 0 for `name[]`.

    `initial` lists the bits of its first elements, and the rest are 0. None if not understood.
    """

    name: str
    space: str
    type_name: str
    count: int | None
    align_bytes: int
    initial: tuple[int | Pointer, ...] | None = ()

    @property
    def size_bytes(self) -> int:
        return DTYPES[self.type_name].itemsize * (1 if self.count is None else self.count)


@dataclass(frozen=True, slots=True)
class Register:
    """Inline assembly reuses names, so the scope is part of a register's identity."""

    scope: "Scope"
    name: str
    type_name: str


@dataclass(frozen=True, slots=True)
class Label:
    """The index of the statement that follows it."""

    index: int


@dataclass(frozen=True, slots=True)
class LabelTable:
    """A `.branchtargets` list."""

    labels: tuple[Operand, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A `.func`, which is parsed anew for each call. All calls share its `statics`.

    `address` is what a pointer to it holds.
    """

    name: str
    address: int
    tokens: tuple[Token, ...]
    module: "Scope"
    statics: dict[tuple[int, str], Variable] = field(default_factory=dict)

    @property
    def has_body(self) -> bool:
        return self.tokens[-1].text == "}"


Entity = Register | Variable | Label | LabelTable | Function


@dataclass(slots=True, eq=False)
class Scope:
    """The names of one pair of braces. `%r<8>` is kept as a family: prefix, type and count."""

    parent: "Scope | None" = None
    names: dict[str, Entity] = field(default_factory=dict)
    families: dict[str, tuple[str, int]] = field(default_factory=dict)

    def find(self, name: str) -> Entity | None:
        prefix = name.rstrip("0123456789")
        digits = name[len(prefix) :]
        scope: Scope | None = self
        while scope is not None:
            if name in scope.names:
                return scope.names[name]
            type_name, count = scope.families.get(prefix, ("", 0))
            if 0 < len(digits) < 10 and int(digits) < count:
                return Register(scope, name, type_name)
            scope = scope.parent
        return None


@dataclass(frozen=True, slots=True)
class Statement:
    line: int
    guard: Name | None
    opcode: str
    operands: tuple[Operand, ...]
    scope: Scope

    def entities(self) -> Iterator[Entity]:
        """What its operands name."""
        for operand in self.operands:
            for item in operand.items if isinstance(operand, Group) else (operand,):
                for name in (
                    (item.base, *item.coordinates) if isinstance(item, Address) else (item,)
                ):
                    if isinstance(name, Name) and (found := self.scope.find(name.text)):
                        yield found


@dataclass(frozen=True, slots=True)
class Kernel:
    """An `.entry`. `directives` holds those before its body, such as `.reqntid`.

    Until it is linked, `variables` are only those that its body declares.
    """

    name: str
    line: int
    params: tuple[Variable, ...]
    directives: dict[str, tuple[int, ...]]
    variables: tuple[Variable, ...]
    statements: tuple[Statement, ...]
    module: Scope
