"""Times `layoutsmt.fix` beside trying swizzles in turn with tensor-layouts' bank check.

Run `pip install tensor-layouts`, and then `python benchmarks/fix_swizzle.py`.
"""

import json
import os
import platform
import statistics
import time
from importlib.metadata import version
from itertools import product

from tensor_layouts import Layout, Swizzle, compose
from tensor_layouts.analysis import per_group_bank_conflicts

import layoutsmt as ls

REPEATS = 9

SPEC = {
    "buffer": {"a": {"layout": "(64,64):(64,1)", "dtype": "f16"}},
    "access": {
        "fill": {
            "buffer": "a",
            "op": "cp.async",
            "bytes": 16,
            "at": ["4*i + lane // 8", "lane % 8 * 8"],
            "for": {"i": 16},
        },
        "load": {
            "buffer": "a",
            "op": "ldmatrix.x4",
            "at": ["16*m + lane % 16", "16*k + lane // 16 * 8"],
            "for": {"m": 4, "k": 4},
        },
    },
}
# The same two accesses, as (the lanes of all instructions, one vector) -> offset.
ACCESSES = (
    Layout(((8, 4, 16), 8), ((8, 64, 256), 1)),
    Layout(((16, 2, 4, 4), 8), ((64, 8, 16, 1024), 1)),
)


def ours() -> str:
    fix = ls.fix(SPEC)
    assert fix.ok
    return fix.buffers["a"].layout


def theirs() -> str:
    for b, m, s in product(range(4), range(5), range(6)):
        checks = (
            per_group_bank_conflicts(compose(Swizzle(b, m, s), x), element_bytes=2, group_size=8)
            for x in ACCESSES
        )
        if s >= b and all(check["worst_max_ways"] == 1 for check in checks):
            return f"Swizzle<{b},{m},{s}>"
    raise AssertionError("no swizzle works")


def main() -> None:
    runs = {"layoutsmt": ours, "tensor-layouts": theirs}
    answers = {name: run() for name, run in runs.items()}
    times_ms: dict[str, list[float]] = {name: [] for name in runs}
    for _, (name, run) in product(range(REPEATS), runs.items()):
        start = time.perf_counter()
        run()
        times_ms[name].append(1000 * (time.perf_counter() - start))
    medians = {name: statistics.median(times) for name, times in times_ms.items()}
    report = {
        "version": 1,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "packages": {name: version(name) for name in ("tensor-layouts", "z3-solver", "numpy")},
        "python": platform.python_version(),
        "answers": answers,
        "median_ms": {name: round(ms, 1) for name, ms in medians.items()},
        "speedup": round(medians["tensor-layouts"] / medians["layoutsmt"], 1),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
