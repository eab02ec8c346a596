import random
import re
import shlex
import shutil
import subprocess
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner

import layoutsmt as ls
from layoutsmt.api import convert as task
from layoutsmt.cli.main import main

SWIZZLED = "lambda r, c: 64*r + (c ^ r % 8 * 8)"


def run(*arguments):
    return CliRunner().invoke(main, ["convert", *arguments])


def offsets(layout, shape):
    return [layout.apply(*at, shape=shape)["m"] for at in product(*map(range, shape))]


def test_the_output_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "notations.md").read_text()
    command, output = re.search(r"\$ layoutsmt convert (.*?)\n(.*?)```", page, re.S).groups()
    result = run(*shlex.split(command))
    assert (result.exit_code, result.output) == (0, output)
    assert result.stdout == output.splitlines(keepends=True)[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_swizzle_and_strides_are_recovered_from_a_function(seed):
    rng = random.Random(seed)
    extents, strides, pitch = [rng.choice([2, 3, 4]) for _ in range(4)], [0] * 4, 1
    for position in rng.sample(range(4), 4):
        strides[position], pitch = pitch, pitch * extents[position] + rng.choice([0, 0, 4])
    width = rng.randint(1, 2)
    swizzle = ls.SwizzleLayout(rng.randint(0, 1), width, rng.randint(width, 3), seed % 4 > 0)
    tile = ls.TileLayout(ls.S[tuple(extents) : tuple(strides)] + rng.choice([0, 5]))
    layout, shape = ls.ComposeLayout(swizzle, tile), (extents[0] * extents[1], *extents[2:])
    at = [ls.symbol(name, 0, extent - 1) for name, extent in zip("xyz", shape, strict=True)]
    function = f"lambda x, y, z: {layout.apply(*at, shape=shape)['m']}"
    for notation in ("tirx", "cute"):
        text = ls.convert(function, notation, shape=shape).text
        assert offsets(ls.parse(text), shape) == offsets(layout, shape)


def test_a_round_trip_through_triton():
    text = "Sw<3,3,3> o 0 o (16,(64,2)):(64,(1,1024))"
    attribute = ls.convert(text, "triton", dtype="f16").text
    assert attribute.startswith("#ttg.nvmma_shared")
    assert ls.convert(attribute, "cute", shape=(16, 128)).text == text


def test_a_register_layout_becomes_a_thread_value_layout():
    assert ls.convert("mma.m16n8k16.c", "cute").text == "tv(((4,8),(2,2)):((32,1),(16,8)), (16, 8))"


def test_a_swizzle_of_bytes_stays_one_in_cute():
    result = run("S<3,4,3> o (8,64):(64,1)", "--to=cute", "--dtype=f16", "--swizzle-units=bytes")
    assert result.stdout == "Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)\n"
    assert "taken in bytes" in result.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_c_functions_compute_the_offsets(tmp_path):
    layouts = [SWIZZLED, "(8,64):(-3000000000,1)", "lambda r, c: (1 << 5*r) + 9*(c < r) + c // 3"]
    cases = [(text, offsets(ls.parse(text, shape=(8, 64)), (8, 64))) for text in layouts]
    swizzle = ls.SwizzleLayout(3, 3, 3)
    shifted = [swizzle(x + 64) - 64 for x in range(512)]
    cases.append(("Sw<3,4,3>_smem_ptr[16b](0x9880) o (8,64):(64,1)", shifted))
    functions = [ls.convert(text, "c", shape=(8, 64)).text for text, _ in cases]
    assert ["long long" in function for function in functions] == [False, True, True, False]
    source = "#include <iostream>\n#define __device__\n"
    source += "".join(f"namespace n{n} {{ {text} }}\n" for n, text in enumerate(functions))
    loop = "for (int i = 0; i < 512; ++i) std::cout << n{}::element_offset(i / 64, i % 64) << ' ';"
    source += f"int main() {{ {''.join(map(loop.format, range(len(cases))))} }}"
    subprocess.run(["g++", "-xc++", "-", "-o", tmp_path / "a"], input=source, text=True, check=True)
    printed = subprocess.check_output([tmp_path / "a"], text=True).split()
    assert list(map(int, printed)) == [x for _, wanted in cases for x in wanted]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("'lambda i: i*i' --shape 8 --to cute", 1, "under one Swizzle"),
        ("'S[(2,3):(1,2)]' --shape 3,2 --to cute", 1, "cannot be grouped"),
        ("'S[8:1] + R[2:8]' --to cute", 1, "replicas"),
        ("'S[8:2@tx]' --to cute", 1, "no gap"),
        ("'S[8:1@laneid]' --to c", 1, "is on laneid"),
        ("'(?,8):(8,1)' --to c", 1, "64 bits"),
        ("'Sw<3,4,3>_smem_ptr[16b](0x9880) o 512:1' --to tirx", 1, "128 bytes past"),
        ("'tensor<ptr<f16, smem, align<128>, S<3,4,3>> o 512:1>' --to tirx", 1, "not proved"),
        ("'S<3,4,3> o 512:1' --to tirx", 2, "swizzle_units"),
        ("'tile_to_shape(8:1, 12)' --to tirx", 2, "do not fill"),
        ("8:1 --shape 9 --to tirx", 2, "does not fit"),
        ("8:1 --to triton", 2, "give the dtype"),
        ("n:1 --to c --param n", 2, "NAME=VALUE"),
        ("n:1 --to c --param n=8", 0, "proved equal"),
    ],
)
def test_exit_codes(arguments, code, cause):
    result = run(*shlex.split(arguments))
    assert (result.exit_code, bool(result.stdout)) == (code, code == 0)
    assert cause in result.stderr


def test_a_wrong_form_is_never_returned(monkeypatch):
    monkeypatch.setitem(task._WRITERS, "cute", lambda buffer: "(8,64):(64,1)")
    with pytest.raises(ls.InexactError, match="element \\(1, 0\\)"):
        ls.convert(SWIZZLED, "cute", shape=(8, 64))


def test_a_note_says_when_a_pointer_is_left_out():
    def has_note(text):
        return any("leaves out the pointer" in note for note in ls.convert(text, "cute").notes)

    assert has_note("Sw<3,4,3>_smem_ptr[16b](0x9880) o (8,64):(64,1)")
    assert has_note("tensor<ptr<f16, gmem, align<16>> o (8,64):(64,1)>")
    assert not has_note("Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)")


@pytest.mark.parametrize("unit", [1, 2**10, 2**30])
@pytest.mark.parametrize("row", ["(r ^ 255) | (r & -6)", "r % 4 + r // 4 * 7"])
def test_offsets_that_only_begin_like_strides_cost_no_query_for_each_swizzle(row, unit, queries):
    with pytest.raises(ls.LayoutError, match="no strides"):
        ls.convert(f"lambda r, c: ({row}) * {unit}", "cute", shape=(6, 16))
    assert queries.call_count < 10
