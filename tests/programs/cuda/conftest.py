import os
import re
import subprocess
from typing import NamedTuple

import pytest

from layoutsmt.cuda.compile import find_nvcc
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.programs.child import Ending
from layoutsmt.programs.cuda import build_flags, run_program
from layoutsmt.programs.cuda.binary import undefined_symbols
from layoutsmt.programs.cuda.tools import host_compiler
from layoutsmt.programs.device import RunOptions
from layoutsmt.programs.findings import Findings
from layoutsmt.programs.run import Program, report_of


class Run(NamedTuple):
    findings: Findings
    ending: Ending
    output: str

    @property
    def report(self):
        return report_of("program", self.findings, self.ending)

    @property
    def failures(self):
        return [result for result in self.report.results if not result.holds]


@pytest.fixture(scope="session")
def nvcc():
    """Gives what builds a program as a user's Makefile would, with or without our flags."""
    if not (path := find_nvcc()):
        pytest.skip("needs nvcc")

    def build(*words, appended=None):
        flags = build_flags(DEFAULT_ARCH) if appended is None else appended
        environment = {**os.environ, "NVCC_APPEND_FLAGS": flags}
        subprocess.run([path, *words], env=environment, check=True, timeout=300)

    return build


@pytest.fixture
def run(nvcc, tmp_path):
    def run(*files, arch=DEFAULT_ARCH, **settings):
        with (tmp_path / "output").open("w+") as output:
            program = Program(files, stdout_fd=output.fileno(), **{"timeout_s": 60, **settings})
            done = run_program(program, RunOptions("program", arch), lambda text: None)
            output.seek(0)
            return Run(*done, output.read())

    return run


@pytest.fixture(scope="module")
def scenes(request, nvcc, tmp_path_factory):
    """Builds the test module's `SOURCE` once, and links it as if NVIDIA's libraries were there."""
    folder = tmp_path_factory.mktemp("scenes")
    nvcc("-c", request.module.SOURCE, "-arch=sm_90", "-o", folder / "scenes.o")
    # The toolkit may lack the driver and cuBLAS. This library has a name and version of theirs.
    symbols = undefined_symbols([folder / "scenes.o"])
    names = [name for name in symbols if re.match("cu(blas|rand|[A-Z])", name)]
    (folder / "absent.c").write_text("".join(f"void {name}(void) {{}}" for name in names))
    options = "-shared", "-Wl,-soname,libcublas.so.13,--default-symver", "-o", folder / "absent.so"
    subprocess.run([host_compiler(), "-xc", folder / "absent.c", *options], check=True)
    nvcc(folder / "scenes.o", folder / "absent.so", "-arch=sm_90", "-o", folder / "scenes")
    return folder / "scenes"
