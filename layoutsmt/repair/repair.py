"""Finds, proves and describes one buffer's new layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from layoutsmt.claims.access.bank_conflicts import figures_of
from layoutsmt.claims.context import Finding
from layoutsmt.claims.prover import storages_of
from layoutsmt.errors import LayoutError
from layoutsmt.expr.printing import to_c, to_python
from layoutsmt.hardware.banks import BANK_BYTES, Cost
from layoutsmt.ir.subjects import Access, Storage, Subject, SynthesizedPermute, label
from layoutsmt.layout.placement import Layout
from layoutsmt.notation.printing import Rewriting, lambda_text
from layoutsmt.repair.aliases import left_behind, other_changes, with_views_following
from layoutsmt.repair.draft import Draft, require_fixable
from layoutsmt.report.fixes import BufferFix, Wavefronts, worst_verdict
from layoutsmt.synth.swizzle.patterns import Sample
from layoutsmt.synth.swizzle.search import Candidate, Finder

_BANK_CLAIMS = ("conflict-free", "max-ways")
_VECTOR_CLAIMS = ("aligned", "contiguous")
# Unless `in-bounds` is proved, the others are left out.
_ACCESS_CLAIMS = ("in-bounds", *_VECTOR_CLAIMS, *_BANK_CLAIMS)
# Only a sampled access, or a permute in place, can fail its proof after passing the screen.
_MAX_PROOFS = 8
_FAMILIES = "swizzle, XOR map of words or padding"
_UNCHANGED = "no change"
_CHANGE_ALL = (
    "The accesses below must take the new layout too, or the kernel will corrupt its data. They "
    "were not checked against it."
)
_NOT_CHECKED = "The accesses below were not checked."


class Repair(NamedTuple):
    draft: Draft
    fix: BufferFix


def needs_repair(draft: Draft, name: str) -> bool:
    for access in draft.accesses(name):
        sample = Sample(access, draft.spec.setting)
        pattern = sample.pattern(sample.vector_dimension()) if access.at else None
        if pattern and pattern.is_whole and pattern.cost().ways.max() <= pattern.max_ways:
            continue
        if pattern and pattern.cost().ways.max() > pattern.max_ways:
            return True
        findings = draft.prover.findings(access)
        if any(not x.is_proved and x.claim in _BANK_CLAIMS + _VECTOR_CLAIMS for x in findings):
            return True
    return False


class Repairer:
    def __init__(self, draft: Draft, name: str, is_swept: bool) -> None:
        require_fixable(draft, name)
        self._given = draft
        # A view has one text for all the cases of a sweep, and its shape may differ among them.
        draft = draft if is_swept else with_views_following(draft, name)
        self._old, self._name = draft, name
        self._buffer = draft.storages[name].buffer
        owned = [x for x in draft.storages.values() if x.owner == name]
        self._units = {
            key: x for s in owned for key, x in (("tma", s.tma), ("wgmma", s.wgmma)) if x
        }
        self._placed = cache(self._place)
        self._is_decided = True
        self._finder = Finder(
            self._buffer,
            draft.accesses(name),
            self._accesses_under,
            draft.spec.setting,
            next((unit.swizzle_bytes for unit in self._units.values()), None),
            lambda candidate: self._placed(candidate) is not None,
        )

    def repair(self) -> Repair:
        doubts: list[str] = []
        for candidate in islice(self._finder.solutions(), _MAX_PROOFS):
            draft = self._draft(candidate)
            _require_in_bounds(draft, self._name)
            failures = [
                f"{x} {found.claim} is {found.verdict}" for x, found in self._failures(draft)
            ]
            if not failures:
                return self._described(draft, candidate.family, "proved")
            doubts.append(failures[0])
        if doubts:
            layouts = "One layout" if len(doubts) == 1 else f"{len(doubts)} layouts"
            note = f"{layouts} passed the screen, but not the proof: {doubts[0]}."
            return self._described(self._old, _UNCHANGED, "unknown", notes=(note,))
        _require_in_bounds(self._old, self._name)
        if not self._finder.keeps_vectors():
            note = (
                "No order of the dimensions keeps every vector aligned and contiguous at this "
                "base, even with padded rows."
            )
            return self._described(self._old, _UNCHANGED, "refuted", notes=(note,))
        return self._compromise(self._finder.clash())

    def _compromise(self, clash: tuple[str, ...]) -> Repair:
        limits = " and its ".join(["its room", *self._units])
        accesses = " and ".join(clash) + " together" * (len(clash) > 1) or "the buffer's own claims"
        verdict = "refuted" if self._finder.is_exhaustive and self._is_decided else "unknown"
        widths = [x.bytes_per_lane for x in self._old.accesses(self._name) if x.name in clash]
        if max(widths, default=0) > max(min(widths, default=0), BANK_BYTES):
            accesses += f" by moving whole vectors of {max(widths)} bytes"
        note = (
            f"Proved: within {limits}, no {_FAMILIES} serves {accesses}."
            if verdict == "refuted"
            else f"Within {limits}, no {_FAMILIES} was found that serves {accesses}."
        )
        for candidate in islice(self._finder.compromises(clash), _MAX_PROOFS):
            draft = self._draft(candidate)
            if _total(draft, self._name) >= _total(self._old, self._name):
                break
            if all(finding.claim in _BANK_CLAIMS for _, finding in self._failures(draft)):
                return self._described(draft, candidate.family, verdict, clash, (note,))
        return self._described(self._old, _UNCHANGED, verdict, clash, (note,))

    def _accesses_under(self, layout: Layout) -> list[Access]:
        return self._old.with_layout(self._name, Rewriting(repr(layout), False)).accesses(
            self._name
        )

    def _place(self, candidate: Candidate) -> Draft | None:
        """The spec with this layout, unless that would break a claim of a buffer."""
        capacity = self._old.storages[self._name].capacity
        # With padded rows, the span counts the last one's padding too.
        is_exact = candidate.base.is_dense
        if capacity is not None and is_exact and self._old.sample(capacity) < candidate.span:
            return None
        # Hardware swizzles addresses, which is the same as swizzling offsets only at some bases.
        first = self._buffer.swizzles_address
        for is_of_addresses in (first, not first) if self._units else (False,):
            new = replace(self._buffer, layout=candidate.layout, swizzles_address=False)
            new = replace(new, swizzles_address=is_of_addresses and bool(new.swizzle))
            with suppress(LayoutError):
                draft = self._old.with_buffer(self._name, new)
                buffers = [
                    x
                    for x in draft.storages.values()
                    if x.shares_memory(draft.storages[self._name])
                ]
                findings = ((x, found) for x in buffers for found in draft.prover.findings(x))
                failure = next((found for x, found in findings if self._is_failure(x, found)), None)
                if failure is None:
                    return draft
                self._is_decided &= failure.is_refuted
        return None

    def _draft(self, candidate: Candidate) -> Draft:
        draft = self._placed(candidate)
        assert draft
        return draft.with_addresses(self._name)

    def _failures(self, draft: Draft) -> Iterator[tuple[str, Finding]]:
        for access, finding in draft.access_findings(self._name):
            if not finding.is_proved and finding.claim in _ACCESS_CLAIMS:
                yield access, finding
        for subject, finding in draft.findings(self._name):
            if self._is_failure(subject, finding):
                yield label(subject), finding

    def _is_failure(self, subject: Subject, finding: Finding) -> bool:
        """A claim of its hardware, or any that held before but `equal`, which no change keeps."""
        if finding.is_proved or finding.claim == "equal":
            return False
        is_own = isinstance(subject, Storage) and subject.owner == self._name
        if is_own and finding.claim in ("tma", "descriptor"):
            return True
        before = next(x for x in self._old.spec.subjects if label(x) == label(subject))
        return any(
            x.claim == finding.claim and x.is_proved for x in self._old.prover.findings(before)
        )

    def _described(
        self,
        draft: Draft,
        family: str,
        verdict: str,
        clash: tuple[str, ...] = (),
        notes: tuple[str, ...] = (),
    ) -> Repair:
        _require_in_bounds(draft, self._name)
        old, name = self._given, self._name
        if family == _UNCHANGED:
            draft = old
        else:
            hazards = tuple(left_behind(old, draft, name))
            verdict = worst_verdict(verdict, "unknown" if hazards else "proved")
            notes += (*other_changes(old, draft, name), *hazards)
        return Repair(draft, _described(old, draft, name, family, verdict, clash, notes))


def _require_in_bounds(draft: Draft, name: str) -> None:
    """Outside the shape a layout means nothing, and the bank claims are not made."""
    for access, finding in draft.access_findings(name):
        if finding.claim == "in-bounds" and finding.is_refuted:
            raise LayoutError(
                f"{access} is out of bounds, which no layout cures: {finding.message}"
            )


def concluded(draft: Draft, name: str, fix: BufferFix | None) -> BufferFix | None:
    """A buffer is proved only if all that is claimed of it holds, and the spec has all its uses.

    `fix` is its repair, if it needed one. None means that there is nothing to say.
    """
    faults = [
        (subject, finding)
        for subject, finding in draft.findings(name)
        if not finding.is_proved and any(x.owner == name for x in storages_of(subject))
    ]
    verdicts: list[str] = [x.verdict for _, x in faults if x.claim not in _BANK_CLAIMS]
    notes = [
        _fault_note(subject, finding)
        for subject, finding in faults
        if finding.claim not in _BANK_CLAIMS or isinstance(subject, SynthesizedPermute)
    ]
    # No layout is sought for a schedule that was found. A new one serves the rest, and stands.
    if not fix and any(isinstance(subject, SynthesizedPermute) for subject, _ in faults):
        verdicts.append("unknown")
    if omitted := [x.text for x in draft.spec.notes if x.buffer in (name, None)]:
        verdicts.append("unknown")
        notes.append(_CHANGE_ALL if fix and fix.family != _UNCHANGED else _NOT_CHECKED)
        notes += [f"Not in the spec: {text}" for text in omitted]
    if not (fix or verdicts):
        return None
    fix = fix or _unchanged(draft, name)
    verdict = worst_verdict(fix.verdict, *verdicts)
    return replace(fix, verdict=verdict, notes=(*fix.notes, *notes))


def _fault_note(subject: Subject, finding: Finding) -> str:
    head = f"{label(subject)} {finding.claim} is {finding.verdict}"
    if finding.claim in _BANK_CLAIMS:
        return (
            f"{head}, but a layout is found only for a schedule that is given. Give its `at`, or "
            "try other `threads`, `load_bytes` or `store_bytes`."
        )
    return f"{head}: {finding.message}"


def _unchanged(draft: Draft, name: str) -> BufferFix:
    return _described(draft, draft, name, _UNCHANGED, "proved", (), ())


def _described(
    old: Draft,
    draft: Draft,
    name: str,
    family: str,
    verdict: str,
    clash: tuple[str, ...],
    notes: tuple[str, ...],
) -> BufferFix:
    buffer, names = draft.storages[name].buffer, draft.names(name)
    offset = draft.offset(name, names)
    before, after = _worst(old, name), _worst(draft, name)
    if buffer.swizzle and draft.swizzle_phase(name) is None:
        period_bytes = buffer.swizzle.size() * buffer.dtype.bits // 8
        notes += (
            "The layout swizzles addresses. The lambda and the C hold only where the buffer starts "
            f"at a multiple of {period_bytes} bytes.",
        )
    notes += tuple(
        f"The kernel's address in access.{access} becomes {text}"
        for (kind, access, key), text in draft.edits.items()
        if key == "address" and (kind, access, key) not in old.edits
    )
    return BufferFix(
        layout=draft.text(name),
        lambda_text=lambda_text(names, to_python(offset)),
        c=to_c(offset),
        span=draft.span(name),
        family=family,
        verdict=verdict,
        wavefronts={x: Wavefronts(before[x][0], *after[x]) for x in after},
        clash=clash,
        notes=notes,
    )


def _costs(draft: Draft, name: str) -> Iterator[tuple[str, Cost | None]]:
    for access in draft.accesses(name):
        sample = Sample(access, draft.spec.setting)
        pattern = sample.pattern(sample.vector_dimension())
        yield access.name, pattern.cost() if pattern else None


def _worst(draft: Draft, name: str) -> dict[str, tuple[int | None, int | None]]:
    """For each access, the wavefronts and the phases of its worst instruction."""
    return {x: figures_of(cost)[1:] if cost else (None, None) for x, cost in _costs(draft, name)}


def _total(draft: Draft, name: str) -> float:
    return sum(int(cost.wavefronts.sum()) if cost else inf for _, cost in _costs(draft, name))
