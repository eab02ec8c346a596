"""Finds and proves a new layout for each shared buffer of a draft that needs one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from math import inf
from typing import NamedTuple

from layoutsmt.errors import LayoutError, require
from layoutsmt.hardware.banks import BANK_BYTES
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.ir.finding import Finding, Verdict
from layoutsmt.ir.subjects import Access, Storage, Subject, label
from layoutsmt.repair.aliases import left_behind, other_changes, with_views_following
from layoutsmt.repair.draft import Draft
from layoutsmt.report.fixes import worst_verdict
from layoutsmt.synth.swizzle.patterns import Sample
from layoutsmt.synth.swizzle.search import LayoutCandidate, LayoutFinder

UNCHANGED = "no change"
BANK_CLAIMS = ("conflict-free", "max-ways")
_VECTOR_CLAIMS = ("aligned", "contiguous")
# The claims that judge an access. Unless `in-bounds` is proved, the others are left out.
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


class FixedCase(NamedTuple):
    """One case of the sweep, as it was `given` and with every `final` layout in place."""

    given: Draft
    final: Draft
    repairs: Mapping[str, Repair]

    def has_new_layout(self, name: str) -> bool:
        return name in self.repairs and self.repairs[name].family != UNCHANGED


def repaired(given: Draft, names: Iterable[str]) -> FixedCase:
    """Repairs these buffers in turn, each with the new layouts of those before it."""
    draft, repairs = given, {}
    for name in names:
        if any(_needs_repair(draft, access) for access in draft.accesses(name)):
            repairs[name] = _Repairer(draft, name).repair()
            draft = repairs[name].after
    return FixedCase(given, draft, repairs)


def _needs_repair(draft: Draft, access: Access) -> bool:
    """Whether an access conflicts or has a broken vector. The prover decides if counting cannot."""
    if access.at and (pattern := Sample(access, draft.spec.setting).pattern()):
        has_conflict = bool(pattern.cost().ways.max() > pattern.max_ways)
        if has_conflict or pattern.is_whole:
            return has_conflict
    findings = draft.prover.findings(access)
    return any(not x.is_proved and x.claim in BANK_CLAIMS + _VECTOR_CLAIMS for x in findings)


class _Repairer:
    """Searches for one buffer's layout. Candidates are screened by counting, and then proved."""

    def __init__(self, draft: Draft, name: str) -> None:
        _require_fixable(draft, name)
        self._given = draft
        # A view has one text for all the cases of a sweep, and its shape may differ among them.
        draft = draft if draft.spec.sweep else with_views_following(draft, name)
        self._old, self._name = draft, name
        readers = draft.readers(name)
        self._modes = {key: x.swizzle_bytes for key, x in readers.items()}
        atoms = {x.atom_bytes for x in readers.values()}
        self._placed = cache(self._place)
        self._is_decided = True
        self._finder = LayoutFinder(
            draft.storages[name].buffer,
            draft.accesses(name),
            partial(draft.accesses_under, name),
            draft.spec.setting,
            next(iter(self._modes.values()), None),
            lambda candidate: self._placed(candidate) is not None,
            max(atoms, default=CHUNK_BYTES),
        )

    def repair(self) -> Repair:
        doubts: list[str] = []
        for draft, family in self._drafts(self._finder.solutions()):
            _require_in_bounds(draft, self._name)
            failures = (f"{x} {y.claim} is {y.verdict}" for x, y in self._failures(draft))
            if not (doubt := next(failures, None)):
                return self._changed(draft, family, "proved")
            doubts.append(doubt)
        if doubts:
            layouts = "One layout" if len(doubts) == 1 else f"{len(doubts)} layouts"
            note = f"{layouts} passed the screen, but not the proof: {doubts[0]}."
            return self._unchanged("unknown", note)
        _require_in_bounds(self._old, self._name)
        if not self._finder.keeps_vectors():
            note = (
                "No order of the dimensions keeps every vector aligned and contiguous at this "
                "base, even with padded rows."
            )
            return self._unchanged("refuted", note)
        return self._compromise(self._finder.clash())

    def _compromise(self, clash: tuple[str, ...]) -> Repair:
        limits = " and its ".join(["its room", *self._modes])
        accesses = " and ".join(clash) + " together" * (len(clash) > 1) or "the buffer's own claims"
        is_proved = self._finder.is_exhaustive and self._is_decided
        verdict: Verdict = "refuted" if is_proved else "unknown"
        widths = [x.bytes_per_lane for x in self._old.accesses(self._name) if x.name in clash]
        if max(widths, default=0) > max(min(widths, default=0), BANK_BYTES):
            accesses += f" by moving whole vectors of {max(widths)} bytes"
        note = (
            f"Proved: within {limits}, no {_FAMILIES} serves {accesses}."
            if is_proved
            else f"Within {limits}, no {_FAMILIES} was found that serves {accesses}."
        )
        for draft, family in self._drafts(self._finder.compromises(clash)):
            if _wavefronts(draft, self._name) >= _wavefronts(self._old, self._name):
                break
            if all(finding.claim in BANK_CLAIMS for _, finding in self._failures(draft)):
                return self._changed(draft, family, verdict, note)._replace(clash=clash)
        return self._unchanged(verdict, note)._replace(clash=clash)

    def _place(self, candidate: LayoutCandidate) -> Draft | None:
        """Returns the draft with this layout, unless that would break a claim of a buffer."""
        old = self._old.storages[self._name]
        # With padded rows, the span counts the last one's padding too.
        room = old.capacity if candidate.base.is_dense else None
        if room is not None and self._old.spec.setting.sample()(room) < candidate.span:
            return None
        # Hardware swizzles addresses, which is the same as swizzling offsets only at some bases.
        first = old.buffer.swizzles_address
        for is_of_addresses in (first, not first) if self._modes else (False,):
            with suppress(LayoutError):
                draft = self._old.with_layout(self._name, candidate.layout, is_of_addresses)
                own = draft.storages[self._name]
                buffers = filter(own.shares_memory, draft.storages.values())
                findings = ((x, found) for x in buffers for found in draft.prover.findings(x))
                failure = next((found for x, found in findings if self._is_failure(x, found)), None)
                if failure is None:
                    return draft
                self._is_decided &= failure.is_refuted
        return None

    def _drafts(self, candidates: Iterable[LayoutCandidate]) -> Iterator[tuple[Draft, str]]:
        for candidate in islice(candidates, _MAX_PROOFS):
            if draft := self._placed(candidate):
                yield draft.with_addresses(self._name), candidate.family

    def _failures(self, draft: Draft) -> Iterator[tuple[str, Finding]]:
        for access, finding in draft.access_findings(self._name):
            if not finding.is_proved and finding.claim in _ACCESS_CLAIMS:
                yield access, finding
        for subject, finding in draft.findings(self._name):
            if self._is_failure(subject, finding):
                yield label(subject), finding

    def _is_failure(self, subject: Subject, finding: Finding) -> bool:
        """Whether a finding rules a layout out: the hardware refuses it, or a proof is lost.

        The exception is `equal`, which no new layout keeps.
        """
        if finding.is_proved or finding.claim == "equal":
            return False
        is_own = isinstance(subject, Storage) and subject.owner == self._name
        if is_own and finding.claim in ("tma", "descriptor", "scales"):
            return True
        before = next(x for x in self._old.subjects if label(x) == label(subject))
        proved = (x.claim for x in self._old.prover.findings(before) if x.is_proved)
        return finding.claim in proved

    def _unchanged(self, verdict: Verdict, note: str) -> Repair:
        _require_in_bounds(self._old, self._name)
        return Repair(self._given, self._given, UNCHANGED, verdict, notes=(note,))

    def _changed(self, draft: Draft, family: str, verdict: Verdict, *notes: str) -> Repair:
        _require_in_bounds(draft, self._name)
        hazards = tuple(left_behind(self._given, draft, self._name))
        verdict = worst_verdict(verdict, "unknown" if hazards else "proved")
        notes += (*other_changes(self._given, draft, self._name), *hazards)
        return Repair(self._given, draft, family, verdict, notes=notes)


def _require_in_bounds(draft: Draft, name: str) -> None:
    """Refuses an out-of-bounds access: no layout cures it, and its bank claims are not made."""
    for access, finding in draft.access_findings(name):
        if finding.claim == "in-bounds" and finding.is_refuted:
            raise LayoutError(
                f"{access} is out of bounds, which no layout cures: {finding.message}"
            )


def _require_fixable(draft: Draft, name: str) -> None:
    storage = draft.storages[name]
    cause = f"{name} has replicas or overlaps, which a new layout would not keep"
    require(not (storage.overlap or storage.buffer.copies), cause)
    # A view, such as `local()`, can give addresses to a buffer that has other axes.
    cause = f"{name} has axes other than m, which a new layout would not keep"
    require(storage.buffer.is_addressable, cause)
    for x in draft.accesses(name):
        require(x.at, f"{x.name} has only an address, which no layout changes; give its `at`")


def _wavefronts(draft: Draft, name: str) -> float:
    return sum(int(cost.wavefronts.sum()) if cost else inf for cost in draft.costs(name).values())
