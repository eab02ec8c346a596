"""Every `layoutsmt` command in the manual's shell blocks, run by a shell in a scratch folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A search is cut to its first candidate, since a whole one takes minutes.
BRIEFLY = " --trials 1 --winners 1 -j 1"


def scripts():
    """A block's commands share a folder, as one may read what another wrote. Searches run apart."""
    for page in PAGES:
        text = page.read_text("utf-8").replace("\\\n", "")
        for number, block in enumerate(re.findall(r"```sh\n(.*?)```", text, re.S)):
            # tests/families/test_committed.py runs those that write kernels/.
            lines = re.findall(r"^layoutsmt (?!.* -o kernels/).*", block, re.M)
            searches = [line for line in lines if line.startswith("layoutsmt search")]
            groups = [[line for line in lines if line not in searches], *([x] for x in searches)]
            for part, group in enumerate(filter(None, groups)):
                yield pytest.param(group, id=f"{page.stem}-{number}-{part}")


@pytest.mark.parametrize("lines", list(scripts()))
def test_the_commands_of_a_block(lines, tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    for folder in ("examples", "search"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "search" / "transposes.toml", tmp_path / "mine.toml")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    for line in lines:
        command, _, remark = line.partition("  #")
        command += BRIEFLY * command.startswith("layoutsmt search")
        run = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        if command.startswith("layoutsmt benchmark"):
            # tests/gpu_checks/test_benchmark.py runs it to the end, on a stand-in for the driver.
            assert (run.returncode, "GPU" in run.stderr) == (2, True), run.stderr
        else:
            assert run.returncode == ("exits with 1" in remark), run.stdout + run.stderr
