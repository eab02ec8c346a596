"""`fragment` and `delivers`, against the PTX ISA's formulas and a plain model of each load."""

import random
from itertools import product

import pytest

import layoutsmt as ls
from layoutsmt.hardware.fragments import Atom
from tests.maps import locations
from tests.specs import one_buffer, results


def holders(atom, bits, shape=None, units=(1, 1)):
    """(thread, register) -> (row, column)."""
    shape = shape or atom.shape
    steps = {"laneid": 1, "warpid": 32, "wid_in_wg": 32, "wgid": 128, "m": 0}
    elements = zip(
        product(*map(range, shape)), locations(atom.tiled(shape, units, bits)), strict=True
    )
    return {
        (sum(steps[axis] * x for axis, x in point), dict(point).get("m", 0)): at
        for at, points in elements
        for point in points
    }


@pytest.mark.parametrize(
    ("k", "bits", "operand", "values", "formula"),
    [
        (16, 16, "a", 8, lambda g, t, v: (g + 8 * (v >> 1 & 1), 2 * t + (v & 1) + 8 * (v >> 2))),
        (16, 16, "b", 4, lambda g, t, v: (g, 2 * t + (v & 1) + 8 * (v >> 1))),
        (16, 32, "c", 4, lambda g, t, v: (g + 8 * (v >> 1), 2 * t + (v & 1))),
        (8, 16, "a", 4, lambda g, t, v: (g + 8 * (v >> 1), 2 * t + (v & 1))),
        (8, 32, "a", 4, lambda g, t, v: (g + 8 * (v & 1), t + 4 * (v >> 1))),
        (8, 32, "b", 2, lambda g, t, v: (g, t + 4 * v)),
        (32, 8, "a", 16, lambda g, t, v: (g + 8 * (v >> 2 & 1), 4 * t + v % 4 + 16 * (v >> 3))),
        (32, 8, "b", 8, lambda g, t, v: (g, 4 * t + v % 4 + 16 * (v >> 2))),
    ],
)
def test_the_fragments_of_mma(k, bits, operand, values, formula):
    expected = {
        (lane, v): formula(*divmod(lane, 4), v) for lane in range(32) for v in range(values)
    }
    assert holders(Atom(False, 16, 8, k, operand), bits) == expected


