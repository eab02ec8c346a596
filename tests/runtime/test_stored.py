"""What `load` refuses before it looks for a GPU."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import layoutsmt as ls
from layoutsmt.cuda.plan import KernelCall, MapOf, plan_from_json, plan_to_json
from layoutsmt.runtime.stored import read_stored
from tests.runtime.folders import SOURCE, plan, write, write_buckets


def test_a_plan_survives_storage():
    with_map = replace(
        plan(4), calls=(KernelCall("f", 2, 32, 64, (MapOf("a", (4, 8), 32), -1, "m")),)
    )
    for each in (with_map, replace(plan(4, 0, reads_output=True), workspace=None)):
        assert plan_from_json(json.loads(json.dumps(plan_to_json(each)))) == each


def test_an_untimed_winner_needs_consent(tmp_path):
    write_buckets(tmp_path, plan(1), plan(4))
    write(tmp_path / "m4", plan(4), checked_on="cpu")
    with pytest.raises(ls.LayoutError, match=r"m4.kernel\.cu has never run on a GPU"):
        ls.load(tmp_path)
    with pytest.raises(ls.LayoutError, match="there is no NVIDIA GPU 999"):
        ls.load(tmp_path, allow_untimed=True, device=999)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("m4/kernel.cu", "* scale", "+ scale", "kernel.cu has changed since the search"),
        ("m4/result.json", '"block": 128', '"block": 64', "the plan has changed"),
        ("m4/result.json", '"version": 1', '"version": 2', "has the version 2, but"),
        ("m4/result.json", '"plan_sha256"', '"other"', "damaged: it lacks 'plan_sha256'"),
        ("m4/result.json", '"winners": [', '"winners": [], "x": [', "damaged"),
        ("m4/result.json", '"kernel.cu"', '"../m1/kernel.cu"', "not a name in its folder"),
        ("m4/result.json", '"kernel.cu"', '"gone.cu"', "gone.cu: cannot read"),
        ("m4/result.json", '{"m": 4}', '{"m": 4, "n": 2}', "for another problem"),
        ("result.json", '"version": 1', '"version": true', "has the version True"),
        ("result.json", '"m4"', '"m5"', "m5.result.json: cannot read"),
        ("result.json", '"m4"', "4", "damaged"),
        ("result.json", '"buckets": [', '"buckets": [], "x": [', "damaged"),
        ("result.json", "}]}", "", "damaged"),
    ],
)
def test_changed_files_are_refused(file, old, new, message, tmp_path):
    path = write_buckets(tmp_path, plan(1), plan(4)) / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ls.LayoutError, match=message):
        ls.load(tmp_path)


def test_line_ends_are_not_an_edit(tmp_path):
    (write(tmp_path, plan(4)) / "kernel.cu").write_text(SOURCE, newline="\r\n")
    (winner,), _ = read_stored(tmp_path)
    assert winner.source == SOURCE


def test_bad_arguments(tmp_path):
    for args, options, message in [
        ([tmp_path], {}, "pass the folder that `layoutsmt search` wrote"),
        ([None], {}, "pass a path"),
        ([tmp_path], {"device": "cuda"}, "pass the number of a GPU"),
    ]:
        with pytest.raises(ls.LayoutError, match=message):
            ls.load(*args, **options)


@pytest.mark.parametrize("made_for", ["sm_100", "sm_120"])
def test_a_blackwell_winner_is_refused_on_another_blackwell(made_for, tmp_path, monkeypatch):
    gpu = SimpleNamespace(name="B300", arch="sm_103")
    monkeypatch.setattr(sys.modules[ls.load.__module__], "_gpu", lambda index: gpu)
    with pytest.raises(ls.LayoutError, match=f"architecture {made_for}, but the B300 is sm_103"):
        ls.load(write(tmp_path, plan(4), made_for), device=0)
