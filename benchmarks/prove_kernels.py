"""Times proofs from a kernel: each of the tests' kernels, correct and broken, and `kernels/`.

Run `python -m benchmarks.prove_kernels > reports/prove_kernels.json`, on an idle machine. It needs
the `cuda` extra.
"""

import json
import os
import platform
import statistics
import sys
import time
from collections import Counter
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

from layoutsmt.frontends.toml.read import read_toml
from layoutsmt.proofs.verdicts import prove
from tests.proofs.corpus import TABLES, table

COMMITTED = sorted((Path(__file__).parents[1] / "kernels").glob("*.toml"))


def timed(path: Path, is_broken: bool) -> tuple[float, int]:
    """Returns the seconds and the exit code, with the compile and every trace."""
    # This loads NVRTC and whatever is imported on first use.
    prove("warm-up", *table("bag" if path.stem == "saxpy_tail" else "saxpy_tail"))
    if path in COMMITTED:
        (spec,) = read_toml(path.read_text())
    else:
        spec, *_ = table(path.stem, broken=is_broken)
    start = time.perf_counter()
    codes = [prove(path.stem, spec, run, path.parent).exit_code for run in spec.kernels]
    return round(time.perf_counter() - start, 2), int(max(codes))


def measure(paths: list[Path], twins: tuple[bool, ...]) -> dict[str, object]:
    tasks = {x.stem + " (broken)" * twin: (x, twin) for x in paths for twin in twins}
    # Each gets a new process, so that none gains from another's interned terms.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        outcomes = dict(zip(tasks, pool.starmap(timed, tasks.values(), chunksize=1), strict=True))
    times_s = {name: seconds for name, (seconds, _) in outcomes.items()}
    print(times_s, file=sys.stderr)
    return {
        "exit_codes": dict(Counter(code for _, code in outcomes.values())),
        "median_s": round(statistics.median(times_s.values()), 2),
        "max_s": max(times_s.values()),
        "wall_s": times_s,
    }


def main() -> None:
    os.environ["LAYOUTSMT_CACHE"] = "off"
    report = {
        "version": 1,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "load_average": round(os.getloadavg()[0], 1),
        "packages": {name: version(name) for name in ("z3-solver", "numpy")},
        "python": platform.python_version(),
    }
    for group in ("standard", "further"):
        paths = [x for x in TABLES.values() if x.parent.name == group]
        report[group] = measure(paths, (False, True))
    report["committed"] = measure(COMMITTED, (False,))
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
