"""What each element's cell says: its bank, its sector, or the thread and register that hold it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.expr.arrays import evaluate
from layoutsmt.expr.tree import Int
from layoutsmt.hardware.banks import BANK_BYTES
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.indexing import Shape, any_index, tuple_text
from layoutsmt.picture.focus import Focus
from layoutsmt.picture.palette import HUES, colour
from layoutsmt.picture.scene import Cell, Place
from layoutsmt.prove.registers import holder, require_fragment
from layoutsmt.prove.sectors import SECTOR_BYTES
from layoutsmt.prove.witness import byte_text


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
