"""Specs whose answers are known by enumeration or by construction."""

import json
from pathlib import Path

import pytest

import layoutsmt as ls
from layoutsmt.report.as_json import to_json

pytestmark = pytest.mark.slow

LINES = (Path(__file__).parents[1] / "data" / "specs.jsonl").read_text("utf-8").splitlines()
CASES = {case["id"]: case for case in map(json.loads, LINES)}


def includes(found, wanted):
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(includes(found.get(k), v) for k, v in wanted.items())
    return found == wanted


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_known_spec(case, tmp_path):
    path = tmp_path / "spec.toml"
    path.write_bytes(case["spec"].encode())
    if "error" in case:
        with pytest.raises(ls.LayoutError) as error:
            ls.verify(path)
        message = str(error.value).removeprefix(str(path)).lower()
        assert any(word in message for word in case["error"])
        assert len(message) < 400
        return
    results = json.loads(to_json(ls.verify(path)))["results"]
    by_claim = {f"{result['subject']} {result['claim']}": result for result in results}
    for claim, wanted in case["expect"].items():
        assert includes(by_claim.get(claim), wanted), by_claim.get(claim)
    assert all(result["witness"] for result in results if result["verdict"] == "refuted")
    assert not any(result["verdict"] == "unknown" for result in results)
