import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import jsonschema
import pytest
from click.testing import CliRunner

import layoutsmt as ls
from layoutsmt.cli.main import main
from layoutsmt.testing import assert_proved
from tests.tracing.commands import strided

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UNKNOWN = """
[buffer.u]
layout = "Sw<3,3,3> o (16,32):(32,1)"
dtype = "f16"
tma = { box = [16, 32], swizzle = 128 }
"""


def column(pitch, name="column", more=""):
    """An access on line 5, with gcd(pitch, 32) ways."""
    return (
        f'[buffer.t]\nlayout = "(32,32):({pitch},1)"\ndtype = "f32"\n\n'
        f'[access.{name}]\nbuffer = "t"\nop = "ld"\nat = ["lane", "0"]\n{more}'
    )


def pitches(least, most, more=""):
    return f"params.P = {{ min = {least}, max = {most} }}\n" + column("P", more=more)


def vectors(width, gap, sectors=None):
    """Each lane reads `width` bytes, and starts `gap` times that many after the last."""
    scope, limit = ("global", f"max_sectors = {sectors}") if sectors else ("shared", "")
    return (
        f'[buffer.t]\nlayout = "1024:1"\ndtype = "f32"\nscope = "{scope}"\n[access.x]\n'
        f'buffer = "t"\nop = "ld"\nbytes = {width}\nat = ["{gap * width // 4} * lane"]\n{limit}'
    )


def sectors(lanes_per_row):
    text = column(32, more="max_sectors = 4").replace("dtype", 'scope = "global"\ndtype')
    return text.replace('"lane"', f'"lane // {lanes_per_row}"')


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verify(*args, **specs):
    for name, text in specs.items():
        Path(f"{name}.toml").write_text(text, "utf-8")
    return CliRunner().invoke(main, ["verify", *(f"{name}.toml" for name in specs), *args])


def annotations(run):
    found = re.findall(r"^::(\w+) (.*?)::(.*)$", run.stdout, re.M)
    return [
        {"level": level, "message": unquote(message)}
        | {key: unquote(value) for key, value in (x.split("=", 1) for x in head.split(","))}
        for level, head, message in found
    ]


def changed(old, new, *args):
    Path("old.json").write_text(verify("--format", "json", a=old).stdout)
    return verify("--baseline", "old.json", *args, a=new)


def test_junit_has_a_case_for_each_claim_and_each_bad_file():
    run = verify("--format", "junit", a=column(32), b=column(33) + UNKNOWN, c="[")
    root = ElementTree.fromstring(run.stdout)
    marked = {
        (case.get("file"), case.get("line"), case.get("name"), case[0].tag)
        for case in root.iter("testcase")
        if len(case)
    }
    assert marked == {
        ("a.toml", "5", "access.column conflict-free", "failure"),
        ("b.toml", "10", "buffer.u tma", "error"),
        ("c.toml", "1", "input", "error"),
    }
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["11", "1", "2"]
    assert (run.exit_code, len(root)) == (2, 3)
    assert "takes 32 wavefronts" in root.find(".//failure").text


def test_an_annotation_is_on_the_line_of_the_table():
    (note,) = annotations(verify("--format", "github", a=column(32), b=column(33)))
    assert (note["level"], note["file"], note["line"]) == ("error", "a.toml", "5")
    assert note["title"] == "access.column conflict-free: refuted"
    assert annotations(verify("--format", "github", b=column(33))) == []


def test_names_stay_text():
    file, name = "a,line=9\n::stop-commands::x\x1b", "<b>&é::x,title=%0A]]>../.."
    specs = {file: column(32, f'"{name}"')}
    run = verify("--format", "github", **specs)
    (note,) = annotations(run)
    assert len(run.stdout.splitlines()) == 2
    assert (note["line"], note["title"]) == ("5", f"access.{name} conflict-free: refuted")
    case = ElementTree.fromstring(verify("--format", "junit", **specs).stdout).find(".//*[failure]")
    assert case.get("name") == f"access.{name} conflict-free"
    assert "\x1b" not in verify("--emit-smt", "smt", **specs).stdout
    assert all(re.fullmatch(r"\w[\w.-]+", path.name, re.ASCII) for path in Path("smt").iterdir())
    assert all(x.read_text().split("\n")[1][0] in ";(" for x in Path("smt").glob("*.smt2"))


