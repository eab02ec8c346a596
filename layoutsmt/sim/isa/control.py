"""Control flow: branches, exits, traps, and the calls that are left after inlining.

Such a call is to vprintf, to __assertfail, to a bad indirect target or past the recursion limit.
"""

import re
import struct
from collections.abc import Callable
from functools import partial

import numpy as np

from layoutsmt.integers import round_up
from layoutsmt.ptx.errors import unsupported
from layoutsmt.ptx.inline import CallOperands, read_call
from layoutsmt.ptx.syntax import Address, Name, Operand
from layoutsmt.sim.addresses import WINDOW_BITS, WINDOWS
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import EXIT, Action, Jump, Reader
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes, no_operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.text import quote

# A reader of memory: it takes an address and a size, and returns the bytes there.
_Fetch = Callable[[int, int], bytes]

# So that a loop which prints cannot fill the host's memory. A GPU's buffer is bounded too.
_MAX_PRINTS = 10_000
_MAX_STRING_BYTES = 4096
_MAX_FIELD_CHARS = 4096
_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,4})(?:\.(?P<precision>\*|\d{0,4}))?"
    r"(?P<size>hh|h|ll|l|z|j|t)?(?P<kind>[diouxXcspeEfFgGaA%])"
)


@decodes("bra(?:.uni)?")
def _branch(op: Operands) -> Action:
    target = op.label(*op.take(1))
    return Jump(lambda warp, lanes: [(lanes, target)])


@decodes("brx.idx(?:.uni)?")
def _switch(op: Operands) -> Action:
    index, table = op.take(2)
    read, targets = op.reader(index, "u32"), op.labels(table)

    def split(warp: Warp, lanes: Lanes) -> list[tuple[Lanes, int]]:
        cases = read(warp)
        taken = np.unique(cases[lanes.ids]).tolist()
        if taken[-1] >= len(targets):
            message = f"this branch has {len(targets)} targets, and is given the index {taken[-1]}"
            raise FatalFaultError("out-of-bounds", message)
        return [(lanes.where(cases == case), targets[case]) for case in taken]

    return Jump(split)


def _trap(name: str, warp: Warp, lanes: Lanes) -> None:
    raise FatalFaultError("trap", f"lane {lanes.ids[0]} executed {name}")


no_operands("trap", partial(_trap, "trap"))
# Only a debugger could let the thread go on. CUTLASS marks code that must not be reached with it.
no_operands("brkpt", partial(_trap, "brkpt"))
no_operands("ret(?:.uni)?|exit", EXIT)


@decodes("call(?:.uni)?")
def _call(op: Operands) -> Action:
    call = read_call(op.statement)
    if isinstance(call.callee, Name):
        return partial(_call_bad_target, op.reader(call.callee, "u64"))
    name = call.callee.name
    if call.callee.has_body:
        return partial(_refuse, op.line, f"so deep a recursion of {quote(name)}")
    if name == "vprintf" and (len(call.results), len(call.arguments)) == (1, 2):
        return _print(op, call)
    if name == "__assertfail" and len(call.arguments) == 5:
        return _fail_assertion(op, call)
    raise unsupported(op.line, f"a call to the external function {quote(name)}")


def _call_bad_target(read_pointer: Reader, warp: Warp, lanes: Lanes) -> None:
    lane = lanes.ids[0]
    what = f"lane {lane} calls {read_pointer(warp)[lane]:#x}"
    raise FatalFaultError("out-of-bounds", f"{what}, where no function has these parameters")


def _refuse(line: int, what: str, warp: Warp, lanes: Lanes) -> None:
    raise unsupported(line, what)


