"""`layoutsmt benchmark`, through the stand-in driver."""

import json
from pathlib import Path

import pytest

from layoutsmt.cli.benchmark import _SHIPPED_WORKLOADS
from layoutsmt.cuda.timing import Timing
from layoutsmt.search.benchmark.report import Measurement, Report
from layoutsmt.search.benchmark.run import full_settings
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.results import Baseline
from layoutsmt.search.workload import read_workloads
from tests.cuda import standin
from tests.search.processes import run
from tests.search.test_gpu import FAKE_TORCH

WORKLOAD = """version = 1
reduce.short = { shape = [8, 64], dtype = "f16" }
reduce.ragged = { shape = [3, 1001], op = "min", dtype = "bf16" }
"""
ONE_TEST = """
from layoutsmt.search.benchmark import run
tiny = {"reduce_tiny": run._test_problems()["reduce_tiny"]}
run._test_problems = lambda: tiny
run.calibrate_fully = run.calibrate_smoke
"""
# The clock stands still but for each compilation, which takes 10 s.
SLOW_COMPILER = """
import time
from layoutsmt.search import budget, steps
compiler, clock = steps.compile_cuda, [0]
budget.time = type("Clock", (), {"monotonic": lambda: clock[0]})
def slowly(*args):
    clock[0] += 10
    return compiler(*args)
steps.compile_cuda = slowly
from layoutsmt.search import tuner
tuner._window = lambda site: 1
"""
SPOIL_THE_SECOND = """
from layoutsmt.search import steps
from tests.search.processes import WRONG, starting_with
compile_cuda, seen = steps.compile_cuda, []
def spoil(source, arch):
    seen.append(source)
    return compile_cuda(starting_with(WRONG, source) if len(seen) == 2 else source, arch)
steps.compile_cuda = spoil
"""
REFUSE_THE_TEST = """
from layoutsmt.cuda.driver import DriverError
from layoutsmt.search import bench
is_right = bench.is_right
def refusing(gpu, entrant, case):
    if entrant.plan.output.shape == (5,):
        raise DriverError("cuLaunchKernel", "CUDA_ERROR_INVALID_VALUE")
    return is_right(gpu, entrant, case)
bench.is_right = refusing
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
    assert [test["verdict"] for test in report["tests"]] == ["passed"] * 2 * len(FAMILIES)
    peers = {x["family"]: {peer["name"] for peer in x["peers"]} for x in report["results"]}
    assert peers.keys() == FAMILIES.keys()
    assert peers["gemm"] == {"numpy", "cuBLAS (torch.matmul)"}
    assert peers["reduce"] == {"numpy", "torch.sum", "cupy.sum", "device copy"}
    assert "cannot be imported" in report["results"][0]["skipped_peers"]["Triton"]
    assert {target["is_met"] for target in report["targets"]} == {None}
    assert [x["verdict"] for x in report["calibration"]["patterns"]] == ["agrees"] * 3
    assert "calibration: Of 3 patterns" in done.stdout


def test_time_is_kept_by_trying_fewer_trials(tmp_path):
    done, report = benchmark(tmp_path, "--budget", 68, setup=SLOW_COMPILER)
    assert done.returncode == 0, done.stderr
    assert (report["version"], report["device"], report["complete"]) == (1, standin.NAME, True)
    assert [(x["name"], x["trials"], x["peer"]) for x in report["results"]] == [
        ("w.short", 2, "device copy"),
        ("w.ragged", 2, "device copy"),
    ]
    assert all(x["speed"] == x["peer_us"] / x["time_us"] for x in report["results"])
    assert [test["verdict"] for test in report["tests"]] == ["passed", "skipped"]


def test_neither_a_wrong_kernel_nor_a_lack_of_time_costs_the_results(tmp_path):
    setup = SPOIL_THE_SECOND + SLOW_COMPILER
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
    [((0.5, 2), 1, True), ((1, 1), 1, False), ((0.8, 1.1), 0.938, False), ((2, None), 2, None)],
)
def test_the_target_for_gemms(speeds, mean, is_met):
    problem = FAMILIES["gemm"].problem(8, 8, 8, "f16")
    report = Report("GPU", {"a": problem, "b": problem}, is_smoke=False)
    for name, speed in zip(report.problems, speeds, strict=True):
        peers = (Baseline("peer", Timing(speed, 0, 1)),) if speed else ()
        report.results.append(Measurement(name, problem, "k", 1, Timing(1, 0, 1), peers, {}))
    (standing,) = report.standings()
    assert (standing.mean, standing.is_met) == (pytest.approx(mean, abs=1e-3), is_met)


def test_the_shipped_problems():
    paths = [Path(__file__).parents[2] / path for path in _SHIPPED_WORKLOADS]
    problems = [problem for problem, _ in read_workloads(paths).values()]
    gemms = {x.shape for x in problems if x.family == "gemm"}
    assert gemms == {(4096,) * 3, (8192,) * 3, *((m, 14336, 4096) for m in (16, 128, 2048))}
    for each in (problems, full_settings(1).tests.values()):
        assert {x.family for x in each} == FAMILIES.keys()
