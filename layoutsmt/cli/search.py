"""`layoutsmt search`: a subcommand for each kernel family, and one for a workload.

The progress goes to standard error, and each problem's summary to standard output.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from layoutsmt.api import search as api
from layoutsmt.autotune.output import PAGE_FILE
from layoutsmt.autotune.results import SearchProgress, SearchResult
from layoutsmt.autotune.settings import (
    DEFAULT_DEADLINE_S,
    DEFAULT_TRIALS,
    DEFAULT_WINNERS,
    MAX_COUNT,
    seconds,
)
from layoutsmt.autotune.store import STORE_FILE
from layoutsmt.autotune.workers.on_ray import LOCAL
from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.families import FAMILIES
from layoutsmt.families.base import MAX_BUCKETS, REQUIRED, Family, Option
from layoutsmt.hardware.devices import DEVICES
from layoutsmt.runtime.stored import RESULT_FILE
from layoutsmt.text import counted, quote

# The click type for each kind of option. Other kinds arrive as text.
_TYPES = {"int": int, "float": float, "flag": bool}

COUNT = click.IntRange(1, MAX_COUNT)
JOBS_FLAG = click.Option(
    ["-j", "--jobs"], type=COUNT, help="How many processes prove and compile.  [default: all cores]"
)
# The flags of every search. Each sets the keyword of its name in `layoutsmt.search`.
_FLAGS = (
    click.Option(
        ["-o", "--output"],
        type=click.Path(file_okay=False, path_type=Path),
        required=True,
        help="The folder for the winners, their specs, the report and the store.",
    ),
    click.Option(
        ["--arch"], help=f"One of {', '.join(map(str, DEVICES))}.  [default: the GPU's, or sm_90]"
    ),
    click.Option(["--winners"], type=COUNT, default=DEFAULT_WINNERS, help="Kernels to keep."),
    click.Option(
        ["--trials", "--finalists"],
        type=COUNT,
        help="Kernels to prove, compile and, with a GPU, time.  "
        f"[default: {DEFAULT_TRIALS}, or {MAX_COUNT} with --budget]",
    ),
    click.Option(
        ["--budget", "budget_s"], type=seconds, metavar="TIME", help="For the whole run: 90s, 10m."
    ),
    click.Option(
        ["--deadline", "deadline_s"],
        type=seconds,
        metavar="TIME",
        default=f"{DEFAULT_DEADLINE_S}s",
        help="A trial that takes longer on the GPU is a hang.",
    ),
    click.Option(
        ["--store"],
        type=click.Path(dir_okay=False, path_type=Path),
        help=f"Where proofs, builds and times are kept.  [default: {STORE_FILE} in the folder]",
    ),
    JOBS_FLAG,
    click.Option(
        ["--ray"],
        is_flag=False,
        flag_value=LOCAL,
        metavar="[ADDRESS]",
        help="Work on the Ray cluster at ADDRESS, or on a new local one.",
    ),
)


class _Families(click.Group):
    """Has a command for each family, and lets a file stand where a family's name would."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*FAMILIES, *self.commands])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(FAMILIES[cmd_name]) if cmd_name in FAMILIES else self.commands.get(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names = [*FAMILIES, *self.commands]
        if args and args[0] not in (*names, *ctx.help_option_names):
            if args[0].isalpha() and not Path(args[0]).is_file():
                raise unknown_name("kernel family", args[0], names)
            args = ["workload", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Families, context_settings={"show_default": True})
def search() -> None:
    """Find, prove and generate the best kernels for a problem.

    `layoutsmt search FILE.toml` is short for `layoutsmt search workload FILE.toml`.
    """


@search.command(params=[click.Argument(["file"], type=click.Path(path_type=Path)), *_FLAGS])
def workload(file: Path, **flags: Any) -> None:
    """Every problem in a TOML file, each into a folder of its name."""
    _search(file, flags)


def _command(family: Family) -> click.Command:
    def run(**flags: Any) -> None:
        _search(family.name, flags | {x.name: _value(x, flags[x.name]) for x in family.options})

    own = [_parameter(x, family.default(x)) for x in family.options]
    return click.command(family.name, help=family.summary, params=[*own, *_FLAGS])(run)


def _parameter(option: Option, default: object) -> click.Option:
    presence: dict[str, Any] = {"required": True} if default is REQUIRED else {"default": default}
    return click.Option(
        [_flag(option)],
        type=_TYPES.get(option.kind, str),
        # With an explicit False, click would make the value optional and refuse a negative one.
        is_flag=option.kind == "flag" or None,
        metavar=option.metavar,
        help=option.help,
        **presence,
    )


