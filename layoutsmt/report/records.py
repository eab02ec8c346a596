"""The records that a run of `verify` returns, and its exit code."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from layoutsmt.ir.finding import Finding
from layoutsmt.ptx.debug_info import Location, Stack

# A subject and a claim of `run`, which has results for them only where they do not hold.
HOST, COMPLETES = "host", "completes"


class ExitCode(IntEnum):
    PROVED = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70

    @classmethod
    def of(cls, outcomes: Iterable[str]) -> "ExitCode":
        """Returns the code for the worst of some verdicts, or of some kinds of regression."""
        faults = set(outcomes) - {"proved", "passed", "waived"}
        if faults - {"unknown"}:
            return cls.REFUTED
        return cls.UNKNOWN if faults else cls.PROVED


@dataclass(frozen=True, slots=True)
class Waiver:
    """One kind in a `layoutsmt: allow` comment. With a `problem`, it waives nothing."""

    file: str
    line: int
    kind: str
    reason: str = ""
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Result(Finding):
    """The verdict on one claim. The fields are those of the JSON output; see `docs/verify.md`.

    Only a trace's findings have `frames`, and a `call_site`: the line that CI annotates. One that
    is `waived_by` any of its kernel's `waivers` keeps its verdict, and fails nothing.
    """

    file: str
    subject: str
    line: int | None
    params: Mapping[str, int] | None = None
    source: str | None = None
    assumptions: tuple[str, ...]
    frames: Stack | None = None
    other_frames: Stack = ()
    stack_inferred: bool | None = None
    call_site: Location | None = None
    data_dependent: bool | None = None
    waivers: tuple[Waiver, ...] = ()
    waived_by: tuple[Waiver, ...] = ()

    @property
    def stack(self) -> tuple[str, ...] | None:
        """A trace's finding has "file:line" for each inlined frame, innermost first."""
        return None if self.frames is None else tuple(map(str, self.frames))

    @property
    def other_stack(self) -> tuple[str, ...] | None:
        return tuple(map(str, self.other_frames)) or None

    @property
    def outcome(self) -> str:
        return "waived" if self.waived_by else self.verdict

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
    """A run's results. With a baseline, `regressions` is set, and alone decides the exit code.

    If it `is_strict`, a run that would pass is unknown while anything is `unproved` or unchecked.
    """

    results: tuple[Result, ...]
    errors: tuple[Diagnostic, ...] = ()
    unchecked: tuple[Diagnostic, ...] = ()
    regressions: tuple[Regression, ...] | None = None
    is_strict: bool = False

    @property
    def ok(self) -> bool:
        """Whether there are claims, and every one is proved or, for a trace, passed or waived."""
        return self.exit_code is ExitCode.PROVED

    @property
    def waivers(self) -> dict[Waiver, int]:
        """Each waiver in the traced sources, with the number of findings that it waives."""
        uses = Counter(waiver for result in self.results for waiver in result.waived_by)
        return {waiver: uses[waiver] for result in self.results for waiver in result.waivers}

    @property
    def unproved(self) -> list[Result]:
        """The claims that are not proved, but for a `fault-free` that passed, as it at best can."""
        weaker = (x for x in self.results if x.outcome != "proved")
        return [x for x in weaker if (x.claim, x.outcome) != ("fault-free", "passed")]

    @property
    def fails_only_strictly(self) -> bool:
        return self.exit_code is not self._lenient_code

    @property
    def exit_code(self) -> ExitCode:
        code, falls_short = self._lenient_code, self.is_strict and (self.unproved or self.unchecked)
        return ExitCode.UNKNOWN if falls_short and code is ExitCode.PROVED else code

    @property
    def _lenient_code(self) -> ExitCode:
        if self.errors or not self.results:
            return ExitCode.BAD_INPUT
        if self.regressions is None:
            return ExitCode.of(result.outcome for result in self.results)
        return ExitCode.of(regression.kind for regression in self.regressions)
