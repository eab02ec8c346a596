"""Triton's attributes and types, read and written."""

import random
from contextlib import suppress

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.errors import InexactError
from layoutsmt.notation.parse import is_triton, read_layout
from layoutsmt.notation.triton import read_triton, write_triton
from tests import random_triton as generated
from tests.random_triton import nvmma_text, swizzled_text
from tests.triton_maps import buffer_of, holds, locations

BLOCKED = (
    "#ttg.blocked<{sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], "
    "order = [1, 0]}>"
)
MMA = (
    "#ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], "
    "instrShape = [16, 8]}>"
)
WGMMA = MMA.replace("= 2,", "= 3,").replace("[2, 2]", "[4, 2]").replace("8]", "16, 16]")
OPERAND = f"#ttg.dot_op<{{opIdx = 0, parent = {MMA}, kWidth = 2}}>"
SWIZZLED = swizzled_text(8, 1, 8)
PADDED = "#ttg.padded_shared<[64:+8] {order = [1, 0], shape = [64, 64]}>"
QUADS = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]]
LINEAR = f"#ttg.linear<{{register = [[0, 1]], lane = {QUADS}, warp = [[0, 0]], block = []}}>"
ONE_CTA = ", CTAsPerCGA = [1, 1], CTASplitNum = [1, 1], CTAOrder = [1, 0]}>"


@pytest.mark.parametrize(
    ("text", "shape", "registers", "lanes", "warps"),
    [
        (
            BLOCKED,
            (32, 32),
            [[0, 1], [0, 2], [0, 4], [16, 0]],
            [[0, 8], [0, 16], [0, 0], [1, 0], [2, 0]],
            [[4, 0], [8, 0]],
        ),
        (MMA, (32, 32), [[0, 1], [8, 0], [0, 16]], QUADS, [[0, 8], [16, 0]]),
        (WGMMA, (64, 32), [[0, 1], [8, 0], [0, 8]], QUADS, [[16, 0], [32, 0], [0, 16]]),
        (OPERAND, (32, 16), [[0, 1], [8, 0], [0, 8]], QUADS, [[0, 0], [16, 0]]),
        (
            OPERAND.replace("opIdx = 0", "opIdx = 1"),
            (16, 16),
            [[1, 0], [8, 0]],
            [basis[::-1] for basis in QUADS],
            [[0, 8], [0, 0]],
        ),
        (
            f"#ttg.slice<{{dim = 1, parent = {MMA}}}>",
            (32,),
            [[8]],
            [[0], [0], [1], [2], [4]],
            [[0], [16]],
        ),
        (LINEAR, (8, 8), [[0, 1]], QUADS, [[0, 0]]),
    ],
)
def test_register_layouts(text, shape, registers, lanes, warps):
    buffer = buffer_of(text, shape)
    assert buffer.scope == "register"
    assert holds(buffer, {"m": registers, "laneid": lanes, "warpid": warps})
    assert not holds(buffer, {"m": registers, "laneid": lanes[::-1], "warpid": warps})


