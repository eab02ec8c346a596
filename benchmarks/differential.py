"""Runs many random specs through the prover and through plain enumeration.

Run `python -m benchmarks.differential [SPECS]` in the checkout. The tests run the first few seeds.
"""

import json
import sys
from collections import Counter
from importlib.metadata import version

from layoutsmt.processes import cores, map_in_order
from tests.random_specs import access_case, disagreement, permute_case


def compare(number: int) -> tuple[list[str], str | None]:
    """Two accesses for each permute. Gives the oracle's verdicts, and any disagreement."""
    seed, kind = divmod(number, 3)
    case = access_case(2 * seed + kind) if kind < 2 else permute_case(seed)
    verdicts = [
        f"{claim} {'proved' if holds else 'refuted'}"
        for claims in case[1].values()
        for claim, holds in claims.items()
    ]
    return verdicts, disagreement(*case)


def main(specs: int = 20_000) -> None:
    outcomes = map_in_order(compare, range(specs), cores())
    verdicts = Counter(verdict for some, _ in outcomes for verdict in some)
    report = {
        "version": 1,
        "packages": {name: version(name) for name in ("z3-solver", "numpy")},
        "specs": specs,
        "claims": verdicts.total(),
        "verdicts": dict(sorted(verdicts.items())),
        "disagreements": [fault for _, fault in outcomes if fault],
    }
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["disagreements"]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
