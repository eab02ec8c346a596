"""The cases of a check pass right kernels, and no others."""

from dataclasses import replace

import numpy as np
import pytest

from layoutsmt.autotune.build import simulate
from layoutsmt.families import FAMILIES
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.reduce.problem import Reduce
from tests.families.streaming import build
from tests.families.test_reduce import kernel_for

pytestmark = pytest.mark.slow

UFUNCS = {"sum": np.add, "sumsq": np.add, "max": np.maximum, "min": np.minimum}
IDENTITIES = {"sum": 0, "sumsq": 0, "max": -np.inf, "min": np.inf}


def cases(problem):
    return FAMILIES[problem.family].cases(problem)


def row_results(problem, case, lost=None, threads=1):
    """Each of the threads adds its terms one by one in f32. The elements `lost` are skipped."""
    x = case.inputs["x"].reshape(problem.output.shape[0], -1)
    with np.errstate(all="ignore"):
        terms = problem.prologue.evaluate({**case.inputs, "x": x})[0].copy()
        terms = terms * terms if problem.op == "sumsq" else terms
        if lost is not None:
            terms[:, lost] = IDENTITIES[problem.op]
        ufunc = UFUNCS[problem.op]
        own = ufunc.accumulate(terms.reshape(len(x), -1, threads), axis=1)[:, -1]
        total = ufunc.reduce(own, axis=1)
        if problem.accumulate:
            total = ufunc(total, case.initial.astype(np.float32))
        return problem.epilogue.evaluate({**case.inputs, "x": total})[0].astype(case.low.dtype)


@pytest.mark.parametrize(
    "keys",
    [
        {"shape": [65536], "op": "max"},
        {"shape": [4096], "op": "min", "dtype": "i32", "out_dtype": "f32", "accumulate": True},
        {"shape": [16, 4096], "op": "max", "prologue": "abs(x)"},
        {"shape": [2, 4096], "op": "min", "prologue": "silu(x * w[col])"},
        {"shape": [4096], "op": "max", "epilogue": "log(x)"},
        {"shape": [4096], "op": "max", "epilogue": "maximum(x, 0)", "accumulate": True},
        {"shape": [4, 65536], "op": "sumsq", "dtype": "f16"},
        {"shape": [65536], "op": "sumsq", "dtype": "bf16", "epilogue": "rsqrt(x / n + eps)"},
        {"shape": [65536], "dtype": "f16", "prologue": "exp(x)", "epilogue": "log(x)"},
        {"shape": [65536], "prologue": "log(x)"},
        {"shape": [4096], "epilogue": "tanh(x)"},
    ],
    ids=lambda keys: "-".join(map(str, keys.values())),
)
def test_the_loss_of_either_end_or_the_middle_shows(keys):
    problem = Reduce.of(**{"dtype": "f32", **keys})
    found, length = (
        [x.allowing(problem.columns // 128 + 128) for x in cases(problem)],
        problem.columns,
    )
    assert all(x.accepts(row_results(problem, x, threads=128)) for x in found)
    assert not any(np.isinf(x.low).any() for x in found)
    for lost in (0, length - 1, slice(length * 3 // 8, length // 2)):
        assert not all(x.accepts(row_results(problem, x, lost, 128)) for x in found), lost


def test_biased_rounding_passes_and_a_lost_element_does_not():
    kernel = kernel_for([1, 128256], "f32", 1, "sum", 128, 128, 16, 1, prologue="x + 0.001")
    problem = kernel.problem
    found = [x.allowing(kernel.roundings) for x in cases(problem)]
    assert all(x.accepts(row_results(problem, x, threads=128)) for x in found)
    for lost in (0, 777, 100_001, 128255):
        assert not all(x.accepts(row_results(problem, x, lost, 128)) for x in found), lost
    assert replace(kernel, config=replace(kernel.config, splits=50)).roundings < 100


@pytest.mark.parametrize(
    "kernel",
    [
        kernel_for([65536], "f32", 0, "max", 128, 128, 16, 1),
        kernel_for([16, 4096], "f32", 1, "max", 128, 32, 16, 1, prologue="abs(x)"),
        kernel_for([4096, 4], "f16", 0, "sumsq", 128, 1, 8, 1),
    ],
    ids=lambda x: x.name,
)
def test_a_kernel_that_skips_its_first_step_fails(kernel):
    source = kernel.source().replace("i64 step = 0;", "i64 step = 1;")
    assert simulate(kernel.reduced(), build(source, "sm_90").ptx) == "a wrong result"


@pytest.mark.parametrize(
    ("op", "fused"),
    [
        ("sum", {"prologue": "1 / cast(-x / 4, i32)"}),
        ("sum", {"epilogue": "1 / minimum(x * 0, 0)"}),
        ("sum", {"prologue": "-abs(x) * 0", "epilogue": "1 / x"}),
        ("min", {"prologue": "0 * (w[col] - 2)", "epilogue": "1 / x", "accumulate": True}),
    ],
    ids=str,
)
def test_the_sign_of_a_zero_is_the_gpus(op, fused):
    kernel = kernel_for([6, 8], "f32", 1, op, 128, 2, 16, 1, **fused)
    assert simulate(kernel, build(kernel.source(), "sm_90").ptx) is None


@pytest.mark.parametrize(
    ("sizes", "keys"),
    [
        ((16, 16, 4096), {"epilogue": "exp(x)"}),
        ((16, 16, 4096), {"epilogue": "tanh(x)"}),
        ((16, 16, 4096), {"alpha": 1e5}),
        ((1, 1, 64), {"epilogue": "log(x)"}),
        ((1, 1, 64), {"epilogue": "log(-x)"}),
    ],
    ids=str,
)
def test_a_gemms_results_are_finite_and_show_a_lost_product(sizes, keys):
    problem = Gemm.of(*sizes, "f16", "nn", **keys)
    (case,) = cases(problem)
    a, b = (case.inputs[name].astype(np.float32) for name in "ab")
    wrong = problem.fusion.evaluate({**case.inputs, "x": a[:, 1:] @ b[1:]})[0]
    assert np.isfinite(case.low).mean() > 0.5
    assert np.mean((wrong < case.low) | (wrong > case.high)) > 0.5


def test_an_infinite_result_has_no_slack():
    (case,) = cases(Gemm.of(16, 16, 8, "f16", epilogue="1 / tanh(x)"))
    assert np.isinf(case.high).any()
    assert case.accepts(case.high)


def test_a_copy_must_keep_the_bits_of_a_nan():
    (case,) = cases(Copy.of([64, 64], "f16"))
    assert case.accepts(case.low.copy())
    assert not case.accepts(np.where(np.isnan(case.low), np.float16("nan"), case.low))
