"""A family that is only added to `FAMILIES` gets a command, workload tables and a benchmark."""

from inspect import signature

import pytest

from layoutsmt.autotune.workload import read_workload
from layoutsmt.errors import LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import ready_baselines
from layoutsmt.gpu_checks.benchmark import smoke_settings
from layoutsmt.hardware.devices import device
from tests.autotune.commands import assert_bad_input, dropped, read_result, run_on_cpu
from tests.families import toy


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "scale", toy.FAMILY)


def test_it_is_searched_from_the_command_line(tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    run = run_on_cpu("search", "scale", "--length", 1000, "--winners", 1, "-o", tmp_path)
    assert run.exit_code == 0, run.output
    result = read_result(tmp_path)
    assert result["problem"] == {"family": "scale", "length": 1000, "factor": 2}
    (winner,) = result["winners"]
    assert (winner["source"], dropped(result, "check")) == ("scale_t128.cu", {})
    assert run_on_cpu("verify", tmp_path / winner["spec"]).exit_code == 0


def test_a_wrong_predicate_is_refuted(monkeypatch, tmp_path):
    monkeypatch.setattr(toy.GlobalArray, "contains", lambda array, at: 1)
    run = run_on_cpu("search", "scale", "--length", 1000, "-o", tmp_path)
    assert run.exit_code == 70
    assert "at the step prove: in-bounds is refuted" in run.stderr


def test_a_predicate_that_no_thread_meets_proves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(toy.GlobalArray, "contains", lambda array, at: 0)
    run = run_on_cpu("search", "scale", "--length", 1000, "-o", tmp_path)
    assert run.exit_code == 70
    assert "at the step prove: an invalid subject" in run.stderr


def test_its_options_are_flags(tmp_path):
    assert toy.FAMILY.summary in run_on_cpu("search", "--help").output
    assert "Up to 100.  [default: 2]" in run_on_cpu("search", "scale", "--help").output
    assert_bad_input(run_on_cpu("search", "scale", "-o", tmp_path), "Missing option '--length'")
    for length, factor, message in [(-8, 2, "length is -8"), (8, -2, "factor is -2")]:
        flags = "--length", length, "--factor", factor, "-o", tmp_path
        assert_bad_input(run_on_cpu("search", "scale", *flags), message)


def test_its_options_are_workload_keys(tmp_path):
    path = tmp_path / "w.toml"
    path.write_text("version = 1\nscale.v = { length = 8, factor = 3, limits.threads = 64 }")
    problems, limits = read_workload(path)["v"]
    assert (problems, limits.allowed) == ((toy.Scale(8, 3),), {"threads": (64,)})


def test_its_options_are_keywords():
    assert toy.FAMILY.problems({"length": 8}) == (toy.Scale(8, 2),)
    with pytest.raises(LayoutError, match="'length' is missing"):
        toy.FAMILY.problems({})
    with pytest.raises(LayoutError, match="did you mean 'factor'"):
        toy.FAMILY.problems({"length": 8, "facter": 3})


def test_the_benchmark_takes_its_smoke_test_and_its_baseline():
    problem, _ = smoke_settings(1, device("sm_80")).tests["scale_tiny"]
    (case,) = toy.FAMILY.cases(problem)
    with ready_baselines(toy.FAMILY.baselines, problem, case.inputs, case.low) as (ready, skipped):
        assert ([x.name for x in ready], skipped) == (["numpy"], {})


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_familys_options_describe_its_problems(family):
    assert {x.name for x in family.options} == set(signature(family.problem).parameters)
    for test in family.smoke_tests(device("sm_90")).values():
        (again,) = family.problems(test.problem.options())
        assert again.as_json() == test.problem.as_json()
