"""Turns each buffer's repair into the `BufferFix` that users see, with its final verdict."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from layoutsmt.claims.access.bank_conflicts import worst_cost
from layoutsmt.claims.inquiry import assignments
from layoutsmt.expr.printing import to_c, to_python
from layoutsmt.ir.finding import Finding, Verdict
from layoutsmt.ir.subjects import Access, Subject, SynthesizedPermute, label, storages_of
from layoutsmt.notation.printing import lambda_text
from layoutsmt.repair.draft import Draft, swizzle_phase
from layoutsmt.repair.repair import BANK_CLAIMS, FixedCase, Repair
from layoutsmt.report.fixes import BufferFix, SourceLine, Wavefronts, worst_verdict

_CHANGE_ALL = (
    "The accesses below must take the new layout too, or the kernel will corrupt its data. They "
    "were not checked against it."
)
_WRITE_VECTORS = (
    "The layout keeps every vector whole, but the compiler may no longer see that, and go back to "
    "narrow accesses. Write each of these as one access, such as a float4 in an array with "
    "__align__(16), and trace again: {}."
)
_NOT_CHECKED = "The accesses below were not checked."


def described(cases: Sequence[FixedCase], names: Sequence[str]) -> dict[str, BufferFix]:
    """Returns a fix for each buffer that was searched for, or that is not proved as it stands."""
    each = [{x: fix for x in names if (fix := _concluded(case, x))} for case in cases]
    if not cases[0].final.spec.sweep:
        return each[0]
    listed = dict.fromkeys(name for fixes in each for name in fixes)
    return {name: _joined(name, cases, [fixes.get(name) for fixes in each]) for name in listed}


def _concluded(case: FixedCase, name: str) -> BufferFix | None:
    """Judges a buffer's fix: proved only if all its claims hold and the spec has all its uses."""
    draft, repair = case.final, case.repairs.get(name)
    faults = [
        (subject, finding)
        for subject, finding in draft.findings(name)
        if not finding.is_proved and any(x.owner == name for x in storages_of(subject))
    ]
    verdicts: list[Verdict] = [x.verdict for _, x in faults if x.claim not in BANK_CLAIMS]
    notes = [
        _fault_note(subject, finding)
        for subject, finding in faults
        if finding.claim not in BANK_CLAIMS or isinstance(subject, SynthesizedPermute)
    ]
    # No layout is sought for a schedule that was found. A new one serves the rest, and stands.
    if not repair and any(isinstance(subject, SynthesizedPermute) for subject, _ in faults):
        verdicts.append("unknown")
    if omitted := [x.text for x in draft.spec.notes if not x.subject and x.buffer in (name, None)]:
        verdicts.append("unknown")
        notes.append(_CHANGE_ALL if case.has_new_layout(name) else _NOT_CHECKED)
        notes += [f"Not in the spec: {text}" for text in omitted]
    if not (repair or verdicts):
        return None
    fix = _buffer_fix(case, name, repair or Repair(draft, draft))
    return replace(fix, verdict=worst_verdict(fix.verdict, *verdicts), notes=(*fix.notes, *notes))


def _fault_note(subject: Subject, finding: Finding) -> str:
    head = f"{label(subject)} {finding.claim} is {finding.verdict}"
    if finding.claim in BANK_CLAIMS:
        return (
            f"{head}, but a layout is found only for a schedule that is given. Give its `at`, or "
            "try other `threads`, `load_bytes` or `store_bytes`."
        )
    return f"{head}: {finding.message}"


