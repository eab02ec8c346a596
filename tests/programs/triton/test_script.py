"""Runs library/script.py as `layoutsmt run` does."""

import os
import signal
from importlib import metadata

import pytest

import layoutsmt as ls
from layoutsmt.programs.child import Ending
from layoutsmt.programs.device import RunOptions
from layoutsmt.programs.run import Program, report_of
from layoutsmt.programs.triton.script import run_script
from tests.programs.triton.lines import LIBRARY, marked

SCRIPT = LIBRARY / "script.py"


def needs_triton(test):
    return pytest.mark.upstream(pytest.mark.usefixtures("_triton")(test))


def run(*args, **options):
    program = Program([SCRIPT], args, timeout_s=300)
    return run_script(program, RunOptions("script.py", **options), lambda text: None)


def faults(findings):
    results = (x for kernel in findings.kernels for x in kernel.results if x.outcome == "refuted")
    return {(x.witness["kind"], str(x.frames[0])) for x in results}


@needs_triton
def test_a_clean_script_and_its_specs(capfd, tmp_path):
    findings, ending = run("succeed", "--flag", "two words", emit_spec=tmp_path)
    assert capfd.readouterr().out == "['--flag', 'two words'] 2016.0 2.0\n"
    assert report_of("script.py", findings, ending).ok
    specs = {x.stem: x for x in tmp_path.glob("*.toml")}
    assert specs.keys() == {"host_descriptor_kernel", "gather_kernel", "scale_kernel"}
    assert all(ls.verify(spec).ok for spec in specs.values())
    text = specs["scale_kernel"].read_text()
    assert 'assume = ["n % 16 == 0"]' in text
    specs["scale_kernel"].write_text(text.replace("n = 1008", "n = { min = 1, max = 100000 }"))
    proved = {x.claim for x in ls.verify(specs["scale_kernel"]).results if x.outcome == "proved"}
    assert proved >= {"in-bounds", "race-free"}


@needs_triton
def test_the_scripts_own_exception_is_shown_without_our_frames(capfd):
    findings, ending = run("fail")
    assert (ending, report_of("script.py", findings, ending).exit_code) == (Ending("exited", 1), 1)
    printed = capfd.readouterr().err.partition("Traceback")[2]
    assert "KeyError: 'its own mistake'" in printed
    assert printed.count('File "') == printed.count(f'File "{SCRIPT}"') == 2


@needs_triton
def test_a_long_sweep_is_cut_short_and_listed():
    report = report_of("script.py", *run("sweep", budget_s=9))
    assert report.ok
    assert ["slow ran 1 of its 3 sizes" in x.message for x in report.unchecked] == [True]


@needs_triton
def test_a_crash_keeps_the_findings_of_every_process():
    findings, ending = run("crash_after_a_fork")
    assert ending == Ending("crashed", signal.SIGKILL)
    assert faults(findings) == {("out-of-bounds", marked("overrun")), ("race", marked("race"))}


@needs_triton
def test_an_interrupted_hang_keeps_the_findings_and_leaves_no_process(capfd):
    findings, ending = run("hang")
    assert ending == Ending("interrupted", signal.SIGTERM)
    assert faults(findings) == {("out-of-bounds", marked("overrun"))}
    with pytest.raises(ProcessLookupError):
        os.kill(int(capfd.readouterr().out), 0)


@pytest.mark.parametrize(
    ("installed", "message"),
    [
        ({"triton": "3.9.0"}, "needs torch, in the Python that runs layoutsmt"),
        ({"torch": "2.13.0"}, "pip install 'triton==3.9"),
        ({"torch": "2.13.0", "triton": "3.1.0"}, "Triton 3.1.0 is not supported"),
        ({"torch": "2.13.0", "triton": "3.90.0"}, "Triton 3.90.0 is not supported"),
    ],
)
def test_a_library_that_is_missing_or_unsupported(monkeypatch, installed, message):
    def version(name):
        if name not in installed:
            raise metadata.PackageNotFoundError(name)
        return installed[name]

    monkeypatch.setattr(metadata, "version", version)
    with pytest.raises(ls.LayoutError, match=message):
        run()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (Program([LIBRARY / "absent.py"]), "absent.py"),
        (Program([SCRIPT, SCRIPT]), "give one script"),
        (Program([SCRIPT], defines=["N=1"]), "are for CUDA sources"),
    ],
)
def test_bad_input(program, message):
    with pytest.raises(ls.LayoutError, match=message):
        run_script(program, RunOptions("script.py"), print)
