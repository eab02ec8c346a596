"""Reductions against numpy, on the simulator."""

import json
from dataclasses import replace

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.autotune.build import simulate
from layoutsmt.errors import LayoutError
from layoutsmt.families.reduce import FAMILY
from layoutsmt.families.reduce.kernel import Reduction
from layoutsmt.families.reduce.passes import ReduceConfig
from layoutsmt.families.reduce.problem import REDUCE_OPS, Reduce
from layoutsmt.families.reduce.space import SPACE
from layoutsmt.hardware.arch import arch
from layoutsmt.hardware.devices import device
from tests.autotune.commands import assert_bad_input, run_on_cpu
from tests.families.streaming import TYPES, build, run, run_last_block, sparse, unproved

pytestmark = pytest.mark.slow

ORACLES = {"sum": np.sum, "sumsq": np.sum, "max": np.max, "min": np.min}
FUSED = {
    None: lambda x, **_: x,
    "x * w[col] + b[row] + s": lambda x, w, b, s, **_: x * w + b[:, None] + s,
    "x * w[col]": lambda x, w, **_: x * w,
    "x + 1": lambda x, **_: x + 1,
    "exp2(x)": lambda x, **_: np.exp2(x),
    "x * s - b[row]": lambda x, s, b, **_: x * s - b,
    "maximum(x, w[col])": lambda x, w, **_: np.maximum(x, w),
    "x * 0.25": lambda x, **_: x / 4,
}


def kernel_for(
    shape, dtype, axis, op, threads, row_threads, vector, unroll, target="sm_90", **more
):
    tiling = {key: more.pop(key) for key in ("repeats", "splits", "peels") if key in more}
    problem = Reduce.of(shape, dtype, axis, op, **more)
    config = ReduceConfig(
        threads=threads, row_threads=row_threads, vector_bytes=vector, unroll=unroll, **tiling
    )
    return Reduction(problem, config, arch(target))


AFFINE = "x * w[col] + b[row] + s"
ROWS = kernel_for([5, 1204], "f32", 1, "sum", 128, 64, 16, 2, splits=2)
PEELED = kernel_for([9, 333], "f16", -1, "max", 128, 16, 16, 2, peels=True)
COLUMNS = kernel_for([77, 136], "bf16", 0, "sum", 128, 16, 16, 4, splits=2, out_dtype="f32")
KERNELS = [
    ROWS,
    PEELED,
    COLUMNS,
    kernel_for([1030, 3], "bf16", 1, "min", 128, 1, 2, 4, repeats=4, accumulate=True),
    kernel_for([515, 6], "i32", 1, "sum", 128, 2, 8, 2, repeats=8),
    kernel_for([70, 37], "i32", 1, "max", 128, 4, 16, 4, repeats=2, peels=True),
    kernel_for([35, 301], "f32", 1, "sumsq", 256, 8, 4, 16, "sm_80", epilogue="x * s - b[row]"),
    kernel_for([6, 1099], "bf16", 1, "sum", 128, 32, 16, 1, peels=True, splits=3, prologue=AFFINE),
    kernel_for([3, 1300], "i32", 1, "sumsq", 256, 128, 16, 1, splits=3, accumulate=True),
    kernel_for([3, 2100], "f16", 1, "min", 512, 256, 8, 1, "sm_86", prologue="exp2(x)"),
    kernel_for(
        [4099], "f32", "all", "sum", 512, 512, 16, 1, peels=True, splits=2, prologue="x + 1"
    ),
    kernel_for([3, 700], "i32", "all", "min", 1024, 1024, 4, 1, out_dtype="i64", accumulate=True),
    kernel_for([211, 5], "f16", "all", "sum", 128, 128, 16, 1, peels=True, prologue=AFFINE),
    kernel_for([999], "i32", 0, "max", 128, 128, 4, 2, splits=4, prologue="x * w[col]"),
    kernel_for([301, 3], "f16", -2, "max", 128, 4, 2, 8, "sm_89", epilogue="maximum(x, w[col])"),
    kernel_for([19, 260], "i32", 0, "sum", 128, 64, 16, 2, accumulate=True),
    kernel_for([7, 1032], "f16", 0, "min", 128, 128, 16, 4, accumulate=True),
    kernel_for([150, 10], "i32", 0, "sum", 256, 8, 8, 1, splits=5, out_dtype="i32"),
    kernel_for([37, 68], "f32", 0, "sumsq", 256, 32, 8, 2, prologue=AFFINE, out_dtype="bf16"),
    kernel_for([700, 1], "i32", 0, "sum", 128, 1, 4, 2, epilogue="x * 0.25", accumulate=True),
    kernel_for([40, 9], "i32", 0, "max", 128, 2, 4, 1, out_dtype="f16", accumulate=True),
]
TEXTS = {str(Reduce.of([2, 2], "f32", prologue=text).prologue): text for text in FUSED if text}


