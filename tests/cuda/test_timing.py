"""Timing, on the stand-in's made-up clock."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.cuda.compile import compile_ptx
from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.timing import (
    FLUSH_SOURCE,
    FLUSH_THREADS,
    Timing,
    time_launches,
)
from layoutsmt.errors import LayoutError
from layoutsmt.sim import run_ptx
from tests.cuda import standin

TWO_WORKLOADS = """
import json
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.cuda.timing import time_launches
gpu = open_gpu()
from tests.cuda.standin_library import calls, device

log = []

def workload(name, times_us):
    times_us = iter(times_us)
    def enqueue():
        reads = device.flushed_bytes
        log.append([name, calls["cuMemsetD32Async"], len(reads), min(reads)])
        device.clock_us += next(times_us)
    return enqueue

uneven, steady = workload("uneven", [900, 10, 30, 20, 500, 40]), workload("steady", [7] * 6)
timings = time_launches(gpu, [uneven, steady], samples=5, warmup=1)
print(json.dumps([log, [[t.median_us, t.spread_us, t.samples] for t in timings]]))
"""


@pytest.mark.slow
def test_interleaved_and_cold():
    result = standin.run_python(TWO_WORKLOADS)
    assert (result.returncode, result.stderr) == (0, "")
    log, (uneven, steady) = json.loads(result.stdout)
    names, memsets, reads, flush_bytes = zip(*log, strict=True)
    assert names == ("uneven", "steady") * 6
    assert memsets == reads == tuple(range(1, 13))
    assert min(flush_bytes) >= 2 * standin.L2_BYTES
    # Neither the warm-up, the flush nor the outlier shows.
    assert uneven == pytest.approx([30, 20, 5])
    assert steady == pytest.approx([7, 0, 5])


def test_the_flush_reads_every_vector():
    """Each that is not zero is marked."""
    buffer = np.ones((3 * FLUSH_THREADS, 4), np.uint32)
    ptx = compile_ptx(FLUSH_SOURCE, "sm_80")
    assert not run_ptx(ptx, grid=3, block=FLUSH_THREADS, args=[buffer]).faults
    assert (buffer == [0, 1, 1, 1]).all()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 10**6), min_size=5, max_size=20), st.integers(1, 10**9))
def test_one_outlier_changes_nothing(times_us, delay_us):
    *rest, slowest = sorted(times_us)
    assert Timing.of([slowest + delay_us, *rest]) == Timing.of(times_us)


@pytest.mark.parametrize("options", [{"samples": 0}, {"warmup": -1}])
def test_bad_counts(options):
    with pytest.raises(LayoutError, match="samples >= 1 and warmup >= 0"):
        time_launches(Gpu("unopened", "sm_90", 1, 1, None), [], **options)
