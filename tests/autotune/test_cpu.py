"""`layoutsmt search` with no GPU."""

import re
import sys

import pytest

import layoutsmt as ls
from layoutsmt.cuda.bindings import INSTALL_REMEDY
from layoutsmt.families.reduce.kernel import Reduction
from tests.autotune.commands import (
    SMALL_GEMM,
    SMALL_REDUCE,
    assert_bad_input,
    dropped,
    read_result,
    run_on_cpu,
)

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")


@pytest.fixture(scope="module", params=[SMALL_GEMM, SMALL_REDUCE], ids=["gemm", "reduce"])
def searched(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search") / "new folder" / "out"
    run = run_on_cpu(*request.param, "-o", folder)
    assert run.exit_code == 0, run.output
    return run, folder, read_result(folder)


def test_the_summary_shows_the_funnel(searched):
    run, _, result = searched
    assert f"for sm_90: {result['candidates']} candidates" in run.stdout
    assert "screening" in run.stderr
    for row in result["funnel"]:
        fell = sum(row["dropped"].values())
        assert re.search(rf"^  {row['step']} +{fell} +{row['entered'] - fell}\b", run.stdout, re.M)
        assert all(reason in run.stdout for reason in row["dropped"])


def test_an_estimate_is_never_shown_as_a_time(searched):
    run, _, result = searched
    assert "Nothing was timed: no GPU was found" in run.stdout
    assert re.findall(r"(\w*) [\d.]+ us", run.stdout) == ["estimate"] * 3
    assert (result["timed"], result["device"], result["baseline_us"]) == (False, None, None)
    for winner in result["winners"]:
        assert (winner["checked_on"], winner["time_us"], winner["spread_us"]) == ("cpu", None, None)


def test_the_folder_holds_the_winners_best_first(searched):
    _, folder, result = searched
    winners = result["winners"]
    assert (result["version"], len(winners)) == (1, 3)
    assert sorted(winners, key=lambda winner: winner["estimate_us"]) == winners
    names = {winner[key] for winner in winners for key in ("source", "spec")}
    assert {path.name for path in folder.iterdir()} == {
        *names,
        "result.json",
        "report.html",
        "store.sqlite",
    }
    for winner in winners:
        assert winner["config"]
        assert len(winner["checked_shape"]) == (3 if result["problem"]["family"] == "gemm" else 2)
        assert winner["spec"] in (folder / winner["source"]).read_text()
    report = ls.verify(folder / winners[0]["spec"])
    assert (report.ok, len(report.results)) == (True, winners[0]["claims"])


@pytest.mark.parametrize("shape", ["1,1", "3x50257", "(2000000000, 2)"])
def test_awkward_reductions(shape, tmp_path):
    flags = "--shape", shape, "--op", "MIN", "--dtype", "Float16", "--winners", 1
    assert run_on_cpu("search", "reduce", *flags, "-o", tmp_path).exit_code == 0
    problem = read_result(tmp_path)["problem"]
    assert problem["shape"] == [int(extent) for extent in re.findall(r"\d+", shape)]
    assert (problem["op"], problem["dtype"]) == ("min", "f16")


def test_a_wrong_kernel_gives_way_to_the_next(tmp_path, monkeypatch):
    source, spoiled = Reduction.source, {}

    def spoil_the_first(kernel):
        place = spoiled.setdefault(kernel.name, len(spoiled))
        return source(kernel).replace("add.f32", "add.f32" if place else "sub.f32")

    monkeypatch.setattr(Reduction, "source", spoil_the_first)
    assert run_on_cpu(*SMALL_REDUCE, "--winners", 1, "-o", tmp_path).exit_code == 0
    result = read_result(tmp_path)
    assert dropped(result, "check") == {"a wrong result": 1}
    assert result["winners"][0]["source"] == f"{list(spoiled)[1]}.cu"


def test_no_survivor_is_an_internal_error(tmp_path, monkeypatch):
    monkeypatch.setattr(Reduction, "broken_limit", lambda kernel: "planted")
    run = run_on_cpu(*SMALL_REDUCE, "-o", tmp_path)
    assert run.exit_code == 70
    assert "at the step limits: planted" in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["store.sqlite"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((*SMALL_GEMM, "--m", "1,024"), "write 1024 for 1,024"),
        ((*SMALL_GEMM, "--m", "x"), "give an integer"),
        ((*SMALL_GEMM, "--layout", "nx"), "unknown layout"),
        ((*SMALL_GEMM, "--alpha", "nan"), "use a finite number"),
        ((*SMALL_GEMM, "--budget", "soon"), "such as 90s"),
        ((*SMALL_GEMM, "--deadline", "0"), "such as 90s"),
        ((*SMALL_GEMM, "--k", 0), "k is 0"),
        ((*SMALL_GEMM, "--m", 2**30, "--n", 2**30), "the limit is 2^40"),
        ((*SMALL_GEMM, "--dtype", "f32"), "use one of f16, bf16"),
        ((*SMALL_GEMM, "--dtype", "f17"), "unknown dtype 'f17'"),
        ((*SMALL_GEMM, "--arch", "sm_70"), "sm_80, sm_86, sm_89, sm_90"),
        ((*SMALL_GEMM, "--winners", 0), "--winners"),
        ((*SMALL_REDUCE, "--shape", "0,8"), " is 0"),
        ((*SMALL_REDUCE, "--op", "summ"), "did you mean 'sum'?"),
        (("search", "gem"), "did you mean 'gemm'?"),
        (("search", "missing.toml"), "missing.toml: cannot read the file"),
        (("benchmark",), INSTALL_REMEDY),
    ],
)
def test_bad_input_writes_nothing(args, message, tmp_path):
    assert_bad_input(run_on_cpu(*args, "-o", tmp_path / "out"), message)
    assert not any(tmp_path.iterdir())


