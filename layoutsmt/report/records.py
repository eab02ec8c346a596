"""What a run of `verify` found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

from layoutsmt.ir.spec import Verdict


class ExitCode(IntEnum):
    PROVED = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """The verdict on one claim. The fields are those of the JSON output; see `docs/verify.md`."""

    file: str
    subject: str
    claim: str
    verdict: Verdict
    line: int | None
    method: str
    ways: int | None = None
    wavefronts: int | None = None
    ideal: int | None = None
    excess: int | None = None
    full_ideal: int | None = None
    limit: int | None = None
    evidence: str | None = None
    params: Mapping[str, int] | None = None
    schedule: Mapping[str, Any] | None = None
    source: str | None = None
    witness: Mapping[str, Any] = field(default_factory=dict)
    message: str
    assumptions: tuple[str, ...]
    obligations: tuple[str, ...] = field(default=(), repr=False)

    @property
    def holds(self) -> bool:
        """Whether it is proved or, for a trace, passed."""
        return self.verdict in ("proved", "passed")

    @property
    def case(self) -> str:
        """In a sweep, the values that it is for."""
        return ", ".join(f"{name} = {value}" for name, value in (self.params or {}).items())

    @property
    def title(self) -> str:
        return f"{self.subject} {self.claim}" + (f" ({self.case})" if self.case else "")


@dataclass(frozen=True, slots=True)
class Regression:
    """How a result is worse than the baseline's. One that vanished is the baseline's own."""

    kind: Literal["refuted", "wavefronts", "vanished", "unknown"]
    result: Result
    change: str


@dataclass(frozen=True, slots=True)
class BadInput:
    file: str
    message: str
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Unchecked:
    """Something in a file that no claim is about."""

    file: str
    message: str
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Report:
    results: tuple[Result, ...]
    errors: tuple[BadInput, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    regressions: tuple[Regression, ...] | None = None
    """None unless it was compared with a baseline. Then these alone decide the exit code."""

    @property
    def ok(self) -> bool:
        """Whether there are claims, and every one is proved or, for a trace, passed."""
        return self.exit_code is ExitCode.PROVED

    @property
    def exit_code(self) -> ExitCode:
        if self.errors or not self.results:
            return ExitCode.BAD_INPUT
        faults: set[str]
        if self.regressions is None:
            faults = {result.verdict for result in self.results if not result.holds}
        else:
            faults = {regression.kind for regression in self.regressions}
        if faults - {"unknown"}:
            return ExitCode.REFUTED
        return ExitCode.UNKNOWN if faults else ExitCode.PROVED
