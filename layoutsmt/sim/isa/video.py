"""The video instructions, which work on selected bytes or halves of 32-bit registers.

A selector, as in `a.h1` or `a.b3210`, numbers those parts. The last digit is for the lowest result.
"""

import re
from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.syntax import Name, Number, Operand
from layoutsmt.ptx.types import DTYPES, Array, pack, unpack
from layoutsmt.sim.isa.compare import TESTS
from layoutsmt.sim.isa.instruction import Action, Reader
from layoutsmt.sim.isa.integer import OPERATIONS
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    **OPERATIONS,
    **TESTS,
    "absdiff": lambda a, b: np.abs(a - b),
    # A half is rounded away from zero.
    "avrg": lambda a, b: a + b + (a + b >= 0) >> 1,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
_TYPES = "[su]32.[su]32.[su]32"
_SET = "[su]32.[su]32.(?:eq|ne|[lg][te])"
_SECOND = "(?:.add|.min|.max)?"
# By the number of results: the selectors of d, a and b that may be left out, and what is allowed.
_DEFAULTS = {1: ("", "", ""), 2: ("h10", "h10", "h32"), 4: ("b3210", "b3210", "b7654")}
_SOURCES = {1: "|b[0-3]|h[01]", 2: "h[0-3]{2}", 4: "b[0-7]{4}"}
_TARGETS = {1: _SOURCES[1], 2: "h(?=.)1?0?", 4: "b(?=.)3?2?1?0?"}


def _selected(op: Operands, operand: Operand, default: str, allowed: str) -> tuple[int, list[int]]:
    """Returns the width in bits of the parts that an operand selects, and their numbers."""
    selector = (operand.selector if isinstance(operand, Name) else "") or default
    if not re.fullmatch(allowed, selector):
        raise op.error(f"cannot select .{selector} here")
    return {"b": 8, "h": 16, "": 32}[selector[:1]], [int(x) for x in selector[:0:-1] or "0"]


def _source(op: Operands, operands: tuple[Operand, ...], at: int, kind: str, count: int) -> Reader:
    """Reads a or b as int64, with a row for each result. A SIMD one selects from both."""
    bits, numbers = _selected(op, operands[at], _DEFAULTS[count][at], _SOURCES[count])
    reads = [op.reader(x, "b32") for x in (operands[1:3] if count > 1 else [operands[at]])]

    def read(warp: Warp) -> Array:
        parts = [part for read in reads for part in unpack(read(warp), f"{kind[0]}{bits}").T]
        return np.array([parts[number] for number in numbers], np.int64)

    return read


def _clamped(values: Array, kind: str) -> Array:
    limits = np.iinfo(DTYPES[kind])
    return values.clip(limits.min, limits.max)


# The manual does not say which bits of a left shift are kept to be clamped or compared.
@decodes(f"v(add|sub|absdiff|min|max)().{_TYPES}(?:.sat)?{_SECOND}")
@decodes(f"v(shr)().[su]32.[su]32.u32(?:.sat)?.(?:clamp|wrap){_SECOND}")
@decodes("v(shl)().[su]32.[su]32.u32.(?:clamp|wrap)(?:.add)?")
@decodes(f"v(set)().{_SET}{_SECOND}")
@decodes(f"v(add|sub|absdiff|min|max|avrg)([24]).{_TYPES}(?:.sat|.add)?")
@decodes(f"v(set)([24]).{_SET}(?:.add)?")
def _video(op: Operands, name: str, simd: str) -> Action:
    opcode, count, operands = op.opcode, int(simd or 1), op.take(3, 4)
    to, a_kind, b_kind = ("u32", *opcode.types)[-3:]
    function, second = _FUNCTIONS[opcode.pick(*TESTS) or name], opcode.pick("add", "min", "max")
    bits, places = _selected(op, operands[0], _DEFAULTS[count][0], _TARGETS[count])
    op.take(4 if second or bits < 32 else 3)
    read_a = _source(op, operands, 1, a_kind, count)
    read_b = _source(op, operands, 2, b_kind, count)
    read_c, write = op.reader((*operands, Number(0))[3], to), op.writer(operands[0], "b32")
    saturates, limit = opcode.has("sat"), opcode.pick("clamp", "wrap")

    def execute(warp: Warp, lanes: Lanes) -> None:
        b, c = read_b(warp), read_c(warp)
        b = np.minimum(b, 32) if limit == "clamp" else b & 31 if limit else b
        results = function(read_a(warp), b).astype(np.int64)[places if simd else [0]]
        results = _clamped(results, f"{to[0]}{bits}") if saturates else results
        if second:
            write(warp, lanes, OPERATIONS[second](results.sum(axis=0), c).astype(np.uint32))
        else:
            merged = unpack(c, f"u{bits}").copy()
            merged.T[places] = results
            write(warp, lanes, pack(merged))

    return execute