def fused(fusion, x, operands):
    return FUSED[TEXTS.get(str(fusion))](x, **operands)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda x: x.name)
def test_agrees_with_numpy(kernel):
    problem, rng = kernel.problem, np.random.default_rng(1)
    is_wide = problem.accumulator.name == "i64" and problem.out_dtype.name[0] == "i"
    limit = 2**31 if is_wide else 4
    x = rng.integers(-limit, limit, (problem.rows, problem.columns))
    if problem.op in ("max", "min") and not is_wide and problem.prologue.variables == ():
        x = (rng.integers(8, 1000, x.shape) ** 0.5).astype(int) * (-1 if problem.op == "max" else 1)
    x = x.astype(TYPES[problem.dtype.name])
    if problem.dtype.name != "i32" and problem.axis != "all":
        x[1, 1] = np.nan
    vectors = TYPES[problem.vector_dtype.name]
    operands = {"w": rng.integers(-2, 3, problem.columns), "b": rng.integers(-2, 3, problem.rows)}
    values = {name: vector.astype(vectors) for name, vector in operands.items()} | {"s": 2.0}
    out = rng.integers(-20, 20, problem.output.shape).astype(TYPES[problem.out_dtype.name])

    wide = np.int64 if is_wide else np.float64
    terms = fused(problem.prologue, x.astype(wide), {**operands, "s": 2})
    terms = terms * terms if problem.op == "sumsq" else terms
    oracle = ORACLES[problem.op]
    wanted = oracle(terms, axis=None if problem.axis == "all" else problem.axis).reshape(-1)
    wanted = oracle([wanted, out.astype(wide)], axis=0) if problem.accumulate else wanted
    wanted = fused(problem.epilogue, wanted, {**operands, "s": 2}).astype(out.dtype)

    run(kernel, {**values, "x": x.reshape(problem.shape), "out": out})
    np.testing.assert_array_equal(out.astype(wide), wanted.astype(wide))


def test_those_kernels_take_every_value_of_every_dimension():
    for name, values in {**SPACE, "vector_bytes": (2, 4, 8, 16)}.items():
        assert {getattr(x.config, name) for x in KERNELS} == set(values), name
    assert {x.problem.op for x in KERNELS} == set(REDUCE_OPS)
    assert {x.problem.out_dtype.name for x in KERNELS} == {"f32", "f16", "bf16", "i32", "i64"}


@pytest.mark.parametrize("kernel", KERNELS[4::4], ids=lambda x: x.name)
def test_the_searchs_own_check_passes_on_the_same_ptx(kernel):
    assert simulate(kernel.reduced(), build(kernel.source(), kernel.arch.name).ptx) is None


@pytest.mark.parametrize("kernel", [ROWS, PEELED, COLUMNS], ids=lambda x: x.name)
def test_its_spec_verifies(kernel, tmp_path):
    (path := tmp_path / "spec.toml").write_text(kernel.spec())
    assert ls.verify(path).exit_code == 0


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "reason"),
    [
        (ROWS, "__syncthreads();", "", "a fault: race"),
        (ROWS, "step += splits", "++step", "a wrong result"),
        (PEELED, "max.NaN.f32", "max.f32", "a wrong result"),
        (PEELED, "__uint_as_float(0xff800000)", "0", "a wrong result"),
        (PEELED, "n < REPEATS * 1;", "n < 0;", "a wrong result"),
        (COLUMNS, " < rows", " <= rows", "a fault: out-of-bounds"),
    ],
)
def test_a_planted_fault_is_caught(kernel, right, wrong, reason):
    source = kernel.source().replace(right, wrong)
    assert source != kernel.source()
    assert simulate(kernel.reduced(), build(source, kernel.arch.name).ptx) == reason


def test_a_vector_that_does_not_divide_a_row_is_refuted():
    kernel = replace(PEELED, config=replace(PEELED.config, peels=False))
    assert kernel.size_mismatch()
    assert "aligned" in {x.claim for x in unproved(kernel)}


