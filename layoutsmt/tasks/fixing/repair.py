"""Finds, proves and describes one buffer's new layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.expr.printing import to_c, to_python
from layoutsmt.hardware.banks import Cost
from layoutsmt.layout.indexing import constant
from layoutsmt.layout.placement import Layout
from layoutsmt.notation.rewriting import Rewriting, lambda_text, offset_of
from layoutsmt.prove.bank_costs import figures_of
from layoutsmt.prove.inquiry import Finding
from layoutsmt.prove.subjects import Access, Storage, Subject, label
from layoutsmt.report.fixes import BufferFix, Wavefronts
from layoutsmt.solver.model import Model
from layoutsmt.synth.layouts import Candidate, Finder
from layoutsmt.synth.patterns import Sample
from layoutsmt.tasks.fixing.draft import Draft, require_fixable

_BANK_CLAIMS = ("conflict-free", "max-ways")
_VECTOR_CLAIMS = ("aligned", "contiguous")
# Only a sampled access, or a permute in place, can fail its proof after passing the screen.
_MAX_PROOFS = 8
_FAMILIES = "swizzle, XOR map of words or padding"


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
        if any(x.is_refuted and x.claim in _BANK_CLAIMS + _VECTOR_CLAIMS for x in findings):
            return True
    return False


class Repairer:
    def __init__(self, draft: Draft, name: str) -> None:
        require_fixable(draft, name)
        self._old, self._name = draft, name
        self._buffer = draft.storages[name].buffer
        owned = [x for x in draft.storages.values() if x.owner == name]
        self._units = {
            key: x for s in owned for key, x in (("tma", s.tma), ("wgmma", s.wgmma)) if x
        }
        self._placed = cache(self._place)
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
            failures = list(self._failures(draft))
            if not failures:
                return self._described(draft, candidate.remap.family, "proved")
            doubts.append(
                f"{label(failures[0][0])} {failures[0][1].claim} is {failures[0][1].verdict}"
            )
        if doubts:
            note = f"{len(doubts)} layouts passed the screen, but not the proof: {doubts[0]}."
            return self._described(self._old, "no change", "unknown", notes=(note,))
        if not self._finder.keeps_vectors():
            note = "No dense layout keeps every vector aligned and contiguous at this base."
            return self._described(self._old, "no change", "refuted", notes=(note,))
        return self._compromise(self._finder.clash())

    def _compromise(self, clash: tuple[str, ...]) -> Repair:
        limits = " and its ".join(["its room", *self._units])
        accesses = " and ".join(clash) + " together" * (len(clash) > 1) or "the buffer's own claims"
        verdict = "refuted" if self._finder.is_exhaustive else "unknown"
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
                return self._described(draft, candidate.remap.family, verdict, clash, (note,))
        return self._described(self._old, "no change", verdict, clash, (note,))

    def _accesses_under(self, layout: Layout) -> list[Access]:
        return self._old.with_layout(self._name, Rewriting(repr(layout), False)).accesses(
            self._name
        )

    def _place(self, candidate: Candidate) -> Draft | None:
        """The spec with this layout, unless that would break a claim of a buffer."""
        capacity = self._old.storages[self._name].capacity
        if capacity is not None and Model({})(capacity) < candidate.span:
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
                if not any(self._is_failure(*pair) for pair in findings):
                    return draft
        return None

    def _draft(self, candidate: Candidate) -> Draft:
        draft = self._placed(candidate)
        assert draft
        return draft.with_addresses(self._name)

    def _failures(self, draft: Draft) -> Iterator[tuple[Subject, Finding]]:
        return (pair for pair in draft.findings(self._name) if self._is_failure(*pair))

    def _is_failure(self, subject: Subject, finding: Finding) -> bool:
        """A claim that is the layout's to meet, or any that held before. `equal` is only noted."""
        if finding.is_proved or finding.claim == "equal":
            return False
        storage = subject.storage if isinstance(subject, Access) else subject
        is_own = isinstance(storage, Storage) and storage.owner == self._name
        if is_own and finding.claim in (*_BANK_CLAIMS, *_VECTOR_CLAIMS, "tma", "descriptor"):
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
        name = self._name
        buffer, names = draft.storages[name].buffer, draft.names(name)
        offset = offset_of(buffer, names)
        before, after = _worst(self._old, name), _worst(draft, name)
        notes += tuple(
            f"{label(subject)} {finding.claim} is {finding.verdict}: {finding.message}"
            for subject, finding in draft.findings(name)
            if not finding.is_proved and finding.claim not in _BANK_CLAIMS
        )
        notes += tuple(
            f"The kernel's address in access.{access} becomes {text}"
            for (kind, access, key), text in draft.edits.items()
            if key == "address" and (kind, access, key) not in self._old.edits
        )
        fix = BufferFix(
            layout=draft.text(name),
            lambda_text=lambda_text(names, to_python(offset)),
            c=to_c(offset),
            span=constant(buffer.layout.span(), "the span"),
            family=family,
            verdict=verdict,
            wavefronts={x: Wavefronts(before[x][0], *after[x]) for x in after},
            clash=clash,
            notes=notes,
        )
        return Repair(draft, fix)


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
