"""Workload files."""

import json
import re
from pathlib import Path

import pytest

from layoutsmt.autotune.workload import Job, read_workload, read_workloads
from layoutsmt.errors import LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.hardware.devices import device
from tests.autotune.commands import assert_bad_input, dropped, read_result, run_on_cpu

ROOT = Path(__file__).parents[2]
VERSION = "version = 1\n"
GEMM = '[gemm.g]\nm = 64\nn = 128\nk = 32\ndtype = "bf16"\n'
REDUCE = '[reduce.r]\nshape = [8, 256]\nop = "max"\ndtype = "f32"\n'
COPY = '[copy.c]\nshape = [64, 64]\ndtype = "f32"\n'
GOOD = VERSION + GEMM + REDUCE


def written(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [GOOD, "\ufeff" + GOOD, GOOD.replace("\n", "\r\n"), GOOD.upper(), GOOD.rstrip()],
    ids=["plain", "bom", "crlf", "upper-case", "no-last-newline"],
)
def test_spellings(text, tmp_path):
    assert read_workload(written(tmp_path / "w.toml", text)) == {
        "g": Job((Gemm.of(64, 128, 32, "bf16"),)),
        "r": Job((Reduce.of([8, 256], "f32", op="max"),)),
    }


BAD = [
    ("", "the version is missing"),
    (VERSION, "there is no problem"),
    ("version = 2\n" + GEMM, "reads version 1"),
    ("version = true\n" + GEMM, "reads version 1"),
    (GOOD + "[", "not valid TOML"),
    (GOOD.encode("utf-16"), "not UTF-8 text"),
    (GOOD + "#" * 2**20, "too long"),
    (GOOD + "x = " + "[" * 5000, "nested too deeply"),
    (GOOD + "x" + ".x" * 100_000 + " = 1", "nested too deeply"),
    (GOOD.replace("gemm", "gem"), "did you mean 'gemm'?"),
    (GOOD.replace("[gemm.g]", "[gemm]"), "line 3: gemm.m: the table needs a name"),
    (GOOD.replace("[gemm.g]", "[[gemm]]"), "give each one a name"),
    (GOOD.replace("gemm.g", 'gemm."../g"'), "will not do for a folder"),
    (GOOD.replace("reduce.r", "reduce.G"), "another problem has this name"),
    (GOOD.replace("k = 32", "k = 32\nK = 64"), "gemm.g.K: this key is given twice"),
    (GOOD.replace("k = 32", ""), "line 2: gemm.g: the key 'k' is missing"),
    (GOOD.replace("k = 32", "k = 32.0"), "line 2: gemm.g: k is 32.0"),
    (GOOD.replace("m = 64", "m = []"), "give 1 to 64"),
    (GOOD.replace("m = 64", "m = [1, 0]"), "m is 0"),
    (GOOD + "limits = 3", "line 11: reduce.r.limits: expected a table"),
    (GOOD + "limits.thread = 128", "line 11: reduce.r.limits.thread: unknown key 'thread'; did"),
    (GOOD + "limits.threads = '128'", "give an integer"),
    (GOOD + "limits.threads = 7", "has threads in [7]; it takes [128, "),
    (GOOD + "limits = { row_threads = 64, repeats = 2 }", "line 7: reduce.r: no kernel is left"),
    (GOOD + COPY + "limits.tile = 32", "give extents such as [32, 32]"),
    (GOOD + COPY + "limits.tile = [[3, 3]]", "has tile in [[3, 3]]; it takes [["),
    (GOOD + "[limits]\nstages = 3", "line 12: limits.stages: unknown key 'stages'"),
    (GOOD + "[limits.gemm]\nstage = 3", "line 12: limits.gemm.stage: unknown key 'stage'"),
    (
        GOOD.replace("shape", "shap"),
        "line 8: reduce.r.shap: unknown key 'shap'; did you mean 'shape'?",
    ),
    (GOOD.replace("[8, 256]", '"88"'), "shape is '88'"),
    (GOOD.replace("[8, 256]", "[8, true]"), "is True"),
    (GOOD.replace('"f32"', "[]"), "unknown dtype"),
]


