"""Each reader of users' text, with samples of what it reads."""

import json
import re
from pathlib import Path

import layoutsmt as ls
from layoutsmt.ptx import run_ptx
from layoutsmt.spec.read import read_specs, read_toml
from layoutsmt.spec.ttgir import read_ttgir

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
    if name in ("ttgir", "ptx"):
        paths = sorted(ROOT.glob(f"tests/**/*.{name}"), key=lambda path: path.stat().st_size)
        return [path.read_text() for path in paths[:4]]
    lines = (ROOT / "tests" / "data" / "specs.jsonl").read_text("utf-8").splitlines()
    specs = [spec for line in lines if len(spec := json.loads(line)["spec"]) < 2000]
    if name == "spec":
        return specs
    if name == "layout":
        return sorted(
            {x for spec in specs for x in re.findall(r"layout = [\"']+(.*?)[\"']+\n", spec)}
        )
    return [
        "16*i + lane % 16",
        "(tid ^ k) >> 1 & 7 | n",
        "min(i, 2) if 0 <= k < n && i else threadIdx.x / 2",
    ]
