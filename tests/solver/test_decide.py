import pytest
from hypothesis import given, settings

from layoutsmt.errors import InternalError
from layoutsmt.expr import evaluate
from layoutsmt.expr.tree import all_of, any_of, eq, lt, ne, pow2, same, variable
from layoutsmt.solver import decide, z3_backend
from layoutsmt.solver.model import Model
from layoutsmt.solver.smtlib import BitVectorScript, IntegerScript
from tests.formulas import NAMES, POINTS, built, python_values, texts


@pytest.mark.slow
@pytest.mark.parametrize("theory", [BitVectorScript, IntegerScript])
@given(texts)
@settings(max_examples=120)
def test_a_script_gives_each_point_pythons_value_and_no_other(theory, text):
    expression = built(text)
    samples = list(zip(POINTS, python_values(text), strict=True))[::47]
    places = [(same(list(NAMES.values()), list(p.values())), value) for p, value in samples]
    wrong = theory(any_of(*(all_of(here, ne(expression, value)) for here, value in places)))
    right = theory(all_of(places[-1][0], eq(expression, places[-1][1])))
    if wrong.is_possible:
        assert z3_backend.Session(wrong).check(10**8, None) == "unsat"
        assert isinstance(z3_backend.Session(right).check(10**8, None), Model)


@pytest.mark.slow
@pytest.mark.parametrize("theory", [BitVectorScript, IntegerScript])
@pytest.mark.parametrize("operator", ["+", "*", "//", "%", "&", "|", "^", "<<", ">>", "<", "=="])
def test_each_operator_at_every_point(theory, operator):
    text = f"y {operator} z"
    pairs = {(p["y"], p["z"]): value for p, value in zip(POINTS, python_values(text), strict=True)}
    names = [NAMES["y"], NAMES["z"]]
    wrong = any_of(*(all_of(same(names, at), ne(built(text), x)) for at, x in pairs.items()))
    assert z3_backend.Session(theory(wrong)).check(10**8, None) == "unsat"


@pytest.mark.parametrize("text", ["y % (1 << z)", "(1 << z) * y", "(y << z + 60) >> z + 59"])
def test_shifts_by_an_unknown_are_exact_and_need_no_multiplier(text):
    pairs = {(p["y"], p["z"]): value for p, value in zip(POINTS, python_values(text), strict=True)}
    names = [NAMES["y"], NAMES["z"]]
    wrong = any_of(*(all_of(same(names, at), ne(built(text), x)) for at, x in pairs.items()))
    assert BitVectorScript(wrong).adders < 200
    assert z3_backend.Session(BitVectorScript(wrong)).check(10**8, None) == "unsat"


def test_wide_shifts_are_decided_both_ways():
    i, s = variable("i", 0, 31), variable("s", 0, 100)
    back = i * pow2(s) * pow2(s) // pow2(s)
    assert decide.find(ne(back // pow2(s), i)).model is None
    assert decide.find(ne(back // pow2(s + 1), i), [s, i]).model.each([s, i]) == (0, 1)


@pytest.mark.parametrize(("most", "is_listed"), [(2, True), (2**40, False)])
def test_a_huge_circuit_is_never_built(monkeypatch, most, is_listed):
    asked = set()
    monkeypatch.setattr(z3_backend.Session, "check", lambda *_: "unknown")
    monkeypatch.setattr(z3_backend.Session, "__init__", lambda _, script: asked.add(script.logic))
    x = variable("x", 1, most)
    condition = eq((x * 2**300 + 1) // (x * 2**200 + 1), 0)
    if is_listed:
        assert decide.find(condition) == decide.Answer(None, "exhaustive")
    else:
        with pytest.raises(decide.UndecidedError):
            decide.find(condition)
    assert asked == {"ALL"}


def test_a_wide_product_does_not_wrap():
    x = variable("x", 1, 2**40)
    assert decide.find(eq((x ^ 1) * 2**40, 0)).model(x) == 1
    assert decide.find(all_of(lt(1, x), eq((x ^ 1) * 2**40, 0))).model is None


@pytest.mark.parametrize("limit", [1000, 10**12, float("inf")])
def test_the_model_is_the_smallest_in_the_order_given(limit):
    a, b = variable("a", 0, limit), variable("b", 0, limit)
    condition = all_of(lt(100, a + b), eq(a % 7, 3), lt(b, 50))
    assert decide.find(condition, [a, b]).model.each([a, b]) == (52, 49)
    assert decide.find(condition, [b, a]).model.each([a, b]) == (101, 0)


@pytest.fixture
def _z3_gives_up(monkeypatch):
    monkeypatch.setattr(z3_backend.Session, "check", lambda *_: "unknown")


@pytest.mark.usefixtures("_z3_gives_up")
def test_where_z3_gives_up_a_small_domain_is_listed_and_a_large_one_is_undecided():
    x = variable("x", 0, 999)
    assert decide.find(eq(x * x, 2)) == decide.Answer(None, "exhaustive")
    assert decide.find(eq(x * x, 49)) == decide.Answer(Model({x: 7}), "exhaustive")
    assert not decide.rules_out(eq(x * x, 2))
    with pytest.raises(decide.UndecidedError):
        decide.find(eq(variable("x", 0, 2**60), 5))


@pytest.mark.usefixtures("_z3_gives_up")
def test_a_large_formula_is_listed_in_smaller_batches(monkeypatch):
    monkeypatch.setattr(evaluate, "_BATCH_BYTES", 1 << 12)
    x = variable("x", 0, 999)
    narrow, wide = (eq(x * (x + n), 700 * (700 + n)) for n in (1, 2**100))
    assert evaluate.batch_points(wide) < evaluate.batch_points(narrow) < 700
    assert [decide.find(each).model(x) for each in (narrow, wide)] == [700, 700]


def test_a_model_that_does_not_replay_is_an_internal_error(monkeypatch):
    x = variable("x", 0, 9)
    monkeypatch.setattr(z3_backend.Session, "check", lambda *_: Model({x: 4}))
    with pytest.raises(InternalError, match="replay"):
        decide.find(eq(x, 5))


def test_a_deadline_that_has_passed_is_undecided():
    with pytest.raises(decide.UndecidedError, match="time limit"):
        decide.find(eq(variable("x", 0, 9), 5), deadline=decide.Deadline(0))


def test_a_deadline_ends_the_shrinking_of_a_model_and_keeps_the_model(monkeypatch):
    x = variable("x", 0, 2**40)
    answers = [Model({x: 999})]
    monkeypatch.setattr(z3_backend.Session, "check", lambda *_: answers.pop())
    monkeypatch.setattr(decide.time, "monotonic", lambda: 0 if answers else 2)
    assert decide.find(lt(5, x), deadline=decide.Deadline(1)).model(x) == 999
