"""Looks for a wrong proof among mutants of proved PTX. `tests/proofs/mutation.py` has the method.

Run `python -m benchmarks.mutate_kernels 50 > reports/mutate_kernels.json`, for 50 mutants of each
kernel. A second number is the first seed. It needs the `cuda` extra.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from importlib.metadata import version
from multiprocessing import Pool
from pathlib import Path

from tests.proofs.corpus import TABLES
from tests.proofs.mutation import try_mutant


def mutants_of(name: str, seeds: range) -> tuple[Counter[str], list[str]]:
    counts, wrong, start = Counter[str](), [], time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            outcome, found = try_mutant(name, seed, Path(scratch))
            counts.update(outcome)
            wrong += found
    counts["cpu_s"] = round(time.process_time() - start)
    print(name, dict(counts), *wrong, sep="\n  ", file=sys.stderr, flush=True)
    return counts, wrong


def main(each: int, first: int = 0) -> None:
    with Pool() as pool:
        tasks = [(name, range(first, first + each)) for name in TABLES]
        outcomes = pool.starmap(mutants_of, tasks, chunksize=1)
    report = {
        "version": 1,
        "packages": {name: version(name) for name in ("z3-solver", "numpy")},
        "kernels": len(TABLES),
        "seeds": [first, first + each - 1],
        **dict(sorted(sum((counts for counts, _ in outcomes), Counter()).items())),
        "wrong_proofs": [x for _, wrong in outcomes for x in wrong],
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