def _flag(option: Option) -> str:
    return "--" + option.name.replace("_", "-")


def _value(option: Option, given: Any) -> Any:
    """Reads the lists of integers, which click leaves as text."""
    if given is None or option.kind not in ("ints", "buckets"):
        return given
    if option.kind == "buckets":
        items, has_thousands = given.replace(",", " ").split(), re.search(r",0\d\d\b", given)
        wanted = f"an integer, or up to {MAX_BUCKETS} such as 1,16,2048"
    else:  # It takes `4096,1024`, `4096x1024`, `(4096, 1024)` and `[4096,]` alike.
        items = re.split(r"\s*[,x]\s*|\s+", given.strip("()[] ").removesuffix(","))
        has_thousands = re.search(r"(?<![\d-])0\d\d(?!\d)", given)
        wanted = f"integers, such as {option.example}"
    shown = f"{_flag(option)} is {quote(given)}"
    if not (items and all(re.fullmatch(r"-?\d{1,20}", x) for x in items)):
        raise LayoutError(f"{shown}; give {wanted}")
    if has_thousands:
        raise LayoutError(f"{shown}; commas separate values, so write 1024 for 1,024")
    return [int(x) for x in items]


def _search(what: str | Path, keywords: dict[str, Any]) -> None:
    """Shows a progress bar on a terminal, and one line for each activity in a log file."""
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task, gap = bar.add_task(""), ""

    def show(event: SearchProgress | SearchResult) -> None:
        nonlocal gap
        if isinstance(event, SearchResult):
            bar.live.stop()
            click.echo(gap + "\n".join(_summary(event)))
            gap = "\n"
        elif event.done:
            bar.update(task, completed=event.done)
        elif sys.stderr.isatty():
            bar.reset(task, total=event.total, description=f"{event.problem}: {event.activity}")
            bar.start()
        else:
            total = counted(event.total, "candidate")
            click.echo(f"{event.problem}: {event.activity} {total}", err=True)

    try:
        api.search(what, progress=show, **keywords)
    finally:
        bar.live.stop()


def _summary(result: SearchResult) -> Iterator[str]:
    if result.buckets:
        yield f"Wrote {result.folder / RESULT_FILE}, which lists the buckets"
        return
    arch, idle = result.estimated_for.arch, result.idle_gpus
    yield f"{result.problem} for {arch}: {result.candidates} candidates\n"
    yield f"  {'step':<8}  {'dropped':>7}  {'left':>5}  why"
    for row in result.funnel:
        counts = f"  {row.step:<8}  {row.entered - row.left:>7}  {row.left:>5}  "
        reasons = [x + f" ({n})" * (len(row.dropped) > 1) for x, n in row.dropped.items()]
        yield (counts + f"\n{' ' * len(counts)}".join(reasons)).rstrip()
    yield ""
    for place, x in enumerate(result.winners, 1):
        time = measured(x.timing) if x.timing else f"estimate {x.estimate_us:.1f} us"
        yield (
            f"  {place}. {x.name}.cu\n     {time}{', a tie with 1' * result.ties_with_best(x)}; "
            f"{len(x.proofs)} claims proved, {x.registers} registers, "
            f"{x.plan.calls[0].shared_bytes} bytes of shared memory"
        )
    if result.is_timed:
        yield f"\nChecked and timed on {result.gpu}, with a cold L2. {_against_baseline(result)}"
        if names := ", ".join(x.name for x in idle):
            yield f"Times of different models are never compared, so these were idle: {names}."
    else:
        why = f"the GPU here is {idle[0].arch}, not {arch}" if idle else "no GPU was found"
        model = result.estimated_for.name
        yield f"\nNothing was timed: {why}. The order comes from an estimate for the {model}."
        yield "Each winner was proved, and checked on the CPU on a reduced shape."
    yield f"Wrote {result.folder / RESULT_FILE} and {PAGE_FILE}"


def _against_baseline(result: SearchResult) -> str:
    if not (baseline := result.baseline):
        return "There is no baseline: that needs a torch which can run the problem on this GPU."
    ratio = f"{baseline.timing.median_us / result.winners[0].rank_us:.2f} times as long"
    verdict = "a tie" if result.ties_with_best(baseline) else ratio
    return f"{baseline.name} takes {measured(baseline.timing)}, {verdict}."


def measured(timing: Timing) -> str:
    return f"{timing.median_us:.1f} us (spread {timing.spread_us:.1f})"
