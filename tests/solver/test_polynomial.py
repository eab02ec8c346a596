"""The solver of polynomials agrees with trying every value, in Python's own arithmetic."""

import itertools
import random

import pytest

from layoutsmt.poly import arithmetic as a
from layoutsmt.poly.bitwise import bit_and
from layoutsmt.poly.terms import Function, Level, Poly
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver

RANGES = {"m": (1, 5), "n": (0, 4), "i": (-3, 8), "j": (0, 5), "b0": (0, 1), "b1": (0, 1)}
LEVELS = (Level.LAUNCH, Level.LAUNCH, Level.BLOCK, Level.ITERATION, Level.THREAD, Level.THREAD)
TERMS = (
    *("m", "n", "i", "j", "b0 + 2 * b1", "i * m", "j * n", "m * n", "i * m * n", "b0 * n"),
    *("quot(i, m)", "rem(i, m)", "quot(j, m) * n", "div(i * n, 3)", "min(i, n) * m", "wrap(i * m)"),
    *("both(i * 999, j * 777 - 4000)", "quot(i, min(m, j + 1))"),
)
ON_POLYNOMIALS = {
    "quot": a.quotient,
    "rem": a.remainder,
    "div": a.div,
    "min": a.minimum,
    "wrap": lambda x: a.wrap(x, 4, True),
    "both": bit_and,
}
ON_NUMBERS = {
    "quot": lambda x, y: int(x / y),
    "rem": lambda x, y: x - int(x / y) * y,
    "div": lambda x, y: x // y,
    "min": min,
    "wrap": lambda x: (x + 8) % 16 - 8,
    "both": lambda x, y: x & y,
}


@pytest.mark.parametrize("seed", range(6))
def test_no_proof_is_wrong_and_most_answers_are_found(seed):
    rng, proofs, solutions, missed = random.Random(seed), 0, 0, 0
    for _ in range(30):
        symbols = {x: Poly.symbol(x, *RANGES[x], at) for x, at in zip(RANGES, LEVELS, strict=True)}
        sums = [
            " + ".join(f"{rng.choice((-2, -1, -1, 1, 1, 3))} * ({x})" for x in rng.sample(TERMS, 2))
            + f" - {rng.randrange(9)}"
            for _ in range(4)
        ]
        code = compile(f"[{', '.join(sums)}]", "sums", "eval")
        points = (
            dict(zip(RANGES, x, strict=True))
            for x in itertools.product(*(range(lo, hi + 1) for lo, hi in RANGES.values()))
        )
        least = next((x for x in points if min(eval(code, ON_NUMBERS, x)) >= 0), None)
        *given, goal = [a.at_least(p, 0) for p in eval(code, ON_POLYNOMIALS, symbols)]
        solver = PolynomialSolver()
        if solver.rules_out(given, goal, THOROUGH):
            assert least is None, sums
            proofs += 1
        elif least and (found := solver.smallest([*given, goal], [symbols["m"].atom])):
            values = {name: found(x) for name, x in symbols.items()}
            # The AND of wide values is known only by its bounds.
            if "both" not in "".join(sums):
                assert min(eval(code, ON_NUMBERS, values)) >= 0, sums
                assert values["m"] == least["m"]
            solutions += 1
        else:
            missed += "both" not in "".join(sums)
    assert min(proofs, solutions) >= 3
    assert missed <= 1


@pytest.mark.parametrize(("slack", "holds"), [(0, True), (1, False)])
def test_a_flat_index_that_is_divided_twice_stays_in_its_array(slack, holds):
    c, h, w = (Poly.symbol(name, 1, 1024) for name in "chw")
    flat = Poly.symbol("flat", 0, 2**31, Level.THREAD)
    row, column = a.quotient(flat, w), a.remainder(flat, w)
    transposed = (column * h + a.remainder(row, h)) * c + a.quotient(row, h)
    given, is_outside = [a.less(flat, c * h * w + slack)], a.at_least(transposed, c * h * w)
    assert PolynomialSolver().rules_out(given, is_outside, THOROUGH) == holds


def test_a_function_gives_equal_results_at_equal_args_only():
    table, i, j = Function("table", 0, 9), Poly.symbol("i", 0, 9), Poly.symbol("j", 0, 9)
    differ = 1 - a.equal(table(i), table(j))
    assert PolynomialSolver().rules_out([a.equal(i, j)], differ)
    assert not PolynomialSolver().rules_out([a.at_least(i, j)], differ)
