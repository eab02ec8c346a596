"""A second solver, given only the files of --emit-smt, reaches the same verdicts."""

import json
from pathlib import Path

import cvc5
import pytest
from click.testing import CliRunner

from layoutsmt.api.verify import verify_all
from layoutsmt.cli.main import main
from tests.random_specs import accesses, permutes, random_spec

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def answer(script):
    terms = cvc5.TermManager()
    solver, symbols = cvc5.Solver(terms), cvc5.SymbolManager(terms)
    solver.setOption("strict-parsing", "true")
    parser = cvc5.InputParser(solver, symbols)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "obligation")
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, symbols)
    return output.strip()


def check(verdict, method, scripts):
    wanted = {"proved": {"unsat"}, "refuted": {"sat"}}[verdict] if method == "smt" else set()
    assert set(map(answer, scripts)) == wanted


def emit(spec, folder):
    run = CliRunner().invoke(main, ["verify", str(spec), "--emit-smt", str(folder)])
    assert run.exit_code in (0, 1), run.output
    return json.loads((folder / "index.json").read_text())["claims"]


@pytest.mark.parametrize(
    "name", ["proved/gemm_sm90", "proved/scale_factors", "refuted/transpose", "refuted/tma_base"]
)
def test_cvc5_confirms_an_example(name, tmp_path):
    claims = emit(EXAMPLES / f"{name}.toml", tmp_path)
    for claim in claims:
        scripts = [(tmp_path / file).read_text() for file in claim["obligations"]]
        check(claim["verdict"], claim["method"], scripts)
    assert any("declare-const" in path.read_text() for path in tmp_path.glob("*.smt2"))


@pytest.mark.parametrize("kind", [accesses.access_spec, permutes.permute_spec])
def test_cvc5_confirms_random_specs(kind):
    sources = [(str(seed), random_spec(seed, kind)) for seed in range(12)]
    results = verify_all(sources, None, keeps_obligations=True).results
    for result in results:
        check(result.verdict, result.method, result.obligations)
    refutations = [x for result in results if not result.holds for x in result.obligations]
    assert sum("declare-const" in script for script in refutations) > len(refutations) / 2


def test_a_claim_decided_by_enumeration_is_listed_with_none(tmp_path):
    buffers = {"a": "(32,32):(32,1)", "b": "(32,32):(1,32)"}
    text = "".join(
        f'buffer.{x} = {{ layout = "{y}", dtype = "f32" }}\n' for x, y in buffers.items()
    )
    (tmp_path / "p.toml").write_text(text + 'permute.p = { src = "a", dst = "b" }')
    (claim,) = [x for x in emit(tmp_path / "p.toml", tmp_path) if x["claim"] == "correct"]
    assert (claim["verdict"], claim["method"], claim["obligations"]) == ("proved", "exhaustive", [])


def test_a_second_run_removes_its_own_stale_files_and_no_others(tmp_path):
    (tmp_path / "mine.smt2").write_text("(check-sat)")
    emit(EXAMPLES / "refuted" / "unswizzled_tile.toml", tmp_path)
    claims = emit(EXAMPLES / "proved" / "swizzled_tile.toml", tmp_path)
    listed = {name for claim in claims for name in claim["obligations"]}
    assert {path.name for path in tmp_path.glob("*.smt2")} == listed | {"mine.smt2"}
    (tmp_path / "index.json").write_text("{}")
    spec = str(EXAMPLES / "proved" / "swizzled_tile.toml")
    assert CliRunner().invoke(main, ["verify", spec, "--emit-smt", str(tmp_path)]).exit_code == 2
    assert (tmp_path / "index.json").read_text() == "{}"