def test_finalists_is_another_name_for_trials(tmp_path):
    run = run_on_cpu(*SMALL_REDUCE, "--finalists", 2, "--winners", 1, "-o", tmp_path)
    assert (run.exit_code, "compiling 2 candidates" in run.stderr) == (0, True)
    assert_bad_input(run_on_cpu("benchmark", "--finalists", 0), "not in the range")


def test_no_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    assert_bad_input(run_on_cpu(*SMALL_REDUCE, "-o", tmp_path / "out"), INSTALL_REMEDY)
    assert not any(tmp_path.iterdir())


def search_into(folder):
    return run_on_cpu(*SMALL_REDUCE, "--winners", 1, "-o", folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".sqlite"}


def test_a_second_run_replaces_only_its_own_files(tmp_path):
    (tmp_path / "mine.cu").write_text("mine")
    assert search_into(tmp_path).exit_code == 0
    first = contents(tmp_path)
    (tmp_path / "result.json").write_text('{"comment": "Generated by layoutsmt"}')
    assert search_into(tmp_path).exit_code == 0
    assert contents(tmp_path) == first
    assert first["mine.cu"] == b"mine"


def test_a_long_expression_does_not_hide_the_mark(tmp_path):
    fused = "+".join(["+".join(["x*1e15"] * 10).join("()")] * 12)
    for _ in range(2):
        run = run_on_cpu(*SMALL_REDUCE, "--epilogue", fused, "--winners", 1, "-o", tmp_path)
        assert run.exit_code == 0, run.output
    (source,) = (path.read_text() for path in tmp_path.glob("*.cu"))
    assert source.index("// Launch") > 2048


def test_times_are_not_replaced_by_estimates(tmp_path):
    timed = '{"comment": "Generated by layoutsmt", "timed": true, "device": "H100"}'
    (tmp_path / "result.json").write_text(timed)
    assert_bad_input(search_into(tmp_path), "holds times from the H100")
    assert contents(tmp_path) == {"result.json": timed.encode()}
    assert not (tmp_path / "store.sqlite").exists()


@pytest.mark.parametrize("pattern", ["*.cu", "*.toml", "result.json", "report.html"])
def test_a_users_file_is_never_replaced(pattern, tmp_path):
    search_into(tmp_path)
    (path,) = tmp_path.glob(pattern)
    for generated in list(tmp_path.iterdir()):
        generated.unlink()
    path.write_text("mine")
    assert_bad_input(search_into(tmp_path), f"{path} exists, and layoutsmt did not write it")
    assert contents(tmp_path) == {path.name: b"mine"}


def test_a_link_is_neither_followed_nor_replaced(tmp_path):
    link = tmp_path / "result.json"
    link.symlink_to(tmp_path / "elsewhere")
    assert_bad_input(search_into(tmp_path), "layoutsmt did not write it")
    assert link.is_symlink()
    assert not link.exists()


@pytest.mark.parametrize(("folder", "message"), [("f", "is a file"), ("f/out", "cannot write")])
def test_a_file_in_the_folders_place(folder, message, tmp_path):
    (tmp_path / "f").write_text("mine")
    assert_bad_input(search_into(tmp_path / folder), message)
    assert contents(tmp_path) == {"f": b"mine"}
