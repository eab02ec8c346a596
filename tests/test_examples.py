"""The examples and the snippets in the docs do what they say."""

import doctest
import re
import shlex
import tomllib

import pytest
from click.testing import CliRunner

import layoutsmt as ls
import layoutsmt.expr
from layoutsmt.cli.main import main
from layoutsmt.testing import assert_proved
from tests.manual import PAGES, ROOT, TUTORIAL, blocks, commands, is_shown

# The subject that each broken example first fails on, and every claim that it fails.
FAULTS = {
    "attention": ("access.load_q", {"conflict-free"}),
    "gemm_sm80": ("access.load_b", {"aligned", "contiguous", "delivers"}),
    "gemm_sm90": ("buffer.c", {"tma"}),
    "mxfp8_gemm": ("kernel.mxfp8_gemm", {"fault-free"}),
    "mxfp8_scales": ("buffer.columns", {"scales"}),
    "scale_factors": ("permute.interleave", {"correct"}),
    "scatter": ("access.scatter", {"race-free"}),
    "tma_base": ("buffer.a", {"tma"}),
    "traced_transpose": ("kernel.transpose", {"conflict-free"}),
    "transpose": ("access.load_columns", {"conflict-free"}),
    "unswizzled_tile": ("access.load", {"conflict-free"}),
}
GOOD, BAD = (sorted(ROOT.glob(f"examples/{kind}/*")) for kind in ("proved", "refuted"))


def snippets(language, containing=""):
    """The tutorial is left out, since its steps build on each other: test_commands.py runs it."""
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(text for kind, text in blocks(page) if kind == language)
        if containing in text and page != TUTORIAL
    ]


@pytest.mark.slow
@pytest.mark.parametrize("path", GOOD, ids=lambda path: path.stem)
def test_a_good_example_is_proved(path):
    assert_proved(path)


@pytest.mark.slow
@pytest.mark.parametrize("path", BAD, ids=lambda path: path.stem)
def test_a_bad_example_fails_for_its_own_reason(path):
    failures = [x for x in ls.verify(path).results if x.verdict not in ("proved", "passed")]
    assert (failures[0].subject, {result.claim for result in failures}) == FAULTS[path.stem]
    assert {result.verdict for result in failures} == {"refuted"}
    if (twin := ROOT / "examples" / "proved" / path.name).exists():
        good, bad = (re.findall(r"^[^#\n].*", each.read_text(), re.M) for each in (twin, path))
        assert sum(a != b for a, b in zip(good, bad, strict=True)) == 1


@pytest.mark.parametrize("code", snippets("python", "assert "))
def test_python_in_the_docs(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code, {})


@pytest.mark.slow
@pytest.mark.parametrize("text", snippets("toml", "[buffer.") + snippets("toml", "[kernel."))
def test_specs_in_the_docs(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert ls.verify(tomllib.loads(text)).ok


@pytest.mark.parametrize("text", snippets("console", "$ layoutsmt "))
def test_output_in_the_docs(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    for command, shown in commands(text):
        output = CliRunner().invoke(main, shlex.split(command, comments=True)[1:]).output
        assert is_shown(output, shown), output


def test_the_example_in_the_expression_package():
    assert doctest.testmod(layoutsmt.expr) == (0, 3)
