"""`verify`: proves every claim of some specs.

Imports are most of a small run's time, so what only some runs need is imported where it is used.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from layoutsmt.api.sources import SUFFIXES, Source, load, scheduled, source_of, typed_tables
from layoutsmt.claims.prover import Prover
from layoutsmt.errors import FileError, LayoutError
from layoutsmt.ir.spec import Note, Spec
from layoutsmt.ir.subjects import Subject, label
from layoutsmt.report.records import Diagnostic, Report, Result
from layoutsmt.text import quote

_NO_CLAIM = "there is no claim to verify; add a [buffer.NAME] with a layout and a dtype"
_NO_DTYPE = "32-bit elements, as no dtype was given"
_NO_SIZE = "whether the layout fits shared memory, which needs its dtype"


def verify(spec: object, *, timeout_s: float | None = None, **keys: Any) -> Report:
    """Verifies a spec file, a folder of them, a dict with a spec's tables, a `Buffer` or a layout.

    A `Buffer` or a layout takes the `keys` of a spec's buffer and of one access, such as `dtype`,
    `shape`, `op` and `at`, with `loops` in place of `for`. Its claims hold for every value of its
    symbols that `params` and `assume` allow. Text is a layout if it comes with keys.

    `timeout_s` limits each claim, which is then `unknown`. Bad input raises `LayoutError`.

    >>> from layoutsmt import Buffer
    >>> report = verify(Buffer((32, 32), "f32"), op="ld", at="lane, 0")
    >>> [(x.claim, x.ways) for x in report.results if not x.holds]
    [('conflict-free', 32)]
    """
    source = source_of(spec, keys, is_text_a_path=not keys)
    sources: Iterable[tuple[str, Source]]
    if source is None:
        tables, is_untyped = typed_tables(spec, keys)
        specs = map(_untyped, load(tables)) if is_untyped else [tables]
        sources = [("<layout>", x) for x in specs]
    elif isinstance(source, Path):
        sources = spec_files([spec if isinstance(spec, str) else str(source)])
    else:
        sources = [("<spec>" if isinstance(source, Spec) else "<dict>", source)]
    report = verify_all(sources, timeout_s)
    if report.errors:
        raise LayoutError("\n".join(f"{error.file}: {error.message}" for error in report.errors))
    return report


def _untyped(spec: Spec) -> Spec:
    """States what was assumed of a layout that came with no dtype, and what that left unchecked."""
    (tile,) = spec.storages.values()
    unchecked = [Note(_NO_SIZE)] if tile.buffer.scope == "global" else []
    return replace(spec, notes=(Note(_NO_DTYPE, label(tile)), *unchecked))


def spec_files(paths: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Yields each file once, under its name as given. A folder stands for the specs below it."""
    seen = set()
    for given in paths:
        below = sorted(files_below(given, SUFFIXES), key=Path) if os.path.isdir(given) else []
        for name in below or [given]:
            if (place := os.path.abspath(name)) not in seen:
                seen.add(place)
                yield name, Path(name)


def files_below(top: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Follows links, and refuses a folder that it cannot list, since an unseen spec would pass."""

    def refuse(error: OSError) -> None:
        raise LayoutError(f"cannot list the folder {quote(error.filename)}: {error.strerror}")

    visited = set()
    for folder, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        is_new = (place := os.path.realpath(folder)) not in visited
        visited.add(place)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        found = (name for name in files if is_new and name.lower().endswith(suffixes))
        yield from (os.path.join(folder, name) for name in found if not name.startswith("."))


def verify_all(
    sources: Iterable[tuple[str, Source]],
    timeout_s: float | None,
    *,
    jobs: int = 1,
    keeps_obligations: bool = False,
) -> Report:
    """Verifies named sources. Bad input in one is recorded, and the others are still verified."""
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
        errors = (Diagnostic(sources[-1][0], _NO_CLAIM),)
    unchecked = [x for report in reports for x in report.unchecked]
    for (name, _), report in zip(sources, reports, strict=True):
        if results and not (report.results or report.errors):
            unchecked.append(Diagnostic(name, _NO_CLAIM))
    return Report(results, errors, tuple(unchecked))


def _verify_one(
    timeout_s: float | None, keeps_obligations: bool, named: tuple[str, Source]
) -> Report:
    name, source = named
    folder = source.parent if isinstance(source, Path) else Path()
    results: list[Result] = []
    try:
        limits = {"timeout_s": timeout_s, "keeps_obligations": keeps_obligations}
        specs = [scheduled(spec, **limits) for spec in load(source)]
        for spec in specs:
            results += _proved(name, spec)
        kernels = [report for spec in specs for report in _kernels(name, spec, folder)]
        results += [result for report in kernels for result in report.results]
    except LayoutError as error:
        line = error.line if isinstance(error, FileError) else None
        return Report(tuple(results), (Diagnostic(name, str(error), line),))
    unchecked = [Diagnostic(name, x.text, x.line) for x in specs[0].notes if not x.subject]
    unchecked += dict.fromkeys(x for report in kernels for x in report.unchecked)
    if isinstance(source, Path) and source.with_name("result.json").is_file():
        from layoutsmt.runtime.stored import changed_source

        if changed := changed_source(source):
            cause = "which has changed since the search, so that this spec may not describe it"
            unchecked.append(Diagnostic(name, f"{changed}, {cause}"))
    return Report(tuple(results), (), tuple(unchecked))


def _proved(file: str, spec: Spec) -> Iterator[Result]:
    in_order = sorted(spec.subjects, key=lambda subject: spec.lines.get(label(subject), 0))
    yield from results_of(file, spec, Prover(spec.setting), in_order)
    for ruling in spec.rulings:
        ruling = replace(ruling, assumptions=(str(spec.setting.arch), *ruling.assumptions))
        yield Result(**asdict(ruling), file=file, subject="module")


def _kernels(file: str, spec: Spec, folder: Path) -> Iterator[Report]:
    for run in spec.kernels:
        if run.wants_proof:
            from layoutsmt.proofs.verdicts import prove

            yield prove(file, spec, run, folder)
        else:
            from layoutsmt.tracing.verdicts import judge

            yield Report(tuple(judge(file, spec, run, folder)[0]))


def results_of(
    file: str, spec: Spec, prover: Prover, subjects: Iterable[Subject]
) -> Iterator[Result]:
    """Proves these subjects of the spec."""
    for subject in subjects:
        name = label(subject)
        notes = tuple(note.text for note in spec.notes if note.subject == name)
        for finding in prover.findings(subject):
            yield Result(
                **vars(finding),
                file=file,
                subject=name,
                line=spec.lines.get(name),
                params=spec.sweep or None,
                assumptions=prover.assumptions(subject) + notes,
            )
