"""Builds a scene: crops the tile, fills its cells, and evaluates the access lane by lane.

A column is the last coordinate, and a row all the others. A single dimension wraps like text.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from layoutsmt.claims.access.coalescing import SECTOR_BYTES
from layoutsmt.claims.access.excess import data_of, per_lane
from layoutsmt.claims.access.fragments import holder
from layoutsmt.claims.inquiry import assignments, entries_text
from layoutsmt.claims.witness import byte_text, warp_data, warp_text
from layoutsmt.errors import LayoutError
from layoutsmt.expr.evaluate import evaluate
from layoutsmt.expr.tree import Int, eq
from layoutsmt.hardware.banks import BANK_BYTES, explain_banks
from layoutsmt.hardware.tmem import CELL_BITS, tmem_place
from layoutsmt.integers import ceil_div
from layoutsmt.ir.finding import Verdict
from layoutsmt.ir.subjects import (
    Access,
    Storage,
    SynthesizedPermute,
    TmemCopy,
    label,
    require_fragment,
)
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.indexing import Shape, any_index, constant, flatten, tuple_text, unflatten
from layoutsmt.picture import scene
from layoutsmt.picture.focus import Focus
from layoutsmt.picture.scene import HUES, Cell, Grid, Heading, Lane, Place, Scene, Step, colour
from layoutsmt.solver.decide import UndecidedError, find
from layoutsmt.solver.model import Model
from layoutsmt.text import printable

_WRAP = 32
# A crop starts at a multiple of this where it can, as swizzles and vectors do.
_ALIGN = 8
_SNUG = 32
# How many bare addresses are looked up. Each takes a query, and a few are enough to aim a crop.
_ADDRESSES_SOUGHT = 4

# A legend, the values to evaluate at each element, and what makes a cell of them.
_Scheme = tuple[str, Sequence[Int], Callable[..., Cell]]
# The rows and the columns that are drawn.
_Window = tuple[list[Place], list[int]]


class Size(NamedTuple):
    """The most rows and columns to draw. With `is_snug`, any crop is a close one."""

    rows: int
    columns: int
    is_snug: bool = False


def compose(focus: Focus, limit: Size, max_steps: int = 1) -> Scene:
    access, arch = focus.access, focus.setting.arch
    steps, start, omitted = _steps(focus, access, max_steps) if access else ((), 0, [])
    banks = arch.banks
    if access and focus.buffer.scope == "shared":
        banks = access.instruction.bank_rule(arch, access.bytes_per_lane).banks
    # Other instructions go elsewhere, so a picture that has some keeps all that it may.
    limit = limit._replace(is_snug=len(steps) <= 1)
    grid, legend = _grid(focus, _window(focus, steps[start].lanes if steps else (), limit), banks)
    return Scene(
        printable(_title(focus)),
        tuple((verdict, printable(text)) for verdict, text in _claims(focus)),
        tuple(map(printable, [legend, *_notes(focus, len(grid.cells)), *omitted])),
        grid,
        banks,
        frozenset(grid.spots[at] for at in focus.witness_places if at in grid.spots),
        steps,
        start,
    )


def _steps(focus: Focus, access: Access, limit: int) -> tuple[tuple[Step, ...], int, list[str]]:
    """Evaluates up to `limit` instructions around the focus's own, with the warp fastest.

    Returns those with an active lane, the position of the focus's, and a note of any left out.
    """
    domain = access.domain
    counters = domain.variables[:-1]
    extents = [max(focus.model(loop.extent), 1) for loop in domain.loops]
    extents.append(ceil_div(domain.threads, domain.lanes))
    total = prod(extents)
    own = constant(flatten(focus.model.each(counters), extents), "an instruction")
    first = max(min(own - limit // 2, total - limit), 0)
    numbers = range(first, min(first + limit, total))
    counts = np.array([unflatten(number, extents) for number in numbers], object)

    points = dict(zip(counters, counts.T, strict=True))
    roots = [focus.fixed(x) for x in (access.active, access.bit_address, *access.place)]
    models = [focus.model.updated(dict(zip(counters, count, strict=True))) for count in counts]
    points |= data_of(roots, models, domain)
    table = np.stack(per_lane(roots, points, domain.lane, domain.lanes), axis=-1).tolist()

    steps: list[Step] = []
    start = 0
    for number, model, rows in zip(numbers, models, table, strict=True):
        if (step := _step(focus, access, model, rows, is_own=number == own)).lanes:
            start = len(steps) if number == own else start
            steps.append(step)
    note = f"Only the nearest {len(numbers)} of {total} instructions are here."
    return tuple(steps), start, [note] if 1 < len(numbers) < total else []


def _step(focus: Focus, access: Access, model: Model, rows: list[list[int]], is_own: bool) -> Step:
    """Builds an instruction from a row for each lane: whether it is active, its bit, its place."""
    domain, shape = access.domain, focus.shape
    warp = model(domain.warp)
    culprits = focus.witness_tids if is_own else []
    bits, width = access.buffer.dtype.bits, 8 * access.bytes_per_lane
    lanes = []
    for number, (is_active, bit, *place) in enumerate(rows):
        if is_active:
            at = tuple(place) if access.at else None
            # Outside the shape a layout has no meaning, and so the lane has no address.
            moved = range(bit, bit + width, bits) if not at or _is_inside(at, shape) else range(0)
            lanes.append(Lane(number, at, moved, warp * domain.lanes + number in culprits))
    step = Step(warp_text(access, model), tuple(lanes), (), _fault(lanes, width), bool(culprits))
    if step.fault or not lanes or access.buffer.scope != "shared":
        return step
    rule = access.instruction.bank_rule(focus.setting.arch, access.bytes_per_lane)
    addresses = {x.number: x.bit_addresses[0] // 8 for x in lanes}
    phases = (
        scene.Phase(name, tuple(x for x in phase.lanes if x in addresses), phase.wavefronts)
        for name, phase in zip(ascii_lowercase, explain_banks(rule, addresses).phases, strict=False)
        if phase.queues
    )
    return replace(step, phases=tuple(phases))


def _fault(lanes: list[Lane], width_bits: int) -> str:
    """Says why the bank rules do not apply, if they do not."""
    if outside := [lane.number for lane in lanes if not lane.bit_addresses]:
        return f"out of bounds in {scene.numbered('lane', outside)}"
    if askew := [lane.number for lane in lanes if lane.bit_addresses[0] % width_bits]:
        return f"misaligned in {scene.numbered('lane', askew)}"
    return ""


def _window(focus: Focus, lanes: tuple[Lane, ...], limit: Size) -> _Window:
    """Crops around the witness, and then the lanes. A bare address is looked up only if need be."""
    by_blame = sorted(lanes, key=lambda lane: not lane.is_witness)
    wanted = [*focus.witness_places, *(lane.at for lane in by_blame if lane.at)]
    rows, columns = _cropped(focus.shape, wanted, limit)
    if len(rows) * len(columns) >= prod(focus.shape):
        return rows, columns
    at, _ = any_index("at", focus.shape)
    for bit in [lane.bit_addresses[0] for lane in by_blame if not lane.at][:_ADDRESSES_SOUGHT]:
        with suppress(UndecidedError):
            if model := find(eq(focus.fixed(focus.buffer.bit_address(at)), bit), at).model:
                wanted.append(model.each(at))
    return _cropped(focus.shape, wanted, limit)


def _cropped(shape: Place, wanted: Sequence[Place], limit: Size) -> _Window:
    """Keeps the first of `wanted` that fit. Those outside the shape get lines of their own."""
    *tall, wide = _folded(shape)
    folded = [divmod(at[0], wide) if len(shape) == 1 else at for at in wanted]
    inner = [at[:-1] for at in folded if _is_inside(at[:-1], tall)]
    seeds = [constant(flatten(x, tall), "a row") for x in inner]
    numbers = _kept(prod(tall), seeds, limit.rows, limit.is_snug)
    rows = {tuple(constant(x, "a row") for x in unflatten(n, tall)) for n in numbers}
    rows |= {at[:-1] for at in folded} - set(inner)
    lasts = [at[-1] for at in folded]
    outer = list(dict.fromkeys(x for x in lasts if not 0 <= x < wide))
    columns = _kept(wide, [x for x in lasts if 0 <= x < wide], limit.columns, limit.is_snug)
    return sorted(rows), sorted(columns + outer[: limit.columns])


def _kept(extent: int, wanted: Sequence[int], limit: int, is_snug: bool) -> list[int]:
    """Keeps one run of lines if that holds all of `wanted`, and else a run around each."""
    if extent <= limit:
        return list(range(extent))
    seeds = list(dict.fromkeys(wanted))[:limit] or [0]
    low, high = min(seeds), max(seeds)
    if is_snug:
        needed = high - low + 1 if high - low < limit else len(seeds)
        limit = min(limit, max(needed, _SNUG))
    if high - low < limit:
        centred = (low + high + 1 - limit) // 2 // _ALIGN * _ALIGN
        start = max(min(max(centred, high + 1 - limit), extent - limit), 0)
        return list(range(start, start + limit))
    near = (x + side * far for far in range(limit) for side in (1, -1) for x in seeds)
    return list(dict.fromkeys(x for x in near if 0 <= x < extent))[:limit]


def _folded(shape: Place) -> Place:
    return (ceil_div(shape[0], _WRAP), min(shape[0], _WRAP)) if len(shape) == 1 else shape


def _is_inside(at: Place, shape: Sequence[int]) -> bool:
    return all(0 <= x < extent for x, extent in zip(at, shape, strict=True))


def _grid(focus: Focus, window: _Window, banks: int) -> tuple[Grid, str]:
    """Fills the window with cells, and returns the sentence that says how to read one."""
    shape, (rows, columns) = focus.shape, window
    *tall, wide = _folded(shape)
    is_flat = len(shape) == 1
    spots = {
        (row[0] * wide + column,) if is_flat else (*row, column): (y, x)
        for y, row in enumerate(rows)
        for x, column in enumerate(columns)
    }
    elements = [at for at in spots if _is_inside(at, shape)]
    unknowns, _ = any_index("at", shape)
    legend, roots, make_cell = _scheme(focus, unknowns, banks)
    points = dict(zip(unknowns, np.array(elements, object).T, strict=True))
    values = [x.tolist() for x in evaluate([focus.fixed(x) for x in roots], points)]
    drawn = zip(elements, map(make_cell, *values), strict=True)
    cells = {spots[at]: x._replace(detail=f"{tuple_text(at)}: {x.detail}") for at, x in drawn}
    texts = (str(row[0] * wide) if is_flat else ",".join(map(str, row)) for row in rows)
    left = _headings(texts, [constant(flatten(row, tall), "a row") for row in rows])
    top = _headings((f"{'+' * is_flat}{x}" for x in columns), columns)
    return Grid(left, top, spots, cells), legend


def _headings(texts: Iterable[str], numbers: Sequence[int]) -> tuple[Heading, ...]:
    gaps = (i > 0 and x > numbers[i - 1] + 1 for i, x in enumerate(numbers))
    return tuple(map(Heading, texts, gaps))


def _scheme(focus: Focus, at: Shape, banks: int) -> _Scheme:
    buffer = focus.buffer
    if buffer.is_addressable:
        return _by_bank(focus, at, banks) if buffer.scope == "shared" else _by_sector(focus, at)
    if buffer.scope == "tmem" and MEMORY in buffer.axes:
        return _by_cell(focus, at)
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
    if word % bits == 0 and bits < word:
        legend += f" A word holds {word // bits} elements."
    elif bits > word:
        legend += " An element also fills the next bank."
    return legend, [focus.buffer.bit_address(at)], cell


def _by_sector(focus: Focus, at: Shape) -> _Scheme:
    def cell(bit: int) -> Cell:
        sector = bit // (8 * SECTOR_BYTES)
        return Cell((str(sector),), colour(sector, HUES), f"{byte_text(bit)}, sector {sector}", bit)

    legend = f"Each cell is an element, with its {SECTOR_BYTES}-byte sector."
    return legend, [focus.buffer.bit_address(at)], cell


def _by_thread(focus: Focus, at: Shape) -> _Scheme:
    lanes = focus.setting.arch.warp_lanes

    def cell(tid: int, register: int) -> Cell:
        detail = f"warp {tid // lanes}, lane {tid % lanes}, register {register}"
        return Cell((f"T{tid}", f"r{register}"), colour(tid, lanes), detail)

    legend = "Each cell is an element, with its thread (T) and register (r), coloured by lane."
    return legend, holder(focus.buffer, at, (), lanes), cell


def _by_cell(focus: Focus, at: Shape) -> _Scheme:
    """Labels tensor memory that is laid out by addresses, as CuTe does."""

    def cell(lane: int, bit: int) -> Cell:
        column = bit // CELL_BITS
        return Cell((str(lane), str(column)), colour(lane, HUES), f"lane {lane}, column {column}")

    legend = "Each cell is an element, with its lane and column, coloured by lane."
    return legend, tmem_place(focus.buffer, focus.buffer.unswizzled_point(at)), cell


def _by_axes(focus: Focus, at: Shape) -> _Scheme:
    """Labels cells in tensor memory, or on axes that are beyond a block or a spec's own."""
    point = focus.buffer.unswizzled_point(at)
    if MEMORY in point or not point:
        point[MEMORY] = focus.buffer.elements_from_base(point.pop(MEMORY, 0))
    names = [axis.name for axis in point]

    def cell(*values: int) -> Cell:
        detail = assignments(dict(zip(names, values, strict=True)))
        return Cell(tuple(map(str, values)), colour(values[0], HUES), detail)

    legend = f"Each cell is an element, with its {', '.join(names)}, coloured by {names[0]}."
    return legend, list(point.values()), cell


