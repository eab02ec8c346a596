"""Loaded kernels, called on fake torch and CuPy arrays through the stand-in driver."""

import json

import pytest

from tests.cuda import standin
from tests.runtime import scenarios

pytestmark = pytest.mark.slow


def test_on_the_stand_in(tmp_path):
    standin.run_scenario(scenarios.without_the_generator, tmp_path)


def test_buckets_from_a_search(tmp_path):
    standin.run_scenario(scenarios.searched_buckets, tmp_path, "nt")
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["problem"]["m"], result["timed"]) == ([16, 80], True)
    assert [bucket["folder"] for bucket in result["buckets"]] == ["m16", "m80"]
    assert all((tmp_path / winner["source"]).is_file() for winner in result["winners"])
