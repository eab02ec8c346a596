"""Parses PTX text. It knows the grammar, and nothing about any one instruction.

>>> (statement,) = parse(".entry k() { @!p st.shared.b32 [tile+4], 7; }")["k"].statements
>>> statement.opcode.space, statement.predicate.negated, statement.addresses[0].offset_bytes
('shared', True, 4)
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.files import MAX_TEXT_CHARS
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.errors import PtxError, unsupported
from layoutsmt.ptx.instructions import read_instruction, read_name, read_operands, read_scalar
from layoutsmt.ptx.opcode import parse_opcode
from layoutsmt.ptx.syntax import (
    CARRY,
    Entity,
    FloatBits,
    Kernel,
    Label,
    LabelTable,
    Number,
    PtxFunction,
    Register,
    Scope,
    Statement,
    SymbolAddress,
    Variable,
)
from layoutsmt.ptx.tokens import Token, Tokens
from layoutsmt.ptx.types import DTYPES, storage
from layoutsmt.ptx.vectors import in_scalars, part_names
from layoutsmt.text import quote

_LINKAGE = {".visible", ".extern", ".weak", ".common"}
_SPACES = {".shared", ".local", ".param", ".const", ".global"}
# Our own limits, far above what compilers emit.
_MAX_BRACE_DEPTH = 256
_MAX_ELEMENTS = 1 << 40
# Functions lie between the null pointer and the first array. C++ needs their addresses to be even.
_CODE_BASE = 1 << 31
_CODE_SPACING_BYTES = 16


class _Attributes(NamedTuple):
    """What a declaration says of each element. A vector has several `parts` of the type."""

    type_name: str
    align_bytes: int
    parts: int


def parse(text: str, only: str | None = None) -> dict[str, Kernel]:
    """Returns the kernels of a module, by name. With `only`, the others' bodies are left unread."""
    return parse_module(text, only)[1]


def parse_module(text: str, only: str | None = None) -> tuple[Scope, dict[str, Kernel]]:
    """Returns a module's own names, which it may have with no kernel, and what `parse` does."""
    if len(text) > MAX_TEXT_CHARS:
        raise LayoutError(f"the PTX is too long: the limit is {MAX_TEXT_CHARS} characters")
    tokens = Tokens(text)
    scope, locations = Scope(), Locations(text)
    scope.names[CARRY.text] = Register(scope, CARRY.text, "pred")
    kernels: dict[str, Kernel] = {}
    aliases: list[tuple[int, str, str]] = []
    while tokens.next.kind != "end":
        word = tokens.next.text
        if word in _LINKAGE or word == ";":
            tokens.take()
        elif tokens.accept(".func"):
            _declare_function(tokens, scope)
        elif tokens.accept(".alias"):
            line, alias = tokens.next.line, tokens.name()
            tokens.expect(",")
            aliases.append((line, alias, tokens.name()))
        elif word == ".section":
            tokens.skip_braces()
        elif word == ".pragma":
            tokens.take_item()
        elif word in _SPACES:
            _declare_variables(tokens, scope)
        elif tokens.accept(".address_size"):
            line = tokens.next.line
            if tokens.integer() != 64:
                raise unsupported(line, "an address size other than 64")
        elif tokens.accept(".entry"):
            kernel = _kernel(tokens, scope, locations, only)
            if kernels.setdefault(kernel.name, kernel) is not kernel:
                raise PtxError(f"the kernel {quote(kernel.name)} is defined twice", kernel.line)
        else:
            raise tokens.expected("a PTX directive such as .version or .entry")
    # A function's body may come after its alias.
    for line, alias, name in aliases:
        if not isinstance(function := scope.names.get(name), PtxFunction):
            raise PtxError(f"{quote(alias)} is an alias of no function", line)
        scope.names[alias] = function
    return scope, kernels


def _kernel(tokens: Tokens, module: Scope, locations: Locations, only: str | None) -> Kernel:
    line, name = tokens.next.line, tokens.name()
    scope = Scope(module)
    params, directives = _parameters(tokens, scope), dict(_directives(tokens))
    variables: list[Variable] = []
    body: tuple[Statement, ...] = ()
    if only in (None, name) or tokens.next.text != "{":
        body = tuple(_body(tokens, scope, 0, variables, {}))
    else:
        tokens.skip_braces()
    return Kernel(name, line, tuple(params), directives, tuple(variables), body, module, locations)


def _declare_function(tokens: Tokens, module: Scope) -> None:
    """Reads only the name, so that a function which nothing calls can hold anything."""
    item, depth = tokens.take_item(), 0
    for kind, text, *_ in item:
        depth += (text == "(") - (text == ")")
        if kind == "name" and not depth:
            known = module.names.get(text)
            if not isinstance(known, PtxFunction):
                address = _CODE_BASE + _CODE_SPACING_BYTES * len(module.names)
                _declare(
                    module, text, PtxFunction(text, address, tuple(item), module), item[0].line
                )
            elif not known.has_body:
                module.names[text] = PtxFunction(text, known.address, tuple(item), module)
            return
    raise PtxError("this .func has no name", item[0].line)