def _title(focus: Focus) -> str:
    buffer, storage = focus.buffer, focus.storage
    name = label(storage)
    if not isinstance(focus.subject, Storage):
        name = f"{label(focus.subject)} on {name}"
    shape = tuple_text(focus.shape)
    return f"{name}: {shape} {buffer.dtype}, {buffer.scope}, {focus.setting.arch}"


def _claims(focus: Focus) -> Iterator[tuple[Verdict, str]]:
    """Explains the first refuted claim, whose witness is drawn, and only names the others."""
    drawn = next((x for x in focus.findings if x.is_refuted), None)
    if drawn:
        yield "refuted", f"{drawn.claim}: {drawn.message}"
    for verdict in ("refuted", "unknown", "proved"):
        if names := [x.claim for x in focus.findings if x.verdict == verdict and x is not drawn]:
            yield verdict, ", ".join(names)


def _notes(focus: Focus, shown: int) -> Iterator[str]:
    buffer, shape = focus.buffer, focus.shape
    if len(shape) > 2:
        yield f"A row's heading is its first {len(shape) - 1} coordinates."
    if (copies := prod(focus.model.each(buffer.copies))) > 1:
        yield f"Each element has {copies} copies, and this is the first."
    if isinstance(focus.subject, SynthesizedPermute):
        yield "The schedule that was found is not drawn."
    if not focus.access and isinstance(focus.subject, Access | TmemCopy):
        yield "The cells that tcgen05 moves are not drawn."
    if focus.storage.view_of:
        yield f"This is a view of {focus.storage.view_of}."
    values = {**focus.sweep, **{x.name: focus.model(x) for x in focus.setting.symbols}}
    if buffer.is_addressable and (buffer.align or buffer.base != 0):
        values[f"{focus.storage.name}.base"] = focus.model(buffer.base)
    if values:
        yield f"Drawn with {assignments(values)}."
    if focus.access and (data := warp_data(focus.access, focus.model)):
        yield f"Drawn with the data {entries_text(data)}."
    if shown < prod(shape):
        is_aimed = focus.witness_places or focus.witness_tids
        around = " around the witness" if is_aimed else ""
        yield f"Cropped to {shown} of {prod(shape)} elements{around}."
