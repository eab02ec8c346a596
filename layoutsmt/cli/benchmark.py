"""`layoutsmt benchmark`.

What a benchmark prints.
"""

from collections.abc import Iterator
from pathlib import Path

import click

from layoutsmt.autotune.budget import Budget
from layoutsmt.autotune.measure import GpuModel
from layoutsmt.autotune.output import prepare_file, write_json
from layoutsmt.autotune.results import Loser
from layoutsmt.autotune.tuner import DEFAULT_TRIALS, open_tuner
from layoutsmt.autotune.workers.discover import WorkerPools, open_site
from layoutsmt.autotune.workload import read_workloads
from layoutsmt.cli.search_run import COUNT, jobs_option, measured, seconds
from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.gpu_checks.benchmark import (
    Measurement,
    Report,
    Standing,
    full_settings,
    run_benchmark,
    smoke_settings,
)
from layoutsmt.gpu_checks.calibrate import Calibration
from layoutsmt.gpu_checks.smoke_tests import Outcome
from layoutsmt.hardware.devices import DEVICES, has_kernels

_VERDICTS = {True: "met", False: "missed", None: "not judged"}


def entry_lines(entry: Outcome | Measurement | Calibration) -> Iterator[str]:
    if isinstance(entry, Calibration):
        yield f"calibration: {entry.summary()}"
        for pattern, _, wavefronts, _ in entry.having("disagrees"):
            model = pattern.model_wavefronts
            yield f"  {pattern.probe} {pattern.name}: {wavefronts:.2f} wavefronts, not {model}"
        return
    if isinstance(entry, Outcome):
        yield f"{entry.name}: {entry.verdict}" + (f": {entry.reason}" if entry.reason else "")
        return
    speed = "" if entry.speed is None else f", {entry.speed:.3f} times the fastest baseline's speed"
    yield f"{entry.name}: {measured(entry.timing)}{speed}"
    yield f"  {entry.kernel}, the best of {entry.trials}"
    yield from (f"  {baseline.name}: {measured(baseline.timing)}" for baseline in entry.baselines)
    yield from (f"  {name} is left out: {why}" for name, why in entry.skipped_baselines.items())


def standing_line(standing: Standing) -> str:
    if standing.mean is None:
        return f"{standing.family}: no problem was timed beside a peer"
    target = FAMILIES[standing.family].target
    wanted = f"{target.mean}" + (f" with one above {target.best}" if target.best else "")
    return (
        f"{standing.family}: geometric mean {standing.mean:.3f}, best {standing.best:.3f}, over "
        f"{standing.compared} of {standing.problems} problems. The target, {wanted}, is "
        f"{_VERDICTS[standing.is_met]}"
    )


_SHIPPED_WORKLOADS = [
    Path(f"search/{x}.toml") for x in ("squares", "mlp_up", "reductions", "transposes")
]
_REPORT = Path("reports/gpu.json")
_SMOKE_REPORT = Path("out/smoke.json")
_BUDGET = "8m"


@click.command()
@click.argument("workloads", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--trials",
    "--finalists",
    type=COUNT,
    default=DEFAULT_TRIALS,
    show_default=True,
    help="For each problem.",
)
@click.option(
    "--budget",
    "budget_s",
    type=seconds,
    metavar="TIME",
    default=_BUDGET,
    show_default=True,
    help="The time to keep to, by making fewer trials.",
)
@jobs_option
@click.option("--smoke", is_flag=True, help="Try every step on tiny shapes. It measures nothing.")
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The file for the report.  [default: {_REPORT}, or {_SMOKE_REPORT} with --smoke]",
)
def benchmark(
    workloads: tuple[Path, ...],
    trials: int,
    budget_s: float,
    jobs: int | None,
    smoke: bool,
    path: Path | None,
) -> None:
    """Test on the GPU, tune WORKLOADS, and time the winners beside other libraries' kernels.

    WORKLOADS are TOML files or folders of them; by default, four of those in search/.
    """
    budget = Budget.of(budget_s)
    path = path or (_SMOKE_REPORT if smoke else _REPORT)
    if smoke and path.resolve().is_relative_to(_REPORT.parent.resolve()):
        raise LayoutError("reports/ is for measurements, and --smoke makes none; choose another -o")
    if not (workloads or smoke or _SHIPPED_WORKLOADS[0].parent.is_dir()):
        raise LayoutError("there is no folder search/ here; run in a checkout, or name workloads")
    work = {} if smoke and not workloads else read_workloads(workloads or _SHIPPED_WORKLOADS)
    # Every time is taken in this run, so nothing is stored.
    with open_site(None, jobs) as site, open_tuner(site, None) as tuner:
        gpu = _gpu(site)
        settings = (smoke_settings if smoke else full_settings)(trials, site.device)
        work = work or dict(settings.tests)
        report = Report(gpu.name, {name: x for name, (x, _) in work.items()}, smoke)
        limits = {name: x for name, (_, x) in work.items()}
        prepare_file(path)
        for entry in run_benchmark(tuner, report, limits, settings, budget, _echo_failure):
            # Saved each time, so that a run which is cut short keeps all that it has found.
            write_json(report.as_json(), path)
            click.echo("\n".join(entry_lines(entry)))
    _conclude(report, path)


def _echo_failure(name: str, trial: Loser) -> None:
    click.echo(f"{name}: {trial.kernel.name} gave {trial.reason}")


def _gpu(site: WorkerPools) -> GpuModel:
    if (gpu := site.gpu or next(iter(site.unused), None)) is None:
        raise LayoutError(
            "no NVIDIA GPU was found, and a benchmark is only measurements; `layoutsmt search` "
            "works without a GPU. If there is one, use a driver from 580, and "
            f"{INSTALL_REMEDY}"
        )
    if not has_kernels(gpu.arch):
        raise LayoutError(
            f"there are no kernels for the {gpu.name}: its arch is {gpu.arch}; "
            f"use a GPU of {', '.join(map(str, DEVICES))}"
        )
    return gpu


def _conclude(report: Report, path: Path) -> None:
    if report.results:
        click.echo("\n" + "\n".join(map(standing_line, report.standings())))
        what = "A smoke run, whose times mean nothing," if report.is_smoke else "Measured"
        click.echo(f"{what} on {report.device}. Wrote {path}")
    if failures := report.failures:
        first = failures[0]
        raise InternalError(
            f"{len(failures)} failed on the GPU, first {first.name}: {first.reason}"
        )
    if not report.results:
        raise LayoutError(f"nothing was measured: {report.mishaps[-1].reason}")
