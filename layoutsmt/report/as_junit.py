"""A report as JUnit XML: a suite for each file, and a case for each claim."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from xml.etree import ElementTree

from layoutsmt.errors import printable
from layoutsmt.report.outcomes import Outcome, outcomes
from layoutsmt.report.records import Report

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
