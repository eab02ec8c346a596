"""What is drawn is what plain enumeration gives."""

from collections import Counter
from itertools import product

import pytest

import layoutsmt as ls
from tests.picture.reading import grid, instructions, prose, signed, spot, svg_labels

PADDED = ("(8,16):(17,1)", (8, 16), lambda r, c: 17 * r + c)
SWIZZLED = ("Sw<3,3,3> o (8,64):(64,1)", (8, 64), lambda r, c: 64 * r + (c ^ 8 * r))
DEEP = ("S[(2,3,8):(40,9,1)]", (2, 3, 8), lambda s, r, c: 40 * s + 9 * r + c)


@pytest.mark.parametrize(
    ("case", "dtype", "bits", "keys", "banks"),
    [
        (PADDED, "f32", 32, {"base": 12}, 32),
        (PADDED, "f64", 64, {}, 32),
        (PADDED, "e2m1", 4, {}, 32),
        (PADDED, "f32", 32, {"arch": "gfx950"}, 64),
        (SWIZZLED, "f16", 16, {}, 32),
        (DEEP, "i8", 8, {}, 32),
    ],
)
def test_each_element_has_its_bank(case, dtype, bits, keys, banks):
    text, shape, offset = case
    expected = {
        spot(*at): str((8 * keys.get("base", 0) + bits * offset(*at)) // 32 % banks)
        for at in product(*map(range, shape))
    }
    picture = ls.show(text, dtype=dtype, **keys)
    assert grid(picture) == expected
    assert svg_labels(picture) == list(expected.values())


def test_one_dimension_wraps():
    expected = {(str(i - i % 32), f"+{i % 32}"): str(3 * i % 32) for i in range(70)}
    assert grid(ls.show("70:3", dtype="f32")) == expected


def test_a_swizzle_of_bytes_is_drawn_at_its_base():
    keys = {"dtype": "f32", "swizzle_units": "bytes", "base": 128}
    byte = {(r, c): 128 + 128 * r + 4 * c for r in range(8) for c in range(32)}
    expected = {spot(*at): str((x ^ x >> 3 & 0x70) // 4 % 32) for at, x in byte.items()}
    assert grid(ls.show("Sw<3,4,3> o (8,32):(32,1)", **keys)) == expected


def test_a_view_is_drawn_in_its_own_coordinates():
    expected = {spot(c, r): str((17 * (r + 2) + c) % 32) for r in range(4) for c in range(16)}
    tables = {"a": {"layout": PADDED[0], "dtype": "f32"}, "v": {"view": "a[2:6].permute(1, 0)"}}
    assert grid(ls.show({"buffer": tables}, buffer="v")) == expected
    assert (
        grid(ls.show(ls.Buffer((8, 16), "f32", ls.parse(PADDED[0]))[2:6].permute(1, 0))) == expected
    )


def test_registers_have_their_thread_and_number():
    expected = {
        spot(r, c): f"T{4 * (r % 8) + c // 2}:r{2 * (r // 8) + c % 2}"
        for r, c in product(range(16), range(8))
    }
    assert grid(ls.show("mma.m16n8k16.c", dtype="f32")) == expected


def test_a_thread_layout_needs_no_dtype_and_counts_amds_lanes():
    picture = ls.show("S[(2,64):(1@warpid,1@laneid)] + R[2:1]", arch="gfx942")
    assert grid(picture) == {spot(w, x): f"T{64 * w + x}:r0" for w in range(2) for x in range(64)}
    assert "2 copies" in prose(picture)


def test_other_memories_have_their_own_labels():
    assert grid(ls.show("S[(4,8):(1@TLane,2@TCol)]"))[spot(3, 5)] == "3:10"
    assert grid(ls.show("(4,8):(20,1)", dtype="f32", scope="global"))[spot(3, 5)] == "8"


def _cost(phases, words, banks):
    """Each phase costs the distinct words of its busiest bank."""
    wanted = [{word for lane in phase for word in words(lane)} for phase in phases]
    return sum(max(Counter(word % banks for word in each).values()) for each in wanted)


def _runs(length, lanes=32):
    return [range(start, start + length) for start in range(0, lanes, length)]


_AMD_READS = [
    [(x ^ y) for x in (0, 1, 2, 3, 20, 21, 22, 23)] for y in (0, 4, 8, 12, 32, 36, 40, 44)
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "width", "arch", "row", "phases"),
    [
        ("ld", 4, "sm_90", "lane * (k + 1) % 64", _runs(32)),
        ("st", 8, "sm_90", "lane * (2*k + 1) % 64 // (k + 1)", _runs(16)),
        ("ld", 16, "sm_90", "lane // 2 * (k + 1) % 64", _runs(16)),  # A merged load.
        ("ldmatrix.x2", 16, "sm_90", "lane * (k + 1) % 64", _runs(8, 16)),
        ("ld", 16, "gfx942", "lane * lane * (k + 1) % 64", _AMD_READS),
    ],
)
def test_each_instruction_has_its_wavefronts(op, width, arch, row, phases):
    def cost(k):
        first = {lane: 12 * eval(row, {"lane": lane, "k": k}) for lane in range(64)}
        return _cost(phases, lambda lane: range(first[lane], first[lane] + width // 4), 32)

    access = {"buffer": "a", "op": op, "bytes": width, "at": [row, 0], "for": {"k": 4}}
    buffer = {"layout": "(64,4):(12,1)", "dtype": "f32"}
    spec = {"arch": arch, "buffer": {"a": buffer}, "access": {"x": access | {"overlap": True}}}
    drawn = instructions(ls.show(spec))
    assert [rows for _, rows in drawn] == [cost(k) for k in range(4)]
    assert all(f"k = {k}: {cost(k)} wavefront" in text for k, (text, _) in enumerate(drawn))
    assert max(rows for _, rows in drawn) == ls.verify(spec).results[-1].wavefronts


def test_a_conflict_marks_its_lanes_vectors_and_letters_the_phases():
    picture = ls.show("(16,32):(32,1)", dtype="f16", op="ldmatrix.x2", at="lane, 8")
    for sign, rows in (("!", range(0, 8, 2)), ("a", range(1, 8, 2)), ("b", range(8, 16))):
        assert signed(picture, sign) == {spot(r, c) for r in rows for c in range(8, 16)}
    assert "lanes 0-7: 4 wavefronts, as lanes 0, 2, 4, 6 meet in banks 4-7" in prose(picture)


def test_a_bare_address_marks_the_elements_that_are_there():
    picture = ls.show("(8,8):(1,8)", dtype="f32", op="ld", address="32*lane + 3", when="lane < 2")
    assert signed(picture, "!") == {spot(3, 0), spot(3, 4)}


def test_a_collision_marks_both_elements():
    assert signed(ls.show("(4,8):(6,1)", dtype="f32"), "!") == {spot(0, 6), spot(1, 0)}


def test_lanes_out_of_bounds_are_drawn_outside_the_tile():
    picture = ls.show("(2,4,8):(32,8,1)", dtype="f32", op="ld", at="0, lane // 8 + 1, lane % 8")
    entries = grid(picture)
    assert [entries[spot(0, 4, c)] for c in range(8)] == ["x!"] + ["x*"] * 7
    assert entries[spot(1, 0, 0)] == "0"
    assert "out of bounds in lanes 24-31" in prose(picture)


def test_a_misaligned_instruction_has_no_wavefronts():
    picture = ls.show("(32,4):(5,1)", dtype="f32", op="ld", bytes=8, at="lane, 0", threads=4)
    assert instructions(picture) == [
        ("ld by warp 0: misaligned in lanes 1, 3 <mark>! witness</mark>", 0)
    ]


def test_an_element_that_is_not_covered_is_marked():
    picture = ls.show("33:1", dtype="f32", op="ld", at="lane", covers=True)
    assert signed(picture, "!") == {("32", "+0")}


def test_a_huge_tile_is_cropped_around_each_part_of_the_witness():
    text = "lambda r, c: 0 if r == 5000 and c == 700 else 1000*r + c"
    picture = ls.show(text, shape="90000,1000", dtype="f32", scope="global")
    assert signed(picture, "!") == {spot(0, 0), spot(5000, 700)}
    assert grid(picture)[spot(5001, 701)] == str(5001701 // 8)
    assert "Cropped to 1024 of 90000000 elements around the witness" in prose(picture)
    assert len(picture.svg()) < 100_000


def test_a_crop_follows_a_bare_address():
    picture = ls.show("(1024,32):(32,1)", dtype="f32", op="ld", address="32*(900 + lane % 2)")
    assert signed(picture, "!") == {spot(900, 0), spot(901, 0)}


def test_addresses_and_loops_may_pass_64_bits():
    keys = {"dtype": "f32", "scope": "global", "op": "ld", "loops": {"i": "1 << 70"}}
    picture = ls.show(f"({2**69},2):(2,1)", at="i, lane % 2", **keys)
    assert spot(2**69, 0) in signed(picture, "!")
    assert f"Only the nearest 256 of {2**70} instructions" in picture.html()


def test_idle_instructions_are_left_out():
    keys = {"op": "ld", "at": "lane", "loops": {"i": 6}, "when": "i % 3 == 2", "threads": 40}
    titles = [text.split(":")[0] for text, _ in instructions(ls.show("32:1", dtype="f32", **keys))]
    assert titles == [f"ld by warp {warp} at i = {i}" for i in (2, 5) for warp in (0, 1)]
