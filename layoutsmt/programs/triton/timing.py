"""Stands in for Triton's timers, its autotuner's trials and its benchmarks. Nothing is timed."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from time import thread_time
from typing import Any, Self

import triton
import triton.testing

# Whether a launch is only to be timed, so that nobody reads its results.
is_trial = ContextVar("is_trial", default=False)
_is_sweeping = ContextVar("is_sweeping", default=False)
_TIMERS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")


class Untimed(float):
    """The time of anything on a GPU that is not there: NaN, but better than a failure's infinity.

    So a tuner picks its first configuration that ran.
    """

    def __new__(cls, value: object = None) -> Self:
        return super().__new__(cls, math.nan)

    def __lt__(self, other: float) -> bool:
        return other == math.inf


def run_untimed(fn: Callable[[], object], *args: Any, **kwargs: Any) -> object:
    """Stands in for `do_bench`. One call is enough to check what would be timed."""
    names = ("warmup", "rep", "grad_to_none", "quantiles", "return_mode")
    options = dict(zip(names, args, strict=False)) | kwargs
    for tensor in options.get("grad_to_none") or ():
        tensor.grad = None
    # Outside a `perf_report`, a script may go on to check what the timed call computed.
    (_setting(is_trial, fn) if _is_sweeping.get() else fn)()
    if (count := len(options.get("quantiles") or ())) > 1:
        return [Untimed()] * count
    return [Untimed()] if not count and options.get("return_mode") == "all" else Untimed()


def redirect_timers(sweep_s: float, leave_out: Callable[[str], None]) -> None:
    """A `perf_report` starts no more sizes after `sweep_s`, and tells `leave_out` of the rest."""
    tuner, mark = triton.runtime.Autotuner, triton.testing.Mark
    vars(triton.testing).update(dict.fromkeys(_TIMERS, run_untimed))
    # Reading the cache would skip configs, and writing it would mislead a run on a real GPU.
    tuner.check_disk_cache = lambda self, key, configs, tune: tune()
    tuner._bench = _setting(is_trial, tuner._bench)
    mark.run = _cut_short(_setting(_is_sweeping, mark.run), sweep_s, leave_out)


def _setting(flag: ContextVar[bool], function: Callable[..., object]) -> Callable[..., object]:
    def call(*args: Any, **kwargs: Any) -> object:
        token = flag.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            flag.reset(token)

    return call


def _cut_short(
    run: Callable[..., object], sweep_s: float, leave_out: Callable[[str], None]
) -> Callable[..., object]:
    """A sweep is sized for a GPU, and would take all of the budget to fill a table with NaN."""

    def run_some(mark: Any, *args: Any, **kwargs: Any) -> object:
        end_s, started = thread_time() + sweep_s, 0

        def in_time(sizes: Sequence[object]) -> Iterator[object]:
            nonlocal started
            for size in sizes:
                if started and thread_time() > end_s:
                    return
                started += 1
                yield size

        is_single = isinstance(mark.benchmarks, triton.testing.Benchmark)
        benchmarks = list(map(copy.copy, [mark.benchmarks] if is_single else mark.benchmarks))
        total = 0
        for benchmark in benchmarks:
            sizes = list(benchmark.x_vals)
            total, benchmark.x_vals = total + len(sizes), in_time(sizes)
        shortened = type(mark)(mark.fn, benchmarks[0] if is_single else benchmarks)
        result = run(shortened, *args, **kwargs)
        if started < total:
            name = getattr(mark.fn, "__name__", "a function")
            leave_out(f"the perf_report of {name} ran {started} of its {total} sizes")
        return result

    return run_some
