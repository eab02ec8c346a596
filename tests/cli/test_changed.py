"""`verify --changed`, which the pre-commit hook runs."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from layoutsmt.api.changed import affected_specs
from layoutsmt.cli.main import main
from tests.tracing.commands import written

HOOK = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
KERNEL = """
#include "detail/pitch.cuh"
__global__ void k(float* x) {
  __shared__ volatile float s[32 * PITCH];
  s[threadIdx.x * PITCH] = 1;
  x[threadIdx.x] = s[threadIdx.x * PITCH];
}
"""


def table(file, more=""):
    return f'[kernel.k]\nfile = "{file}"\nblock = [32]\nargs = ["f32[32]"]\n{more}'


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "src/k.cu": KERNEL,
        "src/detail/pitch.cuh": '#pragma once\n #  include <stdint.h>\n#include "../value.h"\n',
        "src/value.h": "#define PITCH 33\n",
        "src/bulk.cu": "",
        "other/my kernel.ptx": "",
        "specs/k.toml": table("../src/k.cu"),
        "other/bulk.layout.toml": table("../src/bulk.cu", 'nvcc_flags = ["-include", "first.h"]'),
        "other/p.toml": table("my kernel.ptx"),
        "pyproject.toml": '[tool.build]\nfile = "src/k.cu"\n',
    }
    for name, text in files.items():
        written(tmp_path / name, text)


@pytest.mark.parametrize(
    ("changed", "specs"),
    [
        ("src/k.cu", ["specs/k.toml"]),
        ("src/value.h", ["specs/k.toml"]),
        ("src/bulk.cu", ["other/bulk.layout.toml"]),
        ("first.h", ["other/bulk.layout.toml"]),
        ("other/my kernel.ptx", ["other/p.toml"]),
        ("other/p.toml", ["other/p.toml"]),
        ("other/my kernel.json", ["other/p.toml"]),
        ("src/unused.h", []),
        ("src/unused.tpp", []),
        ("tile.layout", ["tile.layout"]),
    ],
)
def test_a_change_leads_to_the_specs_that_may_read_it(changed, specs):
    assert list(affected_specs([changed], ["."])) == specs


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("src/value.h", "#include CHOSEN(x)\n"),
        ("specs/k.toml", table("../src/k.cu", 'compile_commands = "build"')),
        ("specs/k.toml", table("../src/k.cu", 'nvcc_flags = "-O3 @flags"')),
        ("specs/k.toml", table("../src/any.h", "broken =")),
    ],
)
def test_a_spec_is_rerun_when_in_doubt(file, text):
    Path(file).write_text(text)
    assert list(affected_specs(["any.h"], ["."])) == ["specs/k.toml"]


def test_a_link_leads_to_its_file():
    Path("src/k.cu").rename("src/real.cu")
    Path("src/k.cu").symlink_to("real.cu")
    assert list(affected_specs(["src/real.cu"], ["."])) == ["specs/k.toml"]


def test_the_hook_gates_an_edit_of_a_header():
    pytest.importorskip("cuda.bindings.nvrtc")
    hook = dict(re.findall(r"(\w+): (.*)", HOOK))

    def exit_code(*words):
        return CliRunner().invoke(main, [*hook["entry"].split()[1:], *words]).exit_code

    assert all(re.search(hook["files"], x) for x in ("k.cu", "k.cuh", "k.cpp", "value.h", "k.ptx"))
    assert ".[cuda]" in hook["additional_dependencies"]
    assert exit_code("src/value.h") == 0
    Path("src/value.h").write_text("#define PITCH 32\n")
    assert exit_code("src/value.h") == 1
    assert exit_code("--specs", "other", "src/value.h") == 0
    assert exit_code("--specs", "absent", "src/value.h") == 2