@pytest.mark.parametrize(
    "kernel",
    [
        kernel_for([2**26 + 1, 67], "f16", 1, "sum", 128, 8, 16, 1, peels=True),
        kernel_for([3, 2**31 + 8], "f16", 0, "sum", 128, 128, 16, 4),
    ],
    ids=lambda x: x.name,
)
def test_offsets_pass_32_bits(kernel, tmp_path):
    problem = kernel.problem
    x = sparse(tmp_path / "x", problem.shape, "f16")
    out = sparse(tmp_path / "out", problem.output.shape, "f16")
    x[-1, -1], x[-1, -5], x[-2, -1] = 1, 2, 4
    run_last_block(kernel, {"x": x, "out": out})
    assert out[-1] == (3 if problem.axis else 5)
    assert unproved(kernel) == []


@pytest.mark.parametrize(("axis", "row_threads"), [(0, 8), (0, 64), (1, 2), (1, 64)])
def test_coverage_is_proved_where_it_cannot_be_listed(axis, row_threads):
    shape = [2**26 + 1, 2056] if axis else [1001, 2**29 + 8]
    assert unproved(kernel_for(shape, "f16", axis, "sum", 256, row_threads, 16, 2, splits=2)) == []


@pytest.mark.parametrize("axis", [0, 1, "all"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 2**40), (2**40, 1), (2**38 + 1, 3), (3, 2**38 + 1)])
def test_every_problem_has_a_kernel(shape, axis):
    kernels = FAMILY.candidates(Reduce.of(shape, "f16", axis), device("sm_90"))
    assert any(not (x.broken_limit() or x.size_mismatch()) for x in kernels)


def test_the_command_splits_few_long_rows(tmp_path):
    options = "--shape 2,30000001 --dtype bf16 --op sumsq --accumulate --out-dtype f32 --winners 1"
    fusions = ["--prologue", "silu(x * w[col])", "--epilogue", "rsqrt(x / n + eps[row])"]
    assert run_on_cpu("search", "reduce", *options.split(), *fusions, "-o", tmp_path).exit_code == 0
    result = json.loads((tmp_path / "result.json").read_text())
    (winner,), keys = result["winners"], result["problem"]
    assert winner["config"]["splits"] > 1
    header = (tmp_path / winner["source"]).read_text().partition("using")[0]
    assert "reduce(bf16* x, f32* workspace" in header
    assert "finish(f32* workspace" in header
    assert Reduce.of(**{k: v for k, v in keys.items() if k != "family"}).as_json() == keys


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shape": [2, 3, 4]}, "give a length, or rows and columns"),
        ({"shape": [0, 3]}, "an integer from 1"),
        ({"shape": [2.0, 3]}, "an integer from 1"),
        ({"shape": [2**30, 2**30]}, "the limit is 2"),
        ({"axis": 2}, "use one of 0, 1, -1, -2, all"),
        ({"axis": True}, "axis is True"),
        ({"shape": [5], "axis": 1}, "use one of 0, -1, all"),
        ({"op": "mean"}, "unknown op"),
        ({"dtype": "f64"}, "no kernel for the dtype"),
        ({"out_dtype": "i32"}, "give an f32"),
        ({"dtype": "i32", "out_dtype": "i64", "epilogue": "x / 2"}, "give an f32"),
        ({"accumulate": 1}, "true or false"),
        ({"epilogue": "x * w[col]"}, r"use w\[row\]"),
        ({"epilogue": "x * w[row]", "axis": "all"}, "use the scalar w"),
        ({"prologue": "x * w[col]", "epilogue": "w[row]"}, "two different shapes"),
        ({"shape": [5], "prologue": "w[row]"}, r"write w\[col\]"),
        ({"prologue": "x; asm()"}, "."),
    ],
)
def test_bad_input_is_refused(keys, message):
    with pytest.raises(LayoutError, match=message):
        Reduce.of(**{"shape": [4, 8], "dtype": "f32", **keys})


@pytest.mark.parametrize("shape", ["", "4,,8", "1,024", "four", "-4,8"])
def test_a_bad_shape_exits_with_2(shape, tmp_path):
    command = "search", "reduce", f"--shape={shape}", "--dtype=f32", "-o", tmp_path
    assert_bad_input(run_on_cpu(*command), "shape")
