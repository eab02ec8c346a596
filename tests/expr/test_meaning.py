import pickle
import shutil
import subprocess

import pytest
from hypothesis import given, settings

from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.expr.evaluate import tabulate
from layoutsmt.expr.printing import to_c, to_python
from layoutsmt.expr.tree import bounds, substitute, variable
from tests.formulas import NAMES, POINTS, RANGES, built, python_values, texts

X, Y, Z = NAMES.values()


@pytest.mark.slow
@given(texts)
@settings(max_examples=400)
def test_every_reading_of_an_expression_agrees_with_python(text):
    expected, expression = python_values(text), built(text)
    assert tabulate([expression], [X, Y, Z])[0].tolist() == expected
    assert bounds(expression).lo <= min(expected) <= max(expected) <= bounds(expression).hi
    assert python_values(to_python(expression)) == expected
    for point, value in list(zip(POINTS, expected, strict=True))[::97]:
        assert substitute(expression, {NAMES[name]: x for name, x in point.items()}) == value


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_printed_c_computes_the_same_values(tmp_path):
    formulas = [
        "(64 * x + z) ^ x % 8 * 8",
        "y // 4 + y % 8 - (11 - x) % 3",
        "(x + 1) // z * (y - 2) - (x | y) * 3",
        "(1 << z) + (x >> z) if x & 1 and not y < 2 or z == 3 else 0 - x",
        "min(x, y) & max(y, z)",
    ]
    loops = "".join(f"for (int {n} = {lo}; {n} <= {hi}; ++{n})" for n, (lo, hi) in RANGES.items())
    body = "".join(f'{loops} printf("%d ", {to_c(built(text))});' for text in formulas)
    helpers = "int min(int a, int b) {return a < b ? a : b;}"
    helpers += "int max(int a, int b) {return a < b ? b : a;}"
    (tmp_path / "a.c").write_text(f"#include <stdio.h>\n{helpers} int main() {{{body}}}")
    subprocess.run(["cc", "a.c", "-o", "a"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "a"], capture_output=True, check=True).stdout
    assert list(map(int, printed.split())) == [v for text in formulas for v in python_values(text)]


def test_c_is_refused_where_it_would_round_the_other_way():
    with pytest.raises(InternalError, match="towards zero"):
        to_c(Y // Z)


def test_splitting_a_flat_index_gives_back_its_digits():
    row, column = variable("row", 0, 7), variable("column", 0, 95)
    flat = 96 * row + column
    assert (flat // 96, flat % 96) == (row, column)


def test_equal_trees_are_one_object_even_after_pickling():
    assert pickle.loads(pickle.dumps(X * Y + 3)) is X * Y + 3


def test_a_symbol_has_no_truth_value():
    with pytest.raises(LayoutError, match="depends on a symbol"):
        bool(X)
