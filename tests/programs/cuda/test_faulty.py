"""Each mistake of a program's is found, at its line, and what is not modelled never passes."""

from pathlib import Path

import pytest

from layoutsmt.programs.child import Ending

pytestmark = pytest.mark.slow
SOURCE = Path(__file__).with_name("faulty.cu")


def line_of(scene):
    lines = SOURCE.read_text().splitlines()
    return next(f"faulty.cu:{n}" for n, x in enumerate(lines, 1) if x.endswith(f"// {scene}"))


@pytest.mark.parametrize(
    ("scene", "kind", "words"),
    [
        ("long_copy", "out-of-bounds", "128 bytes at byte 4 of the cudaMalloc at scenes.cuh:"),
        ("long_fill", "out-of-bounds", "the destination is 132 bytes at byte 0"),
        ("wrong_direction", "bad-pointer", "the destination is pageable host memory"),
        ("unmapped_source", "out-of-bounds", "4 bytes at a host pointer cannot be read"),
        ("read_only_target", "out-of-bounds", "cannot be written"),
        ("long_symbol_copy", "out-of-bounds", "at byte 4 of table, which has 16 bytes"),
        ("no_symbol", "bad-pointer", "no __device__ or __constant__ variable"),
        ("double_free", "double-free", "(freed at faulty.cu:"),
        ("inner_free", "bad-free", "byte 4 of the cudaMalloc"),
        ("wrong_free", "bad-free", "needs cudaFree"),
        ("copy_after_free", "use-after-free", "(freed at faulty.cu:"),
        ("destroyed_stream", "bad-handle", "Stream that was destroyed"),
        ("no_opt_in", "launch", "cudaFuncAttributeMaxDynamicSharedMemorySize"),
        ("large_cooperative_grid", "launch", "at most 264 of its 1000 blocks"),
        ("bad_tensor_map", "tensor-map", "12 bytes apart"),
        ("large_gemm", "out-of-bounds", "A is 144 bytes"),
    ],
)
def test_a_bad_call_fails_and_is_refuted_at_its_line(run, scenes, scene, kind, words):
    done = run(scenes, args=[scene])
    (result,) = done.failures
    assert (result.verdict, result.witness["kind"]) == ("refuted", kind)
    assert str(result.frames[0]) == line_of(scene)
    assert words in result.message
    assert done.output == "played\n"


def test_the_host_cannot_read_device_memory(run, scenes):
    done = run(scenes, args=["host_reads_device"])
    assert done.ending == Ending("crashed", 11)
    assert done.failures[0].message.startswith(line_of("host_reads_device"))
    assert "byte 12 of the cudaMalloc" in done.failures[0].message


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ("launch_after_free", "(freed at faulty.cu:"),
        ("launch_on_host_memory", "pageable memory"),
        ("sticky_error", "at byte 128 of the cudaMalloc"),
        ("failed_assert", "threadIdx.x < n"),
    ],
)
def test_a_kernels_fault_is_refuted_and_the_program_gets_its_error(run, scenes, scene, words):
    done = run(scenes, args=[scene])
    (result,) = done.failures
    assert (result.verdict, result.subject[:7]) == ("refuted", "kernel.")
    assert words in result.message
    assert done.output == "played\n"


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ("texture", "cudaMallocArray is not modelled"),
        ("gemm_past_budget", "cublasSgemm_v2 was not computed"),
    ],
)
def test_a_call_that_is_not_carried_out_is_named_and_the_run_is_unknown(run, scenes, scene, words):
    done = run(scenes, args=[scene])
    (result,) = done.failures
    assert result.verdict == "unknown"
    assert result.message.startswith(f"{line_of(scene)}: {words}")
    assert done.output == "played\n"


@pytest.mark.parametrize(
    ("scene", "ending"),
    [("crash", ("crashed", 6)), ("hang", ("silent", 2)), ("hang_in_stream", ("silent", 2))],
)
def test_a_program_that_does_not_finish_keeps_its_findings(run, scenes, scene, ending):
    done = run(scenes, args=[scene], timeout_s=2)
    assert done.ending == ending
    assert [kernel.subject for kernel in done.findings.kernels] == ["kernel.add_index"]
    assert done.report.exit_code
    assert not any(Path("/proc", pid).exists() for pid in done.output.split())
