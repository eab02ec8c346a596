"""The examples and the snippets in the docs do what they say."""

import doctest
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import layoutsmt as ls
import layoutsmt.expr
from layoutsmt.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

REFUTED_CLAIMS = {
    "permute_no_barrier": "correct",
    "tma_base": "tma",
    "unswizzled_tile": "conflict-free",
}


def snippets(language, containing=""):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
        if containing in text
    ]


def test_the_good_examples_are_proved():
    assert ls.verify(ROOT / "examples" / "proved").ok


def test_each_bad_example_fails_for_its_own_reason():
    results = ls.verify(ROOT / "examples" / "refuted").results
    failures = [(Path(r.file).stem, r.claim, r.verdict) for r in results if r.verdict != "proved"]
    assert failures == [(*failure, "refuted") for failure in sorted(REFUTED_CLAIMS.items())]


@pytest.mark.parametrize("code", snippets("python", "assert "))
def test_python_in_the_docs(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code, {})


@pytest.mark.parametrize("text", snippets("toml", "[buffer."))
def test_specs_in_the_docs(text):
    assert ls.verify(tomllib.loads(text)).ok


@pytest.mark.parametrize("text", snippets("console", "$ layoutsmt verify"))
def test_output_in_the_docs(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, output = text.replace("\\\n", "").split("\n", 1)
    assert CliRunner().invoke(main, shlex.split(command)[2:]).output == output


def test_the_example_in_the_expression_package():
    assert doctest.testmod(layoutsmt.expr) == (0, 3)
