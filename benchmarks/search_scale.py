"""Times a search and its repeat, and the screening of more and more candidates. It needs no GPU."""

import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import chain, count, islice

from layoutsmt.autotune.candidates import ranked, screen
from layoutsmt.autotune.results import Funnel
from layoutsmt.families import FAMILIES
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.devices import device

REPEATS = 3
SEARCH = "search gemm --m 4096 --n 4096 --k 4096 --dtype bf16 --arch sm_90"


def search_twice_s() -> list[float]:
    """Times the whole command, Python's start included, on an empty store and then a full one."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "layoutsmt", *SEARCH.split(), "-o", folder],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                capture_output=True,
                check=True,
            )
            times.append(time.perf_counter() - start)
    return times


def screen_s(candidates: int) -> float:
    """Times making, screening and ranking so many candidates, from several problems' spaces."""
    start, model = time.perf_counter(), device("sm_90")
    problems = (Gemm.of(4096 + 8 * x, 4096, 4096, "bf16") for x in count())
    spaces = (FAMILIES["gemm"].candidates(problem, model) for problem in problems)
    kernels = list(islice(chain.from_iterable(spaces), candidates))
    assert ranked(screen(kernels, Funnel(len(kernels))), model)
    return time.perf_counter() - start


def main() -> None:
    runs = [search_twice_s() for _ in range(REPEATS)]
    first, repeat = map(statistics.median, zip(*runs, strict=True))
    screening = {n: statistics.median(screen_s(n) for _ in range(REPEATS)) for n in (10**4, 10**5)}
    report = {
        "version": 1,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        "search": SEARCH,
        "first_s": round(first, 2),
        "repeat_s": round(repeat, 2),
        "screen_s": {n: round(seconds, 3) for n, seconds in screening.items()},
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
