"""`[kernel.NAME]` tables make `verify` gate on a run."""

import numpy as np
import pytest

import layoutsmt as ls
from tests.tracing.commands import TRANSPOSE, as_json, ptx, run, strided, verdicts, written

TABLE = '[kernel.k]\nfile = "code/k.ptx"\nblock = 32\n'


def spec(tmp_path, code, text=TABLE):
    written(tmp_path / "code" / "k.ptx", code)
    return written(tmp_path / "spec.toml", text)


def test_a_clean_run_is_passed_and_never_proved(tmp_path):
    buffer = '[buffer.a]\nlayout = "32:1"\ndtype = "f32"\n'
    code, document = as_json("verify", spec(tmp_path, strided(4), buffer + TABLE))
    assert code == 0
    assert [
        (x["subject"], x["verdict"], x["method"], x["line"]) for x in document["results"][1:]
    ] == [("kernel.k", "passed", "trace", 4)] * 2
    assert document["results"][0]["verdict"] == "proved"


def test_a_conflict_fails_the_gate_unless_it_is_tolerated(tmp_path):
    report = ls.verify(spec(tmp_path, strided(8)))
    assert (report.exit_code, report.results[1].ways) == (1, 2)
    assert ls.verify(spec(tmp_path, strided(8), TABLE + "max_ways = 2\n")).ok


def test_an_instruction_that_is_not_modelled_is_unknown(tmp_path):
    code, document = as_json("verify", spec(tmp_path, ptx("istypep.texref %p0, %rd0;")))
    assert (code, verdicts(document)) == (3, [("fault-free", "unknown")])
    assert "istypep" in document["results"][0]["message"]


def test_a_sweep_reaches_the_code_and_paths_start_at_the_spec(tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc")
    written(tmp_path / "include" / "transpose.cuh", TRANSPOSE.read_text())
    written(tmp_path / "k.cu", "#include <transpose.cuh>\n")
    np.save(tmp_path / "in.npy", np.zeros((32, 32), np.float32))
    text = """
    [params]
    P = [0, 1, 2]
    N = 32
    [kernel.k]
    file = "k.cu"
    kernel = "transpose<32>"
    include = ["include"]
    defines = { PAD = "P" }
    block = ["N", 2]
    args = ["f32[N,N]", "in.npy", "N"]
    """
    results = ls.verify(written(tmp_path / "spec.toml", text)).results
    assert {x.params["P"]: x.ways for x in results if x.verdict == "refuted"} == {0: 32, 2: 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + "grids = 2\n", "did you mean 'grid'"),
        (TABLE + 'args = ["f33[2]"]\n', "kernel.k.args"),
        (TABLE + "args = [[1]]\n", "kernel.k.args"),
        (TABLE + "defines = [1]\n", "kernel.k.defines"),
        (TABLE + "variables = { w = 'f33[1]' }\n", "kernel.k.variables"),
        (TABLE + "include = 3\n", "kernel.k.include"),
        (TABLE + 'cluster = "n"\n[params]\nn = { min = 1 }\n', "kernel.k.cluster"),
        (TABLE.replace("k.ptx", "missing.ptx"), "missing.ptx: cannot read"),
        (TABLE.replace("block = 32", ""), "does not state its block"),
        ("[kernel.k]\nblock = 32\n", "file"),
    ],
)
def test_a_bad_table_is_located(text, message, tmp_path):
    path = spec(tmp_path, strided(4), text)
    done = run("verify", path)
    assert done.exit_code == 2
    assert f"{path}:" in done.stderr
    assert message in done.stderr
