"""`layoutsmt benchmark`, through the stand-in driver."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from layoutsmt.autotune.candidates import NO_LIMITS, screen
from layoutsmt.autotune.results import Baseline, Funnel
from layoutsmt.autotune.workload import read_workloads
from layoutsmt.cli.benchmark import _SHIPPED_WORKLOADS, _runnable
from layoutsmt.cuda.plan import MapOf
from layoutsmt.cuda.timing import Timing
from layoutsmt.families import FAMILIES
from layoutsmt.gpu_checks.benchmark import (
    BenchmarkReport,
    Measurement,
    full_settings,
    smoke_settings,
)
from layoutsmt.hardware.devices import device
from tests.autotune.processes import run
from tests.autotune.test_gpu import FAKE_TORCH
from tests.cuda import standin

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
WORKLOAD = """version = 1
reduce.short = { shape = [8, 64], dtype = "f16" }
reduce.ragged = { shape = [3, 1001], op = "min", dtype = "bf16" }
"""
ONE_TEST = """
from layoutsmt.gpu_checks import benchmark as run
smoke_tests = run.smoke_tests
run.smoke_tests = lambda device: {"reduce_tiny": smoke_tests(device)["reduce_tiny"]}
run.calibrate_fully = run.calibrate_smoke
"""
# The clock stands still but for each compilation, which takes 10 s unless told otherwise.
SLOW_COMPILER = """
import time
from layoutsmt.autotune import settings, build as steps
compiler, clock, delays_s = steps.compile_cuda, [0], []
settings.time = type("Clock", (), {"monotonic": lambda: clock[0]})
def slowly(*args):
    clock[0] += delays_s.pop(0) if delays_s else 10
    return compiler(*args)
steps.compile_cuda = slowly
from layoutsmt.autotune import tuner
tuner._window = lambda workers: 1
"""
SPOIL_THE_SECOND = """
from layoutsmt.autotune import build as steps
from tests.autotune.processes import WRONG, starting_with
compile_cuda, seen = steps.compile_cuda, []
def spoil(source, arch):
    seen.append(source)
    return compile_cuda(starting_with(WRONG, source) if len(seen) == 2 else source, arch)
steps.compile_cuda = spoil
"""
REFUSE_THE_TEST = """
from layoutsmt.cuda.calls import DriverError
from layoutsmt.autotune import timing
is_right = timing._is_right
def refusing(compiled, case):
    if compiled.plan.output.shape == (5,):
        raise DriverError("cuLaunchKernel", "CUDA_ERROR_INVALID_VALUE")
    return is_right(compiled, case)
timing._is_right = refusing
"""
# As on a GPU, every later call in the process fails too.
FAULT_IN_LOAD = """
from layoutsmt.cuda.calls import call
from layoutsmt.gpu_checks import smoke_tests as tests
def faulting(*args):
    from tests.cuda.standin_library import device
    device.pending_fault = "ILLEGAL_ADDRESS"
    call("cuCtxSynchronize")
tests._call_and_replay = faulting
"""
FAULT_IN_SET_UP = """
from layoutsmt.autotune import timing
noise = timing._noise
def faulting(plan):
    from tests.cuda.standin_library import device
    if plan.output.shape == (5,):
        device.fault = "UNKNOWN"
    return noise(plan)
timing._noise = faulting
"""
HANG_IN_ROWS = """
from collections import UserDict
from tests.autotune.processes import HANG, plant
class Rows(UserDict):
    def get(self, name, default):
        return HANG if name.startswith("reduce_rows") else default
