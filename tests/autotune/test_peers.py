"""The peers, on fakes; and on the real torch and Triton, on the CPU, where those are installed."""

import numpy as np
import pytest

from layoutsmt.autotune.baselines import NUMPY, ready_peers
from layoutsmt.autotune.baselines.base import Library, Peer
from layoutsmt.autotune.baselines.libraries import TORCH, TRITON, TorchArrays
from layoutsmt.families import FAMILIES
from tests.autotune.peer_cases import check_fakes, check_library
from tests.cuda import standin


@pytest.fixture
def _cpu_torch(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(TorchArrays, "device", "cpu")


def test_numpy():
    check_library(NUMPY)


def test_fake_torch_and_cupy():
    standin.run_scenario(check_fakes)


@pytest.mark.usefixtures("_cpu_torch")
def test_real_torch():
    check_library(TORCH)


@pytest.mark.usefixtures("_cpu_torch")
def test_real_triton_in_its_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    module = pytest.importorskip("layoutsmt.families.gemm.triton_matmul", exc_type=ImportError)
    # Tuning needs a GPU. Each configuration runs instead, and the last leaves its result.
    monkeypatch.setattr(module._tuned, "_do_bench", lambda run, quantiles: [run() or 1.0] * 3)
    check_library(TRITON)


def test_a_peer_that_fails_or_disagrees_is_left_out():
    problem = FAMILIES["reduce"].problem([4, 8], "f32")
    right = np.arange(4, dtype=np.float32)

    def library(name, result):
        return Library(name, ["reduce"], lambda *_: Peer(name, lambda: None, result))

    libraries = [
        library("close", lambda: right + np.float32(0.01)),
        library("wrong", lambda: right[::-1]),
        library("broken", lambda: 1 / 0),
    ]
    with ready_peers(libraries, problem, {}, right) as (peers, skipped):
        assert [peer.name for peer in peers] == ["close"]
    assert skipped == {
        "wrong": "its result differs from the kernel's",
        "broken": "ZeroDivisionError: division by zero",
    }
