"""Writes the shared accesses of a run as a spec, for `verify` and `fix`.

Recovers where an instruction's threads go, as expressions of the thread and the step.
"""

import itertools
import json
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.expr.evaluate import Array
from layoutsmt.expr.fit_tables import Points, fit_mask, fit_values
from layoutsmt.expr.printing import to_python
from layoutsmt.expr.tree import Expr, Int, index
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.hardware.instructions import MemoryInstruction
from layoutsmt.ir.spec import FORMAT_VERSION
from layoutsmt.layout.indexing import dense_strides
from layoutsmt.lift.recording import IDLE, Copies, Recording, Tile, find_tiles
from layoutsmt.lift.unreached import find_unreached
from layoutsmt.ptx.dataflow import Dataflow, Dependence
from layoutsmt.sim import Site
from layoutsmt.text import printable
from layoutsmt.tracing.launch import Finished

# How many accesses one instruction may become, where no one formula serves all its steps.
_MAX_PIECES = 32


@dataclass(frozen=True, slots=True)
class Formula:
    """It gives every address of the tables that it was found for, and no other."""

    at: tuple[Int, ...]
    when: Int
    loops: dict[str, int]
    repeats: bool
    """Whether an address comes up twice."""


def recover(tile: Tile, copies: Copies, block: Sequence[int]) -> list[Formula] | None:
    """As few formulas as serve all the copies, or None if some step of one has no formula."""
    fitter = _Fitter(tile, copies, block)
    distinct = {table.tobytes(): table for table in copies.tables}
    return fitter.for_tables(list(distinct.values()))


