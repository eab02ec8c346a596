"""What a search shows: its progress on standard error, and its summary on standard output."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.timing import Timing
from layoutsmt.runtime.stored import RESULT_FILE
from layoutsmt.search.results import Finalist, FunnelRow, Result

_T = TypeVar("_T")


def progress(items: Iterable[_T], doing: str, total: int) -> Iterator[_T]:
    """A bar that vanishes when it is done. A log file gets one line instead."""
    if not sys.stderr.isatty():
        print(f"{doing} {total} candidate{'s' * (total != 1)}", file=sys.stderr, flush=True)
        yield from items
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        yield from bar.track(items, total=total, description=doing)


def summary(result: Result, folder: Path, gpu: Gpu | None) -> str:
    """`gpu` is the one that is present, whether or not it was used."""
    arch = result.model.arch
    lines = [f"{result.problem} for {arch}: {result.funnel[0].entered} candidates", ""]
    lines += [f"  {'step':<8}  {'fell':>5}  {'left':>5}  why"]
    lines += [line for row in result.funnel for line in _funnel_lines(row)]
    lines += ["", *(_winner_line(place, x) for place, x in enumerate(result.winners, 1)), ""]
    if result.is_timed:
        lines += [f"Checked and timed on {result.gpu}, with a cold L2. {_comparison(result)}"]
    else:
        why = f"the GPU here is {gpu.arch}, not {arch}" if gpu else "no GPU was found"
        lines += [
            f"Nothing was timed: {why}. The order comes from an estimate for the "
            f"{result.model.name}.",
            "Each winner was proved, and checked on the CPU on a reduced shape.",
        ]
    return "\n".join([*lines, f"Wrote {folder / RESULT_FILE}"])


def measured(timing: Timing) -> str:
    return f"{timing.median_us:.1f} us (spread {timing.spread_us:.1f})"


def _funnel_lines(row: FunnelRow) -> Iterator[str]:
    counts = f"  {row.step:<8}  {row.entered - row.left:>5}  {row.left:>5}"
    if not row.dropped:
        yield counts
    for reason, count in row.dropped.items():
        yield f"{counts}  {reason}" + (f" ({count})" if len(row.dropped) > 1 else "")
        counts = " " * len(counts)


def _winner_line(place: int, winner: Finalist) -> str:
    kernel = winner.kernel
    return (
        f"  {place}. {kernel.name}.cu\n     {_time(winner)}; {winner.claims} claims proved, "
        f"{winner.build.registers} registers, {kernel.shared_bytes} bytes of shared memory"
    )


def _time(winner: Finalist) -> str:
    return measured(winner.timing) if winner.timing else f"estimate {winner.estimate_us:.1f} us"


def _comparison(result: Result) -> str:
    baseline, best = result.baseline, result.winners[0].timing
    if not (baseline and best):
        return "There is no baseline: that needs a torch which can run the problem on this GPU."
    ratio = baseline.timing.median_us / best.median_us
    return f"{baseline.name} takes {measured(baseline.timing)}, {ratio:.2f} times as long."
