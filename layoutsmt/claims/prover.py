"""Says which claims each subject gets, in which order, and what one may take from another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from layoutsmt.claims.access import addressing as access
from layoutsmt.claims.access import bank_conflicts as conflicts
from layoutsmt.claims.access.coalescing import coalesced
from layoutsmt.claims.access.coverage import covers
from layoutsmt.claims.access.fragments import delivers
from layoutsmt.claims.buffer import overflow, well_formed
from layoutsmt.claims.buffer.disjoint import Spacing, disjoint
from layoutsmt.claims.buffer.equal import equal
from layoutsmt.claims.buffer.tma import tma
from layoutsmt.claims.buffer.wgmma import descriptor
from layoutsmt.claims.context import Finding, ProofContext
from layoutsmt.claims.permute import given as permute
from layoutsmt.claims.permute import synthesized as planned
from layoutsmt.expr.tree import CONDITIONS, Expr, index
from layoutsmt.hardware.descriptors import SWIZZLE_MODES_BYTES, mode_swizzle
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import (
    Access,
    Equal,
    Permute,
    Storage,
    Subject,
    SynthesizedPermute,
    UnscheduledPermute,
    storages_of,
)

# The longest period of any hardware rule: that of the 128-byte swizzle.
_HARDWARE_PERIOD_BYTES = mode_swizzle(max(SWIZZLE_MODES_BYTES)).size()
_NO_SCHEDULE = "the time limit was reached before a schedule was found"


class _Form(NamedTuple):
    """What `well-formed` established about a buffer."""

    finding: Finding
    fits_shape: bool
    is_injective: bool


class Prover:
    """Proves subjects under one setting. A subject that it has seen before costs nothing."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._forms: dict[Storage, _Form] = {}
        self._findings: dict[Subject, tuple[Finding, ...]] = {}
        self._spacing = Spacing(setting, lambda storage: self._bench(storage)[1][0])

    def findings(self, subject: Subject) -> tuple[Finding, ...]:
        """A claim that has no meaning once an earlier one has failed is left out."""
        if subject not in self._findings:
            self._findings[subject] = tuple(self._claims(subject))
        return self._findings[subject]

    def assumptions(self, subject: Subject) -> tuple[str, ...]:
        """What the subject's verdicts rest on, in words."""
        storages = storages_of(subject)
        facts = [str(self._setting.arch)]
        for storage in storages:
            prefix = f"{storage.name}: " if len(storages) > 1 else ""
            facts += [prefix + fact for fact in _placement(storage)]
        facts += [_range_text(symbol) for symbol in self._setting.symbols]
        if isinstance(given := self._setting.given, Expr) and given.op in CONDITIONS:
            facts.append(repr(given))
        return tuple(facts)

    def _claims(self, subject: Subject) -> Iterator[Finding]:
        originals = storages_of(subject)
        forms = [self._form(storage) for storage in originals]
        if isinstance(subject, Storage):
            yield forms[0].finding
        if not all(form.fits_shape for form in forms):
            return
        bench, storages = self._bench(*originals)
        match subject:
            case Storage():
                yield from _storage_claims(bench, *storages)
                if subject.neighbours is not None:
                    yield self._disjoint(subject, subject.neighbours)
            case Access():
                placed = replace(subject, storage=storages[0])
                yield from _access_claims(bench, placed, forms[0].is_injective)
            case Permute():
                moves = replace(subject, src=storages[0], dst=storages[1])
                yield from _permute_claims(bench, moves, forms[1].is_injective)
            case SynthesizedPermute():
                yield from _planned_claims(
                    bench, replace(subject, src=storages[0], dst=storages[1])
                )
            case UnscheduledPermute():
                # `synth.permute` replaces each of these, unless it runs out of time.
                yield Finding("correct", "unknown", "exhaustive", _NO_SCHEDULE)
            case Equal():
                yield bench.decide("equal", equal, Equal(subject.name, *storages))

    def _disjoint(self, storage: Storage, neighbours: tuple[Storage, ...]) -> Finding:
        bench, (placed, *others) = self._bench(storage, *self._spacing.near(storage, neighbours))
        return bench.decide("disjoint", disjoint, placed, others)

    def _form(self, original: Storage) -> _Form:
        # Neighbours play no part here, so a change to one must not cost this proof again.
        original = replace(original, neighbours=None)
        if original not in self._forms:
            bench, (storage,) = self._bench(original)
            finding = fit = bench.decide("well-formed", well_formed.fits_shape, storage)
            if fit.is_proved:
                finding = bench.decide("well-formed", well_formed.well_formed, storage)
            if finding.is_proved and finding.method == "smt":
                both = dict.fromkeys(fit.obligations + finding.obligations)
                finding = replace(finding, obligations=tuple(both))
            is_injective = finding.is_proved and not storage.overlap
            self._forms[original] = _Form(finding, fit.is_proved, is_injective)
        return self._forms[original]

    def _bench(self, *storages: Storage) -> tuple[ProofContext, list[Storage]]:
        """Gives each buffer that has only an `align` an unknown base, one for each alignment.

        Every rule repeats with the longest swizzle, so the bases within one such period stand for
        all. There are always two at least, so that independent bases can differ.
        """
        buffers = [storage.buffer for storage in storages]
        periods = [b.swizzle.size() * b.dtype.bits // 8 for b in buffers if b.swizzle]
        period = max([_HARDWARE_PERIOD_BYTES, *periods])
        placed, bases = [], {}
        for storage in storages:
            if align := storage.buffer.align:
                start = align * index(f"base / {align}", max(period // align, 2))
                base = bases[f"{storage.name}.base"] = start + storage.buffer.base
                storage = replace(storage, buffer=replace(storage.buffer, base=base), start=start)
            placed.append(storage)
        return ProofContext(self._setting, bases), placed


def _storage_claims(bench: ProofContext, storage: Storage) -> Iterator[Finding]:
    if storage.index_type:
        yield bench.decide("no-overflow", overflow.offsets_fit, storage, storage.index_type)
    if storage.tma:
        yield bench.decide("tma", tma, storage.buffer, storage.tma)
    if storage.wgmma:
        yield bench.decide("descriptor", descriptor, storage.buffer, storage.wgmma)


def _access_claims(bench: ProofContext, subject: Access, is_injective: bool) -> Iterator[Finding]:
    yield (in_bounds := bench.decide("in-bounds", access.in_bounds, subject))
    # Outside the shape a layout has no meaning, so nothing that follows would have one either.
    if not in_bounds.is_proved:
        return
    if subject.at and subject.address is not None:
        yield bench.decide("address", access.addressed, subject, subject.address)
    if index_type := subject.storage.index_type:
        yield bench.decide("no-overflow", overflow.coordinates_fit, subject, index_type)
    yield (aligned := bench.decide("aligned", access.aligned, subject))
    is_contiguous = subject.elements_per_lane == 1
    if subject.at and not is_contiguous:
        yield (contiguous := bench.decide("contiguous", access.contiguous, subject))
        is_contiguous = contiguous.is_proved
    if subject.fragment:
        yield bench.decide("delivers", delivers, subject, subject.fragment)
    is_regular = aligned.is_proved and (is_injective or not subject.at)
    if subject.is_write and not subject.overlap:
        yield bench.decide("race-free", access.race_free, subject, is_regular)
    if subject.covers:
        yield bench.decide(
            "covers", covers, subject, is_regular and is_contiguous and bool(subject.at)
        )
    if subject.max_sectors:
        yield bench.decide("coalesced", coalesced, subject, subject.max_sectors, aligned.is_proved)
    if subject.buffer.scope == "shared" and aligned.is_proved:
        claim = "conflict-free" if subject.max_ways is None else "max-ways"
        yield bench.decide(claim, conflicts.max_ways, subject)


def _permute_claims(
    bench: ProofContext, subject: Permute, is_dst_injective: bool
) -> Iterator[Finding]:
    yield (correct := bench.decide("correct", permute.correct, subject, is_dst_injective))
    if index_types := sorted({x.index_type for x in (subject.src, subject.dst) if x.index_type}):
        yield bench.decide("no-overflow", permute.no_overflow, subject, index_types)
    if correct.is_proved and "shared" in (subject.src.buffer.scope, subject.dst.buffer.scope):
        yield bench.decide("conflict-free", permute.conflict_free, subject)


def _planned_claims(bench: ProofContext, subject: SynthesizedPermute) -> Iterator[Finding]:
    yield (correct := bench.decide("correct", planned.correct, subject))
    if correct.is_proved and "shared" in (subject.src.buffer.scope, subject.dst.buffer.scope):
        yield bench.decide("conflict-free", planned.conflict_free, subject)


def _placement(storage: Storage) -> Iterator[str]:
    buffer = storage.buffer
    if buffer.scope not in ("shared", "global"):
        yield f"{buffer.scope} scope"
    elif buffer.align:
        past = f"{buffer.base} bytes past " if buffer.base != 0 else ""
        yield f"{buffer.scope} memory at {past}any multiple of {buffer.align} bytes"
    else:
        yield f"{buffer.scope} memory from byte {buffer.base}"
    if storage.printed_address is not None:
        yield f"the printed address {storage.printed_address:#x}, reduced by whole swizzle periods"
    if storage.pool and storage.neighbours is None and not storage.view_of:
        yield f"alone in the pool {storage.pool}"
    if buffer.elem_offset != 0:
        yield f"elem_offset {buffer.elem_offset}"
    if storage.view_of:
        yield f"a view of {storage.owner}"
    if buffer.swizzle:
        yield "swizzle on " + ("byte addresses" if buffer.swizzles_address else "element offsets")


def _range_text(symbol: Expr) -> str:
    lo, hi = symbol.range
    return f"{lo} <= {symbol.name}" + (f" <= {hi}" if symbol.range.is_finite else "")