@pytest.mark.parametrize(("text", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_is_located_before_any_search(text, message, tmp_path):
    path = written(tmp_path / "w.toml", text)
    run = run_on_cpu("search", path, "-o", tmp_path / "out")
    assert_bad_input(run, message)
    assert run.stderr.startswith(f"error: {path}: ")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_each_problem_gets_a_folder(tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    second = REDUCE.replace("reduce.r", "reduce.S").replace("max", "sum")
    path, out = written(tmp_path / "W.TOML", VERSION + REDUCE + second), tmp_path / "out"
    assert run_on_cpu("search", path, "--winners", 1, "-o", out).exit_code == 0
    ops = {folder.name: read_result(folder)["problem"]["op"] for folder in out.glob("?")}
    assert ops == {"r": "max", "s": "sum"}


def test_limits_for_a_family_with_no_problem_need_only_be_well_formed(tmp_path):
    path = written(tmp_path / "w.toml", GOOD + "[limits.copy]\nTILE = [[8, 8]]\nunheard_of = 1")
    assert list(read_workload(path)) == ["g", "r"]


def test_folders_of_workloads(tmp_path):
    with pytest.raises(LayoutError, match=r"has no \.toml file"):
        read_workloads([tmp_path])
    written(tmp_path / "b.TOML", VERSION + GEMM)
    first = written(tmp_path / "a.toml", VERSION + REDUCE)
    assert list(read_workloads([tmp_path, first])) == ["a.r", "b.g"]
    (tmp_path / "other").mkdir()
    clash = written(tmp_path / "other/a.toml", VERSION + REDUCE.replace("max", "min"))
    with pytest.raises(LayoutError, match="names two problems"):
        read_workloads([first, clash])


def test_the_shipped_workloads():
    families = {x.family for x, _ in read_workloads([ROOT / "search"]).values()}
    assert families == {"gemm", "reduce", "copy"}


@pytest.mark.slow
def test_the_manuals_example(tmp_path):
    manual = (ROOT / "docs/search.md").read_text(encoding="utf-8")
    (text,) = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert list(read_workload(written(tmp_path / "w.toml", text))) == ["mlp_up", "logits"]


@pytest.mark.slow
def test_limits_and_buckets(tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    shared = "[limits.gemm]\nstages = [2]\nblock_n = 128\nblock_m = 64\n"
    text = VERSION + shared + GEMM.replace("m = 64", "m = [80, 70]") + "limits.block_n = 64"
    path = written(tmp_path / "w.toml", text)
    assert run_on_cpu("search", path, "--winners", 1, "-o", tmp_path).exit_code == 0
    listed = json.loads((tmp_path / "g/result.json").read_text())
    assert [x["folder"] for x in listed["buckets"]] == ["m70", "m80"]
    assert {(x["config"]["stages"], x["config"]["block_n"]) for x in listed["winners"]} == {(2, 64)}
    assert dropped(read_result(tmp_path / "g/m70"), "limits")["outside the limits given"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "message"),
    [("stages = 77", "it takes [2, 3, 4, 5, 6, 8]"), ("block_m = 256, block_n = 256", "loosen")],
)
def test_limits_that_leave_nothing(limits, message, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    path = written(tmp_path / "w.toml", f"{VERSION}{GEMM}limits = {{ {limits} }}")
    assert_bad_input(run_on_cpu("search", path, "-o", tmp_path), message)


@pytest.mark.parametrize("tile", ["[64, 64]", "[[64, 64]]", "[[64, 64], [5, 5]]"])
def test_a_copys_tile_can_be_limited(tile, tmp_path):
    path = written(tmp_path / "w.toml", f"{VERSION}{COPY}limits.tile = {tile}")
    (problem,), limits = read_workload(path)["c"]
    kernels = limits.select(list(FAMILIES["copy"].candidates(problem, device("sm_90"))))
    assert {x.config.tile for x in kernels} == {(64, 64)}


def test_a_limit_that_this_gpu_cannot_meet_is_refused_before_any_search(tmp_path):
    second = REDUCE.replace("reduce.r", "reduce.s") + "limits.splits = 77"
    path = written(tmp_path / "w.toml", VERSION + REDUCE + second)
    assert_bad_input(run_on_cpu("search", path, "-o", tmp_path), "has splits in [77]")
    assert not list(tmp_path.rglob("result.json"))
