"""A report as a list of checks that pass or fail, which is what CI systems display.

A report as workflow commands, which GitHub Actions shows on the lines of a pull request.

A report as JUnit XML: a suite for each file, and a case for each claim.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from layoutsmt.report.as_text import summary
from layoutsmt.report.records import Report, Result
from layoutsmt.text import printable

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
        kind: str = result.verdict
        status, message = _STATUSES.get(result.verdict, "pass"), _text(result)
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


_COMMANDS = {"failure": "error", "error": "error", "tolerated": "warning", "unchecked": "notice"}
_IN_MESSAGE = {ord(x): f"%{ord(x):02X}" for x in "%\r\n"}
_IN_PROPERTY = {ord(x): f"%{ord(x):02X}" for x in "%:,"}


def to_github(report: Report) -> str:
    lines = [_command(case) for case in outcomes(report) if case.status != "pass"]
    return "\n".join([*lines, summary(report)])


def _command(case: Outcome) -> str:
    properties = {"file": case.file, "line": case.line, "title": f"{case.name}: {case.kind}"}
    head = ",".join(
        f"{key}={printable(str(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
        if value
    )
    message = "\n".join(map(printable, case.message.split("\n")))
    return f"::{_COMMANDS[case.status]} {head}::{message.translate(_IN_MESSAGE)}"


_TAGS = {"failure": "failure", "error": "error", "tolerated": "skipped", "unchecked": "skipped"}


def to_junit(report: Report) -> str:
    cases = list(outcomes(report))
    by_file = defaultdict(list)
    for case in cases:
        by_file[printable(case.file)].append(case)
    root = ElementTree.Element("testsuites", {"name": "layoutsmt"} | _counts(cases))
    for file, group in by_file.items():
        suite = ElementTree.SubElement(root, "testsuite", {"name": file} | _counts(group))
        suite.extend(_case(file, case) for case in group)
    ElementTree.indent(root)
    # In ASCII, the text is right whatever the encoding of the stream that it is printed to.
    return str(ElementTree.tostring(root, "us-ascii"), "ascii")


def _counts(cases: Iterable[Outcome]) -> dict[str, str]:
    tags = Counter(_TAGS.get(case.status) for case in cases)
    counts = {"tests": tags.total(), "failures": tags["failure"], "errors": tags["error"]}
    return {name: str(count) for name, count in (counts | {"skipped": tags["skipped"]}).items()}


def _case(file: str, case: Outcome) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=file, name=printable(case.name), file=file)
    if case.line:
        element.set("line", str(case.line))
    if tag := _TAGS.get(case.status):
        lines = list(map(printable, case.message.split("\n")))
        detail = ElementTree.SubElement(element, tag, message=f"{case.kind}: {lines[0]}")
        detail.text = "\n".join(lines)
    return element
