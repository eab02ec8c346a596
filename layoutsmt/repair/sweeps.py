"""Joins the fixes for the cases of a sweep into one spec, whose layouts choose among them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from layoutsmt.claims.context import assignments
from layoutsmt.expr.printing import to_c, to_python
from layoutsmt.frontends.toml.edit import Edits, edited, keys_of
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import label
from layoutsmt.notation.printing import lambda_text
from layoutsmt.repair.draft import Draft
from layoutsmt.report.fixes import BufferFix, worst_verdict

_Outcome = tuple[Draft, Mapping[str, BufferFix]]


def combined(
    tables: Mapping[str, Any], cases: Sequence[Spec], outcomes: Sequence[_Outcome]
) -> tuple[dict[str, BufferFix], Edits]:
    tests = [" and ".join(f"{x} == {value}" for x, value in case.sweep.items()) for case in cases]
    drafts = [draft for draft, _ in outcomes]
    edits: dict[tuple[str, ...], Any] = {}
    for path in dict.fromkeys(path for draft in drafts for path in draft.edits):
        kind, name, key = path
        values = [keys_of(draft.tables, kind, name).get(key) for draft in drafts]
        stated = next(draft.edits[path] for draft in drafts if path in draft.edits)
        edits[path] = _chosen(tests, list(map(str, values))) if key == "address" else stated
    fixes = {}
    for name in dict.fromkeys(name for _, found in outcomes for name in found):
        fixes[name] = _merged(name, tests, cases, outcomes)
        if ("buffer", name, "layout") not in edits:
            continue
        if fixes[name].layout == fixes[name].lambda_text:
            shapes = zip(*(draft.storages[name].buffer.shape for draft in drafts), strict=True)
            edits["buffer", name, "shape"] = [_chosen(tests, list(map(str, x))) for x in shapes]
        edits["buffer", name, "layout"] = fixes[name].layout
    for spec, draft in zip(read_specs(edited(tables, edits)), drafts, strict=True):
        for name, fix in fixes.items():
            if lost := _lost_claim(draft, replace(draft, spec=spec), name):
                note = f"With {assignments(spec.sweep)}, {lost} is not proved of the joint layout."
                verdict = worst_verdict(fix.verdict, "unknown")
                fixes[name] = replace(fix, verdict=verdict, notes=(*fix.notes, note))
    return fixes, edits


def _merged(
    name: str, tests: Sequence[str], cases: Sequence[Spec], outcomes: Sequence[_Outcome]
) -> BufferFix:
    drafts = [draft for draft, _ in outcomes]
    names = drafts[0].names(name)
    offsets = [draft.offset(name, names) for draft in drafts]
    function = lambda_text(names, _chosen(tests, list(map(to_python, offsets))))
    texts = {draft.text(name) for draft in drafts}
    pairs = zip(cases, outcomes, strict=True)
    own = {assignments(case.sweep): found[name] for case, (_, found) in pairs if name in found}
    in_c = [
        f"{t.replace(' and ', ' && ')} ? {to_c(x)} : " for t, x in zip(tests, offsets, strict=True)
    ]
    return BufferFix(
        layout=texts.pop() if len(texts) == 1 else function,
        lambda_text=function,
        c="".join(in_c[:-1]) + to_c(offsets[-1]),
        span=max(draft.span(name) for draft in drafts),
        family=", or ".join(dict.fromkeys(fix.family for fix in own.values())),
        verdict=worst_verdict(*(fix.verdict for fix in own.values())),
        wavefronts={f"{x} ({c})": n for c, fix in own.items() for x, n in fix.wavefronts.items()},
        clash=tuple(dict.fromkeys(access for fix in own.values() for access in fix.clash)),
        notes=tuple(f"With {c}: {x}" for c, fix in own.items() for x in (fix.layout, *fix.notes)),
    )


def _chosen(tests: Sequence[str], values: Sequence[str]) -> str:
    """Python for the value whose test holds. The last needs no test."""
    pairs = zip(tests, values, strict=True)
    return "".join(f"({x}) if {test} else " for test, x in pairs if x != values[-1]) + values[-1]


def _lost_claim(alone: Draft, joint: Draft, name: str) -> str | None:
    """A lambda cannot swizzle addresses, so the joint layout has to be proved again."""

    def proved(draft: Draft) -> list[str]:
        return [f"{label(x)} {found.claim}" for x, found in draft.findings(name) if found.is_proved]

    kept = proved(joint)
    return next((claim for claim in proved(alone) if claim not in kept), None)
