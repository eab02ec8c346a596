"""`layoutsmt calibrate`, on a stand-in whose clock counts wavefronts. Nothing here is measured."""

import json

import pytest
from click.testing import CliRunner

from layoutsmt.cli.main import main
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.gpu_checks.calibrate import all_patterns
from tests.cuda import standin

pytestmark = pytest.mark.slow

PROGRAM = """
from layoutsmt.gpu_checks import calibrate as run
from layoutsmt.gpu_checks.calibrate import ProbeRuns
from layoutsmt.cli.main import main
from tests.gpu_checks.rivals import *
ProbeRuns.__new__.__defaults__ = {effort}
patterns = [x for x in run.all_patterns() if str(x.probe).startswith({probes})]
run.all_patterns = lambda: patterns
{hardware}
main()
"""


def calibrate(*args, probes=("",), hardware="", effort=(1, 1, 1), arch="sm_90"):
    program = PROGRAM.format(effort=effort, probes=probes, hardware=hardware)
    return standin.run_python(program, "calibrate", *args, arch=arch)


def having(verdict, document):
    return {x["name"] for x in document["patterns"] if x["verdict"] == verdict}


def test_agreement(tmp_path):
    done = calibrate("-o", tmp_path / "report.json")
    assert (done.returncode, done.stderr) == (0, "")
    document = json.loads((tmp_path / "report.json").read_text())
    assert (document["device"], document["absent"]) == (standin.NAME, [])
    assert len(document["patterns"]) == len(all_patterns())
    for x in document["patterns"]:
        assert x["measured"] == x["cycles"] == x["model"]
        is_above_floor = x["model"] > document["instructions"][x["instruction"]]["floor"]
        assert x["verdict"] == "agrees" or not is_above_floor
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "pairs-xor1 8 8.00 8.000 inferred agrees" in lines
    assert f"on {standin.NAME} (sm_90)" in lines[-1]


def test_a_gpu_whose_stores_merge_disagrees():
    done = calibrate(
        "--json",
        probes=("st.b64", "stmatrix.x1"),
        hardware="merge_stores_in_the_interpreter()",
        effort=(2, 2, 2),
        arch="sm_80",
    )
    assert (done.returncode, done.stderr) == (1, "")
    document = json.loads(done.stdout)
    assert having("disagrees", document) == {"pairs-xor1", "pairs-xor2", "even-lanes"}
    assert document["absent"] == ["stmatrix.x1"]


def test_a_slow_pipe_and_a_floor_are_no_disagreement():
    hardware = "time_the_interpreter_by(lambda n, width: 2 * n.clip(width // 2))"
    done = calibrate("--json", probes=("ld.b64",), hardware=hardware)
    assert (done.returncode, done.stderr) == (0, "")
    document = json.loads(done.stdout)
    assert document["wavefront_cycles"] == 2
    assert {"a100-ld64-linear", "a100-ld64-pairs"} <= having("not resolved", document)
    assert "pairs-xor1" in having("agrees", document)


def test_a_time_out_of_proportion_resolves_nothing():
    done = calibrate(probes=("st.b32",), hardware="time_the_interpreter_by(lambda n, _: n + 3)")
    assert done.returncode == 3
    assert "not resolved: a reference of 8 took 10.06" in done.stdout


def test_no_gpu():
    done = standin.run_cli("calibrate", arch=None)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: no NVIDIA GPU was found")


def test_on_a_gpu():
    """The method must work. Whether the inferred rules hold is for the command to report."""
    if open_gpu() is None:
        pytest.skip("needs an NVIDIA GPU")
    document = json.loads(CliRunner().invoke(main, ["calibrate", "--json"]).stdout)
    documented = {x["verdict"] for x in document["patterns"] if x["evidence"] == "documented"}
    assert documented - {"not resolved"} == {"agrees"}
