"""Inlines device functions: each call becomes jumps to and from a copy of the callee.

Every call site gets its own copy, with its own registers and local arrays, which together are the
stack. So the flow graph stays a plain one, and lanes reconverge across calls as they do elsewhere.
A call's `.param` variables are kept in local memory, and the callee's parameters are other names
for them. Recursion is unrolled as far as a budget allows. A call through a pointer becomes a test
and a call for each function that the kernel can point at.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.ptx.debug_info import called_from
from layoutsmt.ptx.errors import PtxError, unsupported
from layoutsmt.ptx.opcode import parse_opcode
from layoutsmt.ptx.parser import operand_sizes, parse, parse_function
from layoutsmt.ptx.syntax import (
    Entity,
    Group,
    Kernel,
    Label,
    Name,
    Operand,
    PtxFunction,
    Register,
    Scope,
    Statement,
    SymbolAddress,
    Variable,
    names_in,
)
from layoutsmt.text import quote

_MAX_RECURSION = 64
_MAX_STATEMENTS_WITH_RECURSION = 20_000
_MAX_CALL_DEPTH = 256
# Without recursion too, copies can multiply at each level of calls. A first copy is not counted.
_MAX_TOKENS_COPIED = 1_000_000
_MAX_DISPATCHES = 20_000
_MOVED_NAME = re.compile(r"\bmov\.[ub]64\s+%\w+,\s*([A-Za-z_$][\w$]*)")
_CALLS = (parse_opcode("call"), parse_opcode("call.uni"))


class CallOperands(NamedTuple):
    """The operands of a call. `callee` is a name only for a register that points at a function."""

    results: tuple[Operand, ...]
    callee: PtxFunction | Name
    arguments: tuple[Operand, ...]


def load_kernel(ptx: str, name: str | None = None, *, has_program: bool = False) -> Kernel:
    """Parses a module, and inlines the calls of one kernel. `name` is needed if it has several.

    The calls that remain are to no function with a body, or are too deep in a recursion. A
    kernel that `has_program` may be given a pointer to any function whose address the module takes.
    """
    if not isinstance(ptx, str):
        raise LayoutError(f"the PTX must be a str, not {type(ptx).__name__}")
    kernel = _select(parse(ptx, name), name)
    inliner = _Inliner(kernel, _taken_addresses(ptx, kernel.module) if has_program else [])
    inliner.run()
    shared = [item for item in kernel.module.names.values() if isinstance(item, Variable)]
    variables = tuple(dict.fromkeys(shared + inliner.variables))
    return replace(kernel, variables=variables, statements=tuple(inliner.statements))


def _taken_addresses(ptx: str, module: Scope) -> list[Entity]:
    """Returns what may hold a function's address. The other kernels' bodies are still only text."""
    moved = filter(None, map(module.find, _MOVED_NAME.findall(ptx)))
    return [*(x for x in module.names.values() if isinstance(x, Variable)), *moved]


def _select(kernels: dict[str, Kernel], name: str | None) -> Kernel:
    if not kernels:
        raise LayoutError("the PTX has no kernel (.entry)")
    if name is None:
        if len(kernels) > 1:
            raise LayoutError(f"choose a kernel; the PTX has {', '.join(kernels)}"[:400])
        return next(iter(kernels.values()))
    if not isinstance(name, str) or name not in kernels:
        raise unknown_name("kernel", str(name), kernels)
    return kernels[name]


def read_call(statement: Statement) -> CallOperands:
    """Takes apart `call (results), callee, (arguments)`, where either list may be left out."""
    operands = list(statement.operands)
    results = operands.pop(0) if operands and isinstance(operands[0], Group) else Group(())
    name, arguments = (*operands, Group(()), Group(()))[:2]
    if not (isinstance(name, Name) and isinstance(arguments, Group) and isinstance(results, Group)):
        raise PtxError("call needs a function's name", statement.line)
    callee = statement.find(name)
    if callee is None:
        raise PtxError(f"{quote(name.text)} is not declared", statement.line)
    if not isinstance(callee, PtxFunction | Register):
        raise PtxError(f"call needs a function, which {quote(name.text)} is not", statement.line)
    return CallOperands(
        results.items, callee if isinstance(callee, PtxFunction) else name, arguments.items
    )


@dataclass(slots=True)
class _PointerCall:
    """An indirect call at `index`, which has been tested against the first `tried` targets."""

    index: int
    tried: int = 0


class _Inliner:
    """Appends each copy to `statements`, so that the shallowest calls are inlined first."""

    def __init__(self, kernel: Kernel, handed_in: list[Entity]) -> None:
        last_line = kernel.statements[-1].line if kernel.statements else kernel.line
        self.statements = [_in_local_memory(item, is_in_kernel=True) for item in kernel.statements]
        self.statements.append(Statement(last_line, None, parse_opcode("exit"), (), Scope()))
        self.variables = list(kernel.variables)
        self._module, self._handed_in = kernel.module, handed_in
        self._callers: list[tuple[PtxFunction, ...]] = [()] * len(self.statements)
        self._copied: set[PtxFunction] = set()
        self._tokens_copied = self._dispatches = 0
        self._pointer_calls: list[_PointerCall] = []
        self._leftovers: set[int] = set()
        # The functions whose addresses are taken, with the sizes of their operands.
        self._targets: list[tuple[PtxFunction, list[int]]] = []
        self._reached: set[Entity] = set()

    def run(self) -> None:
        done = searched = 0
        # A function that a pointer reaches may take the address of yet another.
        while done < len(self.statements):
            if self.statements[done].opcode in _CALLS and done not in self._leftovers:
                self._expand(done)
            done += 1
            if done == len(self.statements) and self._pointer_calls:
                self._find_targets(self.statements[searched:])
                searched = done
                for site in self._pointer_calls:
                    self._dispatch(site)

    def _expand(self, index: int) -> None:
        statement = self.statements[index]
        call = read_call(statement)
        if isinstance(call.callee, Name):
            self._pointer_calls.append(_PointerCall(index))
        elif call.callee.has_body and self._may_copy(index, call.callee):
            first = len(self.statements)
            body = parse_function(call.callee, _bound(statement, call), first, self.variables)
            body = [replace(item, line=called_from(item.line, statement.line)) for item in body]
            callers = (*self._callers[index], call.callee)
            self._divert(index, [_in_callee(item, index + 1) for item in body], callers)

    def _may_copy(self, index: int, callee: PtxFunction) -> bool:
        line, callers = self.statements[index].line, self._callers[index]
        if callee in callers and (
            len(callers) >= _MAX_RECURSION or len(self.statements) >= _MAX_STATEMENTS_WITH_RECURSION
        ):
            return False
        if len(callers) >= _MAX_CALL_DEPTH:
            raise unsupported(line, f"a nest of more than {_MAX_CALL_DEPTH} calls")
        self._tokens_copied += len(callee.tokens) * (callee in self._copied)
        self._copied.add(callee)
        if self._tokens_copied > _MAX_TOKENS_COPIED:
            raise unsupported(line, "a kernel that is so large once its calls are inlined")
        return True

    def _divert(self, index: int, body: list[Statement], callers: tuple[PtxFunction, ...]) -> None:
        self.statements[index] = _jump(self.statements[index], len(self.statements))
        self.statements += body
        self._callers += [callers] * len(body)

    def _find_targets(self, statements: list[Statement]) -> None:
        pending = [x for item in statements if item.opcode not in _CALLS for x in item.entities()]
        pending += self._handed_in
        for item in pending:
            if isinstance(item, Register) or item in self._reached:
                continue
            self._reached.add(item)
            if isinstance(item, PtxFunction) and item.has_body:
                self._targets.append((item, operand_sizes(item)))
            elif isinstance(item, Variable):
                names = (
                    value.name for value in item.initial or () if isinstance(value, SymbolAddress)
                )
                pending += filter(None, map(self._module.find, names))

    def _dispatch(self, site: _PointerCall) -> None:
        for function, sizes in self._targets[site.tried :]:
            statement = self.statements[site.index]
            self._dispatches += 1
            if self._dispatches > _MAX_DISPATCHES:
                raise unsupported(statement.line, "a kernel with so many calls through pointers")
            if sizes == [item.size_bytes for item in _bound(statement, read_call(statement))]:
                trial, leftover = _trial(statement, function)
                back = _jump(replace(statement, predicate=None), site.index + 1)
                self._divert(site.index, [*trial, leftover, back], self._callers[site.index])
                site.index = len(self.statements) - 2
                self._leftovers.add(site.index)
        site.tried = len(self._targets)


def _trial(statement: Statement, function: PtxFunction) -> tuple[list[Statement], Statement]:
    """Peels `if (pointer == function) function()` off an indirect call, and returns the rest."""
    target, matches = Name("call target"), Name("call matches")
    scope = Scope(statement.scope, {target.text: function})
    scope.names[matches.text] = Register(scope, matches.text, "pred")
    results, pointer, arguments = read_call(statement)
    assert isinstance(pointer, Name)
    line, operands = statement.line, (Group(results), target, Group(arguments))
    test = Statement(line, None, parse_opcode("setp.eq.u64"), (matches, pointer, target), scope)
    call = Statement(line, matches, parse_opcode("call"), operands, scope)
    return [test, call], replace(statement, predicate=replace(matches, negated=True), scope=scope)


def _bound(statement: Statement, call: CallOperands) -> list[Variable]:
    """Returns the `.param` variables that hold a call's results and arguments."""
    operands = (*call.results, *call.arguments)
    found = map(statement.find, operands)
    bound = [item for item in found if isinstance(item, Variable) and item.space == "local"]
    if len(bound) < len(operands):
        raise unsupported(statement.line, "a call with operands that are not .param variables")
    return bound


def _jump(statement: Statement, index: int) -> Statement:
    target = Name("jump target")
    scope = Scope(statement.scope, {target.text: Label(index)})
    return replace(statement, opcode=parse_opcode("bra"), operands=(target,), scope=scope)


def _in_callee(statement: Statement, return_index: int) -> Statement:
    if statement.opcode in ("ret", "ret.uni"):
        return _jump(statement, return_index)
    return _in_local_memory(statement, is_in_kernel=False)


def _in_local_memory(statement: Statement, *, is_in_kernel: bool) -> Statement:
    """Sends an access to a call's parameter, though not to a kernel's, to local memory."""
    opcode = statement.opcode
    if opcode.mnemonic not in ("ld", "st", "cvta") or not opcode.has("param", "param::func"):
        return statement
    found = map(statement.find, names_in(statement.addresses))
    if is_in_kernel and not any(isinstance(x, Variable) and x.space == "local" for x in found):
        return statement
    return replace(statement, opcode=opcode.in_space("local"))
