"""A search outlives its kernels' faults, and its own death loses nothing."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import pytest

from layoutsmt.autotune.candidates import ranked, screen
from layoutsmt.autotune.results import Funnel
from layoutsmt.families import FAMILIES
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.hardware.devices import device
from tests.autotune.commands import SMALL_REDUCE, assert_bad_input, dropped, read_result, run_on_cpu
from tests.autotune.processes import CRASH, FAULT, HANG, LATE_FAULT, WRONG, command, run
from tests.cuda import standin

pytestmark = pytest.mark.slow

TRIALS = 3
SEARCH = (*SMALL_REDUCE, "--trials", TRIALS, "--winners", TRIALS, "-o", ".")
NO_WORK = """
from layoutsmt.autotune import build
build.compile_cuda = build.layout_error = build._prover = None
"""
NO_GPU_WORK = NO_WORK + "from layoutsmt.autotune import timing; timing._gpu = None"


def records(folder):
    """How many there are of each kind."""
    try:
        with closing(sqlite3.connect(f"file:{folder}/store.sqlite?mode=ro", uri=True)) as store:
            return dict(store.execute("SELECT kind, count(*) FROM records GROUP BY kind"))
    except sqlite3.OperationalError:
        return {}


def outputs(folder):
    return {x.name: x.read_bytes() for x in folder.iterdir() if x.suffix in (".cu", ".toml")}


def winners(folder):
    """The stand-in's times differ in their last bits with what ran before, and so break ties."""
    return sorted((x["source"], round(x["time_us"], 3)) for x in read_result(folder)["winners"])


