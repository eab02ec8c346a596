"""Programs that use CUDA rightly get the results that they check for, and no finding."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
SOURCE = Path(__file__).with_name("clean.cu")


@pytest.mark.parametrize("scene", re.findall(r"^SCENE\((\w+)", SOURCE.read_text(), re.MULTILINE))
def test_a_scene_passes_its_own_checks_and_ours(run, scenes, scene):
    done = run(scenes, args=[scene])
    assert done.output.endswith("played\n")
    assert done.failures == []
    assert done.report.exit_code == 0


def test_a_kernel_prints_in_its_place_among_the_hosts_output(run, scenes):
    output = run(scenes, args=["device_printf"]).output
    assert output == "before\nfrom thread 0\nfrom thread 1\nplayed\n"


def test_a_launch_is_replayed_until_the_host_changes_its_input(run, scenes):
    done = run(scenes, args=["repeats"])
    assert done.output == "played\n"
    assert done.findings.launches["repeated"] >= 5


@pytest.mark.parametrize(("scene", "count"), [("captured_graph", 1), ("streams_and_events", 0)])
def test_concurrent_streams_are_listed_as_not_checked(run, scenes, scene, count):
    unchecked = run(scenes, args=[scene]).report.unchecked
    assert sum("races between streams" in str(each) for each in unchecked) == count
