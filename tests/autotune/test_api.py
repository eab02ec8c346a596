"""`ls.search`, as a user's script calls it."""

import json
import os
import re
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import FrozenInstanceError
from pathlib import Path
from subprocess import run

import numpy as np
import pytest

import layoutsmt as ls
from tests.autotune.commands import SMALL_REDUCE, no_gpu, read_result, run_on_cpu
from tests.cuda import standin

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

REDUCE = {"shape": (8, 256), "dtype": "f32"}
QUICK = {"trials": 1, "winners": 1, "jobs": 1}
# It has no main guard, and fails if it runs twice or if the search leaves anything behind.
SCRIPT = """
import os, signal, threading
import layoutsmt as ls

def state():
    handlers = [signal.getsignal(x) for x in signal.valid_signals()]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return handlers, mask, os.getcwd(), threading.enumerate(), dict(os.environ)

open("ran", "x").close()
before = state()
result = ls.search("reduce", shape=[8, 256], dtype="f32", output="out", trials=1, winners=1, jobs=2)
assert state() == before
try:
    os.wait()
except ChildProcessError:
    print(len(result.winners))
"""


@pytest.fixture(autouse=True)
def on_cpu():
    with no_gpu():
        yield


def files(folder):
    found = {x.name: x.read_bytes() for x in folder.iterdir() if x.suffix != ".sqlite"}
    with closing(sqlite3.connect(folder / "store.sqlite")) as store:
        return found, sorted(store.execute("SELECT * FROM records"))


def test_it_writes_the_commands_files_and_prints_nothing(tmp_path, capfd):
    result = ls.search("reduce", **REDUCE, output=tmp_path / "python", trials=2, winners=1, jobs=1)
    assert capfd.readouterr() == ("", "")
    flags = "--trials", 2, "--winners", 1, "-o", tmp_path / "command"
    assert run_on_cpu(*SMALL_REDUCE, *flags).exit_code == 0
    assert files(result.folder) == files(tmp_path / "command")

    stored, (winner,) = read_result(Path(result)), result.winners
    assert (type(result), type(winner)) == (ls.SearchResult, ls.CompiledKernel)
    assert [row._asdict() for row in result.funnel] == stored["funnel"]
    assert (result.candidates, result.gpu, result.is_timed) == (stored["candidates"], None, False)
    assert winner.config == stored["winners"][0]["config"]
    assert winner.source == (result.folder / f"{winner.name}.cu").read_text()
    assert (winner.estimate_us > 0, winner.time_us) == (True, None)
    assert len(winner.proofs) == len(ls.verify(result.folder / f"{winner.name}.toml").results)
    assert [x.step for x in result.rejected] == ["rank"]
    with pytest.raises(FrozenInstanceError):
        winner.estimate_us = 0
    with pytest.raises(ls.LayoutError, match="has never run on a GPU"):
        ls.load(result)


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")
    (code,) = [x for x in re.findall(r"(?s)```python\n(.*?)```", manual) if "ls.search(" in x]
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out.endswith(" None\n")


def test_a_workload_from_a_thread_with_limits_and_progress(tmp_path):
    workload = {
        "limits": {"reduce": {"threads": (256, 512)}},
        "reduce": {"rows": REDUCE, "most": REDUCE | {"op": "max", "limits": {"threads": 128}}},
    }
    events = []
    with ThreadPoolExecutor(1) as thread:
        keywords = QUICK | {"output": str(tmp_path), "progress": events.append, "budget_s": 600}
        results = thread.submit(ls.search, workload, **keywords).result()
    assert {name: x.folder for name, x in results.items()} == {x: tmp_path / x for x in results}
    assert results["rows"].winners[0].config["threads"] in (256, 512)
    assert results["most"].winners[0].config["threads"] == 128
    assert [x for x in events if isinstance(x, ls.SearchResult)] == list(results.values())
    steps = [(x.activity, x.done) for x in events if isinstance(x, ls.SearchProgress)]
    assert steps == [("screening", 0), *(("proving and compiling", x) for x in (0, 1))] * 2


@pytest.mark.slow
def test_buckets(tmp_path):
    sizes, limits = {"m": np.array([80, 70]), "n": np.int64(64), "k": 32}, {"stages": 2}
    result = ls.search("gemm", **sizes, dtype="f16", limits=limits, output=tmp_path, **QUICK)
    assert [x.folder for x in (result, *result.buckets)] == [
        tmp_path / x for x in ("", "m70", "m80")
    ]
    assert result.winners == tuple(x.winners[0] for x in result.buckets)
    assert {x.config["stages"] for x in result.winners} == {2}
    assert result.candidates == json.loads((tmp_path / "result.json").read_text())["candidates"]


