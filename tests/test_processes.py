"""Work that crosses a process boundary."""

import pickle
import subprocess
import sys

import pytest

from layoutsmt.errors import KeyedError

MAIN = """
from layoutsmt.processes import map_in_order
from . import FACTOR

def scaled(x):
    return FACTOR * x

if __name__ == "__main__":
    print(map_in_order(scaled, [1, 2, 3], 2))
"""


@pytest.mark.slow
def test_workers_import_a_main_module_by_its_name(tmp_path):
    (package := tmp_path / "tool").mkdir()
    (package / "__init__.py").write_text("FACTOR = 7")
    (package / "run.py").write_text(MAIN)
    command = [sys.executable, "-m", "tool.run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[7, 14, 21]\n", "")


def test_an_error_keeps_its_key():
    error = pickle.loads(pickle.dumps(KeyedError(("access", "a"), "why")))
    assert (error.path, str(error)) == (("access", "a"), "access.a: why")
