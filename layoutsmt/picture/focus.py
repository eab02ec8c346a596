"""Picks the buffer, access and witness to draw."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from layoutsmt.claims.inquiry import Inquiry
from layoutsmt.claims.permute.given import instructions
from layoutsmt.claims.prover import Prover
from layoutsmt.claims.registry import FITS_SHAPE, uses_shared
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.data import Slot
from layoutsmt.expr.tree import Expr, Int, substitute
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.subjects import (
    Access,
    Equal,
    Permute,
    Storage,
    Subject,
    TmemCopy,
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
    """The buffer to draw, and any access to it.

    `model` has every symbol's value, and the loops and warp of the instruction to start at.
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
        """Puts numbers in place of the symbols."""
        return substitute(x, {symbol: self.model(symbol) for symbol in self.setting.symbols})

    @property
    def witness_places(self) -> list[Place]:
        # The lanes of an access with only an `address` are at offsets, and not at coordinates.
        is_offset = self.access and not self.access.at and self.witness.get("tids")
        return [] if is_offset else _places(self.witness)

    @property
    def witness_tids(self) -> list[int]:
        """The threads in the witness's own iteration. A race's second one may be in another."""
        tids: list[int] = self.witness.get("tids", [])
        is_elsewhere = self.witness.get("other_for") not in (None, self.witness.get("for"))
        return tids[:1] if is_elsewhere else tids


class _Side(NamedTuple):
    """A buffer of a subject, with the subject's access to it."""

    storage: Storage
    access: Access | None


def choose(specs: list[Spec], buffer: str | None, access: str | None) -> Focus:
    """Picks the first of the named subjects that has a refuted claim, or else the most telling."""
    unrefuted = []
    for spec in specs:
        prover = Prover(spec.setting)
        for subject in sorted(spec.subjects, key=lambda x: spec.lines.get(label(x), 0)):
            has_buffer = buffer in (None, *(storage.name for storage in storages_of(subject)))
            if has_buffer and access in (None, *_access_names([subject])):
                findings = prover.findings(subject)
                if any(x.is_refuted for x in findings):
                    return _focus(spec, subject, findings, buffer)
                unrefuted.append((spec, subject, findings))
    if not unrefuted:
        raise _nothing_named(specs[0].subjects, buffer, access)
    wanted = Storage if buffer else Access | Permute
    best = max(unrefuted, key=lambda x: (isinstance(x[1], wanted), uses_shared(x[1])))
    return _focus(*best, buffer)


def _access_names(subjects: Iterable[Subject]) -> list[str]:
    return [x.name for x in subjects if not isinstance(x, Storage | Equal)]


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


def _focus(spec: Spec, subject: Subject, found: tuple[Finding, ...], buffer: str | None) -> Focus:
    setting, witness = spec.setting, next((x.witness for x in found if x.is_refuted), {})
    sides = [_placed(side, witness.get("bases", {})) for side in _sides(subject)]
    params = {x: witness["params"][x.name] for x in setting.symbols} if witness else {}
    if isinstance(subject, TmemCopy):  # Its witness is an element of the source.
        sides = sides if "at" in witness else sides[::-1]
    blamed = [side for side in sides if _is_blamed(side, witness, params)] or sides
    side = next(x for x in (*blamed, *sides) if buffer in (None, x.storage.name))
    if not (fit := FITS_SHAPE.decide(Inquiry("show", setting), side.storage)).is_proved:
        raise LayoutError(f"{label(side.storage)} cannot be drawn: {fit.message}")
    if witness.get("tids") and side.access:
        model = _thread(side.access, witness, params)
    else:
        model = _first_instruction(setting, side.access, params)
        model = Model(model.values, _data(witness) or model.data)
    witness = witness if side in blamed else {}
    # These coordinates are not the buffer's, but those of a source's stages or of a split shape.
    rank = len(side.storage.buffer.shape)
    if not side.access and ("read_as" in witness or any(len(x) != rank for x in _places(witness))):
        witness = {}
    return Focus(subject, *side, setting, spec.sweep, found, witness, model)


def _sides(subject: Subject) -> list[_Side]:
    # The lanes of a tcgen05.ld or st give no addresses of their own to draw.
    if isinstance(subject, Permute) or (
        isinstance(subject, Access) and not subject.instruction.tmem
    ):
        accesses = [subject] if isinstance(subject, Access) else instructions(subject)
        return [_Side(access.storage, access) for access in accesses]
    return [_Side(storage, None) for storage in storages_of(subject)]


def _placed(side: _Side, bases: Mapping[str, int]) -> _Side:
    """Moves a buffer of which only an alignment is known to the witness's base."""
    storage, access = side
    base = bases.get(f"{storage.name}.base", storage.buffer.base)
    storage = replace(storage, buffer=replace(storage.buffer, base=base))
    return _Side(storage, access and replace(access, storage=storage))


def _is_blamed(side: _Side, witness: Mapping[str, Any], params: Mapping[Expr, int]) -> bool:
    """Replays the witness, since a permute's does not say whether it is of loads or of stores."""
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
    return Model({**params, **loops, domain.warp: warp, domain.lane: lane}, _data(witness))


def _data(witness: Mapping[str, Any]) -> dict[Slot, int]:
    tables = witness.get("data", {}).items()
    return {(name, int(at)): x for name, table in tables for at, x in table.items()}


def _first_instruction(
    setting: Setting, access: Access | None, params: Mapping[Expr, int]
) -> Model:
    """Keeps the witness's params, or else takes the smallest at which the access is active."""
    inquiry = Inquiry("show", setting)
    try:
        active, order = (access.active, access.domain.variables) if access else (0, ())
        model = inquiry.find(substitute(active, params), order=order)
        return (model or inquiry.sample()).updated(params)
    except UndecidedError as reason:
        raise LayoutError(f"no values were found to draw with ({reason}); give some") from None


def _places(witness: Mapping[str, Any]) -> list[Place]:
    """Lists a witness's elements. Its `at` is one, or for a bank conflict a list of several."""
    at = witness.get("at", ())
    listed = at if isinstance(at, list) else [at]
    return [x for x in (*listed, witness.get("other_at"), witness.get("store_at")) if x]