def parse_function(
    function: PtxFunction, bound: Sequence[Variable], first_index: int, variables: list[Variable]
) -> list[Statement]:
    """Parses a fresh copy of the body, whose results and then parameters stand for `bound`.

    Labels count from `first_index`. The variables that it declares are added to `variables`.
    """
    line, last_line = function.tokens[0].line, function.tokens[-1].line
    tokens = _tokens_of(function)
    formals = [item.name for item in _signature(tokens)]
    if len(formals) != len(bound):
        raise PtxError(f"{quote(function.name)} is called with the wrong number of operands", line)
    dict(_directives(tokens))
    scope = Scope(function.module, dict(zip(formals, bound, strict=True)))
    body = _body(tokens, scope, first_index, variables, function.statics)
    return [*body, Statement(last_line, None, parse_opcode("ret"), (), scope)]


def operand_sizes(function: PtxFunction) -> list[int]:
    """Returns the size in bytes of each of a function's results, and then of each parameter."""
    return [item.size_bytes for item in _signature(_tokens_of(function))]


def _tokens_of(function: PtxFunction) -> Tokens:
    return Tokens(chain(function.tokens, [Token("end", "", function.tokens[-1].line)]))


def _signature(tokens: Tokens) -> list[Variable]:
    results = _parameters(tokens)
    tokens.name()
    return results + _parameters(tokens)


def _parameters(tokens: Tokens, kernel_scope: Scope | None = None) -> list[Variable]:
    """Reads a kernel's parameters into its scope, or else a function's, which are local memory."""
    params: list[Variable] = []
    space = "param" if kernel_scope else "local"
    if tokens.accept("("):
        while not tokens.accept(")"):
            if params:
                tokens.expect(",")
            if tokens.next.text == ".reg" and not kernel_scope:
                raise unsupported(tokens.next.line, "a function with .reg parameters")
            tokens.expect(".param")
            params.append(_variable(tokens, kernel_scope or Scope(), space, _attributes(tokens)))
    return params


def _directives(tokens: Tokens) -> Iterator[tuple[str, tuple[int, ...]]]:
    while tokens.next.kind == "directive":
        name = tokens.take().text
        if name == ".pragma":
            tokens.take_item()
            continue
        values = []
        while tokens.next.kind == "number":
            values.append(tokens.integer())
            tokens.accept(",")
        yield name, tuple(values)


def _body(
    tokens: Tokens,
    outer: Scope,
    first_index: int,
    variables: list[Variable],
    statics: dict[tuple[int, str], Variable],
) -> list[Statement]:
    tokens.expect("{")
    scope, depth, has_vectors = Scope(outer), 1, False
    statements: list[Statement] = []
    while scope is not outer:
        word, line = tokens.next.text, tokens.next.line
        if tokens.accept("{"):
            scope, depth = Scope(scope), depth + 1
            if depth > _MAX_BRACE_DEPTH:
                raise unsupported(line, f"a nest of more than {_MAX_BRACE_DEPTH} braces")
        elif tokens.accept("}"):
            scope, depth = scope.parent or outer, depth - 1
        elif tokens.accept(";"):
            continue
        elif word == ".pragma":
            tokens.take_item()
        elif tokens.accept(".reg"):
            attributes = _attributes(tokens)
            has_vectors |= attributes.parts > 1
            _declare_registers(tokens, scope, attributes)
        elif word in _SPACES:
            for variable in _declare_variables(tokens, scope):
                if variable.space != "local":
                    variable = statics.setdefault((line, variable.name), variable)
                scope.names[variable.name] = variable
                variables.append(variable)
        elif tokens.next.kind == "directive":
            raise unsupported(line, f"the directive {quote(word)}")
        else:
            predicate = read_name(tokens) if tokens.accept("@") else None
            word = tokens.name()
            if predicate is None and tokens.accept(":"):
                _declare(scope, word, _labelled(tokens, first_index + len(statements)), line)
            else:
                opcode, operands = read_instruction(tokens, word)
                if has_vectors:
                    operands = tuple(in_scalars(operand, scope) for operand in operands)
                statements.append(Statement(line, predicate, opcode, operands, scope))
    return statements


def _labelled(tokens: Tokens, index: int) -> Label | LabelTable:
    if tokens.accept(".branchtargets"):
        return LabelTable(read_operands(tokens, ";"))
    if tokens.next.text in (".callprototype", ".calltargets"):
        tokens.take_item()
    return Label(index)


