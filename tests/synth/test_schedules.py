import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.claims.prover import Prover
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.ir.permute_schedule import IDLE
from layoutsmt.solver.decide import Deadline, UndecidedError
from layoutsmt.synth.permute import with_schedules
from layoutsmt.synth.permute_schedule import PermuteSide, edge_colours, find_schedule
from tests.specs import results
from tests.synth.permutes import BITS, checked, permute_spec, sweep


def found(src, dst, dtype, **keys):
    claims = results(permute_spec(src, dst, dtype, **keys))
    schedule, banks = claims["correct"].schedule, claims["conflict-free"]
    wavefronts, ways = checked(schedule, src, dst, dtype)
    assert (banks.ways, f" {wavefronts} wavefronts in all" in banks.message) == (ways, True)
    return schedule, banks


@pytest.mark.slow
@pytest.mark.parametrize(("src", "dst", "dtype"), list(sweep()))
def test_the_sweep_is_conflict_free_in_few_instructions(src, dst, dtype):
    schedule, banks = found(src, dst, dtype, in_place=True)
    assert banks.verdict == "proved"
    assert max(len(schedule[key][0]) for key in ("loads", "stores")) <= ls.parse(src).size() // 32


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_padded_swizzled_and_ragged_layouts(seed):
    rng = random.Random(seed)
    shape = [rng.choice([2, 3, 5, 8, 12, 16]) for _ in range(rng.choice([2, 3]))]

    def layout():
        strides, room = [0] * len(shape), 1
        for dim in rng.sample(range(len(shape)), len(shape)):
            strides[dim], room = room, room * shape[dim] + rng.choice([0, 0, 1, 8])
        tile = f"S[{tuple(shape)}:{tuple(strides)}] + {rng.choice([0, 0, 3])}"
        return rng.choice([tile, tile, f"ComposeLayout({rng.randrange(4)}, 2, 3, {tile})"])

    threads, dtype = rng.choice([32, 32, 20, 96]), rng.choice(list(BITS)[1:])
    schedule, banks = found(layout(), layout(), dtype, threads=threads)
    assert (banks.verdict, len(schedule["loads"])) == ("proved", threads)


def test_wide_accesses_and_the_lower_bound():
    schedule, banks = found("S[32,32]", "S[(32,32):(1,32)]", "f32")
    assert (schedule["load_bytes"], schedule["store_bytes"]) == (16, 16)
    assert "64 wavefronts in all, which is the least possible" in banks.message
    schedule, banks = found("S[32,32]", "S[(32,32):(1,32)]", "i8", load_bytes=1, store_bytes=1)
    assert "64 wavefronts in all, and no schedule takes under 16" in banks.message


@pytest.mark.parametrize(("multiple", "load_bytes"), [(1, 4), (2, 8), (4, 16)])
def test_vectors_are_whole_at_every_value_of_a_symbol(multiple, load_bytes):
    spec = permute_spec("S[(32,32):(p,1)]", "S[32,32]", "f32")
    spec |= {"params": {"p": {"min": 32, "max": 40}}, "assume": [f"p % {multiple} == 0"]}
    correct = results(spec)["correct"]
    assert (correct.verdict, correct.schedule["load_bytes"]) == ("proved", load_bytes)


def test_every_replica_is_stored():
    schedule, _ = found("S[8,8]", "S[(8,8):(1,8)] + R[3:64]", "f32")
    assert set(schedule["store_copies"]) == {0, 1, 2}


def test_a_schedule_holds_at_every_base():
    spec = permute_spec("S[32,32]", "S[(32,32):(1,32)]", "f32")
    spec["buffer"]["b"]["align"] = 8
    claims = results(spec)
    assert (claims["correct"].schedule["store_bytes"], claims["conflict-free"].verdict) == (
        8,
        "proved",
    )


def test_a_destination_that_overlaps_is_refuted():
    assert results(permute_spec("S[8,8]", "S[(8,8):(1,7)]", "f32"))["correct"].verdict == "refuted"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            lambda schedule, table: {"blocks": np.where(table == table.max(), IDLE, table)},
            "never stored",
        ),
        (lambda schedule, table: {"blocks": table + 1}, "leaves the shape"),
        (lambda schedule, table: {"loads": schedule.loads[1:]}, "has not loaded"),
        (
            lambda schedule, table: {"stores": tuple(x[::-1] for x in schedule.stores)},
            "broken vector",
        ),
    ],
)
def test_the_prover_does_not_trust_the_schedule(fault, message):
    (spec,) = map(with_schedules, read_specs(permute_spec("S[32,32]", "S[(32,32):(1,32)]", "f32")))
    permute = spec.subjects[-1]
    schedule = replace(permute.schedule, **fault(permute.schedule, permute.schedule.firsts()))
    (correct,) = Prover(spec.setting).findings(replace(permute, schedule=schedule))
    assert (correct.verdict, message in correct.message) == ("refuted", True)


@pytest.mark.parametrize(
    ("src", "keys", "message"),
    [
        ("S[8,8]", {"when": "lane < 8"}, "part of a schedule"),
        ("S[8,8]", {"in_place": True, "barrier": False}, "only with a barrier"),
        ("S[(8,8):(9,1)]", {"load_bytes": 16}, "whole, aligned vectors"),
        ("S[1024,1024]", {}, "at most 262144"),
    ],
)
def test_what_cannot_be_planned_is_refused(src, keys, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.verify(permute_spec(src, src, "f32", **keys))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=60))
def test_a_colouring_is_proper_and_least(edges):
    colours = edge_colours(edges)
    for side in (0, 1):
        assert len({(edge[side], x) for edge, x in zip(edges, colours, strict=True)}) == len(edges)
    assert max(colours) + 1 == max(Counter(x for edge in edges for x in enumerate(edge)).values())


def test_the_search_stops_at_its_deadline():
    side = PermuteSide(32 * np.arange(64)[None, :], {4: None})
    assert find_schedule(side, side, 32, 32, 32, Deadline.after(None))
    with pytest.raises(UndecidedError):
        find_schedule(side, side, 32, 32, 32, Deadline.after(1e-9))
