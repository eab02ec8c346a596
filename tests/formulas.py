"""Random expressions as text, so that Python itself can say what they mean."""

from itertools import product

from hypothesis import strategies as st

from layoutsmt.expr.tree import variable
from layoutsmt.notation.python_expr import ExprReader

RANGES = {"x": (0, 11), "y": (-5, 6), "z": (1, 4)}
NAMES = {name: variable(name, *limits) for name, limits in RANGES.items()}
POINTS = [
    dict(zip(RANGES, values, strict=True))
    for values in product(*(range(lo, hi + 1) for lo, hi in RANGES.values()))
]


def _compound(part):
    def joined(template, *parts):
        return st.tuples(*parts).map(lambda texts: template.format(*texts))

    divisor = st.sampled_from(["2", "3", "4", "6", "8", "16", "z", "(x + 1)"])
    count = st.sampled_from(["0", "1", "3", "z", "70"])
    return st.one_of(
        joined("({} {} {})", part, st.sampled_from("++-**&|^^"), part),
        joined("({} {} {})", part, st.sampled_from(["//", "%"]), divisor),
        joined("({} {} {})", part, st.sampled_from(["<<", ">>"]), count),
        joined("({} {} {})", part, st.sampled_from(["<", "<=", "==", "!=", ">", ">="]), part),
        joined("(({} != 0) {} ({} != 0))", part, st.sampled_from(["and", "or"]), part),
        joined("({} if {} else {})", part, part, part),
        joined("{}({}, {})", st.sampled_from(["min", "max"]), part, part),
        # The + makes an int of a bool, on which Python 3.16 has no ~.
        joined("({} {})", st.sampled_from(["-", "~+", "not"]), part),
    )


texts = st.recursive(
    st.sampled_from([*"xxyyz", "0", "1", "2", "3", "7", "8", "12", "24", "(-3)", "(8 * x)"]),
    _compound,
    max_leaves=7,
).filter(lambda text: text.count("<< 70") < 2)


def built(text):
    return ExprReader(NAMES).read(text)


def python_values(text):
    code = compile(text, "<formula>", "eval")
    return [int(eval(code, {}, point)) for point in POINTS]
