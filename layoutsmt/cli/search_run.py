"""What the subcommands share: their options, and the search itself.

What a search shows: its progress on standard error, and its summary on standard output.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from layoutsmt.autotune.budget import ENDLESS, Budget
from layoutsmt.autotune.candidates import require_candidates
from layoutsmt.autotune.measure import GpuModel
from layoutsmt.autotune.output import (
    PAGE_FILE,
    bucket_folder,
    prepare_folder,
    prepare_result,
    write_buckets,
    write_result,
)
from layoutsmt.autotune.results import Finalist, FunnelRow, SearchResult
from layoutsmt.autotune.store import STORE_FILE
from layoutsmt.autotune.tuner import (
    DEFAULT_DEADLINE_S,
    DEFAULT_TRIALS,
    DEFAULT_WINNERS,
    Request,
    open_tuner,
)
from layoutsmt.autotune.workers.discover import open_site
from layoutsmt.autotune.workers.on_ray import LOCAL
from layoutsmt.autotune.workload import Job
from layoutsmt.codegen.problem import Problem
from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.devices import device
from layoutsmt.runtime.stored import RESULT_FILE
from layoutsmt.text import counted, quote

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


def summary(result: SearchResult, folder: Path, unused: Sequence[GpuModel]) -> str:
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


def _winner_line(result: SearchResult, place: int, winner: Finalist) -> str:
    tie = ", a tie with 1" * result.ties_with_best(winner)
    return (
        f"  {place}. {winner.kernel.name}.cu\n     {_time(winner)}{tie}; {len(winner.proofs)} "
        f"claims proved, {winner.registers} registers, {winner.plan.calls[0].shared_bytes} "
        "bytes of shared memory"
    )


def _time(winner: Finalist) -> str:
    return measured(winner.timing) if winner.timing else f"estimate {winner.estimate_us:.1f} us"


def _comparison(result: SearchResult) -> str:
    baseline, best = result.baseline, result.winners[0].timing
    if not (baseline and best):
        return "There is no baseline: that needs a torch which can run the problem on this GPU."
    ratio = f"{baseline.timing.median_us / best.median_us:.2f} times as long"
    verdict = "a tie" if result.ties_with_best(baseline) else ratio
    return f"{baseline.name} takes {measured(baseline.timing)}, {verdict}."


_MAX_TRIALS = 1000
COUNT = click.IntRange(1, _MAX_TRIALS)
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600}
# Longer waits overflow the system's timers.
_MAX_SECONDS = 10**6


def seconds(text: str) -> float:
    """A duration, such as 90, 90s, 10m or 1.5h."""
    plain = str(text).strip().lower()
    unit = next((x for x in _UNITS_S if plain.endswith(x)), "s")
    try:
        value = float(plain.removesuffix(unit)) * _UNITS_S[unit]
    except ValueError:
        value = math.nan
    if not 0 < value <= _MAX_SECONDS:
        raise LayoutError(f"{quote(text)} is not a time of up to 11 days, such as 90s, 10m or 2h")
    return value


jobs_option = click.option(
    "-j", "--jobs", type=COUNT, help="How many processes prove and compile.  [default: all cores]"
)
_OPTIONS = (
    click.option(
        "-o",
        "--output",
        "folder",
        type=click.Path(file_okay=False, path_type=Path),
        required=True,
        help="The folder for the winners, their specs, the report and the store.",
    ),
    click.option(
        "--arch", "target", help="sm_80, sm_86, sm_89 or sm_90.  [default: the GPU's, or sm_90]"
    ),
    click.option(
        "--winners",
        type=COUNT,
        default=DEFAULT_WINNERS,
        show_default=True,
        help="How many kernels to keep.",
    ),
    click.option(
        "--trials",
        "--finalists",
        type=COUNT,
        help="How many kernels to prove, compile and, with a GPU, time.  "
        f"[default: {DEFAULT_TRIALS}, or {_MAX_TRIALS} with --budget]",
    ),
    click.option(
        "--budget", "budget_s", type=seconds, metavar="TIME", help="For the whole run, such as 10m."
    ),
    click.option(
        "--deadline",
        "deadline_s",
        type=seconds,
        metavar="TIME",
        default=f"{DEFAULT_DEADLINE_S}s",
        show_default=True,
        help="A trial that takes longer on the GPU is a hang.",
    ),
    click.option(
        "--store",
        type=click.Path(dir_okay=False, path_type=Path),
        help=f"Where proofs, builds and times are kept.  [default: {STORE_FILE} in the folder]",
    ),
    jobs_option,
    click.option(
        "--ray",
        is_flag=False,
        flag_value=LOCAL,
        metavar="[ADDRESS]",
        help="Work on the Ray cluster at ADDRESS, or on a new local one.",
    ),
)


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_search(
    work: Mapping[Path, Job],
    *,
    root: Path | None = None,
    target: str | None,
    winners: int,
    trials: int | None,
    budget_s: float | None,
    deadline_s: float,
    store: Path | None,
    jobs: int | None,
    ray: str | None,
) -> None:
    """`root` holds the folders of several jobs."""
    budget = Budget.of(budget_s) if budget_s else ENDLESS
    trials = trials or (_MAX_TRIALS if budget_s else DEFAULT_TRIALS)
    store = store or (root or next(iter(work))) / STORE_FILE
    left = sum(len(job.problems) for job in work.values())
    with open_site(None if target is None else device(target), jobs, ray) as site:
        for folder, job in work.items():
            for problem in job.problems:
                require_candidates(problem, job.limits, site.device)
            for place in (folder, *_places(folder, job)):
                prepare_result(place, is_timed=site.gpu is not None)
        prepare_folder(store.parent)
        with open_tuner(site, store, deadline_s, progress) as tuner:
            for folder, job in work.items():
                results: list[SearchResult] = []
                for place, problem in _places(folder, job).items():
                    request = Request(winners, trials, budget.part(1 / left), job.limits)
                    results.append(tuner.search(problem, request))
                    write_result(results[-1], place)
                    left -= 1
                    click.echo(summary(results[-1], place, site.unused) + "\n" * bool(left))
                if len(results) > 1:
                    write_buckets(results, folder)
                    click.echo(f"Wrote {folder / RESULT_FILE}, which lists the buckets")


def _places(folder: Path, job: Job) -> dict[Path, Problem]:
    if len(job.problems) == 1:
        return {folder: job.problems[0]}
    return {bucket_folder(folder, problem.shape[0]): problem for problem in job.problems}