def test_the_accumulator_of_wgmma():
    expected = {
        (t, v): (t // 32 * 16 + t % 32 // 4 + 8 * (v >> 1 & 1), v // 4 * 8 + t % 4 * 2 + v % 2)
        for t in range(256)
        for v in range(12)
    }
    assert holders(Atom(True, 64, 24, 16, "c"), 32, (128, 24), (2, 1)) == expected


def test_each_warp_has_the_operands_of_its_own_accumulators():
    shapes = {"a": (64, 32), "b": (48, 32), "c": (64, 48)}
    a, b, c = (holders(Atom(False, 16, 8, 16, x), 16, shapes[x], (2, 3)) for x in "abc")

    def seen(fragment, warp, dim):
        return {at[dim] for (tid, _), at in fragment.items() if tid // 32 == warp}

    for warp in range(6):
        assert (
            seen(a, warp, 0) == seen(c, warp, 0) == set(range(warp // 3 * 32, warp // 3 * 32 + 32))
        )
        assert seen(b, warp, 0) == seen(c, warp, 1)
    assert (a[0, 8], a[0, 16], c[0, 4], c[0, 8]) == ((16, 0), (0, 16), (0, 8), (16, 0))


def loaded(op, at):
    """What ldmatrix gives each (lane, register), from rows along dimension 1."""
    received = {}
    for matrix, row, column in product(range(int(op[10])), range(8), range(8)):
        i, j = (column, row) if op.endswith("trans") else (row, column)
        first = at(8 * matrix + row)
        received[4 * i + j // 2, 2 * matrix + j % 2] = first[0], first[1] + column
    return received


def load(op, fragment, /, layout="(16,16):(16,1)", dtype="f16", **keys):
    registers = {"layout": str(fragment), "shape": [16, 16], "dtype": dtype}
    spec = one_buffer(layout, dtype)
    spec["buffer"]["r"] = registers
    return results(spec | {"access": {"a": {"buffer": "t", "op": op, "fragment": "r", **keys}}})


@pytest.mark.slow
def test_delivers_agrees_with_a_model_of_ldmatrix():
    outcomes = set()
    for seed in range(40):
        rng = random.Random(seed)
        op = rng.choice(["ldmatrix.x2", "ldmatrix.x4"]) + rng.choice(["", ".trans"])
        rows = rng.choice(["lane % 16, lane // 16 * 8", "lane % 8 + lane // 16 * 8, lane & 8"])
        (high, low), turned = rng.sample([2, 4], 2), rng.random() < 0.5
        halves = [(2, high), (8, 4 @ ls.laneid)], [(2, low), (4, 1 @ ls.laneid), (2, 1)]
        sizes, strides = zip(*halves[turned], *halves[not turned], strict=True)
        fragment = ls.TileLayout(ls.S[sizes:strides])
        kept = {
            (dict(*points).get("laneid", 0), dict(*points).get("m", 0)): divmod(x, 16)
            for x, points in enumerate(locations(fragment))
        }
        holds = loaded(op, lambda lane, rows=rows: eval(rows)).items() <= kept.items()
        assert (load(op, fragment, at=rows)["delivers"].verdict == "proved") == holds
        outcomes.add(holds)
        derived = load(op, fragment)
        is_proved = all(derived[x].verdict == "proved" for x in derived if x != "conflict-free")
        assert is_proved == (turned == op.endswith("trans"))
    assert outcomes == {True, False}


A = Atom(False, 16, 8, 16, "a").tiled((16, 16), (1, 1), 16)


def test_a_column_major_operand_needs_trans():
    assert load("ldmatrix.x4.trans", A, "(16,16):(1,16)")["delivers"].verdict == "proved"
    dropped = load("ldmatrix.x4", A, "(16,16):(1,16)", at=["lane & 8", "lane % 8 + lane // 16 * 8"])
    assert dropped["contiguous"].verdict == "proved"
    assert dropped["delivers"].witness["at"] == (1, 0)


def test_registers_count_through_the_loops():
    at = ["lane // 4 + 8*i", "lane % 4 * 2 + 8*j"]
    assert (
        load("st", A, bytes=4, at=at, **{"for": {"j": 2, "i": 2}})["delivers"].verdict == "proved"
    )
    wrong = load("st", A, bytes=4, at=at, **{"for": {"i": 2, "j": 2}})["delivers"]
    assert (wrong.witness["for"], wrong.witness["register"]) == ({"i": 0, "j": 1}, 2)
    assert {x.verdict for x in load("st", A, "(16,16):(24,1)", bytes=4, covers=True).values()} == {
        "proved"
    }
    assert load("st", A, bytes=8)["delivers"].verdict == "refuted"


@pytest.mark.parametrize(
    ("op", "fragment", "keys", "message"),
    [
        ("ld", "S[16,16]", {}, "a buffer of registers"),
        ("ld", "S[(16,16):(1@bx,1)]", {}, "not on bx"),
        ("ld", "S[(16,16):(2@laneid,1)]", {}, "fill each register"),
        ("ld", A, {"for": {"i": 9}}, "more than the 8 elements"),
        ("ld", A, {"fragment": "nobody"}, "unknown buffer"),
        ("ld", A, {"fragment": "mma.m16n8k32.a"}, "no such instruction"),
        ("ld", A, {"fragment": "mma.m16n8k16.a(2, 1)"}, "does not divide"),
        ("ld", A, {"fragment": "wgmma.m64n8k16.b"}, "reads B from shared"),
        ("ldmatrix.x4", "S[(64,4):(1@tx,1)]", {}, "no multiple of the 8"),
        ("ldmatrix.x4.trans", A, {"dtype": "f32"}, "would split"),
    ],
)
def test_a_fragment_that_does_not_fit_is_refused(op, fragment, keys, message):
    with pytest.raises(ls.LayoutError, match=message):
        load(op, fragment, **keys)


@pytest.mark.parametrize(
    ("keys", "extent"),
    [
        ({}, "reaches every register of the fragment"),
        ({"for": {"i": 2}}, "only part of the fragment: register 4 of thread 0 is not"),
        ({"threads": 16}, "only part of the fragment: register 0 of thread 16 is not"),
        ({"when": "lane < 16"}, "may be only part of the fragment"),
    ],
)
def test_delivers_says_how_much_of_the_fragment_is_moved(keys, extent):
    result = load("ld", A, bytes=4, **keys)["delivers"]
    assert result.verdict == "proved"
    assert extent in result.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fragment", "dtype", "has_it", "lacks_it"),
    [
        ("wgmma.m64n16k16.d", "f32", "sm_90", "sm_80"),
        ("wgmma.m64n16k16.a", "f16", "sm_90", "sm_100"),
        ("mma.m16n8k16.a", "f16", "sm_80", "sm_75"),
        ("mma.m16n8k8.a", "f16", "sm_75", "sm_70"),
        ("mma.m16n8k8.a", "bf16", "sm_80", "sm_75"),
        ("mma.m16n8k8.c", "f32", "sm_75", "gfx942"),
    ],
)
def test_a_fragment_needs_an_architecture_with_its_instruction(fragment, dtype, has_it, lacks_it):
    access = {"access": {"a": {"buffer": "t", "op": "ld", "fragment": fragment}}}
    for spec in (one_buffer("(64,16):(16,1)", dtype) | access, one_buffer(fragment, dtype)):
        assert ls.verify(spec | {"arch": has_it}).results[0].verdict == "proved"
        with pytest.raises(ls.LayoutError, match=f"{lacks_it} has no"):
            ls.verify(spec | {"arch": lacks_it})


def test_the_inputs_of_f64_are_said_not_to_be_built_in():
    assert ls.verify(one_buffer("mma.m16n8k8.c", "f64")).ok
    with pytest.raises(ls.LayoutError, match="64-bit inputs are not built in"):
        ls.verify(one_buffer("mma.m16n8k8.a", "f64"))
