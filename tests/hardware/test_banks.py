import json
from pathlib import Path

import numpy as np
import pytest

from layoutsmt.hardware.banks import bank_rule, count_wavefronts

DATA = Path(__file__).parents[1] / "data" / "wavefronts.jsonl"
ROWS = [json.loads(line) for line in DATA.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_model_reproduces_published_counts(row):
    active = np.array([[address is not None for address in row["addresses"]]])
    addresses = np.array([[address or 0 for address in row["addresses"]]])
    cost = count_wavefronts(bank_rule(row["op"], row["bytes"]), addresses, active)
    assert cost.wavefronts[0] == row["wavefronts"]
    if "conflicts" in row:
        assert cost.wavefronts[0] - cost.ideal[0] == row["conflicts"]
