"""`layoutsmt run` as a gate: its formats, baselines, waivers and exit codes, and its signals."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from layoutsmt.cli.main import main
from layoutsmt.cuda.compile import find_nvcc

SOURCE = r"""#include <cstdio>
#include <cstring>
#include <unistd.h>
__global__ void spread(float* out, int step) {
  __shared__ float tile[1024];
  tile[threadIdx.x * step] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[(threadIdx.x ^ 1) * step];
}
int main(int argc, char** argv) {
  float* out;
  cudaMalloc(&out, 128);
  spread<<<1, 32>>>(out, atoi(argv[1]));
  printf("pid %d\n", getpid());
  fflush(stdout);
  if (argc > 2 && !strcmp(argv[2], "hang")) pause();
  return argc > 2;
}
"""
COMMAND = [sys.executable, "-c", "from layoutsmt.cli.main import main; main()", "run"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (nvcc := find_nvcc()):
        pytest.skip("needs nvcc")
    path = tmp_path_factory.mktemp("program")
    (path / "app.cu").write_text(SOURCE)
    flags = CliRunner().invoke(main, ["run", "--print-flags"]).output.split()
    subprocess.run([nvcc, "app.cu", "-o", "app", *flags], cwd=path, check=True)
    return path


def run(folder, *words):
    command = [*COMMAND, "./app", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
def test_the_programs_output_is_its_own_unless_a_machine_reads_ours(folder):
    text = run(folder, "--", "1")
    assert (text.returncode, text.stdout.split()[:-1]) == (0, ["pid"])
    assert text.stderr.endswith("2 passed\n1 launch: 1 checked\n")
    junit = run(folder, "--format", "junit", "--", "2")
    assert (junit.returncode, "pid" in junit.stderr) == (1, True)
    assert len(ElementTree.fromstring(junit.stdout).findall(".//failure")) == 2
    assert "\n::error file=app.cu,line=6," in run(folder, "--format", "github", "--", "2").stdout


@pytest.mark.slow
def test_a_baseline_excuses_old_conflicts_but_no_worse_ones_and_no_failure(folder):
    assert run(folder, "--report", "old.json", "--", "2").returncode == 1
    cases = [["2"], ["4"], ["2", "fail"]]
    assert [run(folder, "--baseline", "old.json", "--", *x).returncode for x in cases] == [0, 1, 1]


@pytest.mark.slow
def test_a_waiver_covers_its_own_line(folder):
    waived = SOURCE.replace("= threadIdx.x;", "= threadIdx.x;  // layoutsmt: allow conflict")
    (folder / "app.cu").write_text(waived)
    try:
        results = json.loads(run(folder, "--json", "--", "2").stdout)["results"]
    finally:
        (folder / "app.cu").write_text(SOURCE)
    conflicts = {x["source"]: "waived_by" in x for x in results if "ways" in x}
    assert conflicts == {"app.cu:6": True, "app.cu:8": False}


@pytest.mark.slow
def test_a_signal_ends_the_program_and_the_findings_are_kept(folder):
    command = [*COMMAND, "./app", "--report", "cut.json", "--", "2", "hang"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        pid = process.stdout.readline().split()[1]
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, Path("/proc", pid).exists()) == (1, False)
    results = json.loads((folder / "cut.json").read_text())["results"]
    assert [x["verdict"] for x in results] == ["passed", "refuted", "refuted", "unknown"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give CUDA sources"),
        (["a.cu", "1024"], "arguments after --"),
        (["."], "is a folder"),
        (["a.cu", "--budget", "nan"], "not nan"),
        (["a.cu", "--report", "b.cu"], "would write over"),
        (["a.cu", "--report", "no/b.json"], "no folder"),
        (["a.cu", "--baseline", "none.json"], "none.json"),
        (["a.cu", "--arch", "sm_1"], "sm_1"),
    ],
)
def test_bad_input(words, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["run", *words])
    assert (result.exit_code, cause in result.output) == (2, True), result.output
