"""Wherever the installed apache-tvm has an answer outside its known defects, ours is the same."""

import json
import random
import subprocess
import sys
from importlib.util import find_spec
from itertools import product
from math import prod
from pathlib import Path

import pytest

import layoutsmt as ls
from tests.maps import locations

pytestmark = [
    pytest.mark.upstream,
    pytest.mark.skipif(not find_spec("tvm"), reason="needs apache-tvm 0.26 or later"),
]

NAMES = {name: getattr(ls, name) for name in ("TileLayout", "S", "m", "laneid", "warpid")}
NAMES["ComposeLayout"] = ls.ComposeLayout


def ask_tvm(questions):
    """TVM's answer to each question, by question."""
    script = Path(__file__).with_name("tvm_answers.py")
    lines = "\n".join(map(json.dumps, questions))
    output = subprocess.check_output([sys.executable, script], input=lines, text=True, timeout=120)
    return dict(zip(questions, map(json.loads, output.splitlines()), strict=True))


def tile(rng, axes):
    """Positive strides, and no replica, since TVM mishandles both."""
    shape = [rng.choice([2, 3, 4, 8]) for _ in range(2)]
    strides = [f"{rng.choice([1, 2, 4, 8, 12, 32])} @ {rng.choice(axes)}" for _ in shape]
    return f"TileLayout(S[{tuple(shape)}:({', '.join(strides)})])", shape


def question(operation, rng):
    axes = ["m"] if "pack" in operation else rng.choice([["m"], ["m", "laneid", "warpid"]])
    (a, shape), (b, other) = tile(rng, axes), tile(rng, axes)
    if axes == ["m"] and operation not in ("span", "group") and rng.random() < 0.4:
        a = f"ComposeLayout(2, 1, 2, {a})"
    whole = [x * y for x, y in zip(shape, other, strict=True)]
    pairs = [x for pair in zip(other, shape, strict=True) for x in pair]
    tiled, summed = (f"{a}.{name}({b}, {other}, {shape})" for name in ("tile", "direct_sum"))
    begins = [rng.randrange(extent) for extent in shape]
    region = [(x, rng.randint(x + 1, extent)) for x, extent in zip(begins, shape, strict=True)]
    return {
        "group": f"{a}.group({[1, prod(shape)]})[0]",
        "tile": tiled,
        "tile_to": f"{a}.tile_to({whole}, {shape})",
        "direct_sum": summed,
        "is_tile_inner": f"{a}.is_tile_inner({tiled}, {whole}, {shape})",
        "is_tile_outer": f"{b}.is_tile_outer({tiled}, {whole}, {other})",
        "is_direct_sum_right": f"{a}.is_direct_sum_right({summed}, {pairs}, {shape})",
        "is_direct_sum_left": f"{b}.is_direct_sum_left({summed}, {pairs}, {other})",
        "slice": f"{a}.slice({shape}, {region})",
        "unpack": f"{a}.unpack(2)",
        "pack": f"{a}.unpack(4).pack(2)",
        "permute_dims": f"{b}.permute_dims([1, 0])",
    }.get(operation, f"{a}.{operation}()")


OPERATIONS = [
    *("canonicalize", "size", "span", "storage", "is_trivial", "group", "tile", "tile_to"),
    *("direct_sum", "is_tile_inner", "is_tile_outer", "is_direct_sum_right", "is_direct_sum_left"),
    *("slice", "unpack", "pack", "permute_dims"),
]


def questions(operation):
    rng = random.Random(operation)
    return [question(operation, rng) for _ in range(60)]


@pytest.fixture(scope="module")
def answers():
    """One process answers for every operation, since starting TVM is most of the cost."""
    return ask_tvm([text for operation in OPERATIONS for text in questions(operation)])


@pytest.mark.parametrize("operation", OPERATIONS)
def test_layouts(operation, answers):
    answered = {text: answers[text] for text in questions(operation) if answers[text] is not None}
    assert len(answered) > 15
    for text, theirs in answered.items():
        ours = eval(text, dict(NAMES))
        if isinstance(theirs, str):
            assert locations(ours) == locations(ls.parse(theirs)), text
        else:
            assert ours == theirs, text


def test_index_maps():
    maps = ["[i // 4, j, i % 4]", "[j, i]", "[8 * i + j]", "[i, j // 3, j % 3]"]
    shape, at = [6, 8], [5, 7]
    ours = {}
    for outputs in maps:
        index_map = ls.layout_transform(shape, f"lambda i, j: {outputs}")
        tvm_map = f"IndexMap.from_func(lambda i, j: {outputs})"
        ours[f"{tvm_map}.map_shape({shape})"] = list(index_map.shape)
        ours[f"{tvm_map}.map_indices({at})"] = list(index_map(*at))
    assert ours == ask_tvm(list(ours))


def tcgen05_calls():
    for letter, rows in zip("ABCDEFG", (128, 64, 64, 128, 64, 64, 32), strict=True):
        yield f"tmem_datapath_layout('{letter}', {rows}, 8, sub_slab={int(letter == 'C')})"
    for shape, rows, dtype in product(
        ("32x32b", "16x64b", "16x128b", "16x256b"), (64, 128), ("float32", "float16")
    ):
        yield f"tcgen05_atom_layout('{shape}', ({rows}, 32), '{dtype}')"
    for name, rows, count, per_mma, reuse, stages in product(
        ("sf_smem_layout", "sf_tmem_layout"), (128, 256), (2, 4, 8), (1, 2, 4), (1, 2), (None, 2)
    ):
        yield f"{name}({rows}, {count}, {per_mma}, sf_reuse={reuse}, pipe_depth={stages})"
    shapes = "(64, 32)", "(128, 32)", "(2, 64, 16)", "(64, 2, 16)", "(64, 4, 2, 8)"
    mmas = [f"M={m}, cta_group={n}" for m, n in ((64, 1), (128, 1), (128, 2), (256, 2))]
    for operand, shape, mma in product("AD", shapes, (*mmas, f"{mmas[0]}, ws=True")):
        yield f"tmem_mma_operand_layout('{operand}', {shape}, 'float32', {mma})"
    yield f"tmem_mma_operand_layout('D', (64, 64), 'float32', {mmas[2]}, group=(4, 2, 8))"


def test_its_layouts_for_tcgen05_are_read_as_it_builds_them():
    answers = {call: text for call, text in ask_tvm(list(tcgen05_calls())).items() if text}
    assert len(answers) > 120
    for call, text in answers.items():
        theirs, ours = (ls.parse(x).canonicalize("cuda") for x in (text, call))
        assert theirs == ours, call
