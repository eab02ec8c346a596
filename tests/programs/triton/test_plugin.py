"""Runs the tests of library/ under `pytest --layoutsmt`, and looks at how each one ends."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.programs.triton.lines import LIBRARY, marked

FAULTS = {
    "test_a_race": ("refuted", f"{marked('race')}: race"),
    "test_a_race_before_a_skip": ("refuted", "The test itself ended with Skipped"),
    "test_a_race_in_a_fixture": ("refuted", f"{marked('race')}: race"),
    "test_an_overrun_in_a_config_that_loses": (f"{marked('overrun')}: out-of-bounds", "400 of x"),
    "test_an_overrun_of_a_loaded_pointer": ("byte 120 of a tensor that is no argument",),
    "test_a_pointer_to_a_tensor_that_was_freed": ("no tensor that is alive",),
    "test_a_conflict_in_gluon": (f"refuted conflict-free {marked('conflict')}", "ways 32"),
    "test_a_descriptor_larger_than_its_tensor": ("out-of-bounds", "2048 of x"),
    "test_a_graph_whose_refusal_is_caught": (
        f"unknown fault-free {marked('graph', 'faulty.py')}: torch.cuda.CUDAGraph is not modelled",
    ),
    "test_another_call_that_needs_a_gpu": ("torch.cuda.current_blas_handle is not modelled",),
}


def run_pytest(folder, *args):
    """The plugin is named, so that an install from before it was written will do."""
    (config := folder / "pytest.ini").touch()
    flags = ["--disable-plugin-autoload", "-ppytest_layoutsmt", "-pno:cacheprovider", "-c", config]
    command = [sys.executable, "-m", "pytest", *flags, "--noconftest", *args]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.mark.upstream
@pytest.mark.usefixtures("_triton")
def test_a_librarys_own_tests(tmp_path):
    """It is one test, since each process takes seconds to import PyTorch."""
    (early := tmp_path / "early.py").write_text("import faulty\nfaulty.race()\n")
    files = LIBRARY / "clean.py", LIBRARY / "faulty.py", early
    flags = "--layoutsmt", "--junitxml=out.xml", "--continue-on-collection-errors"
    done = run_pytest(tmp_path, *flags, *files)
    assert done.returncode == 1, done.stdout + done.stderr
    endings = {
        case.get("name"): " ".join(word for x in case for word in (x.text or "").split())
        for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    }
    faults = FAULTS | {"early": FAULTS["test_a_race"]}
    written = re.findall(r"^def (test_\w+)", "".join(x.read_text() for x in files), re.M)
    assert endings.keys() == {*written, "early"}
    assert {name: text for name, text in endings.items() if text and name not in faults} == {}
    for name, phrases in faults.items():
        assert [x for x in phrases if x not in endings[name]] == [], endings[name]
    assert re.search(rf"layoutsmt: \d+ of {len(written)} tests launched kernels", done.stdout)


@pytest.mark.upstream
@pytest.mark.usefixtures("_triton")
def test_descriptors_without_tma_and_a_tolerated_conflict(tmp_path):
    tests = LIBRARY / "clean.py::test_descriptors", LIBRARY / "faulty.py::test_a_conflict_in_gluon"
    flags = "--layoutsmt", "--layoutsmt-arch=sm_80", "--layoutsmt-max-ways=32"
    done = run_pytest(tmp_path, *flags, *tests)
    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.upstream
@pytest.mark.usefixtures("_triton")
def test_a_session_that_launches_nothing_does_not_pass(tmp_path):
    done = run_pytest(tmp_path, "--layoutsmt", LIBRARY / "clean.py::test_generators")
    assert done.returncode == 1
    assert "1 passed" in done.stdout
    assert "no test launched a kernel" in done.stdout


def test_without_its_flag_the_plugin_imports_nothing(tmp_path):
    test = "import sys\ndef test(): assert not {'layoutsmt', 'numpy', 'torch'} & set(sys.modules)"
    (tmp_path / "test_it.py").write_text(test)
    done = run_pytest(tmp_path)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--layoutsmt-arch=sm_91", "--layoutsmt-arch: unknown arch"),
        ("--layoutsmt-arch=gfx942", "only NVIDIA's kernels"),
        ("--layoutsmt-budget=nan", "a positive number of seconds"),
    ],
)
def test_a_bad_flag(tmp_path, flag, message):
    done = run_pytest(tmp_path, "--layoutsmt", flag)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr
    assert "Traceback" not in done.stderr
