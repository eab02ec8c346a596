"""The manual's commands do what it shows, when a shell runs them in a scratch folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from layoutsmt.cuda.compile import find_nvcc
from tests.manual import PAGES, ROOT, TUTORIAL, blocks, commands, is_shown

# A search is cut to its first candidate, since a whole one takes minutes.
BRIEFLY = " --trials 1 --winners 1 -j 1"


def scripts():
    """A block's commands share a folder, as one may read what another wrote. Searches run apart."""
    for page in PAGES:
        for number, block in enumerate(text for kind, text in blocks(page) if kind == "sh"):
            # tests/families/test_committed.py runs those that write kernels/.
            lines = re.findall(r"^layoutsmt (?!.* -o kernels/).*", block.replace("\\\n", ""), re.M)
            searches = [line for line in lines if line.startswith("layoutsmt search")]
            groups = [[line for line in lines if line not in searches], *([x] for x in searches)]
            for part, group in enumerate(filter(None, groups)):
                yield pytest.param(group, id=f"{page.stem}-{number}-{part}")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs a command with no GPU, in a folder that has the files which the manual names."""
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    for folder in ("examples", "search"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "search" / "transposes.toml", tmp_path / "mine.toml")
    monkeypatch.chdir(tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    return lambda command: subprocess.run(
        command, shell=True, env=environment, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("lines", list(scripts()))
def test_the_commands_of_a_block(lines, shell):
    for line in lines:
        command, _, remark = line.partition("  #")
        run = shell(command + BRIEFLY * command.startswith("layoutsmt search"))
        if command.startswith("layoutsmt benchmark"):
            # tests/gpu_checks/test_benchmark.py runs it to the end, on a stand-in for the driver.
            assert (run.returncode, "GPU" in run.stderr) == (2, True), run.stderr
        else:
            assert run.returncode == ("exits with 1" in remark), run.stdout + run.stderr


@pytest.mark.slow
def test_the_tutorial_from_top_to_bottom(shell):
    if not find_nvcc():
        pytest.skip("needs nvcc")
    steps = blocks(TUTORIAL)
    assert {kind for kind, _ in steps} == {"console", "toml"}
    for kind, text in steps:
        if kind == "toml":  # Its first line is a comment that names the file.
            Path(text.split()[1]).write_text(text)
        else:
            for command, shown in commands(text):
                run = shell(command)
                assert run.returncode == ("exits with 1" in command), run.stdout + run.stderr
                assert is_shown(output := run.stdout + run.stderr, shown), f"{command}\n{output}"
