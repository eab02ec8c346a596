"""The records that a run of `verify` returns, and its exit code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from layoutsmt.ir.finding import Finding


class ExitCode(IntEnum):
    PROVED = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70

    @classmethod
    def of(cls, outcomes: Iterable[str]) -> "ExitCode":
        """Returns the code for the worst of some verdicts, or of some kinds of regression."""
        faults = set(outcomes) - {"proved", "passed"}
        if faults - {"unknown"}:
            return cls.REFUTED
        return cls.UNKNOWN if faults else cls.PROVED


@dataclass(frozen=True, kw_only=True)
class Result(Finding):
    """The verdict on one claim. The fields are those of the JSON output; see `docs/verify.md`."""

    file: str
    subject: str
    line: int | None
    params: Mapping[str, int] | None = None
    source: str | None = None
    assumptions: tuple[str, ...]

    @property
    def holds(self) -> bool:
        """Whether it is proved or, for a trace, passed."""
        return self.verdict in ("proved", "passed")

    @property
    def case(self) -> str:
        """The values of a sweep's params, such as `N = 64`."""
        return ", ".join(f"{name} = {value}" for name, value in (self.params or {}).items())

    @property
    def title(self) -> str:
        return f"{self.subject} {self.claim}" + (f" ({self.case})" if self.case else "")


@dataclass(frozen=True, slots=True)
class Regression:
    """Says how a result is worse than the baseline's. One that vanished is the baseline's own."""

    kind: Literal["refuted", "wavefronts", "vanished", "unknown"]
    result: Result
    change: str


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """Names a place in a file that is bad input, or that no claim is about."""

    file: str
    message: str
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """A run's results. With a baseline, `regressions` is set, and alone decides the exit code."""

    results: tuple[Result, ...]
    errors: tuple[Diagnostic, ...] = ()
    unchecked: tuple[Diagnostic, ...] = ()
    regressions: tuple[Regression, ...] | None = None

    @property
    def ok(self) -> bool:
        """Whether there are claims, and every one is proved or, for a trace, passed."""
        return self.exit_code is ExitCode.PROVED

    @property
    def exit_code(self) -> ExitCode:
        if self.errors or not self.results:
            return ExitCode.BAD_INPUT
        if self.regressions is None:
            return ExitCode.of(result.verdict for result in self.results)
        return ExitCode.of(regression.kind for regression in self.regressions)