@dataclass(frozen=True, slots=True)
class _Fitter:
    tile: Tile
    copies: Copies
    block: Sequence[int]

    def for_tables(self, tables: list[Array]) -> list[Formula] | None:
        if len({table.shape for table in tables}) == 1:
            # The compiler may have reordered the copies, so they are also tried by address.
            by_address = sorted(tables, key=lambda table: table[table != IDLE][0])
            for order in (tables, by_address)[: len(tables)]:
                if found := self._fit(np.stack(order, axis=1)):
                    return [found]
        if len(tables) > 1:
            parts = [tables[: len(tables) // 2], tables[len(tables) // 2 :]]
        elif 1 < len(tables[0]) <= _MAX_PIECES:
            parts = [[step[None]] for step in tables[0] if (step != IDLE).any()]
        else:
            return None
        formulas = []
        for part in parts:
            if (pieces := self.for_tables(part)) is None:
                return None
            formulas += pieces
        return formulas

    def _fit(self, addresses: Array) -> Formula | None:
        """For addresses by step, copy and thread."""
        steps, count, threads = addresses.shape
        axes = index("step", steps), index("i", count), index("tid", threads)
        grid = dict(zip(axes, np.indices(addresses.shape).reshape(3, -1), strict=True))
        active = addresses.ravel() != IDLE
        when = fit_mask(self._taking_part(addresses), grid, self._mask_terms(axes))
        used = addresses.ravel()[active]
        offsets, rest = np.divmod(used - self.tile.base, self.tile.dtype.bits // 8)
        if when is None or rest.any():
            return None
        points = {axis: values[active] for axis, values in grid.items()}
        for digits in self._digits(axes, addresses):
            if at := self._coordinates(offsets, points, digits):
                loops = {name: n for name, n in (("step", steps), ("i", count)) if n > 1}
                return Formula(at, when, loops, len(np.unique(used)) < len(used))
        return None

    def _taking_part(self, addresses: Array) -> Array:
        """All of a warp runs a matrix instruction, though only its first lanes give addresses."""
        active: Array = addresses.ravel() != IDLE
        if self.copies.site.kind.endswith("matrix"):
            return np.repeat(active[::WARP_LANES], WARP_LANES)
        return active

    def _mask_terms(self, axes: Sequence[Expr]) -> list[Int]:
        step, copy, tid = axes
        threads, width = math.prod(self.block), self.block[0]
        moduli = (1 << bits for bits in range(1, threads.bit_length()))
        loops = [x for x in (step, copy) if x.range.hi]
        return [
            *(tid, tid % width, tid // width, *loops, *(tid % modulus for modulus in moduli)),
            *(tid + threads * loop for loop in loops),
            *(tid // WARP_LANES % 2, tid // WARP_LANES % 4),
        ]

    def _digits(self, axes: Sequence[Expr], addresses: Array) -> Iterator[list[Int]]:
        """Ways to read the variables as digits. Plain bits serve every power of two."""
        step, copy, tid = axes
        steps, count, threads = addresses.shape
        x, y, *_ = (*self.block, 1)
        by_block = [tid % x, tid // x % y, tid // (x * y)]
        yield [step, copy, *by_block]
        yield [step, copy, tid]
        moves = np.diff(addresses[0, 0])
        bend = 1 + int(np.argmax(moves != moves[:1])) if threads > 1 else 1
        if bend.bit_count() > 1:
            yield [step, copy, tid % bend, tid // bend]
            flat = tid + threads * (copy + count * step)
            yield [flat % bend, flat // bend]
        for loop, other, extent in ((step, copy, steps), (copy, step, count)):
            for radix in range(3, min(extent, _MAX_PIECES)):
                if radix.bit_count() > 1 and extent % radix == 0:
                    yield [loop % radix, loop // radix, other, *by_block]

    def _coordinates(
        self, offsets: Array, points: Points, digits: list[Int]
    ) -> tuple[Int, ...] | None:
        shape = self.tile.shape
        at = []
        for values, extent in zip(np.unravel_index(offsets, shape), shape, strict=True):
            if (found := fit_values(values, points, digits, extent)) is None:
                break
            at.append(found)
        else:
            return tuple(at)
        if len(shape) == 1 or (flat := fit_values(offsets, points, digits)) is None:
            return None
        strides = dense_strides(shape)
        inner = (flat // stride % n for stride, n in zip(strides[1:], shape[1:], strict=True))
        return flat // strides[0], *inner


# These reach shared memory by a layout of the hardware's, and no observer sees their addresses.
_UNSEEN = {"cp.async.bulk": "TMA", "cp.reduce.async.bulk": "TMA", "wgmma.mma_async": "wgmma"}


@dataclass(frozen=True, slots=True)
class Emitted:
    """`text` is None if no access was recovered. `gaps` says what the spec leaves out.

    `has_conflict` is about the accesses that it has, and `lacks_conflict` about the rest.
    """

    text: str | None
    gaps: tuple[str, ...]
    has_conflict: bool = False
    lacks_conflict: bool = False


def emit_spec(finished: Finished, recording: Recording, launch: Mapping[str, object]) -> Emitted:
    """`launch` has the keys of a kernel table that repeats the run."""
    arch = finished.target
    tables = []
    dataflow = Dataflow(finished.kernel.statements)
    # With the buffer that each touches, where that is known.
    gaps: dict[str, str | None] = dict.fromkeys(_unseen(finished, recording, dataflow))
    taken: set[str] = set()
    recovered: set[Site] = set()
    dependence = dataflow.data_dependence()
    for tile in find_tiles(finished, recording):
        name, accesses = _fresh(tile.name, taken), []
        for copies in (part for x in tile.accesses for part in _parts(x, dependence)):
            try:
                op = _instruction(copies.site, arch)
                formulas = _formulas(tile, copies, finished.block, dependence)
            except LayoutError as error:
                gaps[f"{copies.place}: {copies.site.opcode} on {name}: {error}"] = name
                continue
            recovered.update(copies.sites)
            for formula in formulas:
                keys = {"buffer": name, "op": op.name, "threads": math.prod(finished.block)}
                accesses.append(_access(name, copies, keys | _keys(tile, copies, formula), taken))
        tables += [_buffer(name, tile), *accesses]
    if not recovered:
        return Emitted(None, tuple(gaps))
    top = f'{_heading(finished)}version = {FORMAT_VERSION}\narch = "{arch.target}"\n'
    conflicted = {each.site for each in finished.trace.instructions if each.metrics.excess}
    if lacks_conflict := bool(conflicted - recovered):
        note = "An access that was not recovered conflicts, so verify traces the kernel as well."
        tables.append(_table("kernel.traced", note, launch))
    text = "\n".join([top, *_omitted(gaps), *tables])
    return Emitted(text, tuple(gaps), bool(conflicted & recovered), lacks_conflict)


def _unseen(finished: Finished, recording: Recording, dataflow: Dataflow) -> Iterator[str]:
    opcodes = {x.opcode for x in finished.kernel.statements if not x.opcode.has("prefetch")}
    units = (unit for start, unit in _UNSEEN.items() if any(x.is_a(start) for x in opcodes))
    for unit in dict.fromkeys(units):
        yield f"{unit}; state its layout with the buffer's {unit.lower()} key before you run fix"
    for statement in finished.kernel.statements:
        if statement.opcode.mnemonic == "mapa":
            place = finished.kernel.locations.place(statement.line)
            yield f"{place}: mapa: any access to another block's shared memory"
    if finished.trace.faults:
        yield "whatever the kernel's faults kept it from running"
    else:
        yield from find_unreached(dataflow, finished.kernel.locations, recording.locations)


def _omitted(gaps: Mapping[str, str | None]) -> Iterator[str]:
    note = "NOT RECOVERED. Describe it, or check it by hand, and then delete this table."
    for number, (gap, buffer) in enumerate(gaps.items(), start=1):
        keys = ({"buffer": buffer} if buffer else {}) | {"reason": printable(gap)}
        yield _table(f"omitted.access_{number}", note, keys)


def _heading(finished: Finished) -> str:
    trace, path = finished.trace, finished.source.path
    return _comment(
        f"The shared accesses of {finished.entry.name[:200]} in {path.name if path else 'CUDA'}, "
        f"recovered from {trace.blocks_run} of {trace.blocks_total} blocks of "
        f"{'x'.join(map(str, finished.block))} threads. Each formula gives every address that "
        "was traced. This spec stands for that run only, and not for other inputs or launches. "
        "tid counts through the block, x fastest; step counts an instruction's distinct "
        "executions, and i its unrolled copies. Races are left to the trace."
    )


def _buffer(name: str, tile: Tile) -> str:
    strides = dense_strides(tile.shape)
    shape, stride = (",".join(map(str, values)) for values in (tile.shape, strides))
    array = f"{tile.name}{''.join(f'[{extent}]' for extent in tile.shape)}"
    note = f"The source's {array}." if tile.is_declared else f"Taken for {array}, by its accesses."
    if len(tile.shape) == 2 and not tile.is_declared:
        width = tile.shape[1]
        note += f" In fix's C, r is the present index / {width}, and c is that index % {width}."
    keys = {"layout": f"({shape}):({stride})", "dtype": tile.dtype.name, "base": tile.base}
    return _table(f"buffer.{name}", note, keys)


def _instruction(site: Site, arch: Arch) -> MemoryInstruction:
    if not site.opcode.is_a(site.kind):
        raise LayoutError("a spec has no such op")
    matrices = site.opcode.vector if site.kind.endswith("matrix") else 0
    op = MemoryInstruction(site.kind, matrices, site.opcode.has("trans"))
    op.require(arch)
    if site.width_bytes not in op.widths_bytes:
        raise LayoutError(f"a spec has no access of {site.width_bytes} bytes")
    return op


def _parts(copies: Copies, dependence: Dependence) -> Iterator[Copies]:
    """An access that depends on data must not take the others of its source line with it."""
    pairs = list(zip(copies.sites, copies.tables, strict=True))
    for depends in (False, True):
        if part := [x for x in pairs if (x[0].line in dependence.addresses) == depends]:
            sites, tables = zip(*part, strict=True)
            yield Copies(copies.location, sites, tables)


def _formulas(
    tile: Tile, copies: Copies, block: Sequence[int], dependence: Dependence
) -> list[Formula]:
    lines = {site.line for site in copies.sites}
    if lines & dependence.addresses:
        raise LayoutError("its address depends on data")
    formulas = recover(tile, copies, block)
    # If every lane took part, other data could only make fewer do so.
    if lines & dependence.lanes and (formulas is None or any(x.when != 1 for x in formulas)):
        raise LayoutError("which lanes run it depends on data")
    if formulas is None:
        raise LayoutError("no formula was found for its addresses and lanes")
    return formulas


def _access(buffer: str, copies: Copies, keys: Mapping[str, object], taken: set[str]) -> str:
    site = copies.site
    line = copies.location.line if copies.location else site.line
    name = _fresh(f"{site.kind.replace('.', '_')}_{buffer}_line{line}"[:56], taken)
    return _table(f"access.{name}", f"{copies.place}: {site.opcode}", keys)


def _keys(tile: Tile, copies: Copies, formula: Formula) -> dict[str, object]:
    site = copies.site
    keys: dict[str, object] = {}
    if not site.kind.endswith("matrix") and 8 * site.width_bytes != tile.dtype.bits:
        keys["bytes"] = site.width_bytes
    if formula.loops:
        keys["for"] = formula.loops
    keys["at"] = [to_python(x) for x in formula.at]
    if formula.when != 1:
        keys["when"] = to_python(formula.when)
    # The loops say nothing of barriers, so a write that the run repeats must not count as a race.
    if formula.repeats and not site.kind.startswith("ld"):
        keys["overlap"] = True
    return keys


def _fresh(name: str, taken: set[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    taken.add(name := next(x for x in itertools.chain([name], numbered) if x not in taken))
    return name


def _table(header: str, note: str, keys: Mapping[str, object]) -> str:
    lines = (f"{key} = {_value(value)}\n" for key, value in keys.items())
    return f"{_comment(note)}[{header}]\n{''.join(lines)}"


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {x}' for key, x in value.items())} }}"
    # TOML has no surrogate pairs, which is how JSON escapes a rare character in a path.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable(text), 98))
