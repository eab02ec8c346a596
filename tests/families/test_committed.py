"""`kernels/` is what the commands in the manual write, which also prove each of its specs."""

import re
import shlex
from pathlib import Path

import pytest

from tests.autotune.commands import run_on_cpu

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
COMMANDS = {
    folder: shlex.split(command)
    for command, folder in re.findall(r"^layoutsmt (.*) -o kernels/(\w+)$", MANUAL, re.MULTILINE)
}


def contents(folder):
    kept = (path for path in folder.iterdir() if path.suffix not in (".html", ".sqlite"))
    return {path.name: path.read_bytes() for path in kept}


def test_the_manual_has_a_command_for_each_folder():
    folders = {path.name for path in (ROOT / "kernels").iterdir() if path.is_dir()}
    assert set(COMMANDS) == folders == {"gemm_sm80", "gemm_sm90", "gemm_sm100", "reduce", "copy"}


@pytest.mark.slow
@pytest.mark.parametrize("folder", COMMANDS)
def test_regenerates_byte_for_byte(folder, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    assert run_on_cpu(*COMMANDS[folder], "-o", tmp_path).exit_code == 0
    assert contents(tmp_path) == contents(ROOT / "kernels" / folder), "see docs/contributing.md"
