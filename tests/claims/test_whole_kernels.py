"""Pools, a kernel's own addresses, barriers and sectors, each against plain enumeration."""

import random
from itertools import product

import pytest

import layoutsmt as ls
from tests.specs import one_access, one_buffer, results, verdict

pytestmark = pytest.mark.slow


def failures(spec):
    return {f"{r.subject} {r.claim}" for r in ls.verify(spec).results if r.verdict != "proved"}


def pool(**buffers):
    return {
        "buffer": {n: {"layout": "(8,8):(9,1)", "dtype": "f16", **b} for n, b in buffers.items()}
    }


def test_disjoint_compares_bytes_from_first_to_last():
    outcomes = set()
    for seed in range(40):
        rng, buffers, spans = random.Random(seed), {}, []
        for name in "ab":
            bits, base, stride = rng.choice([4, 16, 32]), rng.randrange(40), rng.choice([-2, 1, 3])
            keys = {"layout": f"S[3:{stride}] + 4", "dtype": f"i{bits}", "base": base, "pool": "p"}
            offsets = [4, 4 + 2 * stride]
            if rng.random() < 0.3:
                keys["capacity"], offsets = 11, [0, 10]
            buffers[name] = keys
            last = base + (max(offsets) * bits + bits - 1) // 8
            spans.append(set(range(base + min(offsets) * bits // 8, last + 1)))
        both = {"buffer.a disjoint", "buffer.b disjoint"}
        assert failures({"buffer": buffers}) == (both if spans[0] & spans[1] else set())
        outcomes.add(bool(spans[0] & spans[1]))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("first", "second", "base"),
    [({}, {}, 144), ({}, {"align": 128}, 256), ({"capacity": 100, "base": 16}, {"align": 2}, 216)],
)
def test_after_rounds_the_end_up(first, second, base):
    spec = pool(b={"after": "a", **second}, a=first, there={"base": base})
    assert failures(spec | {"equal": {"e": {"a": "b", "b": "there"}}}) == set()
    assert results(spec)["disjoint"].verdict == "proved"


def test_a_pool_shares_its_unknown_base_and_its_room():
    tma = {"layout": "Sw<3,3,3> o (8,64):(64,1)", "tma": {"box": [8, 64], "swizzle": 128}}
    assert failures(pool(a={"align": 1024}, b={"after": "a", "align": 1024, **tma})) == set()
    assert failures(pool(a={"align": 1024}, b={"after": "a", "align": 128, **tma})) == {
        "buffer.b tma"
    }
    half = {"layout": "60000:1", "align": 16}
    assert failures(pool(a=half, b={"after": "a", **half})) == {"buffer.b well-formed"}


def test_a_pool_of_any_size():
    spec = pool(a={"layout": "(n,8):(8,1)", "pool": "p"}, b={"after": "a"}, c={"base": 4096})
    spec["buffer"]["c"]["pool"] = "p"
    assert failures(spec | {"params": {"n": {"min": 1, "max": 247}}}) == set()
    witness = results(spec | {"params": {"n": {"min": 1, "max": 300}}})["disjoint"].witness
    assert witness["other"] == "a"
    assert witness["params"] == {"n": 257}


def test_aliases_go_both_ways_and_make_a_permute_in_place():
    spec = pool(a={"pool": "p"}, b={"pool": "p", "aliases": ["a"], "layout": "(8,8):(1,9)"})
    assert failures(spec) == set()
    permute = {"src": "a", "dst": "b", "at": ["tid // 8", "tid % 8"], "threads": 64}
    assert verdict(spec | {"permute": {"p": permute | {"barrier": False}}}, "correct") == "refuted"
    spec["buffer"]["c"] = spec["buffer"]["b"]
    assert failures(spec) == {"buffer.b disjoint", "buffer.c disjoint"}


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"after": "b"}, {"after": "a"}, "after itself"),
        ({}, {"after": "c"}, "unknown buffer"),
        ({}, {"after": "a", "base": 0}, "takes the place of `base`"),
        ({"pool": "p"}, {"after": "a", "pool": "q"}, "not in the pool"),
        ({"align": 16}, {"after": "a", "align": 128}, "only known to be aligned to 16"),
        ({"pool": "p", "align": 16}, {"pool": "p", "base": 4096}, "relative to a"),
        ({"pool": "p"}, {"pool": "p", "scope": "global"}, "all shared or all global"),
        ({}, {"aliases": ["a"]}, "only in one `pool`"),
        ({}, {"aliases": [1]}, "list of names"),
    ],
)
def test_a_pool_that_makes_no_sense_is_refused(a, b, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.verify(pool(a=a, b=b))


def test_an_address_beside_at_must_be_the_layouts():
    def spec(address, **keys):
        tile = one_buffer("Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)", "f16", **keys)
        return one_access(tile, "ldmatrix.x1", ["lane", "8*j"], loops={"j": 8}, address=address)

    assert failures(spec("64*lane + 8*(j ^ lane)", align=1024)) == set()
    assert failures(spec("64*lane + 8*(j ^ lane)", align=128)) == {"access.a address"}
    assert results(spec("64*lane + 8*j"))["address"].witness["offsets"] == {
        "kernel": 64,
        "layout": 72,
    }


@pytest.mark.parametrize(
    ("address", "keys", "failed"),
    [
        ("2*lane + 64*i", {}, set()),
        ("2*lane + 64*i + 2", {}, {"in-bounds"}),
        ("2*lane + 64*i + 2", {"capacity": 130}, {"covers"}),
        ("2*lane + 64*i + 1", {"capacity": 130}, {"aligned", "covers"}),
        ("4*lane + 2*i", {}, {"conflict-free"}),
        ("2*lane + 2*i", {}, {"race-free", "covers"}),
    ],
)
def test_an_address_alone_is_checked_as_it_stands(address, keys, failed):
    access = {"buffer": "t", "op": "st", "bytes": 8, "address": address, "for": {"i": 2}}
    spec = one_buffer("(4,32):(1,4)", **keys) | {"access": {"a": access | {"covers": True}}}
    assert failures(spec) == {f"access.a {claim}" for claim in failed}


@pytest.mark.parametrize(
    ("at", "sync", "expected"),
    [
        ("lane + i", ["i"], "proved"),
        ("lane + j", ["i"], "refuted"),
        ("lane + i + j", ["j", "i"], "proved"),
        ("lane // 2", ["i", "j"], "refuted"),
        ("lane + i", [], "refuted"),
    ],
)
def test_a_barrier_separates_the_steps_of_its_loops(at, sync, expected):
    spec = one_access(one_buffer("64:1"), "st", [at], loops={"i": 2, "j": 2}, sync=sync)
    assert verdict(spec, "race-free") == expected


def test_sync_names_the_outermost_loops():
    with pytest.raises(ls.LayoutError, match="outermost"):
        ls.verify(one_access(one_buffer("64:1"), "st", ["lane"], loops={"i": 2, "j": 2}, sync="j"))


@pytest.mark.parametrize("seed", range(20))
def test_coalesced_agrees_with_counting(seed):
    rng = random.Random(seed)
    width, (arch, lanes) = rng.choice([4, 8, 16]), rng.choice([("sm_90", 32), ("gfx942", 64)])
    at = rng.choice(["lane", "lane % 4 * 16", "lane // 8 * 40 + lane % 8", "(lane ^ 5) * 2"])
    at, when = f"({at}) * {width // 4} + i * {rng.choice([1, 4, 8])}", rng.choice(["1", "lane % 3"])
    counts = []
    for i in range(3):
        starts = [
            4 * eval(at, {"lane": x, "i": i}) for x in range(lanes) if eval(when, {"lane": x})
        ]
        counts.append(len({(start + byte) // 32 for start, byte in product(starts, range(width))}))
    keys = {"bytes": width, "loops": {"i": 3}, "when": when}
    for limit, expected in ((max(counts), "proved"), (max(counts) - 1, "refuted")):
        spec = one_access(
            one_buffer("4096:1", scope="global"), "ld", [at], max_sectors=limit, **keys
        )
        assert verdict(spec | {"arch": arch}, "coalesced") == expected


def test_rows_are_coalesced_for_every_aligned_pitch():
    def rows(assumption):
        matrix = one_buffer("(M,64):(ld,1)", "f16", scope="global")
        keys = {"bytes": 16, "loops": {"i": "M // 4"}, "max_sectors": 16}
        spec = one_access(matrix, "ld", ["4*i + lane // 8", "lane % 8 * 8"], **keys)
        params = {"M": {"min": 4}, "ld": {"min": 64}}
        return results(spec | {"params": params, "assume": [assumption]})["coalesced"]

    assert rows("ld % 16 == 0").verdict == "proved"
    assert rows("ld % 8 == 0").witness["params"] == {"M": 4, "ld": 72}


def test_a_pool_named_after_a_buffer_has_that_buffer():
    assert failures(pool(a={}, b={"pool": "a"})) == {"buffer.a disjoint", "buffer.b disjoint"}
    assert verdict(pool(a={}, b={"pool": "a", "base": 144}), "disjoint") == "proved"
    with pytest.raises(ls.LayoutError, match="a is in the pool 'p'"):
        ls.verify(pool(a={"pool": "p"}, b={"pool": "a"}))


def test_a_pool_of_one_has_nothing_to_be_disjoint_from():
    found = results(pool(a={"pool": "smem"}, b={"pool": "smen"}))
    assert list(found) == ["well-formed"]
    assert "alone in the pool smen" in found["well-formed"].assumptions


def offset_verdict(spec, buffer, address):
    access = {"buffer": buffer, "op": "ld", "address": address, "threads": 1}
    return verdict(spec | {"access": {"a": access}}, "in-bounds")


@pytest.mark.parametrize(
    ("layout", "keys", "view", "first", "last"),
    [
        ("64:1", {"elem_offset": 32}, None, 32, 95),
        ("S[64:1] + 16", {}, None, 16, 79),
        ("S[64:-1] + 70", {}, None, 7, 70),
        ("lambda i: 100 - 3*i", {"shape": [8]}, None, 79, 100),
        ("Sw<3,0,3> o 10 o 2:1", {}, None, 10, 11),
        ("Sw<3,0,3> o 24 o 2:1", {}, None, 26, 27),
        ("64:1", {"elem_offset": 32, "capacity": 128}, None, 0, 127),
        ("(4,32):(32,1)", {}, "t[1:3]", 32, 95),
        ("(4,32):(32,1)", {"capacity": 256}, "t[1:3]", 32, 95),
        ("Sw<3,2,3> o (8,32):(32,1)", {"capacity": 256}, "t[3:5, 0:8]", 104, 151),
        ("smem_ptr[32b](0x9900) o _8:-1", {}, None, -7, 0),
    ],
)
def test_an_address_alone_stays_between_the_buffers_ends(layout, keys, view, first, last):
    spec = one_buffer(layout, **keys)
    spec["buffer"]["v"] = {"view": view or "t.flip()"}
    edges = {first - 1: "refuted", first: "proved", last: "proved", last + 1: "refuted"}
    assert {x: offset_verdict(spec, "v" if view else "t", str(x)) for x in edges} == edges


def test_an_address_alone_stays_inside_any_stage():
    spec = one_buffer("Sw<3,2,3> o (4,8,32):(256,32,1)", capacity=1024)
    spec["buffer"]["v"] = {"view": "t[s]"}
    spec["params"] = {"s": {"min": 1, "max": 3}}
    edges = {-1: "refuted", 0: "proved", 255: "proved", 256: "refuted"}
    assert {x: offset_verdict(spec, "v", f"256*s + {x}") for x in edges} == edges


@pytest.mark.parametrize("seed", range(12))
def test_the_ends_of_a_swizzled_view_agree_with_enumeration(seed):
    rng = random.Random(seed)
    base, (top, bottom), (left, right) = (
        128 * rng.randrange(8),
        sorted(rng.sample(range(9), 2)),
        sorted(rng.sample(range(0, 65, 4), 2)),
    )
    spec = one_buffer("Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)", "f16", base=base)
    spec["buffer"]["v"] = {"view": f"t[{top}:{bottom}, {left}:{right}]"}
    plain = [base + 128 * r + 2 * c for r in range(top, bottom) for c in range(left, right)]
    offsets = [((x ^ x >> 3 & 0x70) - base) // 2 for x in plain]
    first, last = min(offsets), max(offsets)
    edges = {first - 1: "refuted", first: "proved", last: "proved", last + 1: "refuted"}
    assert {x: offset_verdict(spec, "v", str(x)) for x in edges} == edges


@pytest.mark.parametrize("keys", [{"align": 1024}, {"align": 128}, {"base": 0}])
@pytest.mark.parametrize("rows", [256, "n"])
def test_an_address_alone_may_reach_all_of_a_standard_tile(keys, rows):
    layout = f"Sw<3,4,3> o smem_ptr[16b](unset) o ({rows},64):(64,1)"
    spec = one_buffer(layout, "f16", **keys) | {"params": {"n": {"min": 1, "max": 256}}}
    for shift, expected in ((0, "proved"), (1, "refuted"), (-1, "refuted")):
        access = {"buffer": "t", "op": "ld", "bytes": 4, "for": {"r": rows}}
        access["address"] = f"64*r + 2*lane + {shift}"
        assert verdict(spec | {"access": {"a": access}}, "in-bounds") == expected
