"""Checking and timing, through the stand-in driver, and on a real GPU if there is one."""

import pytest
from click.testing import CliRunner

from layoutsmt.cli.main import main
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.hardware.devices import has_kernels
from tests.autotune.commands import SMALL_GEMM, SMALL_REDUCE, dropped, read_result
from tests.autotune.processes import run
from tests.cuda import standin

pytestmark = pytest.mark.slow

FAKE_TORCH = "from tests.cuda import standin_arrays; standin_arrays.install()"
# An output that is read changes with each launch, so the stand-in must interpret every one.
FEW_ROUNDS = """
from layoutsmt.autotune.settings import Rounds, SearchSettings
SearchSettings.__new__.__defaults__ = (*SearchSettings.__new__.__defaults__[:-1], Rounds(0, 1))
"""
TWO_LAUNCHES = """
from dataclasses import replace
from layoutsmt.families import FAMILIES
family = FAMILIES["reduce"]
split = lambda *args: (x for x in family.candidates(*args) if x.workspace)
FAMILIES["reduce"] = replace(family, candidates=split)
"""


@pytest.mark.parametrize(
    ("command", "arch", "shape", "trials"),
    [
        (SMALL_GEMM, "sm_90", [64, 64, 32], 1),
        (SMALL_GEMM, "sm_80", [64, 64, 32], 1),
        (SMALL_REDUCE, "sm_89", [8, 256], 3),
    ],
    ids=["wgmma", "mma", "reduce"],
)
def test_trials_are_checked_at_full_size_and_timed(command, arch, shape, trials, tmp_path):
    counts = "--trials", trials, "--winners", min(trials, 2)
    done = run(tmp_path, *command, *counts, "-o", ".", arch=arch)
    assert done.returncode == 0, done.stderr
    assert f"Checked and timed on {standin.NAME}" in done.stdout
    assert "There is no baseline" in done.stdout
    result = read_result(tmp_path)
    assert (result["timed"], result["device"], result["arch"]) == (True, standin.NAME, arch)
    assert result["baseline_us"] is None
    assert dropped(result, "check") == {}
    # These three have as many wavefronts, and so take the stand-in as long.
    assert dropped(result, "time") == ({"tied with a winner": 1} if trials > 2 else {})
    first, last = result["winners"][0], result["winners"][-1]
    assert 0 < first["time_us"] <= last["time_us"]
    assert (first["checked_on"], first["checked_shape"]) == ("gpu", shape)


@pytest.mark.parametrize(("flags", "arch"), [(["--arch", "sm_90"], "sm_80"), ([], "sm_121")])
def test_a_gpu_of_another_arch_is_not_used(flags, arch, tmp_path):
    done = run(tmp_path, *SMALL_REDUCE, *flags, "--trials", 1, "--winners", 1, "-o", ".", arch=arch)
    assert f"Nothing was timed: the GPU here is {arch}, not sm_90" in done.stdout
    result = read_result(tmp_path)
    assert (result["timed"], result["device"]) == (False, None)


def test_two_launches_a_scalar_and_an_output_that_is_read(tmp_path):
    problem = "--shape 4,1000 --axis all --dtype f32 --accumulate --prologue x*scale"
    args = ["search", "reduce", *problem.split(), "--trials", 1, "--winners", 1, "-o", "."]
    done = run(tmp_path, *args, setup=FEW_ROUNDS + TWO_LAUNCHES)
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path)
    assert dropped(result, "check") == {}
    plans = [winner["plan"] for winner in result["winners"]]
    assert all(plan["reads_output"] and plan["inputs"][1]["name"] == "scale" for plan in plans)
    assert all(len(plan["calls"]) == 2 and plan["workspace"] for plan in plans)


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
        pytest.skip("there is no NVIDIA GPU that has kernels")
    args = ["search", *problem.split(), "--trials", "6", "-o", str(tmp_path)]
    done = CliRunner().invoke(main, args)
    assert done.exit_code == 0, done.output
    result = read_result(tmp_path)
    assert (result["timed"], result["device"]) == (True, gpu.name)
    assert dropped(result, "check") == {}
