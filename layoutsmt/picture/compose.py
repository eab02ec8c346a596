"""Puts a scene together: the window, its cells, the instructions and the words around them.

What each element's cell says: its bank, its sector, or the thread and register that hold it.

Deals an instruction's lanes into the wavefronts that `hardware.banks` counts.

An access's instructions, evaluated lane by lane.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from math import prod
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from layoutsmt.claims.access.coalescing import SECTOR_BYTES
from layoutsmt.claims.access.fragments import holder
from layoutsmt.claims.context import Inquiry, assignments, byte_text, step_text
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.expr.evaluate import evaluate
from layoutsmt.expr.tree import Int, eq
from layoutsmt.hardware.banks import BANK_BYTES, BankRule, count_wavefronts, is_merged
from layoutsmt.integers import ceil_div
from layoutsmt.ir.spec import Setting
from layoutsmt.ir.subjects import Access, Storage, SynthesizedPermute, label, require_fragment
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.indexing import Shape, any_index, constant, flatten, tuple_text, unflatten
from layoutsmt.picture.focus import Focus
from layoutsmt.picture.scene import (
    HUES,
    Cell,
    Claim,
    Grid,
    Lane,
    Phase,
    Place,
    Request,
    Scene,
    Step,
    colour,
    numbered,
)
from layoutsmt.picture.window import Size, Window, is_inside
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.model import Model
from layoutsmt.text import printable


class _Scheme(NamedTuple):
    """`cell` takes the numbers that `values` come to at one element."""

    legend: str
    values: Sequence[Int]
    cell: Callable[..., Cell]


def cells(focus: Focus, places: Sequence[Place], banks: int) -> tuple[list[Cell], str]:
    """A cell for each of these elements, and the sentence that says how to read one."""
    at, _ = any_index("at", focus.shape)
    scheme = _scheme(focus, at, banks)
    points = dict(zip(at, np.array(places, object).T, strict=True))
    columns = [x.tolist() for x in evaluate([focus.fixed(x) for x in scheme.values], points)]
    drawn = zip(places, map(scheme.cell, *columns), strict=True)
    return [x._replace(detail=f"{tuple_text(at)}: {x.detail}") for at, x in drawn], scheme.legend


def _scheme(focus: Focus, at: Shape, banks: int) -> _Scheme:
    buffer = focus.buffer
    if buffer.is_addressable:
        return _by_bank(focus, at, banks) if buffer.scope == "shared" else _by_sector(focus, at)
    try:
        require_fragment(buffer, focus.setting.arch.warp_lanes)
    except LayoutError:
        return _by_axes(focus, at)
    return _by_thread(focus, at)


def _by_bank(focus: Focus, at: Shape, banks: int) -> _Scheme:
    def cell(bit: int) -> Cell:
        bank = bit // (8 * BANK_BYTES) % banks
        return Cell((str(bank),), colour(bank, banks), f"{byte_text(bit)}, bank {bank}", bit)

    legend = f"Each cell is an element, with its bank (0-{banks - 1})."
    bits, word = focus.buffer.dtype.bits, 8 * BANK_BYTES
    if bits < word:
        legend += f" A word holds {word // bits} elements."
    elif bits > word:
        legend += " An element also fills the next bank."
    return _Scheme(legend, [focus.buffer.bit_address(at)], cell)


def _by_sector(focus: Focus, at: Shape) -> _Scheme:
    def cell(bit: int) -> Cell:
        sector = bit // (8 * SECTOR_BYTES)
        return Cell((str(sector),), colour(sector, HUES), f"{byte_text(bit)}, sector {sector}", bit)

    legend = f"Each cell is an element, with its {SECTOR_BYTES}-byte sector."
    return _Scheme(legend, [focus.buffer.bit_address(at)], cell)


def _by_thread(focus: Focus, at: Shape) -> _Scheme:
    lanes = focus.setting.arch.warp_lanes

    def cell(tid: int, register: int) -> Cell:
        detail = f"warp {tid // lanes}, lane {tid % lanes}, register {register}"
        return Cell((f"T{tid}", f"r{register}"), colour(tid, lanes), detail)

    legend = "Each cell is an element, with its thread (T) and register (r), coloured by lane."
    return _Scheme(legend, holder(focus.buffer, at, (), lanes), cell)


def _by_axes(focus: Focus, at: Shape) -> _Scheme:
    """For tensor memory, axes beyond a block, and a spec's own axes."""
    point = focus.buffer.unswizzled_point(at)
    if MEMORY in point or not point:
        point[MEMORY] = focus.buffer.elements_from_base(point.pop(MEMORY, 0))
    names = [axis.name for axis in point]

    def cell(*values: int) -> Cell:
        detail = ", ".join(f"{name} = {x}" for name, x in zip(names, values, strict=True))
        return Cell(tuple(map(str, values)), colour(values[0], HUES), detail)

    legend = f"Each cell is an element, with its {', '.join(names)}, coloured by {names[0]}."
    return _Scheme(legend, list(point.values()), cell)


