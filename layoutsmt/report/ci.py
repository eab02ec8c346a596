"""Formats a report for CI, as GitHub's workflow commands or as JUnit XML.

Both show a list of checks that pass or fail.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from layoutsmt.report.as_text import details, effect, summary
from layoutsmt.report.records import Report
from layoutsmt.report.stacks import relative
from layoutsmt.text import printable

_Status = Literal["pass", "failure", "error", "tolerated", "unchecked"]

_STATUSES: dict[str, _Status] = {"refuted": "failure", "unknown": "error", "waived": "unchecked"}
_TAGS = {"failure": "failure", "error": "error", "tolerated": "skipped", "unchecked": "skipped"}
_COMMANDS = {"failure": "error", "error": "error", "tolerated": "warning", "unchecked": "notice"}
_IN_MESSAGE = {ord(x): f"%{ord(x):02X}" for x in "%\r\n"}
_IN_PROPERTY = {ord(x): f"%{ord(x):02X}" for x in "%:,"}


class _Check(NamedTuple):
    """One check. `kind` says in a word or two why it has its status.

    `source` is the line of a kernel that is annotated in place of the spec's own.
    """

    file: str
    line: int | None
    name: str
    status: _Status
    kind: str
    message: str
    source: tuple[str, int] | None = None

    @property
    def place(self) -> tuple[str, int | None]:
        return self.source or (self.file, self.line)


def _checks(report: Report) -> Iterator[_Check]:
    for error in report.errors:
        yield _Check(error.file, error.line, "input", "error", "bad input", error.message)
    changes = {id(x.result): x for x in report.regressions or () if x.kind != "vanished"}
    is_short = report.fails_only_strictly
    unproved = set(map(id, report.unproved if is_short else ()))
    for result in report.results:
        status, kind = _STATUSES.get(result.outcome, "pass"), result.outcome
        assuming = f"assuming {'; '.join(result.assumptions)}"
        message = "\n".join([result.message, *details(result), assuming])
        if change := changes.get(id(result)):
            status, kind = _STATUSES.get(change.kind, "failure"), change.change
        elif id(result) in unproved:
            status, kind = "error", f"{kind}, but --strict needs a proof"
        elif report.regressions is not None and status in ("failure", "error"):
            status, kind = "tolerated", f"{kind} in the baseline too"
        # A file outside the repository cannot be annotated.
        path = result.call_site and relative(result.call_site.path)
        source = (path, result.call_site.line) if path and result.call_site else None
        yield _Check(result.file, result.line, result.title, status, kind, message, source)
    for waiver, count in report.waivers.items():
        if not count:
            place = relative(waiver.file) or waiver.file, waiver.line
            yield _Check(*place, f"line {waiver.line}", "tolerated", "waiver", effect(waiver, 0))
    for x in report.regressions or ():
        if x.kind == "vanished":
            # No line is given, since the result's line is in the baseline's version of the file.
            message = "the baseline has this claim; restore it, or save a new baseline"
            yield _Check(x.result.file, None, x.result.title, "failure", x.change, message)
    for item in report.unchecked:
        name = f"line {item.line}" if item.line else "input"
        status = "error" if is_short else "unchecked"
        yield _Check(item.file, item.line, name, status, "not checked", item.message)


def to_github(report: Report) -> str:
    lines = [_command(case) for case in _checks(report) if case.status != "pass"]
    return "\n".join([*lines, summary(report)])


def _command(case: _Check) -> str:
    file, line = case.place
    properties = {"file": file, "line": line, "title": f"{case.name}: {case.kind}"}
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
    name, (path, line) = printable(case.name), case.place
    element = ElementTree.Element("testcase", classname=file, name=name, file=printable(path))
    if line:
        element.set("line", str(line))
    if tag := _TAGS.get(case.status):
        lines = list(map(printable, case.message.split("\n")))
        detail = ElementTree.SubElement(element, tag, message=f"{case.kind}: {lines[0]}")
        detail.text = "\n".join(lines)
    return element
