import pytest

import layoutsmt as ls
from tests.specs import one_buffer, results, verdict

BYTES = "Sw<{},4,3> o smem_ptr[16b](unset) o "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "box", "swizzle", "keys", "expected"),
    [
        ("(64,8):(8,1)", [64, 8], 0, {}, "proved"),
        ("(64,8):(1,64)", [64, 8], 0, {}, "proved"),
        ("(64,16):(16,1)", [64, 8], 0, {}, "refuted"),
        ("(64,4):(4,1)", [64, 4], 0, {}, "refuted"),
        ("(512,8):(8,1)", [512, 8], 0, {}, "refuted"),
        ("(512,8):(8,1)", [256, 8], 0, {}, "proved"),
        ("(96,8):(8,1)", [64, 8], 0, {}, "refuted"),
        ("(8,8):(8,1)", [4, 8], 0, {}, "refuted"),
        ("(64,8):(8,1)", [64, 8], 0, {"base": 64}, "refuted"),
        (BYTES.format(1) + "(3,8,16):(128,16,1)", [1, 8, 16], 32, {}, "proved"),
        (BYTES.format(3) + "(8,64):(64,1)", [8, 64], 128, {"align": 128}, "proved"),
        ("Sw<3,3,3> o (8,64):(64,1)", [8, 64], 128, {"align": 512}, "refuted"),
        ("Sw<3,3,3> o (8,64):(64,1)", [8, 64], 128, {"align": 1024}, "proved"),
        ("Sw<2,3,3> o (32,32):(32,1)", [32, 32], 128, {}, "refuted"),
        ("Sw<3,3,3> o (16,32):(32,1)", [16, 32], 128, {}, "unknown"),
    ],
)
def test_tma(layout, box, swizzle, keys, expected):
    spec = one_buffer(layout, "f16", tma={"box": box, "swizzle": swizzle}, **keys)
    assert verdict(spec, "tma") == expected


def test_a_tile_relative_swizzle_on_a_bad_base_gets_the_remedy():
    tma = {"box": [8, 64], "swizzle": 128}
    result = results(one_buffer("Sw<3,3,3> o (8,64):(64,1)", "f16", tma=tma, base=128))["tma"]
    assert "align the base to 1024 bytes" in result.message


# The PTX ISA's canonical layouts for halves, with LBO and SBO in bytes.
CANONICAL = [
    ("K", 0, "((8,4),(8,2)):((8,128),(1,64))", {"lbo": 128, "sbo": 256}),
    ("K", 32, BYTES.format(1) + "((8,4),16):((16,128),1)", {"sbo": 256}),
    ("K", 128, BYTES.format(3) + "(64,(64,2)):(64,(1,4096))", {"sbo": 1024}),
    ("MN", 0, "((8,4),(8,2)):((1,64),(8,256))", {"lbo": 512, "sbo": 128}),
    ("MN", 64, BYTES.format(2) + "((32,2),(8,4)):((1,256),(32,512))", {"lbo": 512, "sbo": 1024}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("major", "swizzle", "layout", "offsets"), CANONICAL)
def test_descriptor(major, swizzle, layout, offsets):
    def result(**changes):
        wgmma = {"major": major, "swizzle": swizzle} | changes
        return results(one_buffer(layout, "f16", wgmma=wgmma))["descriptor"]

    derived = result()
    assert derived.verdict == result(**offsets).verdict == "proved"
    for name, value in offsets.items():
        assert f"{name} = {value}" in derived.message
        assert result(**{name: value + 16}).verdict == "refuted"
    assert result(major="K" if major == "MN" else "MN").verdict == "refuted"
    assert result(swizzle=64 if swizzle != 64 else 128).verdict == "refuted"


def test_descriptor_checks_every_stage():
    def stages(pitch):
        layout = f"lambda s, r, k: {pitch}*s + 64*r + (k ^ r % 8 * 8)"
        wgmma = {"major": "K", "swizzle": 128}
        return verdict(one_buffer(layout, "f16", shape=[2, 64, 64], wgmma=wgmma), "descriptor")

    assert (stages(4096), stages(4096 + 64)) == ("proved", "refuted")


@pytest.mark.parametrize(
    ("layout", "keys", "expected"),
    [
        ("(16,(8,2)):(8,(1,128 + 8*n))", {}, "proved"),
        ("(16,(8,2)):(8,(1,128 + 4*n))", {}, "refuted"),
        ("(16,(8,2)):(8,(1,128 + 8*n))", {"lbo": 256}, "refuted"),
        ("((8,n + 1),(8,2)):((8,128),(1,64))", {}, "proved"),
        ("((8,n + 1),(8,2)):((8,132),(1,64))", {}, "refuted"),
    ],
)
def test_a_derived_offset_follows_the_symbols(layout, keys, expected):
    spec = one_buffer(layout, "f16", wgmma={"major": "K", "swizzle": 0, **keys})
    assert results(spec | {"params": {"n": {"min": 0, "max": 2}}})["descriptor"].verdict == expected


@pytest.mark.parametrize(("chunk", "expected"), [("2,1", "proved"), ("1,4", "refuted")])
def test_a_descriptor_sees_the_order_within_a_chunk(chunk, expected):
    keys = {"shape": [8, 16], "dtype": "f16", "wgmma": {"major": "K", "swizzle": 0}}
    report = ls.verify(f"S[(8,2,4,2):(8,64,{chunk})]", **keys)
    assert {x.claim: x.verdict for x in report.results}["descriptor"] == expected
