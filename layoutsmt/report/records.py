"""What a run of `verify` found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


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
    verdict: str
    line: int | None
    method: str
    ways: int | None = None
    wavefronts: int | None = None
    ideal: int | None = None
    evidence: str | None = None
    params: Mapping[str, int] | None = None
    schedule: Mapping[str, Any] | None = None
    source: str | None = None
    witness: Mapping[str, Any] = field(default_factory=dict)
    message: str
    assumptions: tuple[str, ...]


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

    @property
    def ok(self) -> bool:
        """Whether there are claims, and every one is proved or, for a trace, passed."""
        return self.exit_code is ExitCode.PROVED

    @property
    def exit_code(self) -> ExitCode:
        verdicts = {result.verdict for result in self.results}
        if self.errors or not verdicts:
            return ExitCode.BAD_INPUT
        if "refuted" in verdicts:
            return ExitCode.REFUTED
        return ExitCode.UNKNOWN if "unknown" in verdicts else ExitCode.PROVED
