"""Puts a scene together: the window, its cells, the instructions and the words around them."""

from collections.abc import Iterator
from contextlib import suppress
from math import prod

from layoutsmt.errors import printable
from layoutsmt.expr.logic import eq
from layoutsmt.layout.indexing import any_index, tuple_text
from layoutsmt.picture.cells import cells
from layoutsmt.picture.focus import Focus
from layoutsmt.picture.scene import Claim, Grid, Lane, Place, Scene
from layoutsmt.picture.steps import Steps, steps_around
from layoutsmt.picture.window import Size, Window, is_inside
from layoutsmt.prove.inquiry import Inquiry, Setting, assignments
from layoutsmt.prove.subjects import PlannedPermute, Storage, label
from layoutsmt.solver.search import UndecidedError

# Each takes a query, and a few are enough to aim a crop.
_ADDRESSES_SOUGHT = 4


def compose(focus: Focus, limit: Size, max_steps: int = 1) -> Scene:
    access, arch, shape = focus.access, focus.setting.arch, focus.shape
    steps = steps_around(focus, access, max_steps) if access else Steps()
    banks = arch.banks
    if access and focus.buffer.scope == "shared":
        banks = access.instruction.bank_rule(arch, access.bytes_per_lane).banks

    # Other instructions go elsewhere, so a picture that has some keeps all that it may.
    limit = limit if len(steps.steps) > 1 else limit._replace(is_snug=True)
    window = _window(focus, steps.steps[steps.start].lanes if steps.steps else (), limit)
    spots = window.spots()
    elements = [at for at in spots if is_inside(at, shape)]
    drawn, legend = cells(focus, elements, banks)
    by_spot = {spots[at]: cell for at, cell in zip(elements, drawn, strict=True)}
    grid = Grid(window.row_headings(), window.column_headings(), spots, by_spot)

    notes = [legend, *_notes(focus, len(elements))]
    if 1 < steps.seen < steps.total:
        notes.append(f"Only the nearest {steps.seen} of {steps.total} instructions are here.")
    return Scene(
        printable(_title(focus)),
        tuple(Claim(x.verdict, printable(x.text)) for x in _claims(focus)),
        tuple(map(printable, notes)),
        grid,
        banks,
        frozenset(spots[at] for at in focus.witness_places if at in spots),
        steps.steps,
        steps.start,
    )


def _window(focus: Focus, lanes: tuple[Lane, ...], limit: Size) -> Window:
    by_blame = sorted(lanes, key=lambda lane: not lane.is_witness)
    wanted = [*focus.witness_places, *(lane.at for lane in by_blame if lane.at)]
    window = Window.around(focus.shape, wanted, limit)
    if len(window.rows) * len(window.columns) >= prod(focus.shape):
        return window
    bare = [lane.bit_addresses[0] for lane in by_blame if not lane.at][:_ADDRESSES_SOUGHT]
    wanted += [at for bit in bare if (at := _element_at(focus, bit))]
    return Window.around(focus.shape, wanted, limit)


def _element_at(focus: Focus, bit_address: int) -> Place | None:
    at, _ = any_index("at", focus.shape)
    is_there = eq(focus.fixed(focus.buffer.bit_address(at)), bit_address)
    inquiry = Inquiry("show", Setting(), {})
    with suppress(UndecidedError):
        if model := inquiry.find(is_there, order=at):
            return model.each(at)
    return None


def _title(focus: Focus) -> str:
    buffer, storage = focus.buffer, focus.storage
    name = label(storage)
    if not isinstance(focus.subject, Storage):
        name = f"{label(focus.subject)} on {name}"
    shape = tuple_text(focus.shape)
    return f"{name}: {shape} {buffer.dtype}, {buffer.scope}, {focus.setting.arch}"


def _claims(focus: Focus) -> Iterator[Claim]:
    """Only one witness is drawn, so only its claim is explained."""
    refuted = [x for x in focus.findings if x.is_refuted]
    for finding in refuted[:1]:
        yield Claim("refuted", f"{finding.claim}: {finding.message}")
    for verdict in ("refuted", "unknown", "proved"):
        if names := [
            x.claim for x in focus.findings if x.verdict == verdict and x not in refuted[:1]
        ]:
            yield Claim(verdict, ", ".join(names))


def _notes(focus: Focus, shown: int) -> Iterator[str]:
    buffer, shape = focus.buffer, focus.shape
    if len(shape) > 2:
        yield f"A row's heading is its first {len(shape) - 1} coordinates."
    if (copies := prod(focus.model.each(buffer.copies))) > 1:
        yield f"Each element has {copies} copies, and this is the first."
    if isinstance(focus.subject, PlannedPermute):
        yield "The schedule that was found is not drawn."
    if focus.storage.view_of:
        yield f"This is a view of {focus.storage.view_of}."
    values = {**focus.sweep, **{x.name: focus.model(x) for x in focus.setting.symbols}}
    if buffer.is_addressable and (buffer.align or buffer.base != 0):
        values[f"{focus.storage.name}.base"] = focus.model(buffer.base)
    if values:
        yield f"Drawn with {assignments(values)}."
    if shown < prod(shape):
        is_aimed = focus.witness_places or focus.witness_tids
        around = " around the witness" if is_aimed else ""
        yield f"Cropped to {shown} of {prod(shape)} elements{around}."
