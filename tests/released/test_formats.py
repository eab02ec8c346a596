"""Today's code opens what the release stored, and still writes every key that the release wrote."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.autotune.store import RecordKey, Store
from tests.autotune.processes import run
from tests.cuda import standin
from tests.released import formats
from tests.released.formats import INPUTS, layoutsmt

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

V1 = Path(__file__).with_name("v1")
SPECS = "tile.toml fixed.toml emitted.toml mixed.toml"
# The keys of these objects are sentences, or the names of the user's loops.
FREE_KEYS = ("dropped", ".witness.for")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The working directory, as the release left it."""
    for folder in (INPUTS, V1):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(path):
    return json.loads(Path(path).read_text())


def types(value, path=""):
    """Each path into a document, with the type that is there. A list's items share one path."""
    found = {(path, type(value).__name__)}
    if isinstance(value, list):
        found = found.union(*(types(item, f"{path}[]") for item in value))
    elif isinstance(value, dict) and not path.endswith(FREE_KEYS):
        found = found.union(*(types(item, f"{path}.{key}") for key, item in value.items()))
    return found


def assert_keeps_keys(folder, name):
    old, new = read(V1 / name), read(folder / name)
    assert new["version"] == old["version"] == 1
    assert types(old) - types(new) == set(), name


def records(path):
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT kind, key, label, value FROM records").fetchall()
    return {RecordKey(*key): json.loads(value) for *key, value in rows}


def test_specs_keep_their_verdicts_and_a_report_is_a_baseline(released):
    today = json.loads(layoutsmt(f"verify {SPECS} --baseline report.json --format json"))
    assert today["regressions"] == today["errors"] == []
    fields = ("file", "line", "subject", "claim", "params", "verdict", "ways", "wavefronts")
    old, new = (
        [[result.get(field) for field in fields] for result in report["results"]]
        for report in (read("report.json"), today)
    )
    assert [claim for claim in old if claim not in new] == []


def test_a_report_with_regressions_and_errors_is_a_baseline(released):
    layoutsmt("verify tile.toml --baseline regressions.json")


def test_the_specs_of_searches_are_proved(released):
    for path in Path("search").rglob("result.json"):
        for winner in [] if "buckets" in read(path) else read(path)["winners"]:
            report = ls.verify(path.with_name(winner["spec"]))
            assert report.ok
            assert len(report.results) >= winner["claims"]


def test_old_obligations_are_replaced(released):
    (stale,) = Path("obligations").glob("*.smt2")
    layoutsmt("verify fixed.toml --emit-smt obligations")
    assert not stale.exists()
    assert {claim["file"] for claim in read("obligations/index.json")["claims"]} == {"fixed.toml"}


def test_reports_keep_their_keys(tmp_path):
    formats.write_reports(tmp_path)
    for name in ("report", "regressions", "fix", "trace", "obligations/index"):
        assert_keeps_keys(tmp_path, f"{name}.json")


def test_the_benchmark_report_keeps_its_keys(tmp_path):
    formats.write_benchmark(tmp_path, run)
    assert_keeps_keys(tmp_path, "benchmark.json")


def test_every_record_of_the_store_is_read(released):
    stored = records("search/store.sqlite")
    assert {key.kind for key in stored} == {"draft", "prove", "build", "plan", "trial", "final"}
    with closing(Store(Path("search/store.sqlite"))) as store:
        assert {key: store.get(key) for key in stored} == stored


def test_a_workload_is_searched_again_into_its_old_folder(released):
    formats.write_searches(released, run)
    for path in V1.rglob("result.json"):
        name = path.relative_to(V1)
        old, new = read(path), read(name)
        assert_keeps_keys(released, name)
        assert new["problem"].items() >= old["problem"].items()
        assert {x["step"] for x in old.get("funnel", [])} <= {
            x["step"] for x in new.get("funnel", [])
        }
    assert records("search/store.sqlite").items() > records(V1 / "search/store.sqlite").items()


def call_the_winners(folder):
    from tests.cuda import standin_arrays

    standin_arrays.install()
    tensor, rng = standin_arrays.Tensor.holding, np.random.default_rng(0)
    rows, transpose, linear = (ls.load(Path(folder, x)) for x in ("rows", "transpose", "linear"))

    def integers(*shape):
        return rng.integers(-2, 3, shape).astype(np.float16)

    x = rng.random((8, 256), np.float32)
    assert np.array_equal(rows(tensor(x), out=None, stream=None).values, x.max(axis=1))
    x = integers(32, 64)
    assert np.array_equal(transpose(tensor(x)).values, x.T)
    plan = read(Path(folder, "linear/m16/result.json"))["winners"][0]["plan"]
    assert linear.inputs == tuple(x["name"] for x in plan["inputs"])
    for m in (8, 80):  # One for each bucket.
        a, b, bias = integers(m, 40), integers(72, 40), integers(72)
        out = linear(tensor(a), tensor(b), bias=tensor(bias))
        assert np.array_equal(out.values, 2 * a @ b.T + bias)


def test_results_are_loaded_and_run():
    standin.run_scenario(call_the_winners, V1 / "search")
