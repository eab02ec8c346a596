"""Fused expressions: their text, and each function's CUDA beside Python's own mathematics."""

import math
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.codegen.fusion import FUNCTIONS, Apply, FusedVariable, Fusion, X, read_fusion
from layoutsmt.codegen.render import _environment
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.layout.dtype import dtype

ORACLES = {
    "x + s": lambda x, s: x + s,
    "x - s": lambda x, s: x - s,
    "x * s * 0.1": lambda x, s: x * s * 0.1,
    "s / x": lambda x, s: s / x,
    "fma(x, s, 3)": lambda x, s: x * s + 3,
    "-abs(x)": lambda x, s: -abs(x),
    "reciprocal(x)": lambda x, s: 1 / x,
    "sqrt(x * x)": lambda x, s: abs(x),
    "rsqrt(abs(x))": lambda x, s: abs(x) ** -0.5,
    "exp(x)": lambda x, s: math.exp(x),
    "exp2(x)": lambda x, s: 2**x,
    "log(abs(x))": lambda x, s: math.log(abs(x)),
    "tanh(x)": lambda x, s: math.tanh(x),
    "silu(x)": lambda x, s: x / (1 + math.exp(-x)),
    "maximum(x, -inf) + minimum(x, s)": lambda x, s: x + min(x, s),
    "select(x < s, 1, 2) + 4 * (x <= s)": lambda x, s: (1 if x < s else 2) + 4 * (x <= s),
    "(x > s) + 2 * (x >= s)": lambda x, s: (x > s) + 2 * (x >= s),
    "x if x == s else 7 * (x != s)": lambda x, s: x if x == s else 7,
    "fill(2.5)": lambda x, s: 2.5,
    "cast(x, f16)": lambda x, s: struct.unpack("e", struct.pack("e", x))[0],
    "cast(x, bfloat16)": lambda x, s: float(ml_dtypes.bfloat16(x)),
    "cast(cast(x, 'int32'), f32)": lambda x, s: math.trunc(x),
}
KERNEL = """
{% import "fusion.cu.j2" as fusion %}
using u16 = unsigned short; using u32 = unsigned; using i64 = long long;
#define DEVICE __device__ __forceinline__
{{ fusion.conversions() }}{{ fusion.functions(f.functions) }}{{ fusion.function("f", f, dtype) }}
extern "C" __global__ void run(float* x, float s_operand) {
  x[threadIdx.x] = f(x[threadIdx.x], 0, 0, 0{{ fusion.arguments(f.variables) }});
}
"""


def on_the_simulator(fusion, x, s):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    source, found = (
        _environment().from_string(KERNEL).render(f=fusion, dtype=dtype("f32")),
        x.copy(),
    )
    assert ls.trace(source, grid=1, block=x.size, args=[found, s]).faults == []
    return found


def test_every_function_has_an_oracle():
    assert {name for text in ORACLES for name in read_fusion(text).functions} == set(FUNCTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("text", ORACLES)
def test_both_forms_agree_with_python(text):
    x, fusion = np.array([-20.3, -3.7, -1, -0.001, 0.3, 1.5, 2.0001, 31.1], "f4"), read_fusion(text)
    wanted = [ORACLES[text](float(each), 1.5) for each in x]
    value, slack = fusion.evaluate({"x": x, "s": 1.5})
    found = on_the_simulator(fusion, x, 1.5)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)
    assert np.all(abs(found - value) <= slack)
    assert np.all(slack <= 1e-4 * abs(value) + 1e-30)


def test_maximum_and_minimum_keep_a_nan():
    x = np.array([np.nan, 1], "f4")
    found = on_the_simulator(read_fusion("minimum(maximum(x, 0), 5)"), x, 0.0)
    assert np.array_equal(found, x, equal_nan=True)


LEAVES = st.sampled_from([X, FusedVariable("s"), FusedVariable("v", ("row",)), 0.1, 1e30, math.inf])
TREES = st.recursive(
    LEAVES,
    lambda nodes: st.sampled_from(sorted(FUNCTIONS)).flatmap(
        lambda name: st.tuples(*[nodes] * FUNCTIONS[name].arity).map(lambda args: Apply(name, args))
    ),
    max_leaves=8,
)


@pytest.mark.slow
@given(TREES)
def test_its_text_reads_back(root):
    assert read_fusion(str(Fusion(root))) == Fusion(root)


@pytest.mark.parametrize(
    "text", ["\ufeff SiLU( X*Scale\r\n+ BIAS )", "swish(add(mul(x, scale), bias[j]))"]
)
def test_spelling_does_not_matter(text):
    clean = Gemm.of(8, 8, 8, "f16", epilogue="silu(x * scale + bias[col])")
    assert Gemm.of(8, 8, 8, "f16", epilogue=text) == clean


def test_a_bias_that_the_epilogue_names_is_added_once():
    named = Gemm.of(8, 8, 8, "f16", bias=True, epilogue="x * 2 + bias")
    assert str(named.fusion) == "add(mul(x, 2.0), bias[col])"
    assert (
        str(Gemm.of(8, 8, 8, "f16", bias=True, epilogue="x * 2").fusion)
        == "mul(add(x, bias[col]), 2.0)"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x +", "cannot read"),
        ("sillu(x)", "did you mean 'silu'"),
        ("exp(x, x)", "takes 1 argument, not 2"),
        ("exp", "is a function"),
        ("x ** 2", "cannot be fused"),
        ("__import__('os').system('true')", "cannot be fused"),
        ("x + '*/'", "cannot be fused"),
        ("x + \u00e9", "will not do"),
        ("v + v[row]", "two different shapes"),
        ("x[row]", "two different shapes"),
        ("v[0]", r"write NAME\[row\]"),
        ("x + a", "the name a is taken"),
        ("x + out", "the name out is taken"),
        ("cast(x, f64)", "cannot cast"),
        ("1e39", "too large"),
        ("-" * 60 + "x", "nested"),
        ("x+" * 600 + "x", "up to 1000 characters"),
        (3, "not an expression"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(ls.LayoutError, match=message):
        Gemm.of(8, 8, 8, "f16", epilogue=text)