def started(folder, *args):
    return subprocess.Popen(
        command(*SEARCH, *args),
        cwd=folder,
        env=standin.environment(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def await_records(folder, count, process):
    while process.poll() is None and sum(records(folder).values()) < count:
        time.sleep(0.01)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    done = run(folder, *SEARCH)
    assert done.returncode == 0, done.stderr
    return folder


def test_bad_kernels_are_blamed_and_the_rest_go_on(tmp_path):
    stand_in = replace(device("sm_90"), multiprocessors=standin.MULTIPROCESSORS)
    kernels = FAMILIES["reduce"].candidates(Reduce.of([8, 256], "f32"), stand_in)
    names = [x.name for x in ranked(screen(kernels, Funnel(0)), stand_in)[:7]]
    planted = dict(zip(names, (WRONG, FAULT, HANG, CRASH, LATE_FAULT), strict=False))
    setup = f"from tests.autotune.processes import plant; plant({planted})"
    args = *SMALL_REDUCE, "--trials", 3, "--winners", 2, "--deadline", "6s", "-o", "."
    done = run(tmp_path, *args, setup=setup)
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path)
    assert dropped(result, "check") == {
        "a wrong result": 1,
        "a fault: CUDA_ERROR_LAUNCH_FAILED": 1,
        "a fault: CUDA_ERROR_ILLEGAL_ADDRESS": 1,
        "a hang": 1,
        "a crash": 1,
    }
    found = {x["source"].removesuffix(".cu") for x in result["winners"]}
    assert found == set(names[5:])
    assert found.isdisjoint(planted)
    # None of them is ever run again.
    assert run(tmp_path, *args, setup=NO_GPU_WORK).returncode == 0
    assert read_result(tmp_path) == result


def test_killed_at_random_points_it_resumes_to_the_same_winners(unbroken, tmp_path):
    total = sum(records(unbroken).values())
    for count in sorted(random.Random(7).sample(range(1, total - 3), 2)):
        process = started(tmp_path, "--jobs", "2")
        await_records(tmp_path, count, process)
        process.kill()
        # The pipe closes only once the workers, which share it, have ended too.
        process.communicate(timeout=60)
    assert run(tmp_path, *SEARCH).returncode == 0
    assert (winners(tmp_path), outputs(tmp_path)) == (winners(unbroken), outputs(unbroken))
    assert records(tmp_path) == records(unbroken)


def test_ctrl_c_stops_quietly_and_blames_no_kernel(unbroken, tmp_path):
    process = started(tmp_path, "--jobs", "2")
    await_records(tmp_path, 5, process)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert run(tmp_path, *SEARCH).returncode == 0
    assert winners(tmp_path) == winners(unbroken)


def test_a_full_disk(unbroken, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = run(tmp_path, *SEARCH, preexec_fn=limit_files)
    assert (done.returncode, "the same command goes on" in done.stderr) == (2, True), done.stderr
    assert records(tmp_path)["build"] >= 1
    assert run(tmp_path, *SEARCH).returncode == 0
    assert winners(tmp_path) == winners(unbroken)


def test_two_runs_share_a_store(tmp_path):
    folders = tmp_path / "a", tmp_path / "b"
    for folder in folders:
        folder.mkdir()
    for process in [started(x, "--store", tmp_path / "store.sqlite") for x in folders]:
        _, errors = process.communicate(timeout=200)
        assert process.returncode == 0, errors
    assert read_result(folders[0]) == read_result(folders[1])
    assert records(tmp_path)["trial"] == TRIALS


def test_planned_with_no_gpu_and_timed_with_one(tmp_path):
    """The stand-in has fewer SMs than the H100 that is planned for, which changes the order."""
    same_size = "from tests.cuda import standin; standin.MULTIPROCESSORS = 132\n"
    args = *SMALL_REDUCE, "--trials", 2, "--winners", 1, "-o", "."
    assert "Nothing was timed" in run(tmp_path, *args, arch=None).stdout
    assert "trial" not in records(tmp_path)
    done = run(tmp_path, *args, setup=same_size + NO_WORK)
    assert done.returncode == 0, done.stderr
    assert (read_result(tmp_path)["timed"], records(tmp_path)["trial"]) == (True, 2)


def test_another_gpu_model_takes_builds_but_not_times(unbroken, tmp_path):
    (tmp_path / "store.sqlite").write_bytes((unbroken / "store.sqlite").read_bytes())
    other = "from tests.cuda import standin; standin.NAME = 'Other'\n"
    assert run(tmp_path, *SEARCH, setup=other + NO_WORK).returncode == 0
    assert (read_result(tmp_path)["device"], records(tmp_path)["trial"]) == ("Other", 2 * TRIALS)


def test_a_verdict_is_not_taken_from_another_release(unbroken, tmp_path):
    (tmp_path / "store.sqlite").write_bytes((unbroken / "store.sqlite").read_bytes())
    later = "from layoutsmt.autotune import measure; measure.release = lambda: 'later'\n"
    args = *SMALL_REDUCE, "--trials", 1, "--winners", 1, "-o", "."
    assert run(tmp_path, *args, setup=later + NO_WORK).returncode == 0
    assert records(tmp_path)["trial"] == records(unbroken)["trial"] + 1


def test_a_spent_budget_still_gives_a_winner(tmp_path):
    done = run(tmp_path, *SMALL_REDUCE, "--budget", "0.001s", "-o", ".")
    assert done.returncode == 0, done.stderr
    assert (len(read_result(tmp_path)["winners"]), records(tmp_path)["trial"]) == (1, 1)


def test_a_proof_is_not_taken_from_another_release(tmp_path, monkeypatch):
    args = *SMALL_REDUCE, "--winners", 1, "-o", tmp_path
    assert run_on_cpu(*args).exit_code == 0
    monkeypatch.setattr("layoutsmt.autotune.build.release", lambda: "later")
    assert run_on_cpu(*args).exit_code == 0
    assert (records(tmp_path)["prove"], records(tmp_path)["build"]) == (2, 1)
    assert json.loads((tmp_path / "result.json").read_text())["winners"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "cannot read the store"),
        ("CREATE TABLE mine (x)", "another program's database"),
        ("PRAGMA application_id = 1280527700; PRAGMA user_version = 2", "has version 2"),
    ],
)
def test_a_file_that_is_not_this_store_is_left_alone(script, message, tmp_path):
    path = tmp_path / "store.sqlite"
    if script:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)
    else:
        path.write_text("my notes, which are long enough to be taken for a header" * 9)
    before = path.read_bytes()
    assert_bad_input(run_on_cpu(*SMALL_REDUCE, "-o", tmp_path), message)
    assert path.read_bytes() == before
