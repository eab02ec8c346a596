"""The baselines, on fakes; and on the real torch and Triton, on the CPU, where installed."""

import numpy as np
import pytest

from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import BaselineKernel, TorchArrays, ready_baselines
from tests.cuda import standin
from tests.families.baseline_cases import check_fakes, check_library


@pytest.fixture
def _cpu_torch(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(TorchArrays, "device", "cpu")


def test_numpy():
    check_library("numpy")


def test_fake_torch_and_cupy():
    standin.run_scenario(check_fakes)


@pytest.mark.usefixtures("_cpu_torch")
def test_real_torch():
    check_library("torch")


@pytest.mark.usefixtures("_cpu_torch")
def test_real_triton_in_its_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    module = pytest.importorskip("layoutsmt.families.gemm.triton_matmul", exc_type=ImportError)
    # Tuning needs a GPU. Each configuration runs instead, and the last leaves its result.
    monkeypatch.setattr(module._tuned, "_do_bench", lambda run, quantiles: [run() or 1.0] * 3)
    check_library("Triton")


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
