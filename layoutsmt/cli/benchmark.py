"""`layoutsmt benchmark`: prints each step as it ends, and keeps the report on disk up to date."""

from collections.abc import Iterator
from pathlib import Path

import click

from layoutsmt.autotune.output import prepare_file, write_json
from layoutsmt.autotune.results import Rejected
from layoutsmt.autotune.settings import DEFAULT_TRIALS, Budget, seconds
from layoutsmt.autotune.tuner import open_tuner
from layoutsmt.autotune.workers.discover import open_workers
from layoutsmt.autotune.workload import NamedProblems, read_workloads
from layoutsmt.cli.search import COUNT, JOBS_FLAG, measured
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.gpu_checks import no_gpu_error
from layoutsmt.gpu_checks.benchmark import (
    BenchmarkReport,
    FamilySpeedup,
    Measurement,
    full_settings,
    run_benchmark,
    smoke_settings,
)
from layoutsmt.gpu_checks.calibrate import Calibration
from layoutsmt.gpu_checks.smoke_tests import StepStatus
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import DEVICES

_VERDICTS = {True: "met", False: "missed", None: "not judged"}
_SHIPPED_WORKLOADS = [
    Path(f"search/{x}.toml")
    for x in ("squares", "mlp_up", "fp8", "microscaled", "reductions", "transposes")
]
_REPORT = Path("reports/gpu.json")
_SMOKE_REPORT = Path("out/smoke.json")


@click.command(params=[JOBS_FLAG], context_settings={"show_default": True})
@click.argument("workloads", nargs=-1, type=click.Path(path_type=Path))
@click.option("--trials", "--finalists", type=COUNT, default=DEFAULT_TRIALS, help="Per problem.")
@click.option(
    "--budget",
    "budget_s",
    type=seconds,
    metavar="TIME",
    default="8m",
    help="The time to keep to, by making fewer trials.",
)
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

    WORKLOADS are TOML files or folders of them; by default, six of those in search/.
    """
    budget = Budget.of(budget_s)
    path = path or (_SMOKE_REPORT if smoke else _REPORT)
    if smoke and path.resolve().is_relative_to(_REPORT.parent.resolve()):
        raise LayoutError("reports/ is for measurements, and --smoke makes none; choose another -o")
    if not (workloads or smoke or _SHIPPED_WORKLOADS[0].parent.is_dir()):
        raise LayoutError("there is no folder search/ here; run in a checkout, or name workloads")
    work = {} if smoke and not workloads else read_workloads(workloads or _SHIPPED_WORKLOADS)
    # Every time is taken in this run, so nothing is stored.
    with open_workers(None, jobs) as workers, open_tuner(workers, None) as tuner:
        if not (workers.gpu or workers.idle_gpus):
            raise no_gpu_error("benchmark")
        if not workers.gpu:
            raise LayoutError(
                f"there are no kernels for the {workers.idle_gpus[0].name}: its arch is "
                f"{workers.idle_gpus[0].arch}; use a GPU of {', '.join(map(str, DEVICES))}"
            )
        work = _runnable(work, workers.device.arch)
        settings = (smoke_settings if smoke else full_settings)(trials, workers.device)
        report = BenchmarkReport(workers.gpu.name, work or settings.tests, smoke)
        prepare_file(path)
        for entry in run_benchmark(tuner, report, settings, budget, _echo_failure):
            # Saved each time, so that a run which is cut short keeps all that it has found.
            write_json(report.as_json(), path)
            click.echo("\n".join(_entry_lines(entry)))
    _conclude(report, path)


def _runnable(work: NamedProblems, arch: Arch) -> NamedProblems:
    """Leaves out, and names, the problems that are for other GPUs. It is an error if all are."""
    kept = {name: job for name, job in work.items() if job[0].has_kernels(arch)}
    for name in (x for x in work if x not in kept):
        if not kept:
            work[name][0].require_kernels(arch)
        click.echo(f"{name}: left out, since it has no kernel for {arch}")
    return kept


def _echo_failure(name: str, trial: Rejected) -> None:
    click.echo(f"{name}: {trial.name} gave {trial.reason}")


def _entry_lines(entry: StepStatus | Measurement | Calibration) -> Iterator[str]:
    if isinstance(entry, Calibration):
        yield f"calibration: {entry.summary()}"
        for pattern, _, wavefronts, _ in entry.having("disagrees"):
            model = pattern.model_wavefronts
            yield f"  {pattern.probe} {pattern.name}: {wavefronts:.2f} wavefronts, not {model}"
        return
    if isinstance(entry, StepStatus):
        yield f"{entry.name}: {entry.verdict}" + (f": {entry.reason}" if entry.reason else "")
        return
    speed = f", {entry.speedup:.3f} times the fastest baseline's speed" if entry.baselines else ""
    yield f"{entry.name}: {measured(entry.timing)}{speed}"
    yield f"  {entry.kernel}, the best of {entry.trials}"
    yield from (f"  {baseline.name}: {measured(baseline.timing)}" for baseline in entry.baselines)
    yield from (f"  {name} is left out: {why}" for name, why in entry.skipped_baselines.items())


def _standing_line(standing: FamilySpeedup) -> str:
    if standing.mean is None:
        return f"{standing.family}: no problem was timed beside a baseline"
    target = FAMILIES[standing.family].target
    wanted = f"{target.mean}" + (f" with one above {target.best}" if target.best else "")
    return (
        f"{standing.family}: geometric mean {standing.mean:.3f}, best {standing.best:.3f}, over "
        f"{standing.compared} of {standing.problems} problems. The target, {wanted}, is "
        f"{_VERDICTS[standing.is_met]}"
    )


def _conclude(report: BenchmarkReport, path: Path) -> None:
    if report.results:
        click.echo("\n" + "\n".join(map(_standing_line, report.standings())))
        what = "A smoke run, whose times mean nothing," if report.is_smoke else "Measured"
        click.echo(f"{what} on {report.device}. Wrote {path}")
    if failures := [x for x in (*report.tests, *report.mishaps) if x.verdict == "failed"]:
        name, _, reason = failures[0]
        raise InternalError(f"{len(failures)} failed on the GPU, first {name}: {reason}")
    if not report.results:
        raise LayoutError(f"nothing was measured: {report.mishaps[-1].reason}")
