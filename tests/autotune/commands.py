"""Runs the command in this process, as on a machine with no GPU."""

import json
from unittest import mock

from click.testing import CliRunner

from layoutsmt.cli.main import main

SMALL_REDUCE = ("search", "reduce", "--shape", "8,256", "--dtype", "f32")
SMALL_GEMM = ("search", "gemm", "--m", 64, "--n", 64, "--k", 32, "--dtype", "f16")


def no_gpu():
    return mock.patch("layoutsmt.autotune.workers.discover.describe", return_value=None)


def run_on_cpu(*args):
    """In one process, and with no more trials than winners, unless the arguments say otherwise."""
    args = list(map(str, args))
    if args[0] == "search" and len(args) > 2:
        args[2:2] = "--jobs", "1", "--trials", "1"
    with no_gpu():
        return CliRunner().invoke(main, args)


def assert_bad_input(run, message):
    assert run.exit_code == 2
    assert message in run.stderr
    assert "Traceback" not in run.output


def read_result(folder):
    """`result.json`, once its funnel is seen to account for every candidate."""
    result = json.loads((folder / "result.json").read_text())
    left = result["candidates"]
    for row in result["funnel"]:
        assert row["entered"] == left
        left -= sum(row["dropped"].values())
    assert left == len(result["winners"])
    return result


def dropped(result, step):
    return next(row["dropped"] for row in result["funnel"] if row["step"] == step)