def _buffer_fix(case: FixedCase, name: str, repair: Repair) -> BufferFix:
    draft, coordinates, notes = case.final, case.final.coordinates(name), list(repair.notes)
    buffer, offset = draft.storages[name].buffer, draft.offset(name, coordinates)
    if swizzle_phase(buffer) is None:
        notes.append(
            "The layout swizzles addresses. The lambda and the C hold only where the buffer starts "
            f"at a multiple of {buffer.address_period_bits // 8} bytes."
        )
    for access, address in draft.addressed(name).items() if case.has_new_layout(name) else ():
        notes.append(f"The kernel's address in access.{access} becomes {to_python(address)}")
    merged = [x for x in draft.accesses(name) if x.merged and case.has_new_layout(name)]
    if merged:
        notes.append(
            _WRITE_VECTORS.format(", ".join(f"{x.name} ({x.bytes_per_lane} bytes)" for x in merged))
        )
    before, after = _worst(repair.before, name), _worst(draft, name)
    return BufferFix(
        layout=case.final.texts[name].text,
        lambda_text=lambda_text(coordinates, to_python(offset)),
        c=to_c(offset),
        span=draft.span(name),
        family=repair.family,
        verdict=repair.verdict,
        wavefronts={x: Wavefronts(before[x][0], *after[x]) for x in after},
        clash=repair.clash,
        notes=tuple(notes),
        lines=_source_lines(draft.accesses(name)) if case.has_new_layout(name) else (),
    )


def _source_lines(accesses: Sequence[Access]) -> tuple[SourceLine, ...]:
    kinds: dict[tuple[str, int | None], dict[str, None]] = defaultdict(dict)
    for x, place in ((y, at) for y in accesses for at in (y.source or "").split(", ")):
        if found := re.fullmatch(r"(.+?)(?::(\d{1,9}))?", place):
            kinds[found[1], int(found[2]) if found[2] else None][x.instruction.kind] = None
    return tuple(SourceLine(*place, tuple(own)) for place, own in kinds.items())


def _worst(draft: Draft, name: str) -> dict[str, tuple[int | None, int | None]]:
    """Returns the wavefronts and the phases of each access's worst instruction."""
    return {key: worst_cost(x)[1:] if x else (None, None) for key, x in draft.costs(name).items()}


def _joined(name: str, cases: Sequence[FixedCase], fixes: Sequence[BufferFix | None]) -> BufferFix:
    """Joins a buffer's fixes for the cases of a sweep, in a lambda that chooses among them."""
    coordinates = cases[0].final.coordinates(name)
    offsets = [case.final.offset(name, coordinates) for case in cases]
    function = lambda_text(coordinates, by_case(cases, list(map(to_python, offsets))))
    texts = {case.final.texts[name].text for case in cases}
    pairs = zip(cases, fixes, strict=True)
    own = {assignments(case.final.spec.sweep): fix for case, fix in pairs if fix}
    tests = [f"{_test(case, '&&')} ? {to_c(x)} : " for case, x in zip(cases, offsets, strict=True)]
    return BufferFix(
        layout=texts.pop() if len(texts) == 1 else function,
        lambda_text=function,
        c="".join(tests[:-1]) + to_c(offsets[-1]),
        span=max(case.final.span(name) for case in cases),
        family=", or ".join(dict.fromkeys(fix.family for fix in own.values())),
        verdict=worst_verdict(*(fix.verdict for fix in own.values())),
        wavefronts={f"{x} ({c})": n for c, fix in own.items() for x, n in fix.wavefronts.items()},
        clash=tuple(dict.fromkeys(access for fix in own.values() for access in fix.clash)),
        notes=tuple(f"With {c}: {x}" for c, fix in own.items() for x in (fix.layout, *fix.notes)),
        lines=tuple(dict.fromkeys(x for fix in own.values() for x in fix.lines)),
    )


def by_case(cases: Sequence[FixedCase], values: Sequence[str]) -> str:
    """Returns a Python expression that has each value in its case. The last one needs no test."""
    others = ((case, x) for case, x in zip(cases, values, strict=True) if x != values[-1])
    return "".join(f"({x}) if {_test(case, 'and')} else " for case, x in others) + values[-1]


def _test(case: FixedCase, conjunction: str) -> str:
    sweep = case.final.spec.sweep
    return f" {conjunction} ".join(f"{name} == {value}" for name, value in sweep.items())
