"""A report as a list of checks that pass or fail, which is what CI systems display."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from layoutsmt.report.records import Report, Result

Status = Literal["pass", "failure", "error", "tolerated", "unchecked"]

_STATUSES: dict[str, Status] = {"refuted": "failure", "unknown": "error"}


@dataclass(frozen=True, slots=True)
class Outcome:
    """`kind` is a word or two for why it has that status."""

    file: str
    line: int | None
    name: str
    status: Status
    kind: str
    message: str


def outcomes(report: Report) -> Iterator[Outcome]:
    for error in report.errors:
        yield Outcome(error.file, error.line, "input", "error", "bad input", error.message)
    changes = {id(x.result): x for x in report.regressions or () if x.kind != "vanished"}
    for result in report.results:
        status, kind, message = _STATUSES.get(result.verdict, "pass"), result.verdict, _text(result)
        if change := changes.get(id(result)):
            status, kind = _STATUSES.get(change.kind, "failure"), change.change
        elif report.regressions is not None and not result.holds:
            status, kind = "tolerated", f"{kind} in the baseline too"
        yield Outcome(result.file, result.line, result.title, status, kind, message)
    for x in report.regressions or ():
        if x.kind == "vanished":
            # Its line is one of the old text.
            message = "the baseline has this claim; restore it, or save a new baseline"
            yield Outcome(x.result.file, None, x.result.title, "failure", x.change, message)
    for item in report.unchecked:
        name = f"line {item.line}" if item.line else "input"
        yield Outcome(item.file, item.line, name, "unchecked", "not checked", item.message)


def _text(result: Result) -> str:
    return f"{result.message}\nassuming {'; '.join(result.assumptions)}"