@pytest.mark.parametrize(
    ("old", "new", "code", "kinds"),
    [
        (column(33), column(33), 0, []),
        (column(36), "\n\n" + column(36), 0, []),
        (column(36), column(34), 0, []),
        (column(36), column(33), 0, []),
        (column(33), column(33) + UNKNOWN.rsplit("tma", 1)[0], 0, []),
        (UNKNOWN, UNKNOWN, 0, []),
        (column(34, more="max_ways = 2"), column(33), 0, []),
        (column(32), column(34, more="max_ways = 2"), 0, []),
        (pitches(33, 64), pitches(36, 40), 0, []),
        (pitches(34, 36), pitches(34, 64), 1, ["wavefronts"]),
        (pitches(34, 64), pitches(36, 63), 0, []),
        (pitches(33, 35, "max_ways = 8"), pitches(33, 36, "max_ways = 8"), 1, ["wavefronts"]),
        (vectors(4, 1), vectors(16, 1), 0, []),
        (vectors(16, 1), vectors(4, 1), 0, []),
        (vectors(4, 2), vectors(16, 2), 0, []),
        (vectors(16, 2), vectors(4, 4), 1, ["wavefronts"]),
        (vectors(4, 1, sectors=4), vectors(16, 1, sectors=16), 0, []),
        (vectors(4, 1, sectors=4), vectors(16, 1, sectors=17), 1, ["vanished"]),
        (vectors(4, 2, sectors=4), vectors(8, 2, sectors=8), 0, []),
        (vectors(4, 1, sectors=8), vectors(4, 2, sectors=8), 1, ["wavefronts"]),
        (sectors(4), sectors(4), 0, []),
        (sectors(4), sectors(1), 1, ["wavefronts"]),
        (column(33), column(34), 1, ["refuted"]),
        (column(34), column(36), 1, ["wavefronts"]),
        (column(34, more="max_ways = 8"), column(36, more="max_ways = 8"), 1, ["wavefronts"]),
        (column(33), column(33, more="max_ways = 8"), 1, ["vanished"]),
        (column(33), column(33, "renamed"), 1, ["vanished"] * 3),
        (column(33), column(33) + UNKNOWN, 3, ["unknown"]),
        (column(33), "[", 2, []),
        ("params.P = [33, 34]\n" + column("P"), "params.P = [34, 33]\n" + column("P"), 0, []),
        (
            "params.P = [33, 34]\n" + column("P"),
            "params.P = [34]\n" + column("P"),
            1,
            ["vanished"] * 4,
        ),
    ],
)
def test_a_baseline_fails_only_on_what_got_worse(old, new, code, kinds):
    run = changed(old, new, "--format", "json")
    assert [x["kind"] for x in json.loads(run.stdout)["regressions"]] == kinds
    assert run.exit_code == code


def test_every_format_tells_a_regression_from_a_known_fault():
    known, worse = (column(34), column(34)), (column(34), column(36))
    assert changed(*known).stdout.endswith("1 refuted, none worse than the baseline\n")
    rise = "a.toml:5  access.column conflict-free: 3 wavefronts in excess, up from 1"
    assert rise in changed(*worse).stdout
    for pair, level, tag in ((known, "warning", "skipped"), (worse, "error", "failure")):
        assert [x["level"] for x in annotations(changed(*pair, "--format", "github"))] == [level]
        root = ElementTree.fromstring(changed(*pair, "--format", "junit").stdout)
        assert [x.tag for x in root.findall(".//testcase/*")] == [tag]


def test_a_deleted_file_is_noticed_and_a_path_may_be_spelt_another_way():
    Path("old.json").write_text(
        verify("--format", "json", a=column(32), b=column(33)).stdout, "utf-16"
    )
    assert verify("--baseline", "old.json", ".").exit_code == 0
    Path("b.toml").unlink()
    assert verify("--baseline", "old.json", ".").exit_code == 1


def test_triton_may_move_its_accesses_and_renumber_its_layouts():
    path = Path(shutil.copy(ROOT / "tests/data/ttgir/matmul_sm80.ttgir", "k.ttgir"))
    Path("old.json").write_text(verify("k.ttgir", "--format", "json").stdout)
    assert '"access.' in Path("old.json").read_text()
    path.write_text("\n" + path.read_text().replace("#blocked1", "#blocked7"))
    assert verify("k.ttgir", "--baseline", "old.json").exit_code == 0


def retuned(old, new):
    Path("k.ttgir").write_text(old)
    Path("old.json").write_text(verify("k.ttgir", "--format", "json").stdout)
    Path("k.ttgir").write_text(new)
    return verify("k.ttgir", "--baseline", "old.json").exit_code


def test_a_ttgir_is_held_to_its_conflicts_and_not_to_its_instructions():
    text = (ROOT / "tests/data/baseline_v1/k.ttgir").read_text()
    clean = text.replace(
        "vec = 1, perPhase = 1, maxPhase = 1", "vec = 8, perPhase = 1, maxPhase = 4"
    )
    better = clean.replace("maxPhase = 4", "maxPhase = 2")
    (load,) = re.findall(r".*local_load.*\n", text)
    assert [retuned(text, better), retuned(better, text), retuned(clean, better)] == [0, 1, 1]
    assert retuned(text, text.replace(load, load * 3)) == 0
    assert retuned(clean, clean.replace(load, "")) == 0
    assert retuned(text.replace(load, ""), text) == 1
    Path("k.ttgir").rename("other.ttgir")
    assert "no longer claimed" in verify("other.ttgir", "--baseline", "old.json").stdout


