"""Splits vector and `.b128` registers into scalars, so that nothing after the parser meets one.

With `.reg .v2 .f32 v`, the operand `v` is read as `{v.x, v.y}`. A `.b128` is two `.b64` halves.
"""

from dataclasses import replace

from layoutsmt.ptx.syntax import Address, Group, Name, Operand, Register, Scope

_PARTS = "xyzw"
_COLOURS = str.maketrans("rgba", _PARTS)


def part_names(name: str, count: int) -> list[str]:
    """Names the scalars of a register or of a family. A family's number must stay at the end."""
    return [f".{part} of {name}" for part in _PARTS[:count]]


def in_scalars(operand: Operand, scope: Scope) -> Operand:
    match operand:
        case Group(items):
            return Group(tuple(in_scalars(item, scope) for item in items))
        case Address(base, _, coordinates):
            scalar = base and in_scalars(base, scope)
            parts = tuple(in_scalars(item, scope) for item in coordinates)
            base = scalar if isinstance(scalar, Name) else base
            return replace(operand, base=base, coordinates=parts)
        case Name(text):
            name, _, part = text.partition(".")
            if isinstance(found := scope.find(name), Register) and found.type_name[0] == "v":
                names = map(Name, part_names(name, int(found.type_name[1:])))
                by_part = dict(zip(_PARTS, names, strict=False))
                whole = Group(tuple(by_part.values()))
                return by_part.get(part.translate(_COLOURS), operand) if part else whole
    return operand
