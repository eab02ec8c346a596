import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import lt
from layoutsmt.notation.python_expr import ExprReader
from tests.formulas import NAMES


def read(text, domain=1):
    reader = ExprReader(NAMES)
    value = reader.read(text)
    reader.refuse_hazards(domain)
    return value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(x - 1) % 4", r"'x - 1' can be negative \(it is -1 at x = 0\)"),
        ("y / 2", "negative"),
        ("8 // x", "divisor 'x' can be zero"),
        ("1 << y", "shift count"),
        ("x & 3 == 0", "parentheses"),
        ("(0 == x ^ z)", "parentheses"),
        ("x > 1 ? 2 : 3", "a if c else b"),
        ("!x", "not x"),
        ("x = 3", "=="),
        ("2 ** x", "power"),
        ("1.5", "not allowed"),
        ("x # half\n + 1", "comments"),
        ("x" + " + 1" * 300, "nested too deeply"),
        ("1 << 128 << 128", "too large"),
        ("x" + " * (1 << 100)" * 9, "too large"),
    ],
    ids=lambda value: value[:24],
)
def test_what_c_reads_differently_or_not_at_all_is_refused(text, cause):
    with pytest.raises(LayoutError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("x / 2", "x // 2"),
        ("x > 1 && z < 3 || y == 0", "x > 1 and z < 3 or y == 0"),
        ("0 <= y < 3", "0 <= y and y < 3"),
        ("(x - 1) % 4 if x else 0", "(x + 3) % 4 if x else 0"),
        ("x > 0 and 8 // x > 1", "(x > 0) and (8 // x > 1)"),
        ("0x10 +\r\n\tx", "x + 16"),
    ],
)
def test_what_c_and_python_agree_on_is_accepted(text, same_as):
    assert read(text) is read(same_as)


def test_a_hazard_outside_the_domain_is_none():
    assert read("(x - 1) % 4", domain=lt(0, NAMES["x"])) is read("(x + 3) % 4")
