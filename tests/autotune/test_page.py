"""`report.html`, in a browser."""

import pytest

from layoutsmt.cuda.timing import Timing
from tests.autotune.commands import SMALL_REDUCE, read_result, run_on_cpu
from tests.autotune.processes import run
from tests.autotune.test_gpu import FAKE_TORCH
from tests.browser import opened
from tests.cuda.standin_device import LAUNCH_US

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
NAME = "<script>throw 1</script>"


@pytest.mark.slow
def test_estimates_the_funnel_sorting_and_proofs(tmp_path):
    assert run_on_cpu(*SMALL_REDUCE, "--trials", 8, "-o", tmp_path).exit_code == 0
    result = read_result(tmp_path)
    with opened(tmp_path / "report.html") as page:
        assert "Nothing was timed" in page.inner_text("#status")
        assert "measured" not in page.inner_text("body").lower()
        assert page.locator("#times .bar.estimate").count() == 3
        left = page.locator("#funnel td:nth-child(3)").all_inner_texts()
        assert left == [str(x["entered"] - sum(x["dropped"].values())) for x in result["funnel"]]
        assert page.locator("#proofs tr").count() == 1 + result["winners"][0]["claims"]
        for is_descending in (False, True):
            page.click("#trials th:nth-child(3) button")
            column = list(map(int, page.locator("#trials td:nth-child(3)").all_inner_texts()))
            assert (len(column), column) == (8, sorted(column, reverse=is_descending))
        assert len(set(column)) > 1


@pytest.mark.slow
def test_measurements_beside_torchs_look_different_and_names_stay_text(tmp_path):
    setup = f"from tests.cuda import standin; standin.NAME = {NAME!r}\n{FAKE_TORCH}"
    done = run(tmp_path, *SMALL_REDUCE, "--trials", 6, "-o", ".", setup=setup)
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path)
    assert (result["baseline"], result["baseline_us"]) == ("torch.sum", pytest.approx(LAUNCH_US))
    with opened(tmp_path / "report.html") as page:
        assert f"timed on {NAME}" in page.inner_text("#status")
        labels = page.locator("#times th").all_inner_texts()
        assert labels == ["Winner 1", "Winner 2", "Winner 3", "torch.sum", "Roofline"]
        assert page.locator("#times .bar.measured").count() == 4
        styles = page.locator("#trials tbody tr:first-child td").evaluate_all(
            "cells => cells.map(x => getComputedStyle(x).fontStyle)"
        )
        assert (styles[1], styles[4]) == ("normal", "italic")
        assert page.locator("#trials td:nth-child(4)").all_inner_texts().count("5") == 1


@pytest.mark.parametrize(("other_us", "is_tie"), [(100, True), (102.9, True), (103.1, False)])
def test_a_difference_inside_the_noise_is_a_tie(other_us, is_tie):
    best, other = Timing(100, 2, 50), Timing(other_us, 4, 50)
    assert best.ties(other) == other.ties(best) == is_tie
