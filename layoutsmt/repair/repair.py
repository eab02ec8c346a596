"""Finds and proves a new layout for each shared buffer of a draft that needs one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from layoutsmt.claims.context import Finding
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.banks import BANK_BYTES
from layoutsmt.ir.spec import Verdict
from layoutsmt.ir.subjects import Storage, Subject, label
from layoutsmt.repair.aliases import left_behind, other_changes, with_views_following
from layoutsmt.repair.draft import Draft
from layoutsmt.report.fixes import worst_verdict
from layoutsmt.synth.swizzle.patterns import Sample
from layoutsmt.synth.swizzle.search import LayoutCandidate, LayoutFinder

UNCHANGED = "no change"
BANK_CLAIMS = ("conflict-free", "max-ways")
_VECTOR_CLAIMS = ("aligned", "contiguous")
# Unless `in-bounds` is proved, the others are left out.
_ACCESS_CLAIMS = ("in-bounds", *_VECTOR_CLAIMS, *BANK_CLAIMS)
# Only a sampled access, or a permute in place, can fail its proof after passing the screen.
_MAX_PROOFS = 8
_FAMILIES = "swizzle, XOR map of words or padding"


class Repair(NamedTuple):
    """The outcome for one buffer. `clash` names the accesses that no layout serves together."""

    before: Draft
    after: Draft
    family: str = UNCHANGED
    verdict: Verdict = "proved"
    clash: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def has_new_layout(self) -> bool:
        return self.family != UNCHANGED


def repaired(draft: Draft, names: Iterable[str]) -> tuple[Draft, dict[str, Repair]]:
    """Repairs these buffers in turn. Returns the last draft, and the outcome of each search."""
    repairs = {}
    for name in names:
        if _needs_repair(draft, name):
            repairs[name] = _Repairer(draft, name).repair()
            draft = repairs[name].after
    return draft, repairs


def _needs_repair(draft: Draft, name: str) -> bool:
    for access in draft.accesses(name):
        sample = Sample(access, draft.spec.setting)
        pattern = sample.pattern(sample.vector_dimension()) if access.at else None
        if pattern and pattern.is_whole and pattern.cost().ways.max() <= pattern.max_ways:
            continue
        if pattern and pattern.cost().ways.max() > pattern.max_ways:
            return True
        findings = draft.prover.findings(access)
        if any(not x.is_proved and x.claim in BANK_CLAIMS + _VECTOR_CLAIMS for x in findings):
            return True
    return False


class _Repairer:
    """Searches for one buffer's layout. Candidates are screened by counting, and then proved."""

    def __init__(self, draft: Draft, name: str) -> None:
        _require_fixable(draft, name)
        self._given = draft
        # A view has one text for all the cases of a sweep, and its shape may differ among them.
        draft = draft if draft.spec.sweep else with_views_following(draft, name)
        self._old, self._name = draft, name
        self._buffer = draft.storages[name].buffer
        owned = [x for x in draft.storages.values() if x.owner == name]
        self._descriptors = {
            key: x for s in owned for key, x in (("tma", s.tma), ("wgmma", s.wgmma)) if x
        }
        self._placed = cache(self._place)
        self._is_decided = True
        self._finder = LayoutFinder(
            self._buffer,
            draft.accesses(name),
            lambda layout: draft.with_layout(name, layout).accesses(name),
            draft.spec.setting,
            next((x.swizzle_bytes for x in self._descriptors.values()), None),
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
                return self._outcome(draft, candidate.family, "proved")
            doubts.append(failures[0])
        if doubts:
            layouts = "One layout" if len(doubts) == 1 else f"{len(doubts)} layouts"
            note = f"{layouts} passed the screen, but not the proof: {doubts[0]}."
            return self._outcome(self._old, UNCHANGED, "unknown", notes=(note,))
        _require_in_bounds(self._old, self._name)
        if not self._finder.keeps_vectors():
            note = (
                "No order of the dimensions keeps every vector aligned and contiguous at this "
                "base, even with padded rows."
            )
            return self._outcome(self._old, UNCHANGED, "refuted", notes=(note,))
        return self._compromise(self._finder.clash())

    def _compromise(self, clash: tuple[str, ...]) -> Repair:
        limits = " and its ".join(["its room", *self._descriptors])
        accesses = " and ".join(clash) + " together" * (len(clash) > 1) or "the buffer's own claims"
        verdict: Verdict = (
            "refuted" if self._finder.is_exhaustive and self._is_decided else "unknown"
        )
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
            if _wavefronts(draft, self._name) >= _wavefronts(self._old, self._name):
                break
            if all(finding.claim in BANK_CLAIMS for _, finding in self._failures(draft)):
                return self._outcome(draft, candidate.family, verdict, clash, (note,))
        return self._outcome(self._old, UNCHANGED, verdict, clash, (note,))

    def _place(self, candidate: LayoutCandidate) -> Draft | None:
        """Returns the draft with this layout, unless that would break a claim of a buffer."""
        capacity = self._old.storages[self._name].capacity
        # With padded rows, the span counts the last one's padding too.
        is_exact = candidate.base.is_dense
        if capacity is not None and is_exact and self._old.sample(capacity) < candidate.span:
            return None
        # Hardware swizzles addresses, which is the same as swizzling offsets only at some bases.
        first = self._buffer.swizzles_address
        for is_of_addresses in (first, not first) if self._descriptors else (False,):
            with suppress(LayoutError):
                draft = self._old.with_layout(self._name, candidate.layout, is_of_addresses)
                own = draft.storages[self._name]
                buffers = [
                    x for x in draft.subjects if isinstance(x, Storage) and x.shares_memory(own)
                ]
                findings = ((x, found) for x in buffers for found in draft.prover.findings(x))
                failure = next((found for x, found in findings if self._is_failure(x, found)), None)
                if failure is None:
                    return draft
                self._is_decided &= failure.is_refuted
        return None

    def _draft(self, candidate: LayoutCandidate) -> Draft:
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
        """TMA and wgmma must accept the layout, and any other claim that held must still hold.

        The exception is `equal`, which no new layout keeps.
        """
        if finding.is_proved or finding.claim == "equal":
            return False
        is_own = isinstance(subject, Storage) and subject.owner == self._name
        if is_own and finding.claim in ("tma", "descriptor"):
            return True
        before = next(x for x in self._old.subjects if label(x) == label(subject))
        return any(
            x.claim == finding.claim and x.is_proved for x in self._old.prover.findings(before)
        )

    def _outcome(
        self,
        draft: Draft,
        family: str,
        verdict: Verdict,
        clash: tuple[str, ...] = (),
        notes: tuple[str, ...] = (),
    ) -> Repair:
        _require_in_bounds(draft, self._name)
        old, name = self._given, self._name
        if family == UNCHANGED:
            draft = old
        else:
            hazards = tuple(left_behind(old, draft, name))
            verdict = worst_verdict(verdict, "unknown" if hazards else "proved")
            notes += (*other_changes(old, draft, name), *hazards)
        return Repair(old, draft, family, verdict, clash, notes)


def _require_in_bounds(draft: Draft, name: str) -> None:
    """Outside the shape a layout means nothing, and the bank claims are not made."""
    for access, finding in draft.access_findings(name):
        if finding.claim == "in-bounds" and finding.is_refuted:
            raise LayoutError(
                f"{access} is out of bounds, which no layout cures: {finding.message}"
            )


def _require_fixable(draft: Draft, name: str) -> None:
    storage = draft.storages[name]
    if storage.overlap or storage.buffer.copies:
        raise LayoutError(f"{name} has replicas or overlaps, which a new layout would not keep")
    if raw := next((access for access in draft.accesses(name) if not access.at), None):
        raise LayoutError(f"{raw.name} has only an address, which no layout changes; give its `at`")


def _wavefronts(draft: Draft, name: str) -> float:
    return sum(int(cost.wavefronts.sum()) if cost else inf for cost in draft.costs(name).values())