@pytest.mark.slow
@pytest.mark.parametrize("args", [["script.py"], ["-c", SCRIPT], ["-"]], ids=["file", "c", "stdin"])
def test_workers_need_no_main_guard_and_nothing_is_left_behind(args, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    options = {"cwd": tmp_path, "env": standin.environment(None), "timeout": 300}
    done = run([sys.executable, *args], input=SCRIPT, text=True, capture_output=True, **options)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


def search_and_call(folder):
    import numpy as np

    from tests.cuda import standin_arrays

    result = ls.search("reduce", **REDUCE, op="max", output=folder, **QUICK)
    (winner,) = result.winners
    assert (result.gpu, winner.time_us) == (standin.NAME, winner.timing.median_us)
    standin_arrays.install()
    x = np.random.default_rng(0).random((8, 256), np.float32)
    assert np.array_equal(ls.load(result)(standin_arrays.Tensor.holding(x)).values, x.max(axis=1))


@pytest.mark.slow
def test_a_timed_result_is_loaded_and_called(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('a real torch needs a real driver')")
    standin.run_scenario(search_and_call, "out", cwd=tmp_path)


def test_an_interrupt_ends_the_workers(tmp_path):
    def children():
        return {
            x for y in Path("/proc/self/task").glob("*/children") for x in y.read_text().split()
        }

    def interrupt(event):
        if event.done:
            started.update(children() - before)
            os.kill(os.getpid(), signal.SIGINT)

    before, started = children(), set()
    with pytest.raises(KeyboardInterrupt):
        ls.search("reduce", **REDUCE, output=tmp_path, jobs=2, progress=interrupt)
    assert started
    assert [pid for pid in started if Path("/proc", pid).exists()] == []


@pytest.mark.parametrize(
    ("what", "keywords", "message"),
    [
        ("reduse", REDUCE, "did you mean 'reduce'?"),
        ("reduce", {"dtype": "f32"}, "the key 'shape' is missing"),
        ("reduce", REDUCE | {"opp": "max"}, "did you mean 'op'?"),
        ("reduce", REDUCE | {"budget": 60}, "did you mean 'budget_s'?"),
        ("reduce", REDUCE | {"shape": (0, 8)}, " is 0"),
        ("reduce", REDUCE | {"trials": 0}, "trials is 0; use an integer from 1 to 1000"),
        ("reduce", REDUCE | {"winners": True}, "winners is True"),
        ("reduce", REDUCE | {"jobs": 0}, "jobs is 0"),
        ("reduce", REDUCE | {"budget_s": 0}, "budget_s: 0 is not a time"),
        ("reduce", REDUCE | {"deadline_s": float("nan")}, "deadline_s: nan is not a time"),
        ("reduce", REDUCE | {"arch": "sm_70"}, "sm_80, sm_86, sm_89, sm_90"),
        ("reduce", REDUCE | {"ray": 3}, "ray is 3"),
        ("reduce", REDUCE | {"progress": True}, "progress is True"),
        ("reduce", REDUCE | {"output": None}, "output is None; pass a path"),
        ("reduce", REDUCE | {"output": ""}, "pass a path"),
        ("reduce", REDUCE | {"store": "a\0"}, "pass a path"),
        ("reduce", REDUCE | {"limits": 3}, "limits: expected a table"),
        ("reduce", REDUCE | {"limits": {"thread": 128}}, "did you mean 'threads'?"),
        ("reduce", REDUCE | {"limits": {"threads": []}}, "give an integer"),
        ("reduce", REDUCE | {"limits": {"threads": 7}}, "has threads in [7]"),
        ("missing.toml", {}, "missing.toml: cannot read the file"),
        ("w.toml", {"dtype": "f32"}, "a workload takes no keyword 'dtype'"),
        ("w.toml", {"limits": {}}, "a workload takes no keyword 'limits'"),
        ({}, {}, "there is no problem"),
        ({"version": 2}, {}, "reads version 1"),
        ({"reduce": {"r": {"dtype": "f32"}}}, {}, "reduce.r: the key 'shape' is missing"),
        (7, {}, "the workload is 7"),
    ],
)
def test_bad_input_writes_nothing(what, keywords, message, tmp_path):
    with pytest.raises(ls.LayoutError) as caught:
        ls.search(what, **{"output": tmp_path / "out"} | keywords)
    assert message in str(caught.value)
    assert not any(tmp_path.iterdir())
