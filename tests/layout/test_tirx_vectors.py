"""Answers of apache-tvm 0.27.0.post1, each confirmed, or shown to be wrong, by enumeration."""

import json
from pathlib import Path

import pytest

import layoutsmt as ls
from tests.maps import by_thread, is_injective, locations

DATA = Path(__file__).parents[1] / "data"
LIMITS = {"laneid": 32, "tid_in_wg": 128, "wid_in_wg": 4, "tx": 1024, "TLane": 128, "TCol": 512}


def rows(name):
    lines = (DATA / f"{name}.jsonl").read_text().splitlines()
    return [
        pytest.param(row, id=f"{n}-{row['op']}") for n, row in enumerate(map(json.loads, lines))
    ]


def nonzero(point):
    return {axis: x for axis, x in point.items() if x}


def answer(row):
    try:
        return attempt(row)
    except ls.LayoutError:
        return "error"


def attempt(row):
    if row["op"] == "swizzle":
        keys = "per_element", "swizzle_len", "atom_len", "swizzle_inner"
        return [ls.SwizzleLayout(*map(row.get, keys)).apply(x)["m"] for x in row["inputs"]]
    layout = ls.parse(row["layout"])
    if "coords" in row:
        return [nonzero(layout.apply(*at, shape=row.get("shape"))) for at in row["coords"]]
    args = [ls.parse(arg) if isinstance(arg, str) else arg for arg in row.get("args", [])]
    keywords = {key: row[key] for key in ("axis", "shape", "target") if key in row}
    return getattr(layout, row["op"])(*args, **keywords)


def meaning(value):
    if isinstance(value, ls.TileLayout | ls.ComposeLayout):
        return locations(value)
    if isinstance(value, str) and "Layout" in value:
        return locations(ls.parse(value))
    if isinstance(value, dict):
        return meaning((value["layout"], value["seps"])) if "seps" in value else nonzero(value)
    return list(map(meaning, value)) if isinstance(value, list | tuple) else value


def is_in_range(layout):
    points = set().union(*locations(layout))
    return all(0 <= x < LIMITS.get(axis, x + 1) for point in points for axis, x in point)


@pytest.mark.slow
@pytest.mark.parametrize("row", rows("tirx-vectors"))
def test_agrees_with_tvm(row):
    found, expected = answer(row), row.get("witness") or row["expect"]
    layout = ls.parse(row.get("layout", "S[1]"))
    if row["op"] == "verify_well_formed" and expected is True:
        assert row["injective"] == is_injective(layout)
        assert found == (row["injective"] and is_in_range(layout))
    elif row["op"] == "group" and expected == "error" != found:
        assert locations(found[0]) == locations(layout)
    elif row["op"] == "pack" and expected == "error" != found:
        assert locations(found.unpack(*row["args"])) == locations(layout)
    else:
        assert meaning(found) == meaning(expected)


@pytest.mark.parametrize("row", rows("tirx-vectors-suspect"))
def test_does_not_repeat_a_defect(row):
    found = answer(row)
    assert meaning(found) != meaning(row["tvm"])
    if row.get("witness"):
        assert meaning(found) == meaning(row["witness"])
    if row["op"] == "canonicalize":
        assert by_thread(found) == by_thread(ls.parse(row["layout"]))
