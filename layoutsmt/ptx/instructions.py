"""Parses an instruction's opcode and operands."""

import re
from dataclasses import replace

from layoutsmt.ptx.constants import read_constant
from layoutsmt.ptx.errors import PtxError, unsupported
from layoutsmt.ptx.opcode import Opcode, parse_opcode
from layoutsmt.ptx.syntax import Address, FloatBits, Group, Name, Number, Operand, Pair
from layoutsmt.ptx.tokens import Tokens
from layoutsmt.text import quote

_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_SELECTED = re.compile(r"(.*)\.([bh]\d{1,4})")


def read_instruction(tokens: Tokens, word: str) -> tuple[Opcode, tuple[Operand, ...]]:
    while tokens.next.kind == "directive":
        word += tokens.take().text
    opcode = parse_opcode(word)
    operands = read_operands(tokens, ";", has_lists=opcode.mnemonic == "call")
    # The names of video instructions begin with v, and only their operands have selectors.
    return opcode, tuple(map(_with_selector, operands)) if word[0] == "v" else operands


def _with_selector(operand: Operand) -> Operand:
    if isinstance(operand, Name) and (found := _SELECTED.fullmatch(operand.text)):
        return replace(operand, text=found[1], selector=found[2])
    return operand


def read_operands(tokens: Tokens, closer: str, *, has_lists: bool = False) -> tuple[Operand, ...]:
    operands: list[Operand] = []
    while not tokens.accept(closer):
        if operands and not tokens.accept(","):
            raise tokens.expected(f"',' or {quote(closer)}")
        # Only a statement's own operands can be lists, which also bounds the recursion.
        operands.append(_operand(tokens, has_lists) if closer == ";" else read_scalar(tokens))
    return tuple(operands)


def _operand(tokens: Tokens, has_lists: bool) -> Operand:
    if tokens.accept("{"):
        return Group(read_operands(tokens, "}"))
    if has_lists and tokens.accept("("):
        return Group(read_operands(tokens, ")"))
    if tokens.accept("["):
        return _address(tokens)
    scalar = read_scalar(tokens)
    if isinstance(scalar, Name) and tokens.accept("|"):
        return Pair(scalar, read_name(tokens))
    if isinstance(scalar, Name) and tokens.next.text in ("+", "["):
        raise unsupported(tokens.next.line, f"an offset from {quote(scalar.text)} outside [ ]")
    return scalar


def read_scalar(tokens: Tokens) -> Name | Number | FloatBits:
    negated = tokens.accept("!")
    if tokens.next.kind == "name" and tokens.next.text != "WARP_SZ":
        return Name(tokens.take().text, negated)
    if not negated and _FLOAT_BITS.fullmatch(tokens.next.text):
        text = tokens.take().text
        return FloatBits(int(text[2:], 16), "f32" if text[1] in "fF" else "f64")
    return Number(read_constant(tokens, "!" * negated))


def read_name(tokens: Tokens) -> Name:
    negated = tokens.accept("!")
    return Name(tokens.name(), negated)


def _address(tokens: Tokens) -> Address:
    base = Name(tokens.name()) if tokens.next.kind == "name" else None
    offset_bytes = read_constant(tokens) if base is None or tokens.next.text in ("+", "-") else 0
    if isinstance(offset_bytes, float):
        raise PtxError("an address needs a whole number of bytes", tokens.next.line)
    coordinates: tuple[Operand, ...] = ()
    if tokens.accept(","):
        tokens.expect("{")
        coordinates = read_operands(tokens, "}")
    tokens.expect("]")
    return Address(base, offset_bytes, coordinates)