def _fetch(warp: Warp, lane: int, address: int, size_bytes: int) -> bytes:
    """Reads from a generic address. Arguments lie in local memory, and must be defined."""
    window = address >> WINDOW_BITS << WINDOW_BITS
    offsets = np.array([address - window])
    if window == WINDOWS["local"]:
        line = warp.launch.log.line
        return warp.local.read(line, np.array([lane]), offsets, size_bytes).tobytes()
    if window == WINDOWS["shared"]:
        return warp.block.shared.load(offsets, size_bytes).tobytes()
    return warp.launch.memory.load(np.array([address]), size_bytes).tobytes()


def _location(op: Operands, parameter: Operand) -> Reader:
    """Decodes the local-memory address of one of a call's `.param` variables."""
    if not isinstance(parameter, Name):
        raise op.error("needs .param variables")
    read = op.address(Address(parameter, 0))
    return lambda warp: read(warp)[:1]


def _argument(op: Operands, parameter: Operand, size_bytes: int) -> Callable[[Warp, int], int]:
    at, dtype = _location(op, parameter), f"i{size_bytes}"
    return lambda warp, lane: warp.local[lane].load(at(warp), size_bytes).view(dtype).item()


def _print(op: Operands, call: CallOperands) -> Action:
    template, values = (_argument(op, parameter, 8) for parameter in call.arguments)
    result = _location(op, call.results[0])

    def execute(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids.tolist():
            fetch = partial(_fetch, warp, lane)
            pattern = _read_string(fetch, template(warp, lane))
            text, count = _format_call(fetch, pattern, values(warp, lane))
            counted = np.array([[count]], np.int32).view(np.uint8)
            warp.local.write(np.array([lane]), result(warp), counted)
            if len(warp.launch.printed) < _MAX_PRINTS:
                warp.launch.printed.append(text)

    return execute


def _fail_assertion(op: Operands, call: CallOperands) -> Action:
    condition, file = (_argument(op, parameter, 8) for parameter in call.arguments[:2])
    line = _argument(op, call.arguments[2], 4)

    def execute(warp: Warp, lanes: Lanes) -> None:
        lane = int(lanes.ids[0])
        fetch = partial(_fetch, warp, lane)
        where = f"{_read_string(fetch, file(warp, lane))}:{line(warp, lane)}"
        what = _read_string(fetch, condition(warp, lane))
        raise FatalFaultError("trap", f"lane {lane} fails the assertion at {where}: {what}")

    return execute


def _read_string(fetch: _Fetch, address: int) -> str:
    text = b""
    while len(text) < _MAX_STRING_BYTES and (byte := fetch(address + len(text), 1)) != b"\0":
        text += byte
    return text.decode(errors="replace")


def _format_call(fetch: _Fetch, template: str, address: int) -> tuple[str, int]:
    """Returns printf's text and its count of arguments, which lie aligned from `address` on."""
    count = 0

    def take(code: str) -> int:
        nonlocal address, count
        size_bytes = struct.calcsize(code)
        address, count = round_up(address, size_bytes) + size_bytes, count + 1
        value: int = struct.unpack(code, fetch(address - size_bytes, size_bytes))[0]
        return value

    def field(text: str) -> str:
        return str(np.clip(take("i"), -_MAX_FIELD_CHARS, _MAX_FIELD_CHARS)) if text == "*" else text

    def convert(match: re.Match[str]) -> str:
        kind, size = match["kind"], match["size"] or ""
        if kind == "%":
            return "%"
        spec = f"%{match['flags']}{field(match['width'])}"
        if match["precision"] is not None and (digits := field(match["precision"]))[:1] != "-":
            spec += f".{digits}"
        if kind in "eEfFgGaA":
            return float(take("d")).hex() if kind in "aA" else (spec + kind) % take("d")
        if kind in "sp":
            pointer = take("q")
            if kind == "p":
                return hex(pointer)
            return (spec + kind) % (_read_string(fetch, pointer) if pointer else "(null)")
        code = "i" if size[:1] in ("", "h") else "q"
        value = take(code if kind in "di" else code.upper())
        return (spec + kind) % (value & 0xFF if kind == "c" else value)

    return _CONVERSION.sub(convert, template), count
