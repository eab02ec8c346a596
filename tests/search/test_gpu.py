"""Checking and timing, through the stand-in driver, and on a real GPU if there is one."""

import re

import pytest
from click.testing import CliRunner

from layoutsmt.cli.main import main
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.hardware.devices import has_kernels
from tests.cuda import standin
from tests.cuda.standin_device import LAUNCH_US
from tests.search.commands import SMALL_GEMM, SMALL_REDUCE, dropped, read_result

# A real torch would reach for the stand-in driver too.
NO_TORCH = "import sys; sys.modules['torch'] = None"
FAKE_TORCH = "from tests.cuda import standin_arrays; standin_arrays.install()"
# An output that is read changes with each launch, so the stand-in must interpret every one.
FEW_ROUNDS = """
from layoutsmt.search import measure, trials
measure.DEFAULT_EFFORT = measure.Effort(trials.Rounds(0, 1))
"""
TWO_LAUNCHES = """
from layoutsmt.search.families import FAMILIES
family = FAMILIES["reduce"]
split = lambda *args: (x for x in family.candidates(*args) if x.workspace)
FAMILIES["reduce"] = family._replace(candidates=split)
"""
# The second finalist's first kernel starts with this statement.
SPOIL_THE_SECOND = """
import re
from layoutsmt.search import tuner
compile_cuda, seen = tuner.compile_cuda, []
def spoil(source, arch):
    seen.append(source)
    if len(seen) == 2:
        source = re.sub(r"(?s)__global__.*?[)] [{{]", lambda head: head[0] + {!r}, source, count=1)
    return compile_cuda(source, arch)
tuner.compile_cuda = spoil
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
    setup = SPOIL_THE_SECOND.format("if (gridDim.y == 1) return;")
    done = run(tmp_path, *SMALL_REDUCE, "--finalists", 3, "-o", ".", setup=setup)
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path)
    assert (dropped(result, "check"), len(result["winners"])) == ({"a wrong result": 1}, 2)


def test_a_fault_names_the_kernel(tmp_path):
    setup = SPOIL_THE_SECOND.format("if (gridDim.y == 1) __trap();")
    done = run(tmp_path, *SMALL_REDUCE, "--finalists", 3, "-o", ".", setup=setup)
    assert done.returncode == 70
    assert re.search(r"failed while checking reduce_\w+: .*LAUNCH_FAILED", done.stderr)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("flags", "arch"), [(["--arch", "sm_90"], "sm_80"), ([], "sm_120")])
def test_a_gpu_of_another_arch_is_not_used(flags, arch, tmp_path):
    done = run(tmp_path, *SMALL_REDUCE, *flags, "--winners", 1, "-o", ".", arch=arch)
    assert f"Nothing was timed: the GPU here is {arch}, not sm_90" in done.stdout
    result = read_result(tmp_path)
    assert (result["timed"], result["device"]) == (False, None)


def test_two_launches_a_scalar_and_an_output_that_is_read(tmp_path):
    problem = "--shape 4,1000 --axis all --dtype f32 --accumulate --prologue x*scale"
    args = ["search", "reduce", *problem.split(), "--finalists", 2, "--winners", 2, "-o", "."]
    done = run(tmp_path, *args, setup=FEW_ROUNDS + TWO_LAUNCHES)
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path)
    assert dropped(result, "check") == {}
    plans = [winner["plan"] for winner in result["winners"]]
    assert all(plan["reads_output"] and plan["inputs"][1]["name"] == "scale" for plan in plans)
    assert all(len(plan["calls"]) == 2 and plan["workspace"] for plan in plans)


def test_torch_is_the_baseline(tmp_path):
    done = run(
        tmp_path, *SMALL_REDUCE, "--finalists", 1, "--winners", 1, "-o", ".", setup=FAKE_TORCH
    )
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path)
    assert (result["baseline"], result["baseline_us"]) == ("torch.sum", pytest.approx(LAUNCH_US))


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
