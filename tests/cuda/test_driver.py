"""The driver calls, through the real cuda-python to a stand-in library or to a GPU."""

import pickle
import sys
import textwrap

import pytest

from layoutsmt.cuda.calls import DriverError
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.errors import LayoutError
from tests.cuda import scenarios, standin

pytestmark = pytest.mark.slow

SCENARIOS = [
    scenarios.round_trip,
    scenarios.scalars_arrive_as_on_the_cpu,
    scenarios.large_shared_memory,
    scenarios.launches_share_arrays,
    scenarios.tensor_maps,
    scenarios.bad_input,
    scenarios.timing,
]
PRELUDE = """
from layoutsmt.cuda.driver import open_gpu
from tests.cuda.scenarios import *
gpu = open_gpu()
"""


def run(code, **options):
    return standin.run_python(PRELUDE + textwrap.dedent(code), **options)


def output(code, **options):
    result = run(code, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def test_on_the_stand_in():
    """They share a process, since starting one takes longer than they do."""
    calls = "".join(f"{scenario.__name__}(gpu); " for scenario in SCENARIOS)
    assert output(f"{calls}print('done')") == "done"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_gpu(scenario):
    if (gpu := open_gpu()) is None:
        pytest.skip("needs an NVIDIA GPU")
    if scenario is scenarios.tensor_maps and gpu.arch != "sm_90":
        pytest.skip("needs an sm_90 GPU")
    with gpu:
        scenario(gpu)


def test_properties():
    described = output("print(gpu.name, gpu.arch, gpu.multiprocessors, gpu.l2_bytes)", arch="sm_86")
    assert described == f"{standin.NAME} sm_86 {standin.MULTIPROCESSORS} {standin.L2_BYTES}"


def test_no_device():
    assert output("print(gpu)", arch=None) == "None"


def test_no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    assert open_gpu() is None


def test_a_broken_driver_is_not_an_absent_gpu(monkeypatch):
    def call(name, *args):
        raise DriverError(name, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")

    monkeypatch.setattr("layoutsmt.cuda.driver.call", call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(LayoutError, match="cuInit failed with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"):
        open_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert open_gpu() is None


def test_a_shared_array_is_uploaded_once():
    code = """
        from tests.cuda.standin_library import calls
        a, b = numbers(), numbers()
        with prepare(gpu, "add", a, b, 1), prepare(gpu, "add", b, a, 2):
            print(calls["cuMemAlloc"], calls["cuMemcpyHtoD"])
    """
    assert output(code) == "2 2"


def test_a_cubin_for_another_architecture():
    code = 'with gpu.prepare(build("sm_90").cubin, kernel="nothing", grid=1, block=1): pass'
    result = run(code, arch="sm_80")
    assert result.returncode == 1
    assert "cuModuleLoadData failed with CUDA_ERROR_NO_BINARY_FOR_GPU; compile for" in result.stderr


def test_cleaning_up_does_not_hide_a_fault():
    code = """
        try:
            with prepare(gpu, "add", numbers(), numbers(), 1, grid=2) as launch:
                launch()
                launch.download()
        except DriverError as error:
            print(error.call, error.code)
    """
    result = run(code)
    assert (result.returncode, result.stdout) == (
        0,
        "cuCtxSynchronize CUDA_ERROR_ILLEGAL_ADDRESS\n",
    )


def test_errors_can_leave_a_worker_process():
    error = DriverError("cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_the_stand_in_notices_a_leak():
    result = run("from layoutsmt.cuda.calls import call\nwith gpu: call('cuMemAlloc', 16)")
    assert result.returncode == standin.LEAK_STATUS


def test_the_stand_in_reaches_worker_processes():
    code = """
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(gpu_name))
    """
    assert output(code) == standin.NAME
