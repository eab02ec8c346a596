"""Runs a program through the front end that suits it, and gives the verdict on the whole run."""

import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layoutsmt.programs.child import Ending
from layoutsmt.programs.device import HOST, RunOptions
from layoutsmt.programs.findings import Findings, blank_result
from layoutsmt.report.records import Diagnostic, Report, Result
from layoutsmt.text import counted


@dataclass(frozen=True, slots=True)
class Program:
    """What the user asked to run: sources with their flags, a binary, or a Python script.

    `stdout_fd` takes its output, if that is not to be ours. `timeout_s` is how long it may go
    without a call of CUDA's.
    """

    files: Sequence[Path]
    args: Sequence[str] = ()
    include: Sequence[Path] = ()
    defines: Sequence[str] = ()
    nvcc_flags: Sequence[str] = ()
    timeout_s: float | None = None
    stdout_fd: int | None = None


# A front end is given what shows progress too.
FrontEnd = Callable[[Program, RunOptions, Callable[[str], None]], tuple[Findings, Ending]]


def report_of(file: str, findings: Findings, ending: Ending) -> Report:
    results = [x for kernel in findings.kernels for x in kernel.results]
    results += [*findings.host, *_on_the_program(file, findings, ending)]
    unchecked = (
        Diagnostic(file, f"{counted(count, 'launch')} of {kernel.subject} ran only for results")
        for kernel in findings.kernels
        if (count := kernel.launches["unchecked"])
    )
    return Report(tuple(results), unchecked=tuple(unchecked))


def describe(ending: Ending) -> str:
    match ending:
        case ("exited", code):
            return f"exited with code {code}"
        case ("crashed", number):
            return f"was ended by {_signal_name(number)}"
        case ("interrupted", number):
            return f"was interrupted by {_signal_name(number)}"
        case ("silent", seconds):
            return f"made no call of CUDA's for {seconds} s, and was stopped; see --timeout"
    return "went on launching kernels past the budget, and was stopped; see --budget"


def _signal_name(number: int) -> str:
    return f"signal {number} ({signal.strsignal(number)})"


def _on_the_program(file: str, findings: Findings, ending: Ending) -> Iterator[Result]:
    blank = replace(blank_result(file, HOST), claim="succeeds")
    if ending != Ending("exited"):
        is_own = ending.cause in ("exited", "crashed") and not findings.is_partial
        why = "" if is_own or not findings.is_partial else ", after launches that did not run whole"
        yield replace(
            blank,
            verdict="refuted" if is_own and findings.kernels else "unknown",
            message=f"the program {describe(ending)}{why}",
            witness={"kind": ending.cause, "number": ending.number},
        )
    if not findings.kernels:
        yield replace(blank, message="the program launched no kernel, so nothing was checked")
