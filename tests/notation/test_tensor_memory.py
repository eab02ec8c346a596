"""Tensor memory in each notation. `tests/upstream` compares many more with Triton and TVM."""

import pytest

import layoutsmt as ls
from layoutsmt.frontends.ttgir import read_ttgir
from tests.specs import equal

ENCODING = "#ttng.tensor_memory_encoding<blockM = {}, blockN = {}, {}>"


@pytest.mark.parametrize(
    ("text", "shape", "dtype", "same"),
    [
        (ENCODING.format(64, 64, "unpacked = true"), [64, 64], "f32", "tcgen05.mma.m64n64.d"),
        (ENCODING.format(128, 64, "unpacked = true"), [2, 128, 64], "f16", "umma.m128n64k16.d"),
        (ENCODING.format(128, 64, "colStride = 2"), [128, 128], "f16", "umma.m128n64.d"),
        (ENCODING.format(128, 64, "unpacked = false"), [128, 64], "f16", "umma.m128n8.a"),
        (
            ENCODING.format(128, 8, "unpacked = true, CTASplitM = 2"),
            [256, 16],
            "f32",
            "umma.m256n16.d",
        ),
        (
            ENCODING.format(64, 32, "colStride = 1, CGALayout = [[1, 0]], twoCTAs = true"),
            *([128, 32], "f32", "tcgen05.mma.cta_group::2.m128n32.d"),
        ),
        ("#ttng.tensor_memory_scales_encoding<>", [256, 8], "u8", "tcgen05.mma.m128n256.sfb"),
        ("sf_tmem_layout(128, SF_K=8, sf_per_mma=2)", [128, 8], "u8", "tcgen05.mma.m128n64.sfa"),
        ("T.tmem_datapath_layout('G', 32, 64)", [32, 64], "f32", "tcgen05.mma.ws.m32n64.d"),
        (
            "tmem_[8b](0x4000.0001) o (128,2):(262144,1)",
            [128, 2],
            "u8",
            "S[(128,2):(1@TLane,1@TCol)] + 5@TCol",
        ),
    ],
)
def test_two_notations_agree(text, shape, dtype, same):
    assert (
        equal({"layout": text, "shape": shape}, {"layout": same, "shape": shape}, dtype) == "proved"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENCODING.format(256, 64, "colStride = 1"), "one of"),
        (ENCODING.format(128, 64, "colStride = 2"), "must fit a cell"),
        (ENCODING.format(128, 64, "colStride = 1, twoCTAs = true"), "CGALayout"),
        (ENCODING.format(128, 64, "colStride = 1, fancy = true"), "unknown"),
        ("tcgen05.mma.m128n12.d", "multiple of 8"),
        ("tcgen05.mma.m64n64.d", "has 64 rows"),
        ("tcgen05.32x32b.x128", "does not divide"),
        ("sf_tmem_layout(128, 4)", "wrong arguments"),
        ("tmem_datapath_layout('F', 128, 64)", "has 64 rows"),
    ],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.parse(text, shape=(128, 64), dtype="f32")


def test_convert_goes_between_lanes_and_addresses():
    texts = {
        "tirx": "TileLayout(S[(4, 16, 64):(32@TLane, 1@TLane, 1@TCol)])",
        "cute": "tmem_[32b](unset) o ((16,4),64):((65536,2097152),1)",
        "triton": ENCODING.format(64, 64, "colStride = 1"),
    }
    for source in texts.values():
        assert {
            to: ls.convert(source, to, shape=(64, 64), dtype="f32").text for to in texts
        } == texts


def test_a_module_has_its_tensor_memory_but_not_the_accesses():
    memdesc = "!ttg.memdesc<3x128x256xf32, #tmem, #ttng.tensor_memory, mutable>"
    spec = read_ttgir(
        f"#tmem = {ENCODING.format(128, 256, 'colStride = 1')}\n"
        'module attributes {ttg.target = "cuda:100"} {\ntt.func @f() {\n'
        f"%d = ttng.tmem_alloc : () -> {memdesc}\ntt.return\n}}\n}}"
    )
    report = ls.verify(spec)
    assert ["column 512" in x.message for x in report.results] == [True]
    assert [x.text for x in spec.notes] == ["ttng.tmem_alloc: its accesses to tensor memory"]
