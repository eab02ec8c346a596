"""Reductions and copies for Blackwell, whose global accesses may be 32 bytes wide."""

from dataclasses import replace

import numpy as np
import pytest

from layoutsmt.autotune.build import prove
from layoutsmt.autotune.results import Failure
from layoutsmt.families import FAMILIES
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.hardware.arch import arch
from layoutsmt.hardware.devices import device
from tests.codegen.running import sass
from tests.families.streaming import build, run


def widths(config):
    return {x for name, x in vars(config).items() if name.endswith("_bytes")}


def wide(problem, target):
    kernels = FAMILIES[problem.family].candidates(problem, device(target))
    return [
        x for x in kernels if 32 in widths(x.config) and not (x.broken_limit() or x.size_mismatch())
    ]


@pytest.mark.parametrize("make", [Reduce.of, Copy.of])
def test_they_need_blackwell_and_rows_of_whole_vectors(make):
    assert wide(make([64, 64], "f32"), "sm_103")
    assert not wide(make([64, 64], "f32"), "sm_90")
    assert not wide(make([63, 68], "f32"), "sm_103")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "target", "oracle", "opcodes"),
    [
        (Reduce.of([5, 1040], "f16", op="max"), "sm_100", lambda x: x.max(1), ["LDG"]),
        (Reduce.of([37, 72], "f32", axis=0), "sm_120", lambda x: x.sum(0), ["LDG"]),
        (Copy.of([68, 72], "f32"), "sm_103", np.transpose, ["LDG"]),
        (
            Copy.of([3, 5, 48], "f16", [1, 0, 2]),
            "sm_120",
            lambda x: x.swapaxes(0, 1),
            ["LDG", "STG"],
        ),
    ],
    ids=["rows", "columns", "transpose", "direct"],
)
def test_they_are_proved_assembled_and_right(problem, target, oracle, opcodes, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    kernel = wide(problem, target)[0]
    assert not isinstance(prove(kernel), Failure)
    assert "sm_90 has no 32-byte" in prove(replace(kernel, arch=arch("sm_90"))).reason
    assert kernel.plan(1).align_bytes == 32
    kind = np.float16 if problem.dtype.bits == 16 else np.float32
    x = np.random.default_rng(0).integers(-999, 999, problem.shape).astype(kind)
    out = np.zeros(problem.output.shape, kind)
    run(kernel, {"x": x, "out": out})
    assert np.array_equal(out, oracle(x))
    lines = sass(build(kernel.source(), kernel.arch.name).cubin, tmp_path).splitlines()
    assert all(any(name in x and ".256" in x for x in lines) for name in opcodes)
