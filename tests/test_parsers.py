"""A quick, seeded stand-in for `benchmarks/fuzz.py`."""

import random
import re

import pytest

import layoutsmt as ls
from tests.parsers import PARSERS, samples


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_text_is_read_or_refused(name):
    rng, texts, refusals = random.Random(0), samples(name), []
    for _ in range(12 if name in ("ttgir", "ptx") else 100):
        words = re.findall(r"\w+|\W", rng.choice(texts))
        words[rng.randrange(len(words))] = rng.choice([*words[:50], "", "0", "-1", "9" * 50, "\0"])
        try:
            PARSERS[name]("".join(words))
        except ls.LayoutError as error:
            refusals.append(str(error))
    assert refusals
    assert all(0 < len(message) < 600 for message in refusals)
