import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.expr.tree import all_of, eq, le, ne, variable, variables
from layoutsmt.notation.python_expr import ExprReader
from layoutsmt.solver.decide import find
from layoutsmt.solver.relax import relaxed
from tests.formulas import NAMES, texts


@pytest.mark.slow
@given(texts.filter(lambda text: "70" not in text), st.integers(0, 300), st.integers(1, 4))
@settings(max_examples=150)
def test_whatever_can_happen_still_can(text, x, z):
    names = NAMES | {"x": variable("x", 0)}
    value = int(eval(text, {}, {"x": x, "y": -2, "z": z}))
    happens = all_of(eq(ExprReader(names).read(text), value), le(x, names["x"]))
    weaker = relaxed(happens)
    assert all(each.range.is_finite for each in variables(weaker))
    assert find(weaker).model is not None


def test_a_pipeline_stage_stays_below_the_stage_count():
    k, stages = variable("k", 0), variable("stages", 2, 8)
    assert find(relaxed(le(stages, k % stages))).model is None
    assert find(relaxed(eq(k % stages, stages - 1))).model is not None


def test_low_bits_follow_from_an_assumption():
    pitch, row = variable("pitch", 1), variable("row", 0)
    misaligned = ne(row * pitch % 8, 0)
    assert find(relaxed(all_of(eq(pitch % 8, 0), misaligned))).model is None
    assert find(relaxed(all_of(eq(pitch % 4, 0), misaligned))).model is not None
