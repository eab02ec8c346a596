"""A report for a terminal. `click.echo` removes the colours where there is none."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from click import style

from layoutsmt.report.records import Report, Result, Unchecked
from layoutsmt.text import printable

_WIDTH = 100
_INDENT = " " * 26
_VERDICTS = {"proved": "green", "passed": "green", "refuted": "red", "unknown": "yellow"}


def to_text(report: Report) -> str:
    lines = []
    for _, group in groupby(
        report.results, key=lambda result: (result.file, result.subject, result.params)
    ):
        results = list(group)
        first = results[0]
        head = [style(first.subject, bold=True), _place(first), first.case]
        lines.append("  ".join(filter(None, head)))
        lines += _wrapped("  assuming ", "; ".join(first.assumptions), "    ")
        lines += [line for result in results for line in _result(result)]
    for item in report.unchecked:
        lines += _wrapped("not checked  ", f"{_place(item)}: {item.message}", "    ")
    ending = [*_advice(report), *_regressions(report), summary(report)]
    return "\n".join([*lines, *[""] * bool(lines), *ending])


def _regressions(report: Report) -> Iterator[str]:
    for x in report.regressions or ():
        place = printable(x.result.file) if x.kind == "vanished" else _place(x.result)
        yield f"{style('worse', fg='red')}  {place}  {printable(x.result.title)}: {x.change}"


def _advice(report: Report) -> Iterator[str]:
    # `fix` seeks no layout for a schedule that was found, nor for a kernel that was traced.
    found = {(x.file, x.subject) for x in report.results if x.schedule or x.method == "trace"}
    conflicted = (
        x.file
        for x in report.results
        if x.verdict == "refuted" and x.ways is not None and (x.file, x.subject) not in found
    )
    for file in dict.fromkeys(conflicted):
        if file.lower().endswith(".toml"):
            command = f"layoutsmt fix {shlex.quote(printable(file))}"
            yield f"To find a layout with no conflict, run: {command}"


def _place(item: Result | Unchecked) -> str:
    return printable(f"{item.file}:{item.line}" if item.line else item.file)


def _result(result: Result) -> Iterator[str]:
    head = f"  {result.verdict:<9}{result.claim:<15}"
    first, *rest = _wrapped(head, result.message + _notes(result), _INDENT)
    yield first.replace(result.verdict, style(result.verdict, fg=_VERDICTS[result.verdict]), 1)
    yield from rest


def _notes(result: Result) -> str:
    notes = []
    if result.ways is not None:
        notes.append(f"ways {result.ways}, wavefronts {result.wavefronts}, ideal {result.ideal}")
    if result.evidence not in (None, "documented"):
        notes.append(f"the bank rule is {result.evidence}")
    if result.method == "exhaustive":
        notes.append("by evaluating every case")
    return f" ({'; '.join(notes)})" if notes else ""


def _wrapped(head: str, text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=head, subsequent_indent=indent, break_on_hyphens=False
    )


def summary(report: Report) -> str:
    counts = Counter[str](result.verdict for result in report.results)
    parts = [f"{counts[verdict]} {verdict}" for verdict in _VERDICTS if counts[verdict]]
    parts += [f"{len(report.unchecked)} not checked"] * bool(report.unchecked)
    parts += [f"{len(report.errors)} with bad input"] * bool(report.errors)
    if report.regressions is not None:
        parts.append(f"{len(report.regressions) or 'none'} worse than the baseline")
    return ", ".join(parts)
