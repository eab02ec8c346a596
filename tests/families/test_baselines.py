"""The baselines, on fakes; and on the real torch and Triton, on the CPU, where installed."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import BaselineKernel, TorchArrays, ready_baselines
from tests.cuda import standin
from tests.families.baseline_cases import PROBLEMS, SCALED_PROBLEMS, check_fakes, check_library


@pytest.fixture
def _cpu_torch(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(TorchArrays, "device", "cpu")


def test_numpy():
    check_library("numpy")


@pytest.mark.slow
def test_fake_torch_and_cupy():
    standin.run_scenario(check_fakes)


@pytest.mark.upstream
@pytest.mark.usefixtures("_cpu_torch")
def test_real_torch():
    check_library("torch", PROBLEMS)


@pytest.mark.upstream
def test_real_torch_accepts_the_arguments_of_scaled_mm(monkeypatch):
    """Its meta device checks dtypes and shapes, and computes nothing."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(TorchArrays, "device", "meta")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("torch._meta_registrations.device_hint", lambda _: "cuda")
    gemm = FAMILIES["gemm"]
    for problem in (gemm.problem(**keys) for _, keys, unable in SCALED_PROBLEMS if not unable):
        baseline = gemm.baselines["torch"](problem, gemm.cases(problem)[0].inputs, None)
        del baseline.launch.keywords["out"]  # That overload has no meta kernel.
        assert baseline.launch().shape == problem.output.shape


def check_triton():
    from layoutsmt.families.gemm import triton_matmul

    TorchArrays.device = "cpu"
    # Tuning needs a GPU. Each configuration runs instead, and the last leaves its result.
    triton_matmul._tuned._do_bench = lambda run, quantiles: [run() or 1.0] * 3
    check_library("Triton", PROBLEMS)


@pytest.mark.upstream
@pytest.mark.skipif(
    not (find_spec("torch") and find_spec("triton")), reason="needs torch and Triton"
)
def test_real_triton_in_its_interpreter(monkeypatch):
    """It gets its own process, since the interpreter leaves `triton.language` unable to compile."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    code = f"from {__name__} import check_triton; check_triton()"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_a_baseline_that_fails_or_disagrees_is_left_out():
    problem = FAMILIES["reduce"].problem([4, 8], "f32")
    right = np.arange(4, dtype=np.float32)

    def builder(name, result):
        return lambda *_: BaselineKernel(name, lambda: None, result)

    results = {
        "close": lambda: right + np.float32(0.01),
        "wrong": lambda: right[::-1],
        "broken": lambda: 1 / 0,
    }
    builders = {name: builder(name, result) for name, result in results.items()}
    with ready_baselines(builders, problem, {}, right) as (baselines, skipped):
        assert [baseline.name for baseline in baselines] == ["close"]
    assert skipped == {
        "wrong": "its result differs from the kernel's",
        "broken": "ZeroDivisionError: division by zero",
    }