plant(Rows())
"""
KILLED_IN_CALIBRATION = """
import os
from layoutsmt.autotune.measure import Measurer, timing
call = Measurer.run
Measurer.run = lambda x, f, *a, **k: os._exit(9) if f is timing.with_gpu else call(x, f, *a, **k)
"""
ENDLESS_UPLOAD = """
import time
from layoutsmt.cuda.memory import DeviceArrays
DeviceArrays.upload = lambda *args: time.sleep(600)
"""


def benchmark(folder, *args, setup=""):
    (folder / "w.toml").write_text(WORKLOAD)
    done = run(folder, "benchmark", "w.toml", *args, setup=setup + ONE_TEST)
    assert (folder / "reports/gpu.json").exists(), done.stderr
    return done, json.loads((folder / "reports/gpu.json").read_text())


def test_smoke(tmp_path):
    done = run(tmp_path, "benchmark", "--smoke", "--trials", 1, setup=FAKE_TORCH)
    assert done.returncode == 0, done.stderr
    assert "whose times mean nothing" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    report = json.loads((tmp_path / "out/smoke.json").read_text())
    assert (report["smoke"], report["complete"], report["mishaps"]) == (True, True, [])
    assert [test["verdict"] for test in report["tests"]] == ["passed"] * 2 * len(report["results"])
    peers = {x["family"]: {peer["name"] for peer in x["peers"]} for x in report["results"]}
    (fp8,) = (x["peers"] for x in report["results"] if x["name"] == "gemm_block128_tiny")
    assert {peer["name"] for peer in fp8} == {"numpy", "cuBLAS (torch._scaled_mm)"}
    assert peers.keys() == FAMILIES.keys()
    assert peers["gemm"] == {"numpy", "cuBLAS (torch.matmul)"}
    assert peers["reduce"] == {"numpy", "torch.sum", "cupy.sum", "device copy"}
    assert "cannot be imported" in report["results"][0]["skipped_peers"]["Triton"]
    assert {target["is_met"] for target in report["targets"]} == {None}
    assert [x["verdict"] for x in report["calibration"]["patterns"]] == ["agrees"] * 3
    assert "calibration: Of 3 patterns" in done.stdout


@pytest.mark.parametrize("multiprocessors", [standin.MULTIPROCESSORS, 114, 132])
def test_smoke_covers_what_only_hopper_has(multiprocessors):
    """Whichever of a test's candidates are tried."""
    gpu = replace(device("sm_90"), multiprocessors=multiprocessors)

    def features(kernel):
        per_sm = gpu.blocks_per_sm(kernel.threads, kernel.registers, kernel.least_shared_bytes)
        first = kernel.plan(per_sm * multiprocessors).calls[0]
        has = {
            "tensor maps": isinstance(first.args[0], MapOf),
            "clusters": kernel.cluster_blocks > 1,
            "split-K": kernel.config.splits > 1,
            "second tiles": kernel.tiles > first.grid >= multiprocessors,
        }
        return {name for name in has if has[name]}

    covered = set()
    for name, (problem, limits) in smoke_settings(2, gpu).tests.items():
        if name.startswith("wgmma"):
            allowed = limits.select(list(FAMILIES["gemm"].candidates(problem, gpu)))
            covered |= set.intersection(*map(features, screen(allowed, Funnel(0))))
    assert covered == {"tensor maps", "clusters", "split-K", "second tiles"}
    assert not any("wgmma" in name for name in smoke_settings(2, device("sm_80")).tests)


@pytest.mark.parametrize(
    ("setup", "verdicts"),
    [(FAULT_IN_LOAD, ["passed", "failed"]), (FAULT_IN_SET_UP, ["failed"])],
    ids=["load", "set-up"],
)
def test_the_steps_after_a_fault_get_a_new_worker(setup, verdicts, tmp_path):
    done, report = benchmark(tmp_path, "--trials", 1, setup=FAKE_TORCH + setup)
    assert [test["verdict"] for test in report["tests"]] == verdicts
    assert (done.returncode, report["complete"], report["mishaps"]) == (70, True, [])
    assert report["calibration"]


def test_a_design_that_hangs_is_given_up_after_three(tmp_path):
    (tmp_path / "w.toml").write_text(WORKLOAD + 'copy.other = { shape = [8, 8], dtype = "f32" }')
    setup = HANG_IN_ROWS + ONE_TEST + "run._TEST_DEADLINE_S = 2"
    done = run(tmp_path, "benchmark", "w.toml", "--trials", 3, "--jobs", 2, setup=setup)
    assert done.returncode == 70, done.stderr
    *hangs, verdict = done.stdout.splitlines()[:4]
    assert all(re.fullmatch(r"reduce_tiny: reduce_rows_\w+ gave a hang", x) for x in hangs)
    assert (verdict.startswith("reduce_tiny: failed"), done.stdout.count("gave a hang")) == (
        True,
        3,
    )
    report = json.loads((tmp_path / "reports/gpu.json").read_text())
    assert [x["name"] for x in report["results"]] == ["w.other"]
    assert ["hung 3 times in a row" in x["reason"] for x in report["mishaps"]] == [True, True]


def test_a_driver_that_never_answers_is_cut_off_by_the_budget(tmp_path):
    """Setting up has no deadline of its own, so nothing else would end this run."""
    done, report = benchmark(tmp_path, "--budget", 6, setup=ENDLESS_UPLOAD)
    assert (done.returncode, "nothing was measured" in done.stderr) == (2, True)
    outcomes = {x["name"]: x["reason"] for x in report["tests"] + report["mishaps"]}
    names = "reduce_tiny", "calibration", "w.short", "w.ragged"
    assert outcomes == dict.fromkeys(names, "the time ran out")


