"""A search's result as one HTML page, which needs no other file and no network."""

import functools
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

import jinja2

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.cuda.timing import Timing
from layoutsmt.search.results import Result

PAGE_FILE = "report.html"


@dataclass(frozen=True)
class _Row:
    kernel: Kernel
    outcome: str
    estimate_us: float
    timing: Timing | None
    is_winner: bool

    @functools.cached_property
    def config(self) -> dict[str, object]:
        return asdict(self.kernel.config)


class _Bar(NamedTuple):
    """`kind` is measured, estimate or bound, and each is drawn in its own way."""

    label: str
    kind: str
    time_us: float
    note: str = ""


def page(result: Result) -> str:
    rows = list(_rows(result))
    dimensions = list(dict.fromkeys(name for row in rows for name in row.config))
    # A dimension in which all agree is said once, which keeps the table narrow.
    varied = [x for x in dimensions if len({row.config.get(x) for row in rows}) > 1]
    common = {x: rows[0].config[x] for x in dimensions if x not in varied}
    bars = list(_bars(result))
    return _template().render(result=result, rows=rows, varied=varied, common=common, bars=bars)


def _rows(result: Result) -> Iterator[_Row]:
    for place, x in enumerate(result.winners, 1):
        outcome = f"winner {place}" + ", tied with 1" * result.ties_with_best(x)
        yield _Row(x.kernel, outcome, x.estimate_us, x.timing, is_winner=True)
    for y in result.losers:
        yield _Row(y.kernel, f"{y.step}: {y.reason}", y.estimate_us, y.timing, is_winner=False)


def _bars(result: Result) -> Iterator[_Bar]:
    for place, x in enumerate(result.winners, 1):
        kind = "measured" if x.timing else "estimate"
        yield _Bar(f"Winner {place}", kind, x.rank_us, "a tie with 1" * result.ties_with_best(x))
    if baseline := result.baseline:
        note = "a tie with 1" * result.ties_with_best(baseline)
        yield _Bar(baseline.name, "measured", baseline.timing.median_us, note)
    problem, model = result.problem, result.model
    memory_us = problem.traffic_bytes / model.memory_gb_per_s / 1e3
    math_us = problem.flops / model.tensor_tflops / 1e6
    limit = "tensor cores" if math_us > memory_us else "memory"
    yield _Bar("Roofline", "bound", max(memory_us, math_us), f"the {model.name}'s nominal {limit}")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("layoutsmt.search"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html.j2")
