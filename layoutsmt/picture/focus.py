"""Picks the buffer, access and witness to draw."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from layoutsmt.claims.buffer.well_formed import fits_shape
from layoutsmt.claims.context import Finding, Inquiry, ProofContext
from layoutsmt.claims.permute.given import instructions
from layoutsmt.claims.prover import Prover
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Expr, Int, substitute
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.subjects import (
    Access,
    Permute,
    Storage,
    Subject,
    SynthesizedPermute,
    label,
    storages_of,
)
from layoutsmt.layout.buffer import Buffer
from layoutsmt.picture.scene import Place
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model
from layoutsmt.text import quote


@dataclass(frozen=True, slots=True)
class Focus:
    """`model` has every symbol's value, and the loops and warp of the instruction to start at.

    `witness` is empty unless a refuted claim is about this very buffer and access.
    """

    subject: Subject
    storage: Storage
    access: Access | None
    setting: Setting
    sweep: Mapping[str, int]
    findings: tuple[Finding, ...]
    witness: Mapping[str, Any]
    model: Model

    @property
    def buffer(self) -> Buffer:
        return self.storage.buffer

    @property
    def shape(self) -> Place:
        return self.model.each(self.buffer.shape)

    def fixed(self, x: Int) -> Int:
        """`x` with numbers for the symbols."""
        return substitute(x, {symbol: self.model(symbol) for symbol in self.setting.symbols})

    @property
    def witness_places(self) -> list[Place]:
        # The lanes of an access with only an `address` are at offsets, and not at coordinates.
        if self.access and not self.access.at and self.witness.get("tids"):
            return []
        return _places(self.witness)

    @property
    def witness_tids(self) -> list[int]:
        """Those at the witness's own loop values. A race's second thread may be at others."""
        tids: list[int] = self.witness.get("tids", [])
        is_elsewhere = "other_for" in self.witness and (
            self.witness["other_for"] != self.witness["for"]
        )
        return tids[:1] if is_elsewhere else tids


class _Side(NamedTuple):
    """A buffer of a subject, with the subject's access to it."""

    storage: Storage
    access: Access | None


class _Candidate(NamedTuple):
    spec: Spec
    prover: Prover
    subject: Subject

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.prover.findings(self.subject)


def choose(specs: list[Spec], buffer: str | None, access: str | None) -> Focus:
    """The first subject with a refuted claim among those named, or else the most telling one."""
    candidates = list(_candidates(specs, buffer, access))
    if not candidates:
        raise _nothing_named(specs[0].subjects, buffer, access)
    refuted = (x for x in candidates if any(finding.is_refuted for finding in x.findings))
    if not (chosen := next(refuted, None)):
        chosen = min(candidates, key=lambda x: _dullness(x.subject, wants_buffer=bool(buffer)))
    return _focus(chosen, buffer)


def _candidates(specs: list[Spec], buffer: str | None, access: str | None) -> Iterator[_Candidate]:
    for spec in specs:
        prover = Prover(spec.setting)
        for subject in sorted(spec.subjects, key=lambda x: spec.lines.get(label(x), 0)):
            has_buffer = buffer in (None, *(storage.name for storage in storages_of(subject)))
            if has_buffer and (access is None or access in _access_names([subject])):
                yield _Candidate(spec, prover, subject)


def _access_names(subjects: Iterable[Subject]) -> list[str]:
    return [x.name for x in subjects if isinstance(x, Access | Permute | SynthesizedPermute)]


def _nothing_named(
    subjects: tuple[Subject, ...], buffer: str | None, access: str | None
) -> LayoutError:
    buffers = [x.name for x in subjects if isinstance(x, Storage)]
    if buffer is not None and buffer not in buffers:
        return unknown_name("buffer", buffer, buffers)
    if access is None:
        return LayoutError(
            "there is nothing to draw; add a [buffer.NAME] with a layout and a dtype"
        )
    if access not in _access_names(subjects):
        return unknown_name("access", access, _access_names(subjects))
    return LayoutError(f"{quote(access)} does not use the buffer {quote(buffer)}; name only one")


