"""A claim is one row of the registry, and everything else follows from that row."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, fields
from textwrap import indent

import pytest

import layoutsmt as ls
from layoutsmt.claims import prover
from layoutsmt.claims.prover import Prover
from layoutsmt.claims.registry import CLAIMS, Claim
from layoutsmt.expr.tree import le
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import LANE, Access, Equal, Storage
from layoutsmt.report import as_json
from layoutsmt.solver.decide import UndecidedError
from tests.manual import ROOT, blocks

SPEC = """[buffer.t]
layout = "(32,32):(32,1)"
dtype = "f32"
[access.a]
buffer = "t"
op = "ld"
at = "{at}"
uniform = {uniform}
"""


def test_a_claim_needs_only_earlier_claims_of_its_own_subject():
    """A misspelt prerequisite would never be proved, and the claim would be left out unseen."""
    for position, claim in enumerate(CLAIMS):
        earlier = {x.name for x in CLAIMS[:position] if x.kind is claim.kind}
        assert earlier >= set(claim.needs), claim.name
        assert claim.name not in earlier


@dataclass(frozen=True)
class BoundedAccess(Access):
    below_byte: int | None = None


def below(inquiry, access, limit):
    if limit == 13:
        raise UndecidedError("too hard")
    if model := inquiry.find(access.active, le(limit, access.byte_address)):
        return inquiry.refuted(model, "too high", {"address": model(access.byte_address)})
    return inquiry.proved("low enough")


@pytest.mark.parametrize(
    ("at", "limit", "expected"),
    [
        (LANE, 128, [("proved", 128, {})]),
        (LANE, 124, [("refuted", 124, {"address": 124})]),
        (LANE, 0, [("refuted", 0, {"address": 0})]),
        (LANE, 13, [("unknown", 13, {})]),
        (LANE, None, []),
        (LANE + 1, 128, []),
    ],
)
def test_a_new_row_is_decided_if_its_key_is_set_and_its_needs_are_proved(
    at, limit, expected, monkeypatch
):
    row = Claim("below", BoundedAccess, below, "below_byte", needs=("in-bounds",), is_limit=True)
    monkeypatch.setattr(prover, "CLAIMS", (*CLAIMS, row))
    tile = Storage("t", ls.Buffer((32,), "f32"))
    access = BoundedAccess("a", tile, INSTRUCTIONS["ld"], (at,), 4, below_byte=limit)
    findings = Prover(Setting()).findings(access)
    assert [(x.verdict, x.limit, x.witness) for x in findings if x.claim == "below"] == expected


def test_two_buffers_of_one_name_are_still_two_buffers():
    a, b = (
        Storage("t", ls.Buffer((4, 4), "f32", ls.parse(x))) for x in ("(4,4):(4,1)", "(4,4):(1,4)")
    )
    assert [x.verdict for x in Prover(Setting()).findings(Equal("e", a, b))] == ["refuted"]


def test_the_json_report_has_every_field_of_a_result():
    # Frames are written as stacks, which hold the call site, and waivers once for the document.
    names = {x.name.replace("frames", "stack") for x in fields(ls.Result)}
    assert names - {"obligations", "call_site", "waivers"} == {*as_json._KEYS, "waived_by"}


def with_the_manuals_claim(folder):
    """Copies the package, and makes the three edits of "Adding a claim"."""
    page = blocks(ROOT / "docs" / "contributing.md")
    field, module, row = (text for kind, text in page if kind == "python" and "uniform" in text)
    package = shutil.copytree(ROOT / "layoutsmt", folder / "layoutsmt", dirs_exist_ok=True)

    def insert(path, text, before):
        source = (package / path).read_text()
        assert source.count(before) == 1
        (package / path).write_text(source.replace(before, text + before))

    (package / "claims/access/uniform.py").write_text(module)
    insert("ir/subjects.py", indent(field, "    "), "    covers: bool")
    insert("claims/registry.py", f"    {row.strip()},\n", '    Claim("covers"')
    imports = "from layoutsmt.claims.access import uniform\n"
    insert("claims/registry.py", imports, "from layoutsmt.claims.buffer")


@pytest.mark.slow
def test_the_manuals_three_edits_add_a_claim(tmp_path):
    with_the_manuals_claim(tmp_path)

    def python(*args):
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, *args]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    def verify(*args, at="0, warp", uniform="true"):
        (tmp_path / "a.toml").write_text(SPEC.format(at=at, uniform=uniform))
        return python("-m", "layoutsmt", "verify", *args)

    saved = verify("a.toml", "--format", "json").stdout
    (tmp_path / "old.json").write_text(saved)
    assert {x["claim"]: x["verdict"] for x in json.loads(saved)["results"]}["uniform"] == "proved"

    write = (
        "from layoutsmt.frontends.toml import read, write;"
        "print(write.to_toml(*read.read_toml(open('a.toml').read())))"
    )
    assert "uniform = true" in python("-c", write).stdout
    assert '"uniform"' in python("-m", "layoutsmt", "schema").stdout

    gate = "a.toml", "--baseline", "old.json"
    assert "access.a uniform: newly refuted" in verify(*gate, at="0, lane").stdout
    assert "access.a uniform: no longer claimed" in verify(*gate, uniform="false").stdout

    run = verify("--layout", "32:1", "--dtype", "f32", "--op", "ld", "--at", "lane", "--uniform")
    assert run.returncode == 1
    assert "refuted  uniform        lane 0 and lane 1 differ" in run.stdout
