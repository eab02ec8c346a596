"""Arrays cost nothing until they are touched, and hold what one draw of the whole would."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.frontends.toml.arguments import read_argument
from layoutsmt.tracing.arguments import ArgumentMaker
from layoutsmt.tracing.contents import fill_of
from tests.tracing.commands import ptx, run, written

SIZE = 140_001
DRAWS = {
    "f16[N]": lambda random: (2 * random.random(SIZE, np.float32) - 1).astype(np.float16),
    "u8[N]": lambda random: random.integers(0, 16, SIZE),
    "i32[N]=-3..9": lambda random: random.integers(-3, 10, SIZE),
    "i32[N]=5..5": lambda random: np.full(SIZE, 5),
    "u32[N]=0..0xffffffff": lambda random: random.integers(0, 2**32, SIZE),
    # A quarter of these draws are rejected.
    "u32[N]=0..3<<30": lambda random: random.integers(0, 3 * 2**30 + 1, SIZE),
    "i64[N]=1..1<<40": lambda random: random.integers(1, 2**40 + 1, SIZE),
    "i64[N]=0..3<<61": lambda random: random.integers(0, 3 * 2**61 + 1, SIZE),
    "i16[N]=arange": lambda random: np.arange(SIZE).astype(np.int16),
}
# Copies the word at a byte offset to the start.
FAR = ptx(
    "ld.param.u64 %rd0, [x]; ld.param.u64 %rd1, [at]; add.u64 %rd1, %rd0, %rd1;\n"
    "ld.global.u32 %r0, [%rd1]; st.global.u32 [%rd0], %r0;",
    ".param .u64 x, .param .u64 at",
)


@pytest.mark.parametrize("text", DRAWS)
def test_any_run_of_elements_is_that_of_one_whole_draw(text):
    whole = DRAWS[text](np.random.default_rng([7, 2]))
    fill = fill_of(read_argument(text, {"N": SIZE}), [7, 2])

    @settings(max_examples=12, derandomize=True, deadline=None)
    @given(st.integers(0, SIZE - 99), st.integers(1, 99))
    def agrees(start, count):
        assert np.array_equal(fill(start, count), whole[start : start + count])

    agrees()
    assert np.array_equal(fill(SIZE - 70_000, 70_000), whole[-70_000:])


@pytest.mark.parametrize("fill", ["", "=0", "=arange", "=0..999"])
def test_a_terabyte_takes_only_the_pages_that_are_touched(fill, tmp_path):
    source, flags = (
        written(tmp_path / "k.ptx", FAR),
        f"--block 1 --arg f32[1<<19,1<<19]{fill} --arg",
    )
    assert run("trace", source, f"{flags} {2**40}").exit_code == 1
    tracemalloc.start()
    code = run("trace", source, f"{flags} {2**40 - 4}").exit_code
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (code, peak_bytes < 1 << 28) == (0, True)


@pytest.mark.parametrize("is_fortran", [False, True])
def test_a_large_file_is_read_where_it_is_touched(is_fortran, tmp_path):
    saved = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", ">i4", (2**26, 8), is_fortran)
    saved[-1, -2] = 77
    array = ArgumentMaker(tmp_path, 0).argument(Path("a.npy"), 0)
    assert array.fill(2**29 - 3, 3).tolist() == [0, 77, 0]


def test_a_callers_large_array_is_used_in_place(tmp_path):
    x = np.memmap(tmp_path / "x", np.int32, "w+", shape=2**31)
    x[-1] = 77
    assert ls.trace(FAR, grid=1, block=1, args=[x, x.nbytes - 4]).faults == []
    assert x[0] == 77


def made(text):
    return ArgumentMaker(Path(), 0).argument(read_argument(text, {}), 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("e2m1[2,4]=arange", [[0x20, 0x54], [0x66, 0x77]]),
        ("fp4[4]=-1.5 with [1]=6", [0x7B, 0xBB]),
        ("e2m3[1,4]=1", [[0x08, 0x82, 0x20]]),
        ("i4[4]=-1 with [2]=7", [0xFF, 0xF7]),
    ],
)
def test_narrow_elements_are_packed_from_the_lowest_bit(text, expected):
    assert made(text).tolist() == expected


@pytest.mark.parametrize("kind", ["e2m1", "e3m2", "u4", "e2m1x2"])
def test_random_packed_elements_take_every_code_at_any_page(kind):
    fill = fill_of(read_argument(f"{kind}[8192]", {}), [1])
    assert len(set(fill(0, 4096).tolist())) == 256
    assert np.array_equal(fill(101, 50), fill(0, 4096)[101:151])


@pytest.mark.parametrize("kind", ["e8m0", "ue4m3"])
def test_random_scales_are_near_one(kind):
    scales = made(f"{kind}[999]").astype(np.float32)
    assert (scales.min(), scales.max()) == (0.25, 4)


@pytest.mark.parametrize(
    ("text", "type_name", "shape", "strides_bytes", "atom_bytes"),
    [
        ("e2m1[8,512], box=[8,256]", "b4x16", (8, 512), (256,), 16),
        ("e2m1[8,512], box=[8,64], shape=[8,96], strides=[512,1]", "b4x16", (8, 96), (256,), 16),
        ("fp4[8,256], box=[8,128], packing='16u4_align16b'", "b4x16_p64", (8, 256), (128,), 16),
        ("e3m2[8,128], box=[8,128], swizzle=128, atom=32B", "b6x16_p32", (8, 128), (96,), 32),
    ],
)
def test_a_map_of_narrow_elements_counts_them(text, type_name, shape, strides_bytes, atom_bytes):
    built = made(f"tensormap({text})").at(0)
    assert (*built[1:4], built.swizzle_atom_bytes) == (type_name, shape, strides_bytes, atom_bytes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u4[8]=16", "cannot hold 16"),
        ("&(e2m1[8])[2]", "give it as u8"),
        ("tensormap(e2m1[8,256], box=[8,128], packing=16U6_ALIGN16B)", "not one of 4 bits"),
    ],
)
def test_what_packed_arrays_cannot_be(text, cause):
    with pytest.raises(ls.LayoutError, match=cause):
        made(text)
