"""The syntax tree of a PTX module. Names are resolved on demand, and opcodes are unchecked."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.tokens import Token
from layoutsmt.ptx.types import DTYPES


@dataclass(frozen=True, slots=True)
class Name:
    """A register, variable or label, or the sink `_`. `!p` is negated.

    A video instruction's `a.h1` has the `selector` "h1".
    """

    text: str
    negated: bool = False
    selector: str = ""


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
    """A vector `{a, b}`, or the `(a, b)` of a call."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """The two results of `d|p`."""

    first: Name
    second: Name


@dataclass(frozen=True, slots=True)
class Address:
    """An address `[base + offset]`, or a tensor map with its coordinates: `[base, {x, y}]`."""

    base: Name | None
    offset_bytes: int
    coordinates: tuple["Operand", ...] = ()


# The flag of `add.cc`, as a register whose name no text can spell.
CARRY = Name("carry flag")

Operand = Name | Number | FloatBits | Group | Pair | Address


@dataclass(frozen=True, slots=True)
class SymbolAddress:
    """The address of a variable or a function, in a variable's initializer."""

    name: str
    offset_bytes: int


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """A declaration in a state space. `count` is None for a scalar, and 0 for `name[]`.

    `initial` lists the bits of its first elements, and the rest are 0. It is None if the
    initializer was not understood.
    """

    name: str
    space: str
    type_name: str
    count: int | None
    align_bytes: int
    initial: tuple[int | SymbolAddress, ...] | None = ()

    @property
    def size_bytes(self) -> int:
        return DTYPES[self.type_name].itemsize * (1 if self.count is None else self.count)


@dataclass(frozen=True, slots=True)
class Register:
    """A register. Inline assembly reuses names, so the scope is part of its identity.

    A vector's type is "v2" or "v4". Statements name only its parts, which are registers too.
    """

    scope: "Scope"
    name: str
    type_name: str


@dataclass(frozen=True, slots=True)
class Label:
    """A label holds the index of the statement that follows it."""

    index: int


@dataclass(frozen=True, slots=True)
class LabelTable:
    """A `.branchtargets` list."""

    labels: tuple[Operand, ...]


@dataclass(frozen=True, slots=True, eq=False)
class PtxFunction:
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


Entity = Register | Variable | Label | LabelTable | PtxFunction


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
    """One instruction: `@predicate opcode operands;`."""

    line: int
    predicate: Name | None
    opcode: Opcode
    operands: tuple[Operand, ...]
    scope: Scope

    @property
    def addresses(self) -> list[Address]:
        return [operand for operand in self.operands if isinstance(operand, Address)]

    @property
    def result_count(self) -> int:
        """How many of its first operands it may write."""
        if not self.operands or isinstance(self.operands[0], Address):
            return 0
        if self.opcode.mnemonic not in ("brx", "tcgen05"):
            return 1
        return 2 if self.opcode.is_a("tcgen05.ld.red") else int(self.opcode.is_a("tcgen05.ld"))

    def find(self, operand: Operand | None) -> Entity | None:
        """Returns what the operand names here, or None if it is not a declared name."""
        return self.scope.find(operand.text) if isinstance(operand, Name) else None

    def entities(self) -> Iterator[Entity]:
        """Yields what its operands name, coordinates included, but not the results of `d|p`."""
        for operand in self.operands:
            if isinstance(operand, Address):
                yield from filter(None, map(self.find, (operand.base, *operand.coordinates)))
            else:
                yield from filter(None, map(self.find, elements(operand)))


@dataclass(frozen=True, slots=True)
class Kernel:
    """An `.entry`. `directives` holds those before its body, such as `.reqntid`.

    Until its calls are inlined, `variables` are only those that its body declares.
    """

    name: str
    line: int
    params: tuple[Variable, ...]
    directives: dict[str, tuple[int, ...]]
    variables: tuple[Variable, ...]
    statements: tuple[Statement, ...]
    module: Scope
    locations: Locations


def elements(operand: Operand) -> tuple[Operand, ...]:
    """Returns a vector's items. Any other operand is its own only element."""
    return operand.items if isinstance(operand, Group) else (operand,)


def names_in(operands: Iterable[Operand | None]) -> Iterator[Name]:
    """Yields the names in the operands: alone, in vectors, in pairs and as bases of addresses."""
    for operand in operands:
        match operand:
            case Name():
                yield operand
            case Group(items):
                yield from names_in(items)
            case Pair(first, second):
                yield from (first, second)
            case Address(base):
                yield from names_in([base])
