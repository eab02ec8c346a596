"""Proves every claim of some specs.

Imports are most of a small run's time, so what only some runs need is imported where it is used.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from layoutsmt.claims.prover import Prover
from layoutsmt.errors import FileError, LayoutError
from layoutsmt.files import MAX_TOML_CHARS, read_text
from layoutsmt.frontends.toml.read import read_specs, read_toml
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import Access, Subject, label
from layoutsmt.report.records import BadInput, Report, Result, Unchecked
from layoutsmt.text import quote

Tables = Mapping[str, Any]
Source = tuple[str, Path | Tables]

_SUFFIXES = (".toml", ".ttgir")
_NO_CLAIM = "there is no claim to verify; add a [buffer.NAME] with a layout and a dtype"


def verify(spec: str | os.PathLike[str] | Tables, *, timeout_s: float | None = None) -> Report:
    """Verifies a spec file, a folder of them, or a dict with a spec's tables.

    `timeout_s` limits each claim, which is then `unknown`. Bad input raises `LayoutError`.
    """
    if isinstance(spec, Mapping):
        report = verify_all([("<dict>", spec)], timeout_s)
    elif isinstance(spec, str | os.PathLike):
        report = verify_all(spec_files([os.fspath(spec)]), timeout_s)
    else:
        raise LayoutError(f"expected a path or a dict, not {quote(spec)}")
    if report.errors:
        raise LayoutError("\n".join(f"{error.file}: {error.message}" for error in report.errors))
    return report


def spec_files(paths: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Each file once, with its name as given. A folder stands for the visible specs below it."""
    seen = set()
    for given in paths:
        below = sorted(_specs_below(given), key=Path) if os.path.isdir(given) else []
        for name in below or [given]:
            if (place := os.path.abspath(name)) not in seen:
                seen.add(place)
                yield name, Path(name)


def _specs_below(top: str) -> Iterator[str]:
    """An unseen spec would pass, so links are followed, and a closed folder is an error."""

    def refuse(error: OSError) -> None:
        raise LayoutError(f"cannot list the folder {quote(error.filename)}: {error.strerror}")

    visited = set()
    for folder, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        is_new = (place := os.path.realpath(folder)) not in visited
        visited.add(place)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        specs = (name for name in files if is_new and name.lower().endswith(_SUFFIXES))
        yield from (os.path.join(folder, name) for name in specs if not name.startswith("."))


def verify_all(
    sources: Iterable[Source],
    timeout_s: float | None,
    *,
    jobs: int = 1,
    keeps_obligations: bool = False,
) -> Report:
    """Bad input in one source is recorded, and the others are still verified."""
    if timeout_s is not None and not (isinstance(timeout_s, int | float) and 0 < timeout_s < 1e9):
        raise LayoutError(
            f"the timeout must be a positive number of seconds, not {quote(timeout_s)}"
        )
    sources = list(sources)
    verify_one = partial(_verify_one, timeout_s, keeps_obligations)
    if min(jobs, len(sources)) > 1:
        from layoutsmt.processes import map_in_order

        reports = map_in_order(verify_one, sources, jobs)
    else:
        reports = list(map(verify_one, sources))
    results = tuple(x for report in reports for x in report.results)
    errors = tuple(x for report in reports for x in report.errors)
    if not results and not errors:
        errors = (BadInput(sources[-1][0], _NO_CLAIM),)
    unchecked = [x for report in reports for x in report.unchecked]
    for (name, _), report in zip(sources, reports, strict=True):
        if results and not (report.results or report.errors):
            unchecked.append(Unchecked(name, _NO_CLAIM))
    return Report(results, errors, tuple(unchecked))


def _verify_one(timeout_s: float | None, keeps_obligations: bool, named: Source) -> Report:
    name, source = named
    folder = source.parent if isinstance(source, Path) else Path()
    results: list[Result] = []
    try:
        specs = load(source)
        for spec in specs:
            setting = replace(
                spec.setting, timeout_s=timeout_s, keeps_obligations=keeps_obligations
            )
            results += _results(name, spec, Prover(setting))
        results += [result for spec in specs for result in _traced(name, spec, folder)]
    except LayoutError as error:
        line = error.line if isinstance(error, FileError) else None
        return Report(tuple(results), (BadInput(name, str(error), line),))
    unchecked = (Unchecked(name, x.text, x.line) for x in specs[0].notes if not x.subject)
    return Report(tuple(results), (), tuple(unchecked))


def load(source: Path | Tables) -> list[Spec]:
    if not isinstance(source, Path):
        return read_specs(source)
    if os.path.isdir(source):
        raise LayoutError("the folder has no .toml or .ttgir file")
    if source.suffix.lower() == ".ttgir":
        from layoutsmt.frontends.ttgir import MAX_TTGIR_CHARS, read_ttgir

        return [read_ttgir(read_text(source, MAX_TTGIR_CHARS))]
    return read_toml(read_text(source, MAX_TOML_CHARS))


def _results(file: str, spec: Spec, prover: Prover) -> Iterator[Result]:
    in_order = sorted(spec.subjects, key=lambda subject: spec.lines.get(label(subject), 0))
    yield from results_of(file, spec, prover, in_order)
    for ruling in spec.rulings:
        yield Result(
            file=file,
            subject="module",
            claim=ruling.finding.claim,
            verdict=ruling.finding.verdict,
            line=ruling.line,
            method=ruling.finding.method,
            witness=ruling.finding.witness,
            message=ruling.finding.message,
            assumptions=(str(spec.setting.arch), *ruling.assumptions),
        )


def _traced(file: str, spec: Spec, folder: Path) -> Iterator[Result]:
    for run in spec.kernels:
        from layoutsmt.tracing.verdicts import judge

        yield from judge(file, spec, run, folder)[0]


def results_of(
    file: str, spec: Spec, prover: Prover, subjects: Iterable[Subject]
) -> Iterator[Result]:
    for subject in subjects:
        notes = tuple(note.text for note in spec.notes if note.subject == label(subject))
        for finding in prover.findings(subject):
            ways, wavefronts, ideal = finding.figures or (None, None, None)
            excess, full_ideal = finding.excess or (None, None)
            yield Result(
                file=file,
                subject=label(subject),
                claim=finding.claim,
                verdict=finding.verdict,
                line=spec.lines.get(label(subject)),
                method=finding.method,
                ways=ways,
                wavefronts=wavefronts,
                ideal=ideal,
                excess=excess,
                full_ideal=full_ideal,
                limit=_limit(subject, finding.claim),
                evidence=finding.evidence,
                params=spec.sweep or None,
                schedule=finding.schedule,
                witness=finding.witness,
                message=finding.message,
                assumptions=prover.assumptions(subject) + notes,
                obligations=finding.obligations,
            )


def _limit(subject: Subject, claim: str) -> int | None:
    if isinstance(subject, Access):
        return {"max-ways": subject.max_ways, "coalesced": subject.max_sectors}.get(claim)
    return None
