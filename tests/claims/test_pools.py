"""The shortcuts that spare a pool a query for each pair change no verdict."""

import random

import pytest

import layoutsmt as ls

# Each layout's offsets, for n from 1 to 3.
LAYOUTS = {
    "4:1": lambda n: range(4),
    "2:5": lambda n: [0, 5],
    "3:-1": lambda n: [0, -1, -2],
    "n:2": lambda n: range(0, 2 * n, 2),
    "Sw<1,0,1> o 3:1": lambda n: [0, 1, 3],
    "lambda i: (i ^ 5) - (i & 4)": lambda n: [(i ^ 5) - (i & 4) for i in range(6)],
}


def random_pool(rng):
    """Bases rise with n at one pace, or in a tenth of the buffers at another."""
    buffers, pace = {}, rng.choice([0, 4, 8])
    for k in range(6):
        layout, start = rng.choice(list(LAYOUTS)), 8 + k * rng.choice([2, 3, 3, 3])
        slope = k * pace if rng.random() < 0.9 else rng.randrange(40)
        keys = {"layout": layout, "dtype": "i8", "pool": "p", "base": f"{start} + {slope} * n"}
        keys |= {"shape": [6]} if "lambda" in layout else {}
        keys |= {"capacity": rng.randint(1, 9)} if rng.random() < 0.3 else {}
        keys |= {"aliases": [f"b{rng.randrange(k)}"]} if k and rng.random() < 0.3 else {}
        buffers[f"b{k}"] = keys
    return buffers


def taken(keys, n):
    base = eval(keys["base"], {"n": n})
    offsets = [*LAYOUTS[keys["layout"]](n), *range(keys.get("capacity", 0))]
    return set(range(base + min(offsets), base + max(offsets) + 1))


def meets(buffers, a, b):
    is_meant = a in buffers[b].get("aliases", []) or b in buffers[a].get("aliases", [])
    return not is_meant and any(taken(buffers[a], n) & taken(buffers[b], n) for n in (1, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_disjoint_agrees_with_enumeration(seed):
    buffers = random_pool(random.Random(seed))
    report = ls.verify({"buffer": buffers, "params": {"n": {"min": 1, "max": 3}}})
    found = {x.subject: x.verdict for x in report.results if x.claim == "disjoint"}
    clashes = {a: any(meets(buffers, a, b) for b in buffers if b != a) for a in buffers}
    assert found == {f"buffer.{a}": "refuted" if x else "proved" for a, x in clashes.items()}


def chain(layout, count, **first):
    keys = {"layout": layout, "dtype": "f32"}
    rest = {f"b{k + 1}": keys | {"after": f"b{k}"} for k in range(count - 1)}
    return {"buffer": {"b0": keys | first} | rest, "params": {"n": {"min": 1, "max": 8}}}


BYTES = "Sw<3,4,3> o smem_ptr[32b](unset) o "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "first"),
    [("(8,32):(33,1)", {}), ("(n,32):(33,1)", {}), (BYTES + "(8,32):(32,1)", {"align": 128})],
)
def test_a_pool_costs_a_few_queries_for_each_buffer(layout, first, queries):
    assert ls.verify(chain(layout, 24, **first)).ok
    assert queries.call_count < 10 * 24


@pytest.mark.parametrize("place", [{"base": 128}, {"align": 128}])
def test_after_does_not_guess_the_end_of_a_swizzle_of_bytes(place):
    spec = chain(BYTES + "20:1", 2, **place)
    with pytest.raises(ls.LayoutError, match="give b0 a capacity"):
        ls.verify(spec)
    assert ls.verify(chain(BYTES + "20:1", 2, capacity=32, **place)).ok
    assert ls.verify(chain(BYTES + "20:1", 2, align=1024)).ok
