"""Decides all the claims that the registry gives a subject.

>>> from layoutsmt import Buffer
>>> tile = Storage("tile", Buffer((8, 8), "f32"), capacity=63)
>>> [(x.claim, x.verdict) for x in Prover(Setting()).findings(tile)]
[('well-formed', 'refuted')]
"""

from collections.abc import Collection, Iterator
from dataclasses import fields, replace
from functools import cache
from typing import Any

from layoutsmt.claims.buffer.disjoint import Spacing
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.registry import CLAIMS, FITS_SHAPE, WELL_FORMED, Claim
from layoutsmt.expr.data import tables
from layoutsmt.expr.tree import CONDITIONS, Expr, Int, index
from layoutsmt.hardware.descriptors import SWIZZLE_MODES_BYTES, mode_swizzle
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import Access, Storage, Subject, storages_of

# The longest period of any hardware rule: that of the 128-byte swizzle.
_HARDWARE_PERIOD_BYTES = mode_swizzle(max(SWIZZLE_MODES_BYTES)).size()


class Prover:
    """Proves subjects under one setting. A subject that it has seen before costs nothing."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._form = cache(self._decide_form)
        self._findings: dict[Subject, tuple[Finding, ...]] = {}
        self._spacing = Spacing(setting, lambda storage: _with_unknown_bases(storage)[0][0])

    def findings(self, subject: Subject) -> tuple[Finding, ...]:
        """Decides a subject's claims, except those that mean nothing once an earlier one fails."""
        if subject not in self._findings:
            self._findings[subject] = tuple(self._claims(subject))
        return self._findings[subject]

    def assumptions(self, subject: Subject) -> tuple[str, ...]:
        """Says what the subject's verdicts rest on."""
        storages = storages_of(subject)
        facts = [str(self._setting.arch)]
        for storage in storages:
            prefix = f"{storage.name}: " if len(storages) > 1 else ""
            facts += [prefix + fact for fact in _placement(storage)]
        for x in self._setting.symbols:
            facts.append(f"{x.range.lo} <= {x.name}" + f" <= {x.range.hi}" * x.range.is_finite)
        if isinstance(given := self._setting.given, Expr) and given.op in CONDITIONS:
            facts.append(repr(given))
        for name, table in tables(*subject.values).items() if isinstance(subject, Access) else ():
            facts.append(f"{table.lo} <= {name}[...] <= {table.hi}")
            facts += [f"the entries of {name} differ"] * table.is_unique
        return tuple(facts)

    def _claims(self, subject: Subject) -> Iterator[Finding]:
        storages = storages_of(subject)
        # Neighbours play no part in this claim, so a change to one must not cost its proof again.
        forms = (self._form(replace(x, neighbours=None)) for x in storages)
        well_formed, fits_shape = zip(*forms, strict=True)
        if isinstance(subject, Storage):
            yield from well_formed
        if not all(fits_shape):
            return
        is_injective = well_formed[-1].is_proved and not storages[-1].overlap
        premises = {"injective"} if is_injective else set()
        for claim in CLAIMS:
            if claim.applies(subject) and premises.issuperset(claim.needs):
                yield (finding := self._decide(claim, subject, premises))
                if finding.is_proved:
                    premises.add(claim.name)

    def _decide_form(self, storage: Storage) -> tuple[Finding, bool]:
        """Decides `well-formed`, and whether at least the layout fits the shape."""
        finding = self._decide(WELL_FORMED, storage)
        return finding, finding.is_proved or self._decide(FITS_SHAPE, storage).is_proved

    def _decide(self, claim: Claim, subject: Subject, premises: Collection[str] = ()) -> Finding:
        if isinstance(subject, Storage):
            # A claim about a pool sees only the neighbours that the buffer may meet.
            near = self._spacing.near(subject) if claim.key == "neighbours" else []
            (own, *others), bases = _with_unknown_bases(subject, *near)
            subject = replace(own, neighbours=tuple(others))
        else:
            # By field, since two buffers that are compared may have one name.
            values = {x.name: getattr(subject, x.name) for x in fields(subject)}
            names = [name for name, x in values.items() if isinstance(x, Storage)]
            placed, bases = _with_unknown_bases(*(values[name] for name in names))
            subject = replace(subject, **dict[str, Any](zip(names, placed, strict=True)))
        return claim.decide(Inquiry(claim.name, self._setting, bases, premises), subject)


def _with_unknown_bases(*storages: Storage) -> tuple[list[Storage], dict[str, Int]]:
    """Gives each buffer that has only an `align` an unknown base, one for each alignment.

    Every rule repeats with the longest swizzle, so the bases within one such period stand for all.
    There are always two at least, so that independent bases can differ.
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
    return placed, bases


def _placement(storage: Storage) -> Iterator[str]:
    buffer = storage.buffer
    if buffer.scope not in ("shared", "global"):
        yield f"{buffer.scope} scope"
        if buffer.scope == "tmem" and buffer.align:
            yield "an allocation in lane 0, from which the columns are counted"
    elif buffer.align:
        past = f"{buffer.base} bytes past " if buffer.base != 0 else ""
        yield f"{buffer.scope} memory at {past}any multiple of {buffer.align} bytes"
    else:
        yield f"{buffer.scope} memory from byte {buffer.base}"
    if storage.printed_address is not None:
        yield f"the printed address {storage.printed_address:#x}, reduced by whole swizzle periods"
    if storage.pool and storage.neighbours is None and not storage.view_of:
        yield f"alone in the pool {storage.pool}"
    if buffer.dtype.is_padded:
        yield f"{buffer.dtype}: 16 elements take 16 bytes"
    if buffer.elem_offset != 0:
        yield f"elem_offset {buffer.elem_offset}"
    if storage.view_of:
        yield f"a view of {storage.owner}"
    if buffer.swizzle:
        yield "swizzle on " + ("byte addresses" if buffer.swizzles_address else "element offsets")
