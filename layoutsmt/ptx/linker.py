"""Replaces each call with jumps to and from a copy of the callee.

Every call site gets its own copy, with its own registers and local arrays, which together are the
stack. So the flow graph stays a plain one, and lanes reconverge across calls as they do elsewhere.
A call's `.param` variables are kept in local memory, and the callee's parameters are other names
for them. Recursion is unrolled as far as a budget allows.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from layoutsmt.errors import quote
from layoutsmt.ptx.faults import bad_ptx, unsupported
from layoutsmt.ptx.parser import parse_function
from layoutsmt.ptx.syntax import (
    Address,
    Function,
    Group,
    Kernel,
    Label,
    Name,
    Operand,
    Scope,
    Statement,
    Variable,
)

_MAX_RECURSION = 64
_MAX_STATEMENTS_WITH_RECURSION = 20_000
# Without recursion too, copies can multiply at each level of calls.
_MAX_STATEMENTS = 500_000
_PARAM_SPACE = re.compile(r"\.param(?:::func)?(?=\.)")


class Call(NamedTuple):
    results: tuple[Operand, ...]
    callee: Function
    arguments: tuple[Operand, ...]


def read_call(statement: Statement) -> Call:
    """Takes apart `call (results), callee, (arguments)`, where either list may be left out."""
    operands = list(statement.operands)
    results = operands.pop(0) if operands and isinstance(operands[0], Group) else Group(())
    name, arguments = (*operands, Group(()), Group(()))[:2]
    if not (isinstance(name, Name) and isinstance(arguments, Group) and isinstance(results, Group)):
        raise bad_ptx(statement.line, "call needs a function's name")
    callee = statement.scope.find(name.text)
    if callee is None:
        raise bad_ptx(statement.line, f"{quote(name.text)} is not declared")
    if not isinstance(callee, Function):
        raise unsupported(statement.line, "a call through a function pointer")
    return Call(results.items, callee, arguments.items)


def link(kernel: Kernel) -> Kernel:
    """The calls that remain are to functions with no body, or are too deep in a recursion."""
    last_line = kernel.statements[-1].line if kernel.statements else kernel.line
    statements = [_in_local_memory(item, is_in_kernel=True) for item in kernel.statements]
    statements.append(Statement(last_line, None, "exit", (), Scope()))
    variables = list(kernel.variables)
    callers: list[tuple[Function, ...]] = [()] * len(statements)
    # Copies join the end of the list, so the shallowest calls are the first to be expanded.
    for index, statement in enumerate(statements):
        if statement.opcode not in ("call", "call.uni"):
            continue
        call = read_call(statement)
        if call.callee.has_body and _may_expand(statement, call.callee, callers[index], statements):
            bound = [_variable(statement, item) for item in (*call.results, *call.arguments)]
            body = parse_function(call.callee, bound, len(statements), variables)
            statements[index] = _jump(statement, len(statements))
            statements += [_in_callee(item, index + 1) for item in body]
            callers += [(*callers[index], call.callee)] * len(body)
    return replace(kernel, variables=tuple(dict.fromkeys(variables)), statements=tuple(statements))


def _may_expand(
    call: Statement, callee: Function, callers: tuple[Function, ...], statements: list[Statement]
) -> bool:
    if callee in callers:
        return len(callers) < _MAX_RECURSION and len(statements) < _MAX_STATEMENTS_WITH_RECURSION
    if len(statements) > _MAX_STATEMENTS:
        raise unsupported(call.line, f"a kernel whose calls come to {_MAX_STATEMENTS} instructions")
    return True


def _variable(call: Statement, operand: Operand) -> Variable:
    found = call.scope.find(operand.text) if isinstance(operand, Name) else None
    if not isinstance(found, Variable) or found.space != "local":
        raise unsupported(call.line, "a call with operands that are not .param variables")
    return found


def _jump(statement: Statement, index: int) -> Statement:
    target = Name("jump target")
    scope = Scope(statement.scope, {target.text: Label(index)})
    return replace(statement, opcode="bra", operands=(target,), scope=scope)


def _in_callee(statement: Statement, return_index: int) -> Statement:
    if statement.opcode in ("ret", "ret.uni"):
        return _jump(statement, return_index)
    return _in_local_memory(statement, is_in_kernel=False)


def _in_local_memory(statement: Statement, *, is_in_kernel: bool) -> Statement:
    """Sends an access to a call's parameter, though not to a kernel's, to local memory."""
    if ".param" not in statement.opcode:
        return statement
    bases = (item.base for item in statement.operands if isinstance(item, Address))
    found = (statement.scope.find(base.text) for base in bases if base)
    if is_in_kernel and not any(isinstance(x, Variable) and x.space == "local" for x in found):
        return statement
    return replace(statement, opcode=_PARAM_SPACE.sub(".local", statement.opcode))
