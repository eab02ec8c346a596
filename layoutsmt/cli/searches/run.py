"""What the subcommands share: their options, and the search itself."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import click

from layoutsmt.cli.searches.display import progress, summary
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.errors import LayoutError, quote
from layoutsmt.hardware.devices import device
from layoutsmt.runtime.stored import RESULT_FILE
from layoutsmt.search.budget import ENDLESS, Budget
from layoutsmt.search.output import (
    bucket_folder,
    prepare_folder,
    prepare_result,
    write_buckets,
    write_result,
)
from layoutsmt.search.results import Result
from layoutsmt.search.screen import require_candidates
from layoutsmt.search.sites import open_site
from layoutsmt.search.store import STORE_FILE
from layoutsmt.search.tuner import (
    DEFAULT_DEADLINE_S,
    DEFAULT_TRIALS,
    DEFAULT_WINNERS,
    Request,
    open_tuner,
)
from layoutsmt.search.workers.on_ray import LOCAL
from layoutsmt.search.workload import Job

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
                results: list[Result] = []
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
