"""The claims: which subjects get each one, in which order, and what decides it.

>>> [x.name for x in CLAIMS if x.kind is Storage]
['no-overflow', 'tma', 'descriptor', 'scales', 'disjoint']

`docs/contributing.md` shows how to add one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Literal

from layoutsmt.claims.access import addressing, bank_conflicts, coalescing, coverage, fragments
from layoutsmt.claims.buffer import descriptor, disjoint, equal, overflow, tma, well_formed
from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.permute import given, synthesized
from layoutsmt.claims.tmem import access as tmem
from layoutsmt.claims.tmem import copy as tmem_copy
from layoutsmt.claims.tmem import disjoint as tmem_disjoint
from layoutsmt.claims.tmem import scales
from layoutsmt.ir import subjects
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.subjects import Access, Equal, Permute, Storage, Subject, SynthesizedPermute
from layoutsmt.solver.decide import UndecidedError


@dataclass(frozen=True, slots=True)
class Claim:
    """A subject of this `kind` gets the claim if its field `key` is set and it meets `when`.

    The claim is left out unless the earlier claims that it `needs` are proved. The `decider` takes
    an `Inquiry`, the subject and, unless the key is a boolean, the key's value. For a buffer or an
    access in tensor memory, any `in_tmem` takes its place.

    The rest is for baselines. `is_limit` says that the key's value is an upper bound, which must
    not be raised. A claim that `relaxes` another is compared with it. One that `is_implied` is made
    only while it says something, so it may disappear. `unit` is what its excess counts.
    """

    name: str
    kind: type[Subject]
    decider: Callable[..., Finding]
    key: str | None = None
    when: Callable[[Any], object] = lambda _: True
    needs: tuple[str, ...] = ()
    is_limit: bool = False
    relaxes: str | None = None
    is_implied: bool = False
    unit: Literal["wavefronts", "sectors"] = "wavefronts"
    in_tmem: Callable[..., Finding] | None = None

    def applies(self, subject: Subject) -> bool:
        # An address of 0 is set, and so is an empty list of neighbours.
        value = isinstance(subject, self.kind) and self._value(subject)
        return value is not None and value is not False and bool(self.when(subject))

    def decide(self, inquiry: Inquiry, subject: Subject) -> Finding:
        value = self._value(subject)
        decider = self.in_tmem if self.in_tmem and _uses_tmem(subject) else self.decider
        try:
            finding = decider(inquiry, subject, *(() if value is True else (value,)))
        except UndecidedError as reason:
            finding = Finding(self.name, "unknown", inquiry.method, str(reason))
        return replace(finding, limit=value) if self.is_limit else finding

    def _value(self, subject: Subject) -> Any:
        return attrgetter(self.key)(subject) if self.key else True


def uses_shared(subject: Subject) -> bool:
    return any(x.buffer.scope == "shared" for x in subjects.storages_of(subject))


def _uses_tmem(subject: Subject) -> bool:
    return any(x.buffer.scope == "tmem" for x in subjects.storages_of(subject))


# Every buffer gets this claim first. Unless the first half of it, `FITS_SHAPE`, is proved of all
# of a subject's buffers, no other claim has a meaning.
WELL_FORMED = Claim("well-formed", Storage, well_formed.well_formed)
FITS_SHAPE = replace(WELL_FORMED, decider=well_formed.fits_shape)

# Outside its shape a layout has no meaning, and the bank rules are for aligned addresses.
_IN_BOUNDS, _ALIGNED, _CORRECT = ("in-bounds",), ("in-bounds", "aligned"), ("correct",)

CLAIMS = (
    Claim("no-overflow", Storage, overflow.offsets_fit, key="index_type"),
    Claim("tma", Storage, tma.tma, key="tma"),
    Claim("descriptor", Storage, descriptor.descriptor, key="descriptor"),
    Claim("scales", Storage, scales.scales, key="scales"),
    Claim(
        "disjoint",
        Storage,
        disjoint.disjoint,
        key="neighbours",
        is_implied=True,
        in_tmem=tmem_disjoint.disjoint,
    ),
    Claim("in-bounds", Access, addressing.in_bounds, in_tmem=tmem.in_bounds),
    Claim("own-lanes", Access, tmem.own_lanes, when=_uses_tmem),
    Claim(
        "address",
        Access,
        addressing.addressed,
        "address",
        lambda x: x.at,
        _IN_BOUNDS,
        in_tmem=tmem.addressed,
    ),
    Claim("no-overflow", Access, overflow.coordinates_fit, "storage.index_type", needs=_IN_BOUNDS),
    Claim("aligned", Access, addressing.aligned, needs=_IN_BOUNDS, in_tmem=tmem.aligned),
    Claim(
        "contiguous",
        Access,
        addressing.contiguous,
        when=lambda x: x.at and x.elements_per_lane != 1 and not _uses_tmem(x),
        needs=_IN_BOUNDS,
        is_implied=True,
    ),
    Claim(
        "delivers",
        Access,
        fragments.delivers,
        key="fragment",
        needs=_IN_BOUNDS,
        in_tmem=tmem.delivers,
    ),
    Claim(
        "race-free",
        Access,
        addressing.race_free,
        when=lambda x: x.is_write and not x.overlap,
        needs=_IN_BOUNDS,
        in_tmem=tmem.race_free,
    ),
    Claim("covers", Access, coverage.covers, key="covers", needs=_IN_BOUNDS, in_tmem=tmem.covers),
    Claim(
        "coalesced",
        Access,
        coalescing.coalesced,
        key="max_sectors",
        needs=_IN_BOUNDS,
        is_limit=True,
        unit="sectors",
    ),
    Claim(
        "conflict-free",
        Access,
        bank_conflicts.max_ways,
        when=lambda x: uses_shared(x) and x.max_ways is None,
        needs=_ALIGNED,
    ),
    Claim(
        "max-ways",
        Access,
        bank_conflicts.max_ways,
        key="max_ways",
        when=uses_shared,
        needs=_ALIGNED,
        is_limit=True,
        relaxes="conflict-free",
    ),
    Claim("correct", Permute, given.correct),
    Claim("no-overflow", Permute, given.no_overflow, when=given.index_types),
    Claim("conflict-free", Permute, given.conflict_free, when=uses_shared, needs=_CORRECT),
    Claim("correct", SynthesizedPermute, synthesized.correct),
    Claim(
        "conflict-free",
        SynthesizedPermute,
        synthesized.conflict_free,
        when=uses_shared,
        needs=_CORRECT,
    ),
    Claim("correct", subjects.UnscheduledPermute, synthesized.unscheduled),
    Claim("correct", subjects.TmemCopy, tmem_copy.correct),
    Claim("equal", Equal, equal.equal),
)
