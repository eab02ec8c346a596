"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from layoutsmt.ptx.instruction import Action
from layoutsmt.ptx.isa.forms import BITS, INTEGERS, Forms
from layoutsmt.ptx.isa.rounding import flush_subnormals
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.operands import SINK, Operands
from layoutsmt.ptx.scalars import Array

FORMS = Forms()

_Test = Callable[[Array, Array], Array]

# On floats these are false if either side is NaN, and those that end in "u" are true.
_TESTS: dict[str, _Test] = {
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
_JOINS: dict[str, _Test] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_JOIN = "(?:.(and|or|xor))?"
_FLOAT_TESTS = "(?:eq|ne|lt|le|gt|ge)u?|num|nan"


@FORMS.add(f"setp.(eq|ne){_JOIN}().({BITS})")
@FORMS.add(f"setp.(eq|ne|lt|le|gt|ge){_JOIN}().({INTEGERS})")
@FORMS.add(f"setp.(lo|ls|hi|hs){_JOIN}().(u16|u32|u64)")
@FORMS.add(f"setp.({_FLOAT_TESTS}){_JOIN}(.ftz)?.(f32)")
def _set_predicate(op: Operands, name: str, join: str, ftz: str, kind: str) -> Action:
    targets, left, right, *other = op.take(4 if join else 3)
    first, second = op.pair(targets)
    write, write_opposite = op.writer(first, "pred"), op.writer(second, "pred")
    read_left, read_right = op.reader(left, kind), op.reader(right, kind)
    read_other = op.reader(other[0], "pred") if join else None
    test, has_opposite = _TESTS[name], second != SINK

    def execute(warp: Warp, lanes: Lanes) -> None:
        a, b = read_left(warp), read_right(warp)
        result = test(flush_subnormals(a), flush_subnormals(b)) if ftz else test(a, b)
        opposite = ~result
        if read_other:
            c = read_other(warp)
            result, opposite = _JOINS[join](result, c), _JOINS[join](opposite, c)
        write(warp, lanes, result)
        if has_opposite:
            write_opposite(warp, lanes, opposite)

    return execute


@FORMS.add(f"set.(eq|ne){_JOIN}().(u32|s32|f32).({BITS})")
@FORMS.add(f"set.(eq|ne|lt|le|gt|ge){_JOIN}().(u32|s32|f32).({INTEGERS})")
@FORMS.add(f"set.(lo|ls|hi|hs){_JOIN}().(u32|s32|f32).(u16|u32|u64)")
@FORMS.add(f"set.({_FLOAT_TESTS}){_JOIN}(.ftz)?.(u32|s32|f32).(f32)")
def _set(op: Operands, name: str, join: str, ftz: str, to: str, kind: str) -> Action:
    true = np.float32(1).view(np.uint32) if to == "f32" else ~np.uint32(0)

    def compare(a: Array, b: Array, *other: Array) -> Array:
        holds = _TESTS[name](*map(flush_subnormals, (a, b))) if ftz else _TESTS[name](a, b)
        return np.where(_JOINS[join](holds, other[0]) if join else holds, true, np.uint32(0))

    return op.compute(compare, to, kind, kind, *(["pred"] if join else []))


@FORMS.add(f"selp.({BITS}|{INTEGERS}|f32|f64)")
def _select(op: Operands, kind: str) -> Action:
    def select(if_true: Array, if_false: Array, condition: Array) -> Array:
        return np.where(condition, if_true, if_false)

    return op.compute(select, kind, kind, kind, "pred")
