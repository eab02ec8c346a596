"""A `layoutsmt: allow` comment waives what it matches, and nothing else."""

import json
import os

import pytest

from layoutsmt.cuda.source import KernelSource
from layoutsmt.ptx.debug_info import Location
from layoutsmt.tracing.waivers import Waivers
from tests.tracing.commands import as_json, run, strided, written
from tests.tracing.test_stacks import FLAGS, TABLE, source

pytest.importorskip("cuda.bindings.nvrtc")

ALLOW = "// layoutsmt: allow"
NEIGHBOUR = "__shared__ float a[32]; __syncwarp(); a[t] = t; __syncwarp(); r += a[31 - t];"


def read(tmp_path, text, name="k.cu"):
    path = written(tmp_path / name, text)
    return Waivers(KernelSource(text, tmp_path / "k.cu"), [(Location(str(path), 1),)]).all


def outcomes(tmp_path, *lines, flags=FLAGS):
    code, document = as_json("trace", written(tmp_path / "k.cu", source(*lines)), flags)
    found = [x for x in document["results"] if x["verdict"] != "passed"]
    return code, [(x["witness"].get("kind", "conflict"), "waived_by" in x) for x in found]


@pytest.mark.parametrize(
    ("text", "kinds", "reason"),
    [
        ("x; //LayoutSMT :ALLOW  Conflict", ["conflict"], ""),
        ("x; /* layoutsmt: allow race, in_flight */ y;", ["race", "in-flight"], ""),
        (f"{ALLOW} bank conflicts and races: run once", ["conflict", "race"], "run once"),
        (f"{ALLOW}(conflict race) - rare", ["conflict", "race"], "rare"),
        (f"{ALLOW} conflict, race is impossible", ["conflict"], "race is impossible"),
        (f"{ALLOW} conflict, race because it is", ["conflict", "race"], "because it is"),
        (f"{ALLOW} conflict, rarely", ["conflict"], "rarely"),
        (f"\ufefff('\"', 1'000); {ALLOW} race\r\n", ["race"], ""),
        (f'f("\\" {ALLOW} race");', [], ""),
        (f'f(R"x(" {ALLOW} race)x");', [], ""),
        ("# layoutsmt: allow race", [], ""),
        ("// layoutsmt: allowed race", [], ""),
    ],
)
def test_comments_are_read_as_people_write_them(tmp_path, text, kinds, reason):
    assert [(x.kind, x.reason, x.problem) for x in read(tmp_path, text)] == [
        (kind, reason, None) for kind in kinds
    ]


def test_python_has_its_own_comments_and_strings(tmp_path):
    allow = "# layoutsmt: allow race"
    text = f'"""\n{allow}\n"""\nf(\'{allow}\')\nx = a // b  {allow}\n'
    assert [x.line for x in read(tmp_path, text, "k.py")] == [5]


@pytest.mark.parametrize("kinds", ["conflcit", "race, conflcit"])
def test_an_unknown_kind_gets_a_suggestion(tmp_path, kinds):
    problem = read(tmp_path, f"{ALLOW} {kinds}")[-1].problem
    assert problem == "unknown kind 'conflcit'; did you mean 'conflict'?"


def test_every_stack_that_an_instruction_may_have_needs_a_waiver(tmp_path):
    path = str(written(tmp_path / "k.cu", f"a; {ALLOW} race\nb;"))
    waived, other = (Location(path, 1),), (Location(path, 2),)
    waivers = Waivers(KernelSource(""), [waived])
    assert waivers.matching("race", [waived]) == waivers.all != ()
    assert waivers.matching("race", [waived, other]) == ()


