"""Runs many random specs and index maps through layoutsmt and through plain enumeration.

Run `python -m benchmarks.differential [SPECS] [--progress DIR]` in the checkout. Batches that are
already in DIR are not run again. The tests run the first few seeds.
"""

import argparse
import hashlib
import json
import sys
import tempfile
import time
import traceback
from collections import Counter
from functools import partial
from importlib.metadata import version
from itertools import count, islice
from pathlib import Path

from layoutsmt.files import write_whole
from layoutsmt.processes import cores, map_in_order
from layoutsmt.solver import decide
from layoutsmt.solver.model import Model
from layoutsmt.solver.z3_backend import Session
from tests.differential import compare, compare_map, compare_partition
from tests.random_specs import random_spec
from tests.random_specs.index_maps import random_map, random_pieces

BATCH_SPECS = 500
MAX_MAPS = 2000
MAX_PARTITIONS = 200


class RememberedSession:
    """Small specs ask many of the same questions, and z3's setup is most of their cost.

    A session has a context of its own, so the same text and calls always get the same answers.
    """

    answers = {}  # noqa: RUF012

    def __init__(self, script):
        self._script, self._session, self._calls = script, None, []
        self._key = hashlib.sha256(f"{script.logic} {script.text()}".encode())

    def check(self, steps, timeout_s, at_most=()):
        script = self._script
        self._key.update(str((steps, [script.at_most(*pair) for pair in at_most])).encode())
        self._calls.append((steps, timeout_s, at_most))
        if (key := self._key.digest()) not in self.answers:
            self._session = self._session or Session(script)
            answer = [self._session.check(*call) for call in self._calls][-1]
            self._calls.clear()
            is_model = isinstance(answer, Model)
            names = {name: answer(x) for x, name in script.names.items() if is_model and not x.args}
            self.answers[key] = names if is_model else answer
        if isinstance(answer := self.answers[key], str):
            return answer
        return Model({x: answer[name] for x, name in script.names.items() if name in answer})


def distinct(make, how_many):
    """The first seeds that make different things."""
    seen = set()

    def is_new(seed):
        digest = hashlib.sha256(str(make(seed)).encode()).digest()
        return digest not in seen and not seen.add(digest)

    return list(islice(filter(is_new, count()), how_many))


CHECKS = {
    "spec": (random_spec, compare),
    "map": (random_map, lambda case: compare_map(*case)),
    "partition": (random_pieces, lambda case: compare_partition(*case)),
}


def run_batch(folder, batch):
    kind, seeds = batch
    path = folder / f"{kind}-{seeds[0]:06}-{len(seeds)}.json"
    if not path.exists():
        decide.Session = RememberedSession
        (make, check), counts, faults, start = CHECKS[kind], Counter(), [], time.process_time()
        for seed in seeds:
            try:
                outcome = check(make(seed))
            except Exception:
                faults.append(f"{kind} {seed}: {traceback.format_exc()}")
            else:
                counts += outcome.counts
                faults += [f"{kind} {seed}: {fault}" for fault in outcome.faults]
        done = {"counts": list(counts.items()), "faults": faults}
        write_whole(path, json.dumps(done | {"cpu_s": time.process_time() - start}))
    return json.loads(path.read_text())


def main(specs, folder, jobs):
    sizes = {"spec": specs, "map": min(specs, MAX_MAPS), "partition": min(specs, MAX_PARTITIONS)}
    seeds = {kind: distinct(CHECKS[kind][0], size) for kind, size in sizes.items()}
    batches = [
        (kind, some[first : first + BATCH_SPECS])
        for kind, some in seeds.items()
        for first in range(0, len(some), BATCH_SPECS)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    results = map_in_order(partial(run_batch, folder), batches, jobs)
    sections = {}
    for (section, name), number in sorted(x for result in results for x in result["counts"]):
        sections.setdefault(section, Counter())[name] += number
    report = {
        "version": 2,
        "packages": {name: version(name) for name in ("z3-solver", "numpy")},
        "ran": {f"{kind}s": size for kind, size in sizes.items()},
        "cpu_s": round(sum(result["cpu_s"] for result in results)),
        "disagreements": [fault for result in results for fault in result["faults"]],
        **sections,
    }
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["disagreements"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", type=int, nargs="?", default=100_000)
    parser.add_argument("--progress", type=Path)
    parser.add_argument("-j", "--jobs", type=int, default=cores())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.specs, options.progress or Path(scratch), options.jobs)
