"""For test suites."""

import os

from click import unstyle

from layoutsmt.api.verify import Tables, verify
from layoutsmt.report.as_text import to_text
from layoutsmt.report.records import Report

__all__ = ["assert_proved"]


def assert_proved(
    spec: str | os.PathLike[str] | Tables, *, timeout_s: float | None = None
) -> Report:
    """Raises `AssertionError`, with the counterexamples, unless `layoutsmt verify` would pass.

    It takes what `layoutsmt.verify` does, and as there, bad input raises `LayoutError`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    report = verify(spec, timeout_s=timeout_s)
    if not report.ok:
        failures = Report(tuple(result for result in report.results if not result.holds))
        raise AssertionError(f"not every claim is proved:\n{unstyle(to_text(failures))}")
    return report
