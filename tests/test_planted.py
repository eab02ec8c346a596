from pathlib import Path

import layoutsmt as ls
from tests.planted import FAULTS


def test_each_planted_fault_has_one_place_in_the_code():
    package = Path(ls.__file__).parent
    counts = {name: (package / x[0]).read_text().count(x[1]) for name, x in FAULTS.items()}
    assert counts == dict.fromkeys(FAULTS, 1)
