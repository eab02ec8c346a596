import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from layoutsmt.claims.prover import Prover
from layoutsmt.cli.main import main

SPECS = {
    "good.toml": '[buffer.t]\nlayout = "8:1"\ndtype = "f32"\n',
    "refuted.toml": '[buffer.t]\nlayout = "8:0"\ndtype = "f32"\n',
    "bad.toml": '[buffer.t]\nlayout = "8:1"\ndtype = "f33"\n',
    "unknown.toml": '[buffer.t]\nlayout = "Sw<3,3,3> o (16,32):(32,1)"\ndtype = "f16"\n'
    "tma = { box = [16, 32], swizzle = 128 }\n",
    "empty.toml": "",
}


@pytest.fixture(autouse=True)
def _in_a_folder_of_specs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in SPECS.items():
        (tmp_path / name).write_text(text)


def verify(*args):
    return CliRunner().invoke(main, ["verify", *args])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "code"),
    [
        ("good", 0),
        ("good refuted", 1),
        ("good unknown", 3),
        ("unknown refuted", 1),
        ("refuted bad unknown", 2),
        ("empty", 2),
        ("good missing", 2),
        ("", 2),
    ],
)
def test_exit_codes(names, code):
    assert verify(*(f"{name}.toml" for name in names.split())).exit_code == code


def test_bad_input_goes_to_standard_error_and_the_other_files_are_still_verified():
    run = verify("bad.toml", "./good.toml", "--format", "json")
    report = json.loads(run.stdout)
    assert run.stderr.startswith("error: bad.toml: line 3: buffer.t.dtype: unknown dtype 'f33'")
    assert (report["version"], [error["file"] for error in report["errors"]]) == (1, ["bad.toml"])
    assert [(r["file"], r["verdict"]) for r in report["results"]] == [("./good.toml", "proved")]


def test_a_folder_stands_for_its_visible_specs(tmp_path):
    for name, spec in [("in/a.toml", "good"), ("in/b/c.toml", "good"), ("in/.d/e.toml", "bad")]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(SPECS[f"{spec}.toml"])
    (tmp_path / "none").mkdir()
    assert verify("in").stdout.endswith("\n2 proved\n")
    assert "no .toml or .ttgir file" in verify("in", "none").stderr


@pytest.mark.parametrize(("swizzle", "code"), [("Sw<3,3,3> o ", 0), ("", 1)])
def test_flags_stand_for_a_spec(swizzle, code):
    run = verify(
        *("--layout", f"{swizzle}(64,64):(64,1)", "--dtype", "half", "--op", "ldmatrix.x4"),
        *("--at", "16*m + lane % 16, 16*k + 8*(lane // 16)", "--for", "m=4,k=4", "--covers"),
    )
    assert run.exit_code == code
    assert "proved   covers" in run.stdout


def test_a_failure_of_our_own_exits_70_with_no_traceback(monkeypatch):
    monkeypatch.setattr(Prover, "findings", lambda *_: 1 / 0)
    run = verify("good.toml")
    assert (run.exit_code, run.stdout) == (70, "")
    assert run.stderr.startswith("internal error")


@pytest.mark.slow
def test_verify_needs_nothing_of_the_cuda_extra():
    code = "import sys; sys.modules['cuda'] = None; from layoutsmt.cli.main import main; main()"
    run = subprocess.run([sys.executable, "-c", code, "verify", "good.toml"], capture_output=True)
    assert run.returncode == 0


def test_no_spec_goes_unseen_or_is_seen_twice(tmp_path):
    for name, spec in [("in/a.toml", "good"), ("in/b.toml", "empty"), ("far/c.toml", "refuted")]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(SPECS[f"{spec}.toml"])
    (tmp_path / "in" / "link").symlink_to(tmp_path / "far")
    (tmp_path / "far" / "loop").symlink_to(tmp_path / "in")
    assert verify("in", "./in/a.toml").stdout.endswith("\n1 proved, 1 refuted, 1 not checked\n")
