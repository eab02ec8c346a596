"""Pools, a kernel's own addresses, barriers and sectors, each against plain enumeration."""

import random
from itertools import product

import pytest

import layoutsmt as ls
from tests.specs import one_access, one_buffer, results, verdict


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
