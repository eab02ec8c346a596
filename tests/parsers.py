"""Each reader of users' text, with samples of what it reads."""

import ast
import json
import re
from pathlib import Path

import layoutsmt as ls
from layoutsmt.frontends.toml.read import read_specs, read_toml
from layoutsmt.frontends.ttgir import read_ttgir
from layoutsmt.sim import run_ptx
from tests import random_triton

ROOT = Path(__file__).parents[1]


def layout(text):
    # A lambda and a Triton attribute need a shape, and the rest have their own.
    buffer = {"layout": text, "dtype": "f16"} | (
        {"shape": [32, 64]} if re.match("lambda|#", text) else {}
    )
    read_specs({"buffer": {"t": buffer}})
    str(ls.parse(text))


def expression(text):
    access = {"buffer": "t", "op": "ld", "at": [text], "for": {"i": 4, "k": 8}}
    buffer = {"layout": "S[64:1]", "dtype": "f32"}
    read_specs({"params": {"n": {"min": 1}}, "buffer": {"t": buffer}, "access": {"a": access}})


def ptx(text):
    run_ptx(text, grid=1, block=32, args=[0] * text.count(".param ."), max_steps=200)


PARSERS = {
    "layout": layout,
    "expression": expression,
    "spec": read_toml,
    "ttgir": read_ttgir,
    "ptx": ptx,
}


def samples(name):
    match name:
        case "layout":
            kinds = [*random_triton.LINEAR_KINDS, random_triton.padded_shared]
            attributes = [x.type for kind in kinds for x in random_triton.samples(kind, 5)]
            return attributes + _layouts_in("notation/*.py", "claims/test_fragments.py")
        case "expression":
            return [
                "16*i + lane % 16",
                "(tid ^ k) >> 1 & 7 | n",
                "min(i, 2) if 0 <= k < n && i else 1",
            ]
        case "spec":
            lines = (ROOT / "tests" / "data" / "specs.jsonl").read_text("utf-8").splitlines()
            known = [spec for line in lines if len(spec := json.loads(line)["spec"]) < 2000]
            return known + [path.read_text() for path in sorted(ROOT.glob("examples/proved/*"))]
        case "ttgir":
            whole = (ROOT / "tests" / "data" / "ttgir" / "transpose_sm90.ttgir").read_text()
            return [whole, *random_triton.samples(random_triton.round_trip, 20)]
    paths = sorted(ROOT.glob("tests/**/*.ptx"), key=lambda path: path.stat().st_size)
    return [path.read_text() for path in paths[:4]]


def _layouts_in(*patterns):
    """The strings of those tests that look like layouts."""
    paths = [path for pattern in patterns for path in (ROOT / "tests").glob(pattern)]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    texts = {x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)}
    return sorted(text for text in texts if re.search(r"\):|[<(\[]_?\d|^lambda|mma\.", text))
