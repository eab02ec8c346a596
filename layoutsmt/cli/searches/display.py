"""What a search shows: its progress on standard error, and its summary on standard output."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import counted
from layoutsmt.runtime.stored import RESULT_FILE
from layoutsmt.search.bench import GpuModel
from layoutsmt.search.page import PAGE_FILE
from layoutsmt.search.results import Finalist, FunnelRow, Result

_T = TypeVar("_T")


def progress(items: Iterable[_T], doing: str, total: int) -> Iterator[_T]:
    """A bar that vanishes when it is done. A log file gets one line instead."""
    if not sys.stderr.isatty():
        print(f"{doing} {counted(total, 'candidate')}", file=sys.stderr, flush=True)
        yield from items
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        yield from bar.track(items, total=total, description=doing)


def summary(result: Result, folder: Path, unused: Sequence[GpuModel]) -> str:
    arch = result.model.arch
    lines = [f"{result.problem} for {arch}: {result.funnel[0].entered} candidates", ""]
    lines += [f"  {'step':<8}  {'fell':>5}  {'left':>5}  why"]
    lines += [line for row in result.funnel for line in _funnel_lines(row)]
    lines += [
        "",
        *(_winner_line(result, place, x) for place, x in enumerate(result.winners, 1)),
        "",
    ]
    if result.is_timed:
        lines += [f"Checked and timed on {result.gpu}, with a cold L2. {_comparison(result)}"]
        if unused:
            names = ", ".join(x.name for x in unused)
            lines += [f"Times of different models are never compared, so these were idle: {names}."]
    else:
        why = f"the GPU here is {unused[0].arch}, not {arch}" if unused else "no GPU was found"
        lines += [
            f"Nothing was timed: {why}. The order comes from an estimate for the "
            f"{result.model.name}.",
            "Each winner was proved, and checked on the CPU on a reduced shape.",
        ]
    return "\n".join([*lines, f"Wrote {folder / RESULT_FILE} and {PAGE_FILE}"])


def measured(timing: Timing) -> str:
    return f"{timing.median_us:.1f} us (spread {timing.spread_us:.1f})"


def _funnel_lines(row: FunnelRow) -> Iterator[str]:
    counts = f"  {row.step:<8}  {row.entered - row.left:>5}  {row.left:>5}"
    if not row.dropped:
        yield counts
    for reason, count in row.dropped.items():
        yield f"{counts}  {reason}" + (f" ({count})" if len(row.dropped) > 1 else "")
        counts = " " * len(counts)


def _winner_line(result: Result, place: int, winner: Finalist) -> str:
    tie = ", a tie with 1" * result.ties_with_best(winner)
    return (
        f"  {place}. {winner.kernel.name}.cu\n     {_time(winner)}{tie}; {len(winner.proofs)} "
        f"claims proved, {winner.registers} registers, {winner.plan.calls[0].shared_bytes} "
        "bytes of shared memory"
    )


def _time(winner: Finalist) -> str:
    return measured(winner.timing) if winner.timing else f"estimate {winner.estimate_us:.1f} us"


def _comparison(result: Result) -> str:
    baseline, best = result.baseline, result.winners[0].timing
    if not (baseline and best):
        return "There is no baseline: that needs a torch which can run the problem on this GPU."
    ratio = f"{baseline.timing.median_us / best.median_us:.2f} times as long"
    verdict = "a tie" if result.ties_with_best(baseline) else ratio
    return f"{baseline.name} takes {measured(baseline.timing)}, {verdict}."
