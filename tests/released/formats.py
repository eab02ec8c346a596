"""Writes a sample of each stored format, with whichever layoutsmt is on the path."""

import shutil
import sys
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

from layoutsmt.cli.main import main

INPUTS = Path(__file__).with_name("inputs")
_FAKE_TORCH = "from tests.cuda import standin_arrays; standin_arrays.install()"


def layoutsmt(command, exit_code=0):
    """Runs a command in this process, and returns what it printed."""
    run = CliRunner().invoke(main, command.split())
    assert run.exit_code == exit_code, run.output
    return run.stdout


def write_reports(folder):
    """Runs the commands that need no GPU."""
    shutil.copytree(INPUTS, folder, dirs_exist_ok=True)
    commands = {
        "fix.json": ("fix tile.toml -o fixed.toml", 0),
        "trace.json": ("trace sums.cu --block 32 --arg f32[32] --emit-spec emitted.toml", 1),
        "report.json": ("verify tile.toml fixed.toml emitted.toml mixed.toml", 1),
        "regressions.json": ("verify tile.toml missing.toml --baseline empty.json", 2),
    }
    with chdir(folder):
        Path("empty.json").write_text('{"version": 1, "results": []}')
        for name, (command, exit_code) in commands.items():
            Path(name).write_text(layoutsmt(f"{command} --format json", exit_code))
        Path("empty.json").unlink()
        layoutsmt("verify tile.toml --emit-smt obligations", 1)


def write_searches(folder, run):
    """`run` is the suite's own runner of commands on the stand-in GPU."""
    shutil.copytree(INPUTS, folder, dirs_exist_ok=True)
    done = run(folder, "search", "workload.toml", "--trials", 1, "--winners", 1, "-o", "search")
    assert done.returncode == 0, done.stderr


def write_benchmark(folder, run):
    flags = "--smoke", "--trials", 1, "-o", "benchmark.json"
    done = run(folder, "benchmark", *flags, setup=_FAKE_TORCH)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    from tests.search.processes import run  # Where the release keeps it.

    folder = Path(sys.argv[1]).resolve()
    write_reports(folder)
    write_searches(folder, run)
    write_benchmark(folder, run)
    _, *obligations = sorted(folder.rglob("*.smt2"))
    inputs = [folder / path.name for path in INPUTS.iterdir()]
    for path in [*obligations, *inputs, *folder.rglob("report.html")]:
        path.unlink()
