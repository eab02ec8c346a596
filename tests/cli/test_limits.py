"""Input past each limit is refused, by a process that has little memory and time."""

import json
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="uses rlimits and /proc"),
]

VERIFY = [sys.executable, "-m", "layoutsmt", "verify"]


def spec(layout="64:1", at="lane", more=""):
    return (
        f'[buffer.t]\nlayout = "{layout}"\ndtype = "f32"\n'
        f'[access.a]\nbuffer = "t"\nop = "ld"\nat = ["{at}"]\n{more}\n'
    )


def numbered(line, count):
    return "".join(line.format(k=k, next=k + 1) + "\n" for k in range(count))


def doubling(count):
    return numbered('a{next} = "a{k} * a{k}"', count)


TOO_MUCH = {
    "file.toml": "#" * 2**20 + "\n" + spec(),
    "file.ttgir": "// \n" * 2**20,
    "toml_nesting.toml": "a = " + "[" * 50_000 + "]" * 50_000,
    "dotted_key.toml": "a" + ".a" * 400_000 + " = 1",
    "layout_nesting.toml": spec("(" * 4000 + "8" + ")" * 4000 + ":1"),
    "expression_nesting.toml": spec(at="(" * 5000 + "1" + ")" * 5000),
    "expression_chain.toml": spec(at="-" * 15_000 + "1"),
    "expression_length.toml": spec(at="+".join(["lane"] * 50_000)),
    "digits.toml": spec(more="threads = " + "9" * 100_000),
    "number.toml": spec(f"{2**200}:1"),
    "shift.toml": spec(at="1 << (1 << 100)"),
    "squares.toml": spec(more="[params]\na0 = 3\n" + doubling(100)),
    "lets.toml": spec(at="a60", more='[let]\na0 = "lane"\n' + doubling(60)),
    "swizzle.toml": spec("Sw<1000000000,3,1000000000> o 64:1"),
    "iters.toml": spec("S[(" + "2," * 500 + "):(" + "1," * 500 + ")]"),
    "sweep.toml": spec(more="[params]\n" + "".join(f"p{k} = [1, 2, 3]\n" for k in range(200))),
    "swept_names.toml": spec(
        more="[params]\n" + numbered("p{k} = [1, 2]", 12) + numbered("q{k} = 1", 99)
    ),
    "symbols.toml": spec(more="[params]\n" + numbered("p{k}.min = 1", 1025)),
    "assumptions.toml": f"assume = {['1'] * 1025}\n" + spec(),
    "levels.toml": spec(more="[params]\na0.min = 0\n" + numbered('a{next} = "a{k} ^ 1"', 2000)),
    "terms.toml": spec(
        more="[params]\nn.min = 0\na0 = 1\n" + numbered('a{next} = "a{k} and n != {k}"', 2000)
    ),
    "pool.toml": numbered('buffer.b{k} = {{ layout = "1:1", dtype = "f32", pool = "p" }}', 4097),
    "threads.toml": spec(more="threads = 1025"),
    "loops.toml": spec(more="[access.a.for]\n" + "".join(f"i{k} = 2\n" for k in range(5000))),
    "name.toml": spec().replace("access.a", "access." + "a" * 65),
    "permute.toml": 'buffer.a = { layout = "(65536,65536):(65536,1)", dtype = "f32" }\n'
    'permute.p = { src = "a", dst = "a" }',
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def test_input_past_a_limit_is_refused_and_a_huge_tile_is_proved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each of its threads would take memory.
    huge = spec(f"{2**60}:1", "32*i + lane", f"for = {{ i = {2**55} }}")
    for name, text in (
        TOO_MUCH | {"huge.toml": huge.replace("dtype", 'scope = "global"\ndtype')}
    ).items():
        Path(name).write_text(text)
    command = [*VERIFY, ".", "/dev/zero", "--format", "json"]
    run = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    assert run.returncode == 2, run.stderr
    report = json.loads(run.stdout)
    messages = {Path(error["file"]).name: error["message"] for error in report["errors"]}
    assert set(messages) == {*TOO_MUCH, "zero"}
    for name, message in messages.items():
        assert len(message) < 400
        assert any(word in message for word in ("limit", "too ", " to ", "at most")), (
            name,
            message,
        )
    assert {(x["file"], x["verdict"]) for x in report["results"]} == {("./huge.toml", "proved")}


def test_below_the_limits_a_small_file_takes_little_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    folded = numbered('a{next} = "a{k} ^ (a{k} >> 1)"', 60)
    symbol = "[params]\na0 = { min = 0, max = 31 }\n" + folded
    texts = [
        'assume = ["a60 > 0"]\n' + spec(more=symbol),
        spec(more=symbol).replace("dtype", 'base = "4 * a60"\ndtype'),
        spec(at="a60", more='[let]\na0 = "lane"\n' + folded),
        spec(more="[params]\n" + numbered("p{k} = 1", 15_000)),
    ]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.toml").write_text(text)
    run = subprocess.run([*VERIFY, tmp_path], preexec_fn=cap, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert len(run.stdout) < 20_000


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


# z3 is given a query that it cannot finish, and no budget, so only an interrupt ends the run.
ENDLESS = """
import os, pathlib
from layoutsmt.cli.main import main
from layoutsmt.solver import decide as search, z3_backend as backend
search.QUICK_STEPS = (0,)
check = backend.z3.Solver.check
def announced(solver):
    if solver.sexpr().count("bvmul"):
        pathlib.Path(f"{os.getpid()}.pid").touch()
    return check(solver)
backend.z3.Solver.check = announced
if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_stops_the_solver_and_every_worker(jobs, tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    symbols = "".join(f"params.{x} = {{ min = 2, max = {2**62} }}\n" for x in "pq")
    semiprime = (2**61 - 1) * 1152921504606846883
    for name in ("a.toml", "b.toml"):
        (tmp_path / name).write_text(symbols + spec(at=f"64 * ((p ^ 1) * q == {semiprime})"))
    command = [sys.executable, "endless.py", "verify", "a.toml", "b.toml", "-j", str(jobs)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as run:
        try:
            while len(pids := [x.stem for x in tmp_path.glob("*.pid")]) < jobs:
                assert run.poll() is None
                time.sleep(0.05)
            time.sleep(0.2)
            run.send_signal(signal.SIGINT)
            assert (run.wait(60), run.stderr.read()) == (130, b"")
        finally:
            run.kill()
    assert not any(map(is_running, pids))


def test_ctrl_c_in_a_destructor_is_not_lost(tmp_path):
    code = (
        "from layoutsmt.cli.main import main; from layoutsmt.claims.prover import Prover\n"
        "class Doomed:\n  def __del__(self): raise KeyboardInterrupt\n"
        "Prover.findings = lambda *_: Doomed() and []; main()"
    )
    command = [sys.executable, "-c", code, "verify", "--layout", "8:1", "--dtype", "f32"]
    assert subprocess.run(command).returncode == 130


def test_a_closed_pipe_or_a_narrow_encoding_is_no_refutation(tmp_path, monkeypatch):
    (path := tmp_path / "a.toml").write_text(spec().replace("access.a", 'access."行"'), "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert (
        rb"access.\u884c" in subprocess.run([*VERIFY, path], capture_output=True, check=True).stdout
    )
    with subprocess.Popen([*VERIFY, path], stdout=subprocess.PIPE) as run:
        run.stdout.close()
    assert run.returncode == 141
