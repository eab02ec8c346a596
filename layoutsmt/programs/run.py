"""Runs a program through the front end that suits it, and gives the verdict on the whole run."""

import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layoutsmt.programs.child import Ending
from layoutsmt.programs.device import RunOptions
from layoutsmt.programs.findings import Findings, KernelFindings, blank_result
from layoutsmt.report.records import COMPLETES, HOST, Diagnostic, Report, Result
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


def report_of(file: str, findings: Findings, ending: Ending, *, is_sampled: bool = False) -> Report:
    """If the run `is_sampled` at the user's wish, partial results are listed, and fail nothing."""
    results, unchecked = list[Result](), list[Diagnostic]()
    for kernel in findings.kernels:
        results += kernel.results
        if count := kernel.launches["unchecked"]:
            text = f"{_share(kernel, count)} had the checks on only some blocks, or none"
            unchecked.append(Diagnostic(file, f"{kernel.subject}: {text}; see --budget"))
        if count := kernel.launches["partial"]:
            text = f"{_share(kernel, count)} did not run whole, so the results are partial"
            if is_sampled and kernel.results:
                unchecked.append(Diagnostic(file, f"{kernel.subject}: {text}"))
            else:
                results.append(_partial(file, kernel, text))
    results += findings.host
    unchecked += (Diagnostic(file, text) for text in findings.left_out)
    for result in _on_the_program(file, findings, ending):
        if is_sampled and findings.is_partial and ending.cause == "exited":
            unchecked.append(Diagnostic(file, result.message))
        else:
            results.append(result)
    return Report(tuple(results), unchecked=tuple(unchecked))


def strictly(file: str, report: Report) -> Report:
    """Fails what is not checked. `Report.is_strict` would fail every run, as none is a proof."""
    if not report.unchecked:
        return report
    message = "--strict: some blocks ran without the checks, or not at all"
    shortfall = replace(blank_result(file, HOST), claim=COMPLETES, message=message)
    return replace(report, results=(*report.results, shortfall))


def _share(kernel: KernelFindings, count: int) -> str:
    return f"{count} of {counted(kernel.launches.total(), 'launch')}"


def _partial(file: str, kernel: KernelFindings, text: str) -> Result:
    blank = blank_result(
        file, kernel.subject, *(x for y in kernel.results[:1] for x in y.assumptions)
    )
    return replace(blank, claim=COMPLETES, message=text, witness={"kind": "partial"})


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
        is_misled = findings.is_partial and ending.cause in ("exited", "crashed")
        why = ", after launches that did not run whole" * is_misled
        yield replace(
            blank,
            verdict="refuted" if is_own and findings.kernels else "unknown",
            message=f"the program {describe(ending)}{why}",
            witness={"kind": ending.cause, "number": ending.number},
        )
    if not findings.kernels:
        message = "the program launched no kernel, so nothing was checked"
        yield replace(blank, message=f"{message}; if it needs another GPU, give --arch")