def test_a_waived_finding_exits_0_and_is_still_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = f"r += load(s + 2 * t); {ALLOW} conflict: run once", f"r += s[t]; {ALLOW} race"
    file, spec = written(tmp_path / "k.cu", source(*lines)), written(tmp_path / "k.toml", TABLE)
    for done in (run("trace", file, FLAGS), run("verify", spec)):
        assert (done.exit_code, "layoutsmt fix" in done.stdout) == (0, False)
        assert "waived   conflict-free  k.cu:1: " in done.stdout
        assert "k.cu:7: allow conflict (run once) waives 1 finding" in done.stdout
        assert "k.cu:8: allow race matches nothing" in done.stdout
        assert "1 passed, 1 waived, 1 unused waiver" in done.stdout
    listed = as_json("verify", spec)[1]["waivers"]
    assert [(x["file"], x["line"], x["findings"]) for x in listed] == [
        ("k.cu", 7, 1),
        ("k.cu", 8, 0),
    ]
    notice, warning, _ = run("verify", spec, "--format github").stdout.splitlines()
    assert notice.startswith("::notice file=k.cu,line=7,")
    assert warning.startswith("::warning file=k.cu,line=8,")


def test_a_waiver_covers_one_caller_and_one_kind(tmp_path):
    lines = f"r += load(s + 32 * t); {ALLOW} conflict", f"r += load(s + 2 * t); {ALLOW} race"
    assert outcomes(tmp_path, *lines) == (1, [("conflict", True), ("conflict", False)])


@pytest.mark.parametrize(("first", "code"), [("", 1), (f"{ALLOW} conflict", 0)])
def test_an_inferred_caller_waives_nothing(tmp_path, first, code):
    """Only a later copy of the first call has a conflict, and it has the second call's base."""
    lines = (
        '_Pragma("unroll") for (int i = 1; i < 3; ++i) {',
        f"r += pair(s + i * t); {first}",
        f"r += pair(s + 2 * t + 1024); {ALLOW} conflict",
        "}",
    )
    found, document = as_json("trace", written(tmp_path / "k.cu", source(*lines)), FLAGS)
    refuted = [x for x in document["results"][1:] if "waived_by" not in x]
    assert (found, bool(refuted)) == (code, bool(code))
    assert all(x["stack_inferred"] and "k.cu:9 does not apply" in x["message"] for x in refuted)


def test_a_fault_with_an_inferred_caller_is_not_folded_into_a_waived_one(tmp_path):
    """Only the second copy of the first call races, and its address looks like the other's."""
    text = f"""__device__ void store(float* p) {{ *p = threadIdx.x; }}
    __device__ void put(float* p) {{ store(p); }}
    __global__ void k(float* x) {{
      __shared__ float s[2048]; unsigned t = threadIdx.x;
      _Pragma("unroll") for (int i = 0; i < 2; ++i) {{
        put(s + (i ? t % 32 + 1152 : t));
        put(s + t % 32 + 1024 + 32 * i); {ALLOW} race
      }}
      __syncthreads(); x[t] = s[(int)x[t]];
    }}"""
    code, document = as_json(
        "trace", written(tmp_path / "k.cu", text), "--block 64 --arg f32[64]=0"
    )
    found = {(x["stack_inferred"], "waived_by" in x) for x in document["results"]}
    assert (code, found) == (1, {(False, True), (True, False)})


@pytest.mark.parametrize(("waived", "code"), [(0, 0), (1, 1)])
def test_an_overrun_is_waived_where_it_reads_and_not_at_one_use(tmp_path, waived, code):
    lines = ["r = s[t + 4065];", "x[32 + t] = r;"]
    lines[waived] += f"{ALLOW} out-of-bounds"
    # This array is not to blame, so its size is not asked for.
    unused = "extern __shared__ float d[]; if (index[0]) d[t] = 1;"
    text = source(*lines, NEIGHBOUR, unused)
    found, document = as_json("trace", written(tmp_path / "k.cu", text), FLAGS)
    assert (found, document["results"][0]["witness"]["kind"]) == (code, "out-of-bounds")


@pytest.mark.parametrize("waived", [0, 1])
def test_either_side_waives_a_race(tmp_path, waived):
    lines = ["s[t] = x[t];", "r += load(s + t % 32);"]
    lines[waived] += f"{ALLOW} race"
    assert outcomes(tmp_path, *lines, flags=FLAGS.replace("32", "64")) == (0, [("race", True)])