def test_a_trace_may_not_rise_within_its_limit():
    def table(name):
        return f'[kernel.k]\nfile = "{name}"\nblock = 32\nmax_ways = 8'

    Path("two.ptx").write_text(strided(8))
    Path("four.ptx").write_text(strided(16))
    assert changed(table("two.ptx"), table("four.ptx")).exit_code == 1
    assert changed(table("four.ptx"), table("two.ptx")).exit_code == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "code"),
    [
        ("costs.toml", "", "", 0),
        ("costs.toml", "(34,1)", "(33,1)", 0),
        ("costs.toml", "(34,1)", "(36,1)", 1),
        ("costs.toml", "(P,1)", "(2*P,1)", 1),
        ("costs.toml", "lane * i", "lane", 1),
        ("k.ptx", "%r0, 8,", "%r0, 16,", 1),
        (
            "k.ttgir",
            "vec = 1, perPhase = 1, maxPhase = 1",
            "vec = 8, perPhase = 1, maxPhase = 2",
            0,
        ),
    ],
)
def test_a_report_of_the_first_release_is_still_a_baseline(file, old, new, code):
    shutil.copytree(ROOT / "tests/data/baseline_v1", ".", dirs_exist_ok=True)
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))
    assert verify("costs.toml", "k.ttgir", "--baseline", "report.json").exit_code == code


@pytest.mark.parametrize(
    "text",
    [None, "", "[]", '{"version": 2}', '{"version": 1, "results": [{"file": 1}]}', "[" * 9999],
)
def test_a_bad_baseline_is_bad_input(text):
    if text is not None:
        Path("old.json").write_text(text)
    run = verify("--baseline", "old.json", a=column(33))
    assert (run.exit_code, "old.json" in run.stderr) == (2, True)


def test_the_index_of_obligations_says_what_it_lacks():
    verify("--emit-smt", "smt", a=column(33) + '[omitted.x]\nreason = "k.cu:5"', b="[")
    index = json.loads(Path("smt/index.json").read_text())
    assert [x["file"] for x in index["errors"]] == ["b.toml"]
    assert index["unchecked"] == [{"file": "a.toml", "message": "k.cu:5", "line": 9}]


def test_jobs_change_nothing_in_the_report():
    specs = {"a": column(32), "b": "[", "c": column(33), "d": UNKNOWN}
    alone = verify("--format", "json", **specs)
    command = [sys.executable, "-m", "layoutsmt", "verify", "--format", "json", "-j", "2"]
    run = subprocess.run([*command, *(f"{x}.toml" for x in specs)], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (2, alone.stdout, alone.stderr)


def test_assert_proved():
    assert len(assert_proved(tomllib.loads(column(33))).results) == 4
    with pytest.raises(AssertionError, match="takes 32 wavefronts") as failure:
        assert_proved(tomllib.loads(column(32)))
    assert "in-bounds" not in str(failure.value)
    with pytest.raises(AssertionError, match="unknown"):
        assert_proved(tomllib.loads(UNKNOWN))
    with pytest.raises(ls.LayoutError):
        assert_proved({})


def test_the_hook_runs_a_command_that_gates():
    hook = dict(re.findall(r"(\w+): (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text()))
    Path("a.layout.toml").write_text(column(32))
    assert CliRunner().invoke(main, [*hook["entry"].split()[1:], "a.layout.toml"]).exit_code == 1
    assert re.search(hook["files"], "a.layout.toml")
    assert not re.search(hook["files"], "pyproject.toml")


@pytest.fixture
def schema():
    return json.loads(CliRunner().invoke(main, ["schema"]).stdout)


def without_prose(schema):
    if isinstance(schema, dict):
        return {
            k: without_prose(x) for k, x in schema.items() if k not in ("description", "examples")
        }
    return list(map(without_prose, schema)) if isinstance(schema, list) else schema


def test_the_schema_checks_each_released_key_as_the_release_did(schema):
    def compare(released, now):
        keys = released.get("properties", {})
        for key in keys:
            compare(keys[key], now["properties"][key])
        if isinstance(tables := released.get("additionalProperties"), dict):
            compare(tables, now["additionalProperties"])
        nested = {"properties"} | ({"additionalProperties"} if isinstance(tables, dict) else set())
        assert all(now[k] == released[k] for k in released.keys() - nested)
        assert now.keys() == released.keys()

    released = json.loads((ROOT / "tests/cli/schema_v1.json").read_text())
    # A box may now be derived, which refuses no spec that the release took.
    tma = released["properties"]["buffer"]["additionalProperties"]["properties"]["tma"]
    tma["required"].remove("box")
    compare(released, without_prose(schema))


def test_the_schema_takes_our_specs_and_marks_mistakes(schema):
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for path in (*ROOT.glob("examples/**/*.toml"), *ROOT.glob("kernels/**/*.toml")):
        validator.validate(tomllib.loads(path.read_text()))
    for mistake in ("byts = 4", 'covers = "yes"', "[equal.e]"):
        assert not validator.is_valid(tomllib.loads(column(33, more=mistake)))
