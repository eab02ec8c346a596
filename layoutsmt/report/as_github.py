"""A report as workflow commands, which GitHub Actions shows on the lines of a pull request."""

from layoutsmt.errors import printable
from layoutsmt.report.as_text import summary
from layoutsmt.report.outcomes import Outcome, outcomes
from layoutsmt.report.records import Report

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
