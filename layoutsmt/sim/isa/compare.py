"""Comparison and selection: `setp`, `set`, `testp`, `slct` and `selp`."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.types import DTYPES, Array, bit_width, pack, unpack
from layoutsmt.sim.isa.instruction import Action
from layoutsmt.sim.isa.integer import OPERATIONS, select
from layoutsmt.sim.isa.operands import SINK, Operands
from layoutsmt.sim.isa.rounding import flush_subnormals
from layoutsmt.sim.isa.spellings import BITS, INTEGERS, decodes
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

_Test = Callable[[Array, Array], Array]

# On floats these are false if either side is NaN, and those that end in "u" are true.
TESTS: dict[str, _Test] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_CLASSES: dict[str, Callable[[Array], Array]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    # PTX counts the zeros as normal.
    "normal": lambda a: np.isfinite(a) & (flush_subnormals(a) == a),
    "subnormal": lambda a: np.isfinite(a) & (flush_subnormals(a) != a),
}
_JOIN = "(?:.(and|or|xor))?"
_SET_TYPES = "[su]16|[su]32|f16|bf16|f32"
_FLOAT_TESTS = "(?:eq|ne|lt|le|gt|ge)u?|num|nan"


@decodes(f"setp.(eq|ne){_JOIN}.({BITS})")
@decodes(f"setp.(eq|ne|lt|le|gt|ge){_JOIN}.({INTEGERS})")
@decodes(f"setp.(lo|ls|hi|hs){_JOIN}.(u16|u32|u64)")
@decodes(f"setp.({_FLOAT_TESTS}){_JOIN}(?:.ftz)?.(f16|f32)")
@decodes(f"setp.({_FLOAT_TESTS}){_JOIN}.(bf16|f64)")
@decodes(f"setp.({_FLOAT_TESTS}){_JOIN}(?:.ftz)?.(f16x2)")
@decodes(f"setp.({_FLOAT_TESTS}){_JOIN}.(bf16x2)")
def _set_predicate(op: Operands, name: str, join: str, kind: str) -> Action:
    """Decodes `setp p|q`, where q is the opposite of p, or the outcome for a pair's high half."""
    targets, left, right, *other = op.take(4 if join else 3)
    first, second = op.pair(targets)
    write_p, write_q = op.writer(first, "pred"), op.writer(second, "pred")
    read_left, read_right = op.reader(left, kind), op.reader(right, kind)
    read_other = op.reader(other[0], "pred") if join else None
    test, is_packed, has_q = _test(op, name), kind.endswith("x2"), second != SINK

    def execute(warp: Warp, lanes: Lanes) -> None:
        holds = test(read_left(warp), read_right(warp))
        p, q = holds.T if is_packed else (holds, ~holds if has_q else holds)
        if read_other:
            other = read_other(warp)
            p, q = OPERATIONS[join](p, other), OPERATIONS[join](q, other) if has_q else q
        write_p(warp, lanes, p)
        if has_q:
            write_q(warp, lanes, q)

    return execute


def _test(op: Operands, name: str) -> _Test:
    """Returns the comparison of two registers. Packed pairs give two outcomes in each lane."""
    kind = op.opcode.type_name
    test = np.not_equal if name == "ne" and "f" not in kind else TESTS[name]
    flush = flush_subnormals if op.opcode.has("ftz") else np.asarray
    if kind.endswith("x2"):
        return lambda *pairs: test(*(flush(unpack(x, kind.removesuffix("x2"))) for x in pairs))
    return (lambda a, b: test(flush(a), flush(b))) if op.opcode.has("ftz") else test


@decodes(f"set.(eq|ne){_JOIN}.({_SET_TYPES}).({BITS})")
@decodes(f"set.(eq|ne|lt|le|gt|ge){_JOIN}.({_SET_TYPES}).({INTEGERS})")
@decodes(f"set.(lo|ls|hi|hs){_JOIN}.({_SET_TYPES}).(u16|u32|u64)")
@decodes(f"set.({_FLOAT_TESTS}){_JOIN}(?:.ftz)?.({_SET_TYPES}).(f16|f32)")
@decodes(f"set.({_FLOAT_TESTS}){_JOIN}.({_SET_TYPES}).(bf16|f64)")
@decodes(f"set.({_FLOAT_TESTS}){_JOIN}(?:.ftz)?.(u32|s32|f16x2).(f16x2)")
@decodes(f"set.({_FLOAT_TESTS}){_JOIN}.(u32|s32|bf16x2).(bf16x2)")
def _set(op: Operands, name: str, join: str, to: str, kind: str) -> Action:
    test = _test(op, name)
    # True is 1.0 in a float, and all ones in an integer or in its half.
    if to[0] in "su":
        true = np.array(-1, DTYPES["s16" if kind.endswith("x2") else f"s{bit_width(to)}"])
    else:
        true = np.array(1, DTYPES[to.removesuffix("x2")])
    true_bits = true.view(f"u{true.itemsize}")

    def compare(a: Array, b: Array, *other: Array) -> Array:
        holds = test(a, b).reshape(len(a), -1)
        holds = OPERATIONS[join](holds, other[0][:, None]) if join else holds
        return pack(holds * true_bits)

    return op.compute(compare, to, kind, kind, *(["pred"] if join else []))


@decodes(f"testp.({'|'.join(_CLASSES)}).(f32|f64)")
def _classify(op: Operands, name: str, kind: str) -> Action:
    return op.compute(_CLASSES[name], "pred", kind)


@decodes(f"slct.({BITS}|{INTEGERS}|f32|f64).(s32|f32)")
@decodes(f"slct.ftz.({BITS}|{INTEGERS}|f32|f64).(f32)")
@decodes(f"selp.({BITS}|{INTEGERS}|f32|f64)")
def _select(op: Operands, kind: str, sign_kind: str = "") -> Action:
    flush = flush_subnormals if op.opcode.has("ftz") else np.asarray
    if sign_kind:
        return op.compute(lambda a, b, c: select(flush(c) >= 0, a, b), kind, kind, kind, sign_kind)
    return op.compute(lambda a, b, holds: select(holds, a, b), kind, kind, kind, "pred")
