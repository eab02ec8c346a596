"""Output that cannot be written is never taken for a verdict."""

import subprocess
import sys
from pathlib import Path

import pytest

FULL = Path("/dev/full")
REFUTED = str(Path(__file__).parents[2] / "examples/refuted/unswizzled_tile.toml")
FLAGS = ["--layout", "32:1", "--dtype", "f32"]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")]


@pytest.mark.parametrize(
    ("args", "streams"),
    [
        (["verify", *FLAGS], ["stdout"]),
        (["verify", REFUTED, "--format", "json"], ["stdout", "stderr"]),
        (["fix", REFUTED], ["stdout"]),
        (["schema"], ["stdout"]),
        (["--help"], ["stdout"]),
        (["verify", "missing.toml"], ["stderr"]),
        (["fix", "missing.toml"], ["stderr"]),
        (["verify", "--no-such-flag"], ["stderr"]),
    ],
)
def test_a_full_stream_exits_with_2(args, streams):
    with FULL.open("w") as full:
        where = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE) | dict.fromkeys(streams, full)
        done = subprocess.run([sys.executable, "-m", "layoutsmt", *args], text=True, **where)
    assert done.returncode == 2
    assert done.stderr in (None, "error: cannot write the output: No space left on device\n")
