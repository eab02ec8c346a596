"""Checking and timing, through the stand-in driver, and on a real GPU if there is one."""

import json
import re

import pytest
from click.testing import CliRunner

from layoutsmt.cli.main import main
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.hardware.devices import has_kernels
from tests.cuda import standin
from tests.search.commands import SMALL_GEMM, SMALL_REDUCE, dropped, read_result

WORKLOAD = """version = 1
reduce.short = { shape = [8, 64], dtype = "f16" }
reduce.ragged = { shape = [3, 1001], op = "min", dtype = "bf16" }
"""
# A real torch would reach for the stand-in driver too.
NO_TORCH = "import sys; sys.modules['torch'] = None"
# A peer that enqueues nothing, so that its time differs from every kernel's.
IDLE_PEER = """
from layoutsmt.search import measure, peer
measure.torch_peer = lambda *args: peer.Peer("idle", lambda: None)
"""
SPOIL_THE_SECOND = """
from layoutsmt.codegen.reduce import RowReduce
source, seen = RowReduce.source, []
def spoil(kernel):
    seen.append(kernel.name)
    return source(kernel).replace({!r}, {!r}) if len(seen) == 2 else source(kernel)
RowReduce.source = spoil
"""


def run(folder, *args, setup="", arch="sm_90"):
    code = "\n".join([NO_TORCH, setup, "from layoutsmt.cli.main import main; main()"])
    return standin.run_python(code, *args, arch=arch, cwd=folder)


@pytest.mark.parametrize(
    ("command", "arch", "shape"),
    [
        (SMALL_GEMM, "sm_90", [64, 64, 32]),
        (SMALL_GEMM, "sm_80", [64, 64, 32]),
        (SMALL_REDUCE, "sm_89", [8, 256]),
    ],
    ids=["wgmma", "mma", "reduce"],
)
def test_finalists_are_checked_at_full_size_and_timed(command, arch, shape, tmp_path):
    done = run(tmp_path, *command, "--finalists", 3, "--winners", 2, "-o", ".", arch=arch)
    assert done.returncode == 0, done.stderr
    assert f"Checked and timed on {standin.NAME}" in done.stdout
    assert "There is no baseline" in done.stdout
    result = read_result(tmp_path)
    assert (result["timed"], result["device"], result["arch"]) == (True, standin.NAME, arch)
    assert result["baseline_us"] is None
    assert dropped(result, "check") == {}
    assert dropped(result, "time") == {"slower than the winners": 1}
    first, second = result["winners"]
    assert 0 < first["time_us"] <= second["time_us"]
    assert (first["checked_on"], first["checked_shape"]) == ("gpu", shape)


def test_a_kernel_that_writes_nothing_does_not_inherit_the_last_result(tmp_path):
    setup = SPOIL_THE_SECOND.format("row < rows) y", "rows < 0) y")
    done = run(tmp_path, *SMALL_REDUCE, "--finalists", 3, "-o", ".", setup=setup)
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path)
    assert (dropped(result, "check"), len(result["winners"])) == ({"a wrong result": 1}, 2)


def test_a_fault_names_the_kernel(tmp_path):
    setup = SPOIL_THE_SECOND.format("y[row]", "y[row + rows]")
    done = run(tmp_path, *SMALL_REDUCE, "--finalists", 3, "-o", ".", setup=setup)
    assert done.returncode == 70
    assert re.search(r"failed while checking reduce_sum_f32\w+: .*ILLEGAL_ADDRESS", done.stderr)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("flags", "arch"), [(["--arch", "sm_90"], "sm_80"), ([], "sm_120")])
def test_a_gpu_of_another_arch_is_not_used(flags, arch, tmp_path):
    done = run(tmp_path, *SMALL_REDUCE, *flags, "--winners", 1, "-o", ".", arch=arch)
    assert f"Nothing was timed: the GPU here is {arch}, not sm_90" in done.stdout
    result = read_result(tmp_path)
    assert (result["timed"], result["device"]) == (False, None)


def test_benchmark(tmp_path):
    (tmp_path / "search").mkdir()
    (tmp_path / "search/tiny.toml").write_text(WORKLOAD)
    done = run(tmp_path, "benchmark", "--finalists", 2, setup=IDLE_PEER)
    assert done.returncode == 0, done.stderr
    assert "idle takes 0.0 us" in done.stdout
    report = json.loads((tmp_path / "reports/gpu.json").read_text())
    assert (report["version"], report["device"]) == (1, standin.NAME)
    assert [(x["name"], x["family"], x["problem"]["shape"]) for x in report["results"]] == [
        ("tiny.short", "reduce", [8, 64]),
        ("tiny.ragged", "reduce", [3, 1001]),
    ]
    for result in report["results"]:
        assert result["peer"] == "idle"
        assert result["peer_us"] < result["time_us"]


@pytest.mark.parametrize(
    ("args", "arch", "message"),
    [
        (["w.toml"], None, "no NVIDIA GPU was found"),
        (["w.toml"], "sm_75", "its arch is sm_75"),
        ([], "sm_90", "there is no folder search/ here"),
        (["w.toml", "-o", "w.toml"], "sm_90", "layoutsmt did not write it"),
    ],
)
def test_a_benchmark_that_cannot_run_writes_nothing(args, arch, message, tmp_path):
    (tmp_path / "w.toml").write_text(WORKLOAD)
    done = run(tmp_path, "benchmark", *args, arch=arch)
    assert done.returncode == 2
    assert message in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [WORKLOAD]


@pytest.mark.parametrize(
    "problem",
    [
        "gemm --m 2048 --n 2048 --k 1024 --dtype bf16",
        "reduce --shape 1000,5000 --op max --dtype f16",
    ],
)
def test_on_a_real_gpu(problem, tmp_path):
    gpu = open_gpu()
    if gpu is None or not has_kernels(gpu.arch):
        pytest.skip("there is no NVIDIA GPU from sm_80 to sm_90")
    args = ["search", *problem.split(), "--finalists", "6", "-o", str(tmp_path)]
    done = CliRunner().invoke(main, args)
    assert done.exit_code == 0, done.output
    result = read_result(tmp_path)
    assert (result["timed"], result["device"]) == (True, gpu.name)
    assert dropped(result, "check") == {}