def phases(rule: BankRule, addresses: Mapping[int, int]) -> tuple[Phase, ...]:
    """The phases that have an active lane, from each active lane's aligned byte address."""
    # An address may not fit 64 bits, and banks need only know which addresses share a row.
    row_bytes = rule.banks * BANK_BYTES
    rows = {address // row_bytes: lane for lane, address in addresses.items()}
    small = np.zeros((1, rule.lanes), np.int64)
    small[0, list(addresses)] = [
        rows[x // row_bytes] * row_bytes + x % row_bytes for x in addresses.values()
    ]
    active = np.array([[lane in addresses for lane in range(rule.lanes)]])

    groups = rule.phases(bool(is_merged(rule, small, active)[0]))
    found = []
    for name, group in zip(ascii_lowercase, groups, strict=False):
        if lanes := tuple(lane for lane in group if lane in addresses):
            found.append(Phase(name, lanes, _wavefronts(rule, lanes, addresses)))
    if sum(len(x.wavefronts) for x in found) != count_wavefronts(rule, small, active).wavefronts[0]:
        raise InternalError("the wavefronts that are drawn are not those that are counted")
    return tuple(found)


def _wavefronts(
    rule: BankRule, lanes: Iterable[int], addresses: Mapping[int, int]
) -> tuple[tuple[Request, ...], ...]:
    """Each bank serves its requests by lane. The hardware's order may differ, but not the count."""
    wanting: dict[int, list[int]] = {}
    for lane in lanes:
        wanting.setdefault(addresses[lane] // rule.chunk_bytes, []).append(lane)
    width = rule.chunk_bytes // BANK_BYTES
    queues: dict[int, list[Request]] = {}
    for chunk, group in wanting.items():
        bank = chunk % rule.chunks_per_wavefront * width
        queues.setdefault(bank, []).append(Request(range(bank, bank + width), tuple(group)))
    return tuple(tuple(filter(None, turn)) for turn in zip_longest(*queues.values()))


class Steps(NamedTuple):
    """Those with an active lane among `seen` of the access's `total` instructions."""

    steps: tuple[Step, ...] = ()
    start: int = 0
    seen: int = 0
    total: int = 0


def steps_around(focus: Focus, access: Access, limit: int) -> Steps:
    """Up to `limit` instructions around the focus's own, with the warp fastest."""
    domain = access.domain
    counters = domain.variables[:-1]
    extents = [max(focus.model(loop.extent), 1) for loop in domain.loops]
    extents.append(ceil_div(domain.threads, domain.lanes))
    total = prod(extents)
    own = constant(flatten(focus.model.each(counters), extents), "an instruction")
    first = max(min(own - limit // 2, total - limit), 0)
    numbers = range(first, min(first + limit, total))
    counts = np.array([unflatten(number, extents) for number in numbers], object)

    points = {x: counts[:, [i]] for i, x in enumerate(counters)}
    points[domain.lane] = np.arange(domain.lanes)[None, :]
    roots = [focus.fixed(x) for x in (access.active, access.bit_address, *access.place)]
    table = np.stack(evaluate(roots, points), axis=-1).tolist()

    steps: list[Step] = []
    start = 0
    for number, count, rows in zip(numbers, counts, table, strict=True):
        model = focus.model.updated(dict(zip(counters, count, strict=True)))
        step = _step(focus, access, model, rows, is_own=number == own)
        start = len(steps) if number == own and step.lanes else start
        steps += [step] if step.lanes else []
    return Steps(tuple(steps), start, len(numbers), total)


def _step(focus: Focus, access: Access, model: Model, rows: list[list[int]], is_own: bool) -> Step:
    """Each lane's row has whether it is active, its bit address and its place."""
    domain, shape = access.domain, focus.shape
    warp = model(domain.warp)
    culprits = focus.witness_tids if is_own else []
    bits, width = access.buffer.dtype.bits, 8 * access.bytes_per_lane
    lanes = []
    for number, (is_active, bit, *place) in enumerate(rows):
        if is_active:
            at = tuple(place) if access.at else None
            # Outside the shape a layout has no meaning, and so the lane has no address.
            moved = range(bit, bit + width, bits) if not at or is_inside(at, shape) else range(0)
            lanes.append(Lane(number, at, moved, warp * domain.lanes + number in culprits))
    title = f"{access.instruction} by warp {warp}{step_text(domain, model)}"
    step = Step(title, tuple(lanes), fault=_fault(lanes, width), is_witness=bool(culprits))
    if step.fault or not lanes or access.buffer.scope != "shared":
        return step
    rule = access.instruction.bank_rule(focus.setting.arch, access.bytes_per_lane)
    return replace(step, phases=phases(rule, {x.number: x.bit_addresses[0] // 8 for x in lanes}))


def _fault(lanes: list[Lane], width_bits: int) -> str:
    """Why the bank rules do not apply, if they do not."""
    if outside := [lane.number for lane in lanes if not lane.bit_addresses]:
        return f"out of bounds in {numbered('lane', outside)}"
    if askew := [lane.number for lane in lanes if lane.bit_addresses[0] % width_bits]:
        return f"misaligned in {numbered('lane', askew)}"
    return ""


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
    if isinstance(focus.subject, SynthesizedPermute):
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