@pytest.mark.parametrize(
    ("text", "shape", "offset"),
    [
        (SWIZZLED, (16, 128), lambda r, c: 128 * r + (c ^ r % 8 * 8)),
        (SWIZZLED, (16, 16), lambda r, c: 16 * r + (c ^ r % 2 * 8)),
        (SWIZZLED, (3, 4, 64), lambda s, r, c: 256 * s + 64 * r + (c ^ r * 8)),
        (swizzled_text(8, 2, 4, [0, 1]), (32, 64), lambda r, c: 32 * c + (r ^ c // 2 % 4 * 8)),
        (nvmma_text(128), (16, 128), lambda r, c: c // 64 * 1024 + 64 * r + (c % 64 ^ r % 8 * 8)),
        (nvmma_text(32, True), (16, 8), lambda r, c: 16 * c + (r ^ c // 4 * 8)),
        (nvmma_text(0), (2, 8, 16), lambda s, r, c: 128 * s + 16 * r + c),
        (PADDED, (64, 64), lambda r, c: 72 * r + c),
        (
            "#ttg.padded_shared<[4:+1, 32:+2] {order = [0, 1], shape = [8, 2]}>",
            (3, 8, 2),
            lambda s, r, c: (x := 16 * s + 8 * c + r) + x // 4 + x // 32 * 2,
        ),
        (
            "#ttg.padded_shared<[4:+1] {offset = [[0, 1], [0, 2], [1, 1], [2, 2]], block = []}>",
            (4, 4),
            lambda r, c: 5 * r + (c ^ r),
        ),
        (
            "#ttg.shared_linear<{offset = [[0, 1], [0, 2], [1, 2], [2, 1]]}, alignment = 16>",
            (2, 4, 4),
            lambda s, r, c: 16 * s + 4 * r + (c ^ (r % 2 * 2 + r // 2)),
        ),
    ],
)
def test_shared_layouts(text, shape, offset):
    at, found = locations(buffer_of(text, shape))
    assert np.array_equal(found["m"], offset(*at.T))


@pytest.mark.parametrize(
    ("text", "same"),
    [
        (BLOCKED.replace("#ttg", "#triton_gpu").replace("}>", ONE_CTA), BLOCKED),
        (BLOCKED.replace("}>", ", CGALayout = []}>"), BLOCKED),
        ("\ufeff" + BLOCKED.replace(" ", "\r\n\t").replace("<", " < "), BLOCKED.replace(" ", "")),
        ("#triton_gpu.mma<{version = 2, warpsPerCTA = [2, 2]}>", MMA),
        (OPERAND.replace(", kWidth = 2", ""), OPERAND),
        (SWIZZLED.replace("ttg.swizzled_", "triton_gpu."), SWIZZLED),
        (
            SWIZZLED.replace("swizzled_", "").replace("}>", ", hasLeadingOffset = true}>"),
            nvmma_text(128),
        ),
        (f"#mma = {MMA}\n{OPERAND.replace(MMA, '#mma')}", OPERAND),
        (f"#mma = {MMA}\n#a = {OPERAND.replace(MMA, '#mma')}", OPERAND),
        (f"#a = {MMA} #b = {BLOCKED} #a", MMA),
        (f"tensor<64 x 128 x f16, {MMA}>", MMA),
        (f"#s = {SWIZZLED} #smem = #ttg.shared_memory <64x128xf16, #s, #smem, mutable>", SWIZZLED),
        (f"!tt.memdesc<64x128xbf16, {SWIZZLED}, #triton_gpu.shared_memory, 2x64x128>", SWIZZLED),
    ],
)
def test_other_spellings(text, same):
    assert is_triton(text)
    assert read_triton(text, (64, 128), 16).layout == read_triton(same, (64, 128), 16).layout


@pytest.mark.parametrize("text", ["(8,64):(64,1)", "tensor<ptr<f16, smem> o 8:1>", "S[8:1]", ""])
def test_other_notations_are_not_tritons(text):
    assert not is_triton(text)


def test_a_type_states_its_shape_dtype_and_scope():
    reading = read_triton(f"!ttg.memdesc<3x8x128xf8E5M2, {nvmma_text(128, bits=8)}>", None, None)
    assert (reading.shape, reading.dtype.name, reading.scope) == ((3, 8, 128), "e5m2", "shared")
    assert not reading.swizzles_address
    assert read_triton(f"tensor<8x8x!tt.ptr<f16>, {BLOCKED}>", None, None).dtype.bits == 64
    assert [read_triton(x, None, None).shape for x in (LINEAR, PADDED)] == [(8, 8), (64, 64)]


@pytest.mark.parametrize(
    ("text", "shape", "cause"),
    [
        (BLOCKED, None, "no extents of its own"),
        (BLOCKED, (64, 48), "power of two"),
        (BLOCKED, (64,), "for 2 dimensions"),
        (BLOCKED, (1 << 30, 1 << 30), "too large"),
        (BLOCKED.replace("[1, 0]", "[1, 1]"), (8, 8), "order of blocked must be"),
        (BLOCKED.replace("[4, 8]", "[4, 4]"), (8, 8), "32 or 64"),
        (BLOCKED.replace("}>", ", CGALayout = [[0, 1]]}>"), (8, 8), "CGALayout .* several CTAs"),
        (BLOCKED.replace("}>", ONE_CTA.replace("[1, 1]", "[2, 1]")), (8, 8), "several CTAs"),
        (BLOCKED.replace("order", "ordr"), (8, 8), "did you mean 'order'"),
        (BLOCKED[:-1], (8, 8), "expected `>`"),
        (BLOCKED + " x", (8, 8), "expected the end"),
        (MMA.replace("= 2,", "= 1,"), (16, 16), "version 1"),
        (f"#ttg.dot_op<{{opIdx = 1, parent = {WGMMA}, kWidth = 2}}>", (16, 16), "shared memory"),
        (OPERAND.replace(MMA, "#mma"), (16, 16), "'#mma' is not defined"),
        ("#ttg.amd_mfma<{version = 3, instrShape = [32, 32, 8]}>", (8, 8), "amd_mfma"),
        (nvmma_text(128).replace("}>", ", fp4Padded = true}>"), (8, 64), "fp4Padded"),
        (nvmma_text(128, bits=32), (8, 64), "elementBitWidth is 32"),
        (nvmma_text(128), (8, 32), "needs 8 rows of 64"),
        (LINEAR.replace("[[0, 1]]", "[]"), None, r"no location holds element \(0, 1\)"),
        (PADDED, (64, 32), "is for the shape"),
        (PADDED.replace("+8", "+3"), (64, 64), "power of two"),
        (f"#a = {MMA} #b = {BLOCKED}", (8, 8), "several layouts"),
        (f"tensor<8x8xf32, {MMA}>", None, "width of the dtype"),
        (f"tensor<8x8xf16, {MMA}>", (8, 16), "remove the other shape"),
        ("tensor<8x8xf16>", None, "no layout"),
        (f"<128x16xf16, {SWIZZLED}, #smem, mutable, 128x64>", None, "subslice"),
        pytest.param("#ttg.slice<{dim = 0, parent = " * 500, (8,), "too deeply", id="deep"),
        pytest.param(SWIZZLED.replace("8", "8" * 5000), (8, 8), "too large", id="digits"),
        pytest.param("#" * 10**6, (8, 8), "too long", id="long"),
    ],
)
def test_bad_input_is_refused_with_its_cause(text, shape, cause):
    with pytest.raises(ls.LayoutError, match=cause):
        read_triton(text, shape, 16)


def test_mistyped_text_raises_no_other_error():
    rng = random.Random(0)
    typos = [*"<>[]{},=x#-0 3", "", "", "[]", "true", "64", "9" * 17, "#ttg.shared_memory"]
    for kind in [*generated.LINEAR_KINDS, generated.padded_shared]:
        for sample in generated.samples(kind, 150):
            start = rng.randrange(len(text := sample.type))
            with suppress(ls.LayoutError):
                typo = text[:start] + rng.choice(typos) + text[start + rng.randint(0, 3) :]
                read_triton(typo, None, None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*generated.LINEAR_KINDS, generated.padded_shared])
def test_what_is_written_reads_back_the_same(kind):
    for sample in generated.samples(kind, 15):
        buffer = buffer_of(sample.type)
        again = buffer_of(write_triton(buffer), buffer.shape, buffer.dtype)
        assert again.copies == buffer.copies
        np.testing.assert_equal(locations(again), locations(buffer))


def written(text, shape):
    return write_triton(ls.Buffer(shape, "f16", read_layout(text, shape=shape).layout))


@pytest.mark.parametrize(
    ("text", "shape", "attribute"),
    [
        ("Sw<3,3,3> o (64,64):(64,1)", (64, 64), SWIZZLED),
        ("lambda s, r, c: 512*s + 64*r + (c ^ r*8)", (3, 8, 64), SWIZZLED),
        ("lambda r, c: c//64*512 + 64*r + (c%64 ^ r*8)", (8, 128), nvmma_text(128)),
        ("S[(64,64):(72,1)]", (64, 64), PADDED),
        ("S[(16,8,8):(8@tx,1@tx,1)]", (16, 64), BLOCKED),
        ("S[(2,2,8,2,4,2):(2@warpid,2,4@laneid,1@warpid,1@laneid,1)]", (32, 16), MMA),
    ],
)
def test_the_most_specific_attribute_is_written(text, shape, attribute):
    assert written(text, shape) == attribute


@pytest.mark.parametrize(
    ("text", "shape", "reason"),
    [
        ("S[(8,24):(24,1)]", (8, 24), "power of two"),
        ("S[(8,64):(67,1)]", (8, 64), "padded as Triton pads"),
        ("S[(8,8):(8,1)] + 4", (8, 8), "offset 4"),
        ("S[(8,8):(0,1)]", (8, 8), "two elements"),
        ("lambda r, c: 8*r + (c + r) % 8", (8, 8), "misplaces element"),
        ("lambda r, c: 8*r + (c ^ (r == 7))", (8, 8), "misplaces element"),
        ("S[(4,4):(4@laneid,1@laneid)]", (4, 4), "leaves gaps"),
        ("S[(2,32):(1@bx,1@laneid)]", (2, 32), "no bx"),
    ],
)
def test_a_layout_with_no_attribute_says_why(text, shape, reason):
    with pytest.raises(InexactError, match=reason):
        written(text, shape)
