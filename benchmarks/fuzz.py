"""Fuzzes one parser with atheris. The only exception that may escape it is `LayoutError`.

Run `pip install atheris`, and then, in the checkout:

    python -m benchmarks.fuzz layout|expression|spec|ttgir|ptx [-max_total_time=SECONDS]

A finding is written to `crash-*` or `timeout-*`. Keep each one as a test.
"""

import random
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["layoutsmt"]):
    import layoutsmt.notation.cute  # noqa: F401  (Imported late, it would go unwatched.)
    from layoutsmt import LayoutError
    from tests.parsers import PARSERS, samples

EDGES = ("0", "-1", "1", "3", "33", str(2**31), str(2**64), "9" * 50, "()", "[]", "{}", '""', "?")


def main(name: str, *options: str) -> None:
    texts = samples(name)
    words = sorted({*EDGES, *(word for text in texts for word in re.findall(r"\w+|\S", text))})

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        """Mostly by whole words, since few changes of a byte get past the first check."""
        rng = random.Random(seed)
        parts = re.findall(r"\w+|\W", data.decode(errors="replace"))
        if not parts or rng.random() < 0.2:
            return atheris.Mutate(data, most)
        at = rng.randrange(len(parts))
        other = rng.randrange(len(parts))
        new = rng.choice([[], [rng.choice(EDGES)], [rng.choice(words)], parts[other : other + 6]])
        parts[at : at + rng.choice([0, 1, 1, 1, 4])] = new
        return "".join(parts).encode()[:most]

    def read(data: bytes) -> None:
        with suppress(LayoutError):
            PARSERS[name](data.decode(errors="replace"))

    with tempfile.TemporaryDirectory() as corpus:
        for number, text in enumerate(texts):
            Path(corpus, str(number)).write_text(text, "utf-8")
        atheris.Setup([name, corpus, "-timeout=60", *options], read, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