def _dullness(subject: Subject, wants_buffer: bool) -> tuple[bool, bool]:
    is_shared = any(storage.buffer.scope == "shared" for storage in storages_of(subject))
    return not isinstance(subject, Storage if wants_buffer else Access | Permute), not is_shared


def _focus(chosen: _Candidate, buffer: str | None) -> Focus:
    setting, subject = chosen.spec.setting, chosen.subject
    witness = next((finding.witness for finding in chosen.findings if finding.is_refuted), {})
    sides = [_placed(side, witness.get("bases", {})) for side in _sides(subject)]
    params = {x: witness["params"][x.name] for x in setting.symbols} if witness else {}
    blamed = [side for side in sides if _is_blamed(side, witness, params)] or sides
    side = next(x for x in (*blamed, *sides) if buffer in (None, x.storage.name))
    _require_shape(setting, side.storage)
    if witness.get("tids") and side.access:
        model = _thread(side.access, witness, params)
    else:
        model = _first_instruction(setting, side.access, params)
    witness = witness if side in blamed else {}
    return Focus(subject, *side, setting, chosen.spec.sweep, chosen.findings, witness, model)


def _sides(subject: Subject) -> list[_Side]:
    if isinstance(subject, Access | Permute):
        accesses = [subject] if isinstance(subject, Access) else instructions(subject)
        return [_Side(access.storage, access) for access in accesses]
    return [_Side(storage, None) for storage in storages_of(subject)]


def _placed(side: _Side, bases: Mapping[str, int]) -> _Side:
    """At the witness's base, if only an alignment is known."""
    storage, access = side
    base = bases.get(f"{storage.name}.base", storage.buffer.base)
    storage = replace(storage, buffer=replace(storage.buffer, base=base))
    return _Side(storage, access and replace(access, storage=storage))


def _is_blamed(side: _Side, witness: Mapping[str, Any], params: Mapping[Expr, int]) -> bool:
    """A permute's witness does not say whether it is of the loads or the stores, so replay it."""
    if not (access := side.access):
        return True
    if not witness.get("tids"):
        return access.is_write
    if "addresses" in witness:
        threads = (_thread(access, {**witness, "tids": [x]}, params) for x in witness["tids"])
        addresses = [model(access.byte_address) for model in threads]
        return access.buffer.scope == "shared" and addresses == list(witness["addresses"])
    model = _thread(access, witness, params)
    is_at = _places(witness)[:1] in ([], [model.each(access.place)])
    return is_at and witness.get("address") in (None, model(access.byte_address))


def _thread(access: Access, witness: Mapping[str, Any], params: Mapping[Expr, int]) -> Model:
    domain = access.domain
    warp, lane = divmod(witness["tids"][0], domain.lanes)
    loops = {loop.variable: witness["for"][loop.name] for loop in domain.loops}
    return Model({**params, **loops, domain.warp: warp, domain.lane: lane})


def _first_instruction(
    setting: Setting, access: Access | None, params: Mapping[Expr, int]
) -> Model:
    """With the witness's params, or else the smallest under which the access does something."""
    inquiry = Inquiry("show", setting, {})
    try:
        model = None
        if access:
            active = substitute(access.active, params)
            model = inquiry.find(active, order=access.domain.variables)
        return (model or inquiry.find() or Model({})).updated(params)
    except UndecidedError as reason:
        raise LayoutError(f"no values were found to draw with ({reason}); give some") from None


def _require_shape(setting: Setting, storage: Storage) -> None:
    fit = ProofContext(setting).decide("well-formed", fits_shape, storage)
    if not fit.is_proved:
        raise LayoutError(f"{label(storage)} cannot be drawn: {fit.message}")


def _places(witness: Mapping[str, Any]) -> list[Place]:
    """A bank conflict's `at` lists several elements, and any other claim's is one."""
    at = witness.get("at", ())
    listed = at if isinstance(at, list) else [at]
    return [x for x in (*listed, witness.get("other_at"), witness.get("store_at")) if x]
