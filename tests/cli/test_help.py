"""The lists of commands in `--help`."""

import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from layoutsmt.cli.main import main


@pytest.mark.parametrize("path", [[], ["search"]], ids=["layoutsmt", "search"])
def test_each_summary_is_a_whole_sentence_at_80_columns(path):
    context = click.Context(main)
    group = main.get_command(context, *path) if path else main
    # In a terminal of 80 columns, click writes 78.
    text = CliRunner().invoke(main, [*path, "--help"], terminal_width=78).stdout
    rows = [line.split(maxsplit=1) for line in text.partition("Commands:\n")[2].splitlines()]
    assert [row[0] for row in rows] == group.list_commands(context)
    assert [name for name, summary in rows if summary[-1] != "." or summary.endswith("...")] == []


@pytest.mark.slow
def test_help_imports_no_command():
    code = (
        "import sys; from layoutsmt.cli.main import main; main(['--help'], standalone_mode=False)\n"
        "print(*(name for name in sys.modules if name.startswith('layoutsmt.cli.')))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.splitlines()[-1] == "layoutsmt.cli.main"
