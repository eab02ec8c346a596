"""Run Python, or the `layoutsmt` command, in a subprocess that sees a stand-in GPU.

    result = run_cli("search", "gemm", ..., arch="sm_80")
    result = run_python("from layoutsmt.cuda.driver import open_gpu; print(open_gpu())")

The real cuda-python talks to a stand-in driver, which checks each call and runs each launch with
`run_ptx`, so problems must be small. Its times are made up, but repeatable, and grow with a
kernel's wavefronts. A process that leaks a driver object exits with `LEAK_STATUS`.
"""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NAME = "Stand-in GPU"
MULTIPROCESSORS = 4
L2_BYTES = 50 * 2**20
LEAK_STATUS = 97

_ROOT = Path(__file__).parents[2]
_HANG_SECONDS = 600


def environment(arch="sm_90"):
    """With `arch=None` the driver has no device."""
    # Starting takes most of these processes' time, so they keep bytecode and start no threads.
    variables = os.environ | {"STANDIN_ARCH": arch or "", "OPENBLAS_NUM_THREADS": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    for variable, folder in (("LD_LIBRARY_PATH", _library_folder()), ("PYTHONPATH", _ROOT)):
        paths = [str(folder), os.environ.get(variable)]
        variables[variable] = os.pathsep.join(filter(None, paths))
    return variables


def run_python(code, *args, arch="sm_90", cwd=None):
    """The finished process, with its output as text."""
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, args)],
        env=environment(arch),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=_HANG_SECONDS,
    )


def run_scenario(function, *args, **options):
    """Calls a module's function there, with its arguments as text, and fails if it raises."""
    name = function.__name__
    code = f"import sys; from {function.__module__} import {name}; {name}(*sys.argv[1:])"
    done = run_python(code, *args, **options)
    assert done.returncode == 0, done.stderr


def run_cli(*args, arch="sm_90", cwd=None):
    """`layoutsmt ARGS...`, in the same way."""
    return run_python("from layoutsmt.cli.main import main; main()", *args, arch=arch, cwd=cwd)


@functools.cache
def _library_folder():
    pytest.importorskip("cuda.bindings.driver", reason="the cuda extra is not installed")
    compiler = shutil.which("cc")
    if compiler is None or sys.platform != "linux":
        pytest.skip("the stand-in driver needs Linux and a C compiler")
    folder = Path(tempfile.mkdtemp(prefix="standin-"))
    atexit.register(shutil.rmtree, folder)
    source = Path(__file__).with_name("libcuda.c")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([compiler, *flags, "-o", folder / "libcuda.so.1", source], check=True)
    return folder
