"""`verify` on a kernel's file, and `--strict`."""

from dataclasses import replace

import pytest

import layoutsmt as ls
from layoutsmt.cli import verify as command
from layoutsmt.frontends.toml.read import read_toml
from layoutsmt.report.records import Report, Waiver
from tests.tracing.commands import run, strided, written

LAUNCH = "--block 32 --arg 0"
TABLE = '[kernel.k]\nfile = "k.ptx"\nblock = 32\n'
BUFFER = '[buffer.a]\nlayout = "32:1"\ndtype = "f32"\n'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "k.ptx", strided(4))
    written(tmp_path / "a.toml", BUFFER)


def test_flags_make_the_specs_that_a_table_would(monkeypatch):
    seen = []
    monkeypatch.setattr(command, "verify_all", lambda x, *_, **__: seen.extend(x) or Report(()))
    symbols = "--param n=1..4096 --param d=4.. --param T=32,64 --param 'B=max(T, 1)'"
    launch = "--grid n,2 --block B --arg f32[n,d] -D T=T --max-ways 2 --arch sm_80"
    run("verify", "k.ptx", f"{symbols} --assume 'd % 4 == 0' {launch}")
    specs = read_toml(
        'arch = "sm_80"\nassume = ["d % 4 == 0"]\n'
        '[params]\nn = { min = 1, max = 4096 }\nd = { min = 4 }\nT = [32, 64]\nB = "T"\n'
        '[kernel.k]\nfile = "k.ptx"\ngrid = ["n", 2]\nblock = "B"\nargs = ["f32[n,d]"]\n'
        'defines = { T = "T" }\nmax_ways = 2\nprove = true\n'
    )
    assert [(name, x.setting, x.sweep, x.kernels) for name, x in seen] == [
        ("k.ptx", x.setting, x.sweep, x.kernels) for x in specs
    ]


@pytest.mark.parametrize(
    ("path", "flags", "message"),
    [
        ("k.ptx", "--param n", "--param: expected a name and its values"),
        ("k.ptx", "--param n=1 --param n=2", "--param: 'n' is given twice"),
        ("k.ptx", "--param n=9..1", "--param n max: this must be at least 9"),
        ("k.ptx", "--param n=1,(", "--param n: cannot read"),
        ("k.ptx", "--param n=1..9 --assume n>9", "--assume: no values"),
        ("k.ptx", "--param n=1..9 --block n", "--block: each extent must be a constant"),
        ("k.ptx", "--arg f32[n]", "--arg: in 'f32[n]': unknown name 'n'"),
        ("k.ptx", f"{LAUNCH} --only-block 0", "--only-block: a proof covers every block"),
        ("k.ptx", "--arch sm_1", "--arch: "),
        ("k.ptx", "--arg 0", "k.ptx: --block: the kernel does not state its block"),
        ("none.cu", LAUNCH, "cannot read"),
        ("k.ptx", "--dtype f32", "--dtype describes a layout, and k.ptx a kernel"),
        ("k.ptx", "a.toml", "give k.ptx alone"),
        ("a.toml", "--block 32", "--block goes with one .cu or .ptx file"),
        ("a.toml", "--param n=1", "--param goes with a kernel or a --layout"),
        ("--layout=32:1", "--grid 2", "--layout describes a layout, and --grid a kernel"),
        ("k.ptx", "--changed --block 32", "Error: "),
    ],
)
def test_an_error_names_its_flag(path, flags, message):
    done = run("verify", path, flags)
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_layout_may_have_params():
    flags = "--dtype f32 --op ld --at lane,0 --param ld=32..99"
    assert run("verify", "--layout=(32,32):(ld,1)", flags).exit_code == 1
    assert run("verify", "--layout=(32,32):(ld,1)", f"{flags} --assume ld%2==1").exit_code == 0


@pytest.mark.parametrize(
    ("text", "stride_bytes", "codes", "reason"),
    [
        (BUFFER, 4, (0, 0), None),
        (TABLE, 4, (0, 3), "kernel.k conflict-free is passed, not proved"),
        (TABLE, 8, (1, 1), None),
        (BUFFER + '[omitted.x]\nreason = "a gather"\n', 4, (0, 3), "something is not checked"),
    ],
)
def test_strict_accepts_only_proofs(text, stride_bytes, codes, reason, tmp_path):
    written(tmp_path / "k.ptx", strided(stride_bytes))
    lenient, strict = (
        run("verify", written(tmp_path / "a.toml", text), x) for x in ("", "--strict")
    )
    assert (lenient.exit_code, strict.exit_code) == codes
    said = [line for line in strict.stdout.splitlines() if line.startswith("--strict")]
    assert [line.endswith(reason) for line in said] == [True] * bool(reason)
    assert ("::error" in run("verify", "a.toml", "--strict --format github").stdout) == any(codes)


def test_strict_accepts_no_waiver_and_no_baseline(tmp_path):
    passed = ls.verify(written(tmp_path / "a.toml", TABLE)).results[0]
    waived = replace(passed, verdict="refuted", waived_by=(Waiver("k.cu", 1, "race"),))
    assert [Report((x,), is_strict=True).exit_code for x in (passed, waived)] == [0, 3]
    written(tmp_path / "k.ptx", strided(8))
    written(tmp_path / "old.json", run("verify", "a.toml", "--json").stdout)
    codes = [
        run("verify", "a.toml", f"--baseline old.json {x}").exit_code for x in ("", "--strict")
    ]
    assert codes == [0, 3]
