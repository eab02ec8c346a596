import numpy as np
import pytest

from layoutsmt.gpu_checks.bank_patterns import published_rows
from layoutsmt.hardware.banks import bank_rule, count_wavefronts


@pytest.mark.parametrize("row", published_rows(), ids=lambda row: row["name"])
def test_model_reproduces_published_counts(row):
    active = np.array([[address is not None for address in row["addresses"]]])
    addresses = np.array([[address or 0 for address in row["addresses"]]])
    cost = count_wavefronts(bank_rule(row["op"], row["bytes"]), addresses, active)
    assert cost.wavefronts[0] == row["wavefronts"]
    if "conflicts" in row:
        assert cost.wavefronts[0] - cost.ideal[0] == row["conflicts"]