def test_a_run_that_is_killed_keeps_its_tests(tmp_path):
    done, report = benchmark(tmp_path, setup=KILLED_IN_CALIBRATION)
    assert (done.returncode, report["tests"][0]["verdict"], report["results"]) == (9, "passed", [])


def test_time_is_kept_by_trying_fewer_trials(tmp_path):
    done, report = benchmark(tmp_path, "--budget", 75, setup=SLOW_COMPILER)
    assert done.returncode == 0, done.stderr
    assert (report["version"], report["device"], report["complete"]) == (1, standin.NAME, True)
    assert [(x["name"], x["trials"], x["peer"]) for x in report["results"]] == [
        ("w.short", 2, "device copy"),
        ("w.ragged", 2, "device copy"),
    ]
    assert all(x["speed"] == x["peer_us"] / x["time_us"] for x in report["results"])
    assert [test["verdict"] for test in report["tests"]] == ["passed", "skipped"]


def test_neither_a_wrong_kernel_nor_a_lack_of_time_costs_the_results(tmp_path):
    setup = SPOIL_THE_SECOND + SLOW_COMPILER + "delays_s += [1, 1, 1, 30]"
    done, report = benchmark(tmp_path, "--budget", 35, "--trials", 2, setup=setup)
    assert done.returncode == 70
    assert "reduce_tiny: 1 of 3 trials gave a wrong result" in done.stderr
    assert report["tests"][0]["verdict"] == "failed"
    assert ([x["name"] for x in report["results"]], report["complete"]) == (["w.short"], False)
    assert report["mishaps"] == [
        {"name": "w.ragged", "verdict": "skipped", "reason": "the time ran out"}
    ]
    assert "is not judged" in done.stdout


def test_a_drivers_error_in_a_test_does_not_cost_the_results(tmp_path):
    done, report = benchmark(tmp_path, "--trials", 1, setup=REFUSE_THE_TEST)
    assert (done.returncode, report["complete"]) == (70, True)
    (test,) = report["tests"]
    assert (test["verdict"], "CUDA_ERROR_INVALID_VALUE" in test["reason"]) == ("failed", True)


@pytest.mark.parametrize(
    ("args", "arch", "message"),
    [
        (["w.toml"], None, "no NVIDIA GPU was found"),
        (["w.toml"], "sm_75", "its arch is sm_75"),
        ([ROOT / "search/fp8.toml"], "sm_89", "set the arch to sm_90"),
        ([], "sm_90", "there is no folder search/ here"),
        (["w.toml", "-o", "w.toml"], "sm_90", "layoutsmt did not write it"),
        (["--smoke", "-o", "reports/gpu.json"], "sm_90", "reports/ is for measurements"),
    ],
)
def test_a_benchmark_that_cannot_run_writes_nothing(args, arch, message, tmp_path):
    (tmp_path / "w.toml").write_text(WORKLOAD)
    done = run(tmp_path, "benchmark", *args, arch=arch)
    assert done.returncode == 2
    assert message in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [WORKLOAD]


@pytest.mark.parametrize(
    ("speeds", "mean", "is_met"),
    [
        ((0.5, 2), 1, True),
        ((1, 1), 1, False),
        ((0.8, 1.1), 0.938, False),
        ((2, None), 2, None),
        ((0, 2), 0, False),
    ],
)
def test_the_target_for_gemms(speeds, mean, is_met):
    problem = FAMILIES["gemm"].problem(8, 8, 8, "f16")
    report = BenchmarkReport("GPU", dict.fromkeys("ab", (problem, NO_LIMITS)), is_smoke=False)
    for name, speed in zip(report.problems, speeds, strict=True):
        baselines = (Baseline("library", Timing(speed, 0, 1)),) if speed is not None else ()
        report.results.append(Measurement(name, problem, "k", 1, Timing(1, 0, 1), baselines, {}))
    (standing,) = report.standings()
    assert (standing.mean, standing.is_met) == (pytest.approx(mean, abs=1e-3), is_met)


def test_the_shipped_problems():
    work = read_workloads([ROOT / path for path in _SHIPPED_WORKLOADS])
    for arch, scales in {"sm_80": "", "sm_90": "block128", "sm_100": "mx nvfp4"}.items():
        kept = [problem for problem, _ in _runnable(work, device(arch).arch).values()]
        assert {x.options().get("scales") for x in kept} == {None, *scales.split()}
    problems = [problem for problem, _ in work.values()]
    gemms = {x.shape for x in problems if x.family == "gemm"}
    assert gemms == {(4096,) * 3, (8192,) * 3, *((m, 14336, 4096) for m in (16, 128, 2048))}
    tests = full_settings(1, device("sm_80")).tests
    for each in (problems, [problem for problem, _ in tests.values()]):
        assert {x.family for x in each} == FAMILIES.keys()
