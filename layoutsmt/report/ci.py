"""Formats a report for CI, as GitHub's workflow commands or as JUnit XML.

Both show a list of checks that pass or fail.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from layoutsmt.report.as_text import summary
from layoutsmt.report.records import Report
from layoutsmt.text import printable

_Status = Literal["pass", "failure", "error", "tolerated", "unchecked"]

_STATUSES: dict[str, _Status] = {"refuted": "failure", "unknown": "error"}
_TAGS = {"failure": "failure", "error": "error", "tolerated": "skipped", "unchecked": "skipped"}
_COMMANDS = {"failure": "error", "error": "error", "tolerated": "warning", "unchecked": "notice"}
_IN_MESSAGE = {ord(x): f"%{ord(x):02X}" for x in "%\r\n"}
_IN_PROPERTY = {ord(x): f"%{ord(x):02X}" for x in "%:,"}


class _Check(NamedTuple):
    """One check. `kind` says in a word or two why it has its status."""

    file: str
    line: int | None
    name: str
    status: _Status
    kind: str
    message: str


def _checks(report: Report) -> Iterator[_Check]:
    for error in report.errors:
        yield _Check(error.file, error.line, "input", "error", "bad input", error.message)
    changes = {id(x.result): x for x in report.regressions or () if x.kind != "vanished"}
    for result in report.results:
        status, kind = _STATUSES.get(result.verdict, "pass"), str(result.verdict)
        message = f"{result.message}\nassuming {'; '.join(result.assumptions)}"
        if change := changes.get(id(result)):
            status, kind = _STATUSES.get(change.kind, "failure"), change.change
        elif report.regressions is not None and not result.holds:
            status, kind = "tolerated", f"{kind} in the baseline too"
        yield _Check(result.file, result.line, result.title, status, kind, message)
    for x in report.regressions or ():
        if x.kind == "vanished":
            # No line is given, since the result's line is in the baseline's version of the file.
            message = "the baseline has this claim; restore it, or save a new baseline"
            yield _Check(x.result.file, None, x.result.title, "failure", x.change, message)
    for item in report.unchecked:
        name = f"line {item.line}" if item.line else "input"
        yield _Check(item.file, item.line, name, "unchecked", "not checked", item.message)


def to_github(report: Report) -> str:
    lines = [_command(case) for case in _checks(report) if case.status != "pass"]
    return "\n".join([*lines, summary(report)])


def _command(case: _Check) -> str:
    properties = {"file": case.file, "line": case.line, "title": f"{case.name}: {case.kind}"}
    head = ",".join(
        f"{key}={printable(str(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
        if value
    )
    message = "\n".join(map(printable, case.message.split("\n")))
    return f"::{_COMMANDS[case.status]} {head}::{message.translate(_IN_MESSAGE)}"


def to_junit(report: Report) -> str:
    """Makes a suite for each file, and a case for each claim."""
    cases = list(_checks(report))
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


def _counts(cases: Iterable[_Check]) -> dict[str, str]:
    tags = Counter(_TAGS.get(case.status) for case in cases)
    names = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    return {"tests": str(tags.total())} | {name: str(tags[tag]) for name, tag in names.items()}


def _case(file: str, case: _Check) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=file, name=printable(case.name), file=file)
    if case.line:
        element.set("line", str(case.line))
    if tag := _TAGS.get(case.status):
        lines = list(map(printable, case.message.split("\n")))
        detail = ElementTree.SubElement(element, tag, message=f"{case.kind}: {lines[0]}")
        detail.text = "\n".join(lines)
    return element
