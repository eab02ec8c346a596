"""An assertion for test suites. The names in `__all__` are public."""

from typing import Any

from click import unstyle

from layoutsmt.api.verify import verify
from layoutsmt.report.as_text import to_text
from layoutsmt.report.records import Report

__all__ = ["assert_proved"]


def assert_proved(spec: object, *, timeout_s: float | None = None, **keys: Any) -> Report:
    """Raises `AssertionError`, with the counterexamples, unless `layoutsmt verify` would pass.

    It takes what `layoutsmt.verify` does, and as there, bad input raises `LayoutError`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    report = verify(spec, timeout_s=timeout_s, **keys)
    if not report.ok:
        failures = Report(tuple(result for result in report.results if not result.holds))
        raise AssertionError(f"not every claim is proved:\n{unstyle(to_text(failures))}")
    return report