def test_what_ends_the_run_cannot_be_waived(tmp_path):
    fatal = f"r += x[t + 60]; {ALLOW} out-of-bounds"
    assert outcomes(tmp_path, fatal) == (1, [("out-of-bounds", False)])
    endless = f"while (++*(volatile int*)(index + t)); {ALLOW} step-limit"
    assert outcomes(tmp_path, endless, flags=f"{FLAGS} --max-steps 2000")[0] == 3


def test_a_waived_finding_in_a_baseline_excuses_nothing(tmp_path):
    spec, baseline = written(tmp_path / "k.toml", TABLE), tmp_path / "old.json"
    written(tmp_path / "k.cu", source(f"r += s[2 * t]; {ALLOW} conflict"))
    written(baseline, json.dumps(as_json("verify", spec)[1]))
    assert run("verify", spec, f"--baseline {baseline}").exit_code == 0
    written(tmp_path / "k.cu", source("r += s[2 * t];"))
    assert run("verify", spec, f"--baseline {baseline}").exit_code == 1


@pytest.mark.parametrize(("added", "code"), [("", 0), ("r += s[2 * t + 512];", 1)])
def test_a_finding_that_is_newly_waived_excuses_no_other(tmp_path, added, code):
    spec, baseline = written(tmp_path / "k.toml", TABLE), tmp_path / "old.json"
    kept = "r += s[2 * t + 1024];"
    written(tmp_path / "k.cu", source(kept, "r += s[4 * t];"))
    written(baseline, json.dumps(as_json("verify", spec)[1]))
    written(tmp_path / "k.cu", source(kept, f"r += s[4 * t]; {ALLOW} conflict", added))
    assert run("verify", spec, f"--baseline {baseline}").exit_code == code


def test_a_fault_in_a_baseline_excuses_none_that_ends_the_run(tmp_path):
    spec, baseline = written(tmp_path / "k.toml", TABLE), tmp_path / "old.json"
    written(tmp_path / "k.cu", source("r = s[t + 4065];", NEIGHBOUR))
    written(baseline, json.dumps(as_json("verify", spec)[1]))
    assert run("verify", spec, f"--baseline {baseline}").exit_code == 0
    written(tmp_path / "k.cu", source("x[t + 60] = 0;", "r = s[t + 4065];", NEIGHBOUR))
    assert run("verify", spec, f"--baseline {baseline}").exit_code == 1


def ptx_of(tmp_path, name):
    text = strided(8).replace("st.shared", ".loc 1 1 0\nst.shared")
    return written(tmp_path / "k.ptx", f'{text}.file 1 "{name}"\n')


def test_a_ptx_takes_waivers_from_a_source_that_is_no_newer(tmp_path):
    cuda = written(tmp_path / "k.cu", f"s[2 * t] = t; {ALLOW} conflict: private words")
    ptx = ptx_of(tmp_path, "k.cu")
    done = run("trace", ptx, "--block 32 --arg 0")
    assert (done.exit_code, "private" in done.stdout) == (0, False)
    os.utime(cuda, (0, ptx.stat().st_mtime + 60))
    done = run("trace", ptx, "--block 32 --arg 0")
    assert (done.exit_code, "newer than the PTX" in " ".join(done.stdout.split())) == (1, True)


@pytest.mark.parametrize("name", ["pipe", "missing.cu", ".", "x" * 5000])
def test_a_ptx_may_name_what_is_no_source_file(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    code, document = as_json("trace", ptx_of(tmp_path, name), "--block 32 --arg 0")
    assert (code, document["waivers"]) == (1, [])


def test_a_path_need_not_be_ascii(tmp_path):
    text = source(f"{NEIGHBOUR.replace('a[t] = t; __syncwarp();', 'a[t] = t;')} {ALLOW} race")
    code, document = as_json("trace", written(tmp_path / "größe.cu", text), FLAGS)
    (race,) = (x for x in document["results"] if x["verdict"] == "refuted")
    assert code == 0
    assert race["stack"][0].startswith("größe.cu:")
