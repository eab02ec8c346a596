"""Formats a report for a terminal. `click.echo` removes the colours where there is none."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from click import style

from layoutsmt.report.records import Diagnostic, Report, Result, Waiver
from layoutsmt.report.stacks import describe, relative
from layoutsmt.text import counted, printable

WIDTH = 100
_MARGIN = " " * 26
_COLOURS = {
    "proved": "green",
    "passed": "green",
    "refuted": "red",
    "unknown": "yellow",
    "waived": "yellow",
}


def to_text(report: Report) -> str:
    lines = []
    for _, (first, *rest) in groupby(report.results, key=lambda x: (x.file, x.subject, x.params)):
        # A CUTLASS kernel's name may have a thousand characters.
        subject = first.subject if len(first.subject) <= WIDTH else f"{first.subject[:WIDTH]}..."
        head = [style(subject, bold=True), _place(first), first.case]
        lines.append("  ".join(filter(None, head)))
        lines += wrapped("  assuming ", "; ".join(first.assumptions), indent=4)
        for x in (first, *rest):
            lines += verdict_lines(x.outcome, f"{x.claim:<14} ", x.message + _notes(x))
            lines += (line for text in details(x) for line in wrapped(_MARGIN, text, indent=28))
            # It is not wrapped, so that it can be pasted.
            if command := x.witness.get("command"):
                lines.append(f"{_MARGIN}{printable(command)}")
    for item in report.unchecked:
        lines += wrapped("not checked  ", f"{_place(item)}: {item.message}", indent=4)
    for waiver, count in report.waivers.items():
        lines += wrapped("waiver  ", f"{_waiver_place(waiver)}: {effect(waiver, count)}", indent=4)
    ending = [*_advice(report), *_regressions(report), *_shortfalls(report), summary(report)]
    return "\n".join([*lines, *[""] * bool(lines), *ending])


def details(result: Result) -> Iterator[str]:
    """Yields the stacks of a trace's finding, unless they are single lines, and its waivers."""
    stacks = {"stack": result.frames or (), "other stack": result.other_frames}
    if max(map(len, stacks.values())) > 1:
        yield from (f"{name}: {describe(stack)}" for name, stack in stacks.items() if stack)
    if result.stack_inferred:
        yield "the callers are inferred; it may be from another call of the helper"
    if result.waived_by:
        yield f"allowed at {', '.join(map(_waiver_place, result.waived_by))}"


def effect(waiver: Waiver, count: int) -> str:
    """Says what a waiver asks for, and what came of that."""
    asked = f"allow {waiver.kind}".strip() + f" ({waiver.reason})" * bool(waiver.reason)
    if waiver.problem:
        return printable(f"{asked} is ignored: {waiver.problem}")
    outcome = f"waives {counted(count, 'finding')}" if count else "matches nothing it can waive"
    return printable(f"{asked} {outcome}")


def _waiver_place(waiver: Waiver) -> str:
    return printable(f"{relative(waiver.file) or waiver.file}:{waiver.line}")


def verdict_lines(verdict: str, label: str, text: str, width: int = WIDTH) -> list[str]:
    """Wraps the text beside a coloured verdict and a label."""
    first, *rest = wrapped(f"  {verdict:<9}{label}", text, width=width)
    return [first.replace(verdict, style(verdict, fg=_COLOURS[verdict]), 1), *rest]


def wrapped(head: str, text: str, *, indent: int | None = None, width: int = WIDTH) -> list[str]:
    """Wraps the text after `head`. By default the later lines start where the text does."""
    margin = " " * (indent or len(head))
    return textwrap.wrap(
        text, width, initial_indent=head, subsequent_indent=margin, break_on_hyphens=False
    )


def _regressions(report: Report) -> Iterator[str]:
    for x in report.regressions or ():
        place = printable(x.result.file) if x.kind == "vanished" else _place(x.result)
        yield f"{style('worse', fg='red')}  {place}  {printable(x.result.title)}: {x.change}"


def _shortfalls(report: Report) -> Iterator[str]:
    if report.fails_only_strictly:
        head = style("--strict", fg="yellow")
        for x in report.unproved:
            yield f"{head}  {_place(x)}  {printable(x.title)} is {x.outcome}, not proved"
        yield from (f"{head}  {_place(x)}  something is not checked" for x in report.unchecked)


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


def _place(item: Result | Diagnostic) -> str:
    return printable(f"{item.file}:{item.line}" if item.line else item.file)


def _notes(result: Result) -> str:
    notes = []
    if result.ways is not None:
        notes.append(f"ways {result.ways}, wavefronts {result.wavefronts}, ideal {result.ideal}")
    if result.evidence not in (None, "documented"):
        notes.append(f"the bank rule is {result.evidence}")
    if result.method == "exhaustive":
        notes.append("by evaluating every case")
    return f" ({'; '.join(notes)})" if notes else ""


def summary(report: Report) -> str:
    counts = Counter(result.outcome for result in report.results)
    parts = [f"{counts[verdict]} {verdict}" for verdict in _COLOURS if counts[verdict]]
    parts += [f"{len(report.unchecked)} not checked"] * bool(report.unchecked)
    if unused := sum(not count for count in report.waivers.values()):
        parts.append(counted(unused, "unused waiver"))
    parts += [f"{len(report.errors)} with bad input"] * bool(report.errors)
    if report.regressions is not None:
        parts.append(f"{len(report.regressions) or 'none'} worse than the baseline")
    return ", ".join(parts)