def _declare(scope: Scope, name: str, item: Entity, line: int) -> None:
    if scope.names.setdefault(name, item) is not item:
        raise PtxError(f"{quote(name)} is declared twice", line)


def _declare_registers(tokens: Tokens, scope: Scope, attributes: _Attributes) -> None:
    type_name, _, parts = attributes
    while True:
        line, name = tokens.next.line, tokens.name()
        types = {name: type_name}
        if parts > 1:
            types = {name: f"v{parts}", **dict.fromkeys(part_names(name, parts), type_name)}
        if tokens.accept("<"):
            count = tokens.integer()
            scope.families |= {prefix: (kind, count) for prefix, kind in types.items()}
            tokens.expect(">")
        else:
            for text, kind in types.items():
                _declare(scope, text, Register(scope, text, kind), line)
        if not tokens.accept(","):
            return tokens.expect(";")


def _declare_variables(tokens: Tokens, scope: Scope) -> list[Variable]:
    # Outside a signature, `.param` declares what a call passes, and each thread has its own.
    space = tokens.take().text[1:].replace("param", "local")
    attributes = _attributes(tokens)
    variables = [_variable(tokens, scope, space, attributes)]
    while tokens.accept(","):
        variables.append(_variable(tokens, scope, space, attributes))
    tokens.expect(";")
    return variables


def _attributes(tokens: Tokens) -> _Attributes:
    type_name, align_bytes, parts, is_pointer = "", 1, 1, False
    while tokens.next.kind == "directive":
        _, word, line, _ = tokens.take()
        if word == ".align":
            value = tokens.integer()
            if value.bit_count() != 1:
                raise PtxError(f"the alignment {value} is not a power of two", line)
            # After `.ptr`, the space and the alignment are those of what is pointed at.
            align_bytes = align_bytes if is_pointer else value
        elif word == ".ptr" or (is_pointer and word in _SPACES):
            is_pointer = True
        elif word == ".attribute":
            for text in ("(", ".managed", ")"):
                tokens.expect(text)
        elif word in (".v2", ".v4") and parts == 1:
            parts = int(word[2:])
        elif word == ".b128" and parts == 1:
            type_name, parts = "b64", 2
        elif word[1:] in DTYPES:
            type_name = word[1:]
        else:
            raise unsupported(line, f"a declaration with {quote(word)}")
    if not type_name:
        raise tokens.expected("a type")
    return _Attributes(type_name, max(align_bytes, parts * DTYPES[type_name].itemsize), parts)


def _variable(tokens: Tokens, scope: Scope, space: str, attributes: _Attributes) -> Variable:
    line, name = tokens.next.line, tokens.name()
    type_name, align_bytes, parts = attributes
    count = parts if parts > 1 else None
    while tokens.accept("["):
        extent = 0 if tokens.next.text == "]" else tokens.integer()
        count = extent if count is None else count * extent
        if count > _MAX_ELEMENTS:
            raise PtxError(f"{quote(name)} is too large for a GPU", line)
        tokens.expect("]")
    has_initial = space in ("const", "global") and tokens.accept("=")
    initial = _initial(tokens, type_name) if has_initial else ()
    if initial and count == 0:
        count = len(initial)
    if initial and len(initial) > (count or 1):
        raise PtxError(f"{quote(name)} has more values than elements", line)
    variable = Variable(name, space, type_name, count, align_bytes, initial)
    _declare(scope, name, variable, line)
    return variable


def _initial(tokens: Tokens, type_name: str) -> tuple[int | SymbolAddress, ...] | None:
    """Reads an initializer. All but a flat list of numbers and addresses gives None."""
    is_list, values = tokens.accept("{"), []
    while (value := _initial_value(tokens, type_name)) is not None:
        values.append(value)
        if not (is_list and tokens.accept(",")):
            break
    if (not is_list or tokens.accept("}")) and tokens.next.text == ";":
        return tuple(values)
    while tokens.next.text != ";":
        tokens.take()
    return None


def _initial_value(tokens: Tokens, type_name: str) -> int | SymbolAddress | None:
    if tokens.next.kind == "name" and tokens.next.text != "WARP_SZ":
        is_generic = tokens.accept("generic") and tokens.accept("(")
        name = tokens.name()
        if is_generic:
            tokens.expect(")")
        return SymbolAddress(name, tokens.integer() if tokens.accept("+") else 0)
    if tokens.next.text in ("{", "}"):
        return None
    match read_scalar(tokens):
        case FloatBits(bits, own_type) if own_type[1:] == type_name[1:]:
            return bits
        case Number(int(value)) if type_name[0] != "f":
            return value
        case Number(value) if type_name in ("f32", "f64"):
            with np.errstate(over="ignore"):
                return int(np.array(value, DTYPES[type_name]).view(storage(type_name)))
    return None
