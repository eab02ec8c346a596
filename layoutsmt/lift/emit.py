"""Lifts the shared accesses of a run into a `Spec`, and writes it for `verify` and `fix`."""

import itertools
import math
import textwrap
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np
import tomlkit

from layoutsmt.errors import LayoutError
from layoutsmt.frontends.toml.write import to_toml
from layoutsmt.hardware.instructions import MemoryInstruction
from layoutsmt.ir.spec import Note, Setting, Spec
from layoutsmt.ir.subjects import Access, Storage, Subject, label
from layoutsmt.ir.validate import validate
from layoutsmt.lift.recording import IDLE, Fitter, Recording
from layoutsmt.lift.tiles import Copies, TracedTile, find_tiles
from layoutsmt.lift.unreached import find_unreached
from layoutsmt.notation.printing import write_cute
from layoutsmt.ptx.dataflow import Dataflow, Dependence
from layoutsmt.text import printable
from layoutsmt.tracing.launch import Finished

_Subject = TypeVar("_Subject", Storage, Access)

# The opcodes whose shared addresses the hardware derives, so that no observer sees them.
_UNSEEN = {"cp.async.bulk": "TMA", "cp.reduce.async.bulk": "TMA", "wgmma.mma_async": "wgmma"}
_OMITTED = "NOT RECOVERED. Describe it, or check it by hand, and then delete this table."
_OVERRUN = "One instruction reaches past a shared array, so {} spans more. Is that an overrun?"
_STRADDLES = (
    "{}: ptxas's vector would cross the end of a row or an array, which a spec cannot state. The "
    "spec has the narrow access, whose cost may differ, and fix may split that vector."
)
_RETRACED = "so the spec has a kernel table, with which verify traces the kernel again."


class Emitted(NamedTuple):
    """A lifted spec. `text` is None if no access was recovered; `has_conflict` covers the rest."""

    text: str | None
    warnings: tuple[str, ...]
    has_conflict: bool = False


def emit_spec(
    finished: Finished, recording: Recording, launch: Mapping[str, object], max_ways: int = 1
) -> Emitted:
    """Lifts a run into a spec's text. `launch` has the keys of a kernel table that repeats it."""
    locations, dataflow = finished.kernel.locations, Dataflow(finished.kernel.statements)
    dependence = dataflow.data_dependence()
    # Each gap has the buffer that it touches, where that is known.
    gaps: dict[str, str | None] = dict.fromkeys(_unseen(finished, recording, dataflow))
    subjects: dict[str, Subject] = {}
    comments: dict[str, str] = {}
    # The PTX line and the width of each access that the spec has.
    recovered: set[tuple[int, int]] = set()
    warnings: list[str] = []

    def add(subject: _Subject, comment: str) -> _Subject:
        subject = replace(subject, name=_fresh(subject.name, subjects))
        subjects[subject.name], comments[label(subject)] = subject, _wrapped(comment)
        return subject

    for tile in find_tiles(finished, recording):
        storage = add(Storage(tile.name, tile.buffer), _tile_comment(tile))
        if tile.is_overrun:
            warnings.append(_OVERRUN.format(storage.name))
        parts = (part for x in tile.accesses for part in _split_by_dependence(x, dependence))
        for copies in (
            x for part in parts for x in _forms(finished, recording, tile, part, warnings)
        ):
            where = f"{locations.place(copies.site.line)}: {copies.site.describe()}"
            if copies.vector_bytes > copies.site.width_bytes:
                where += f" as a vector of {copies.vector_bytes} bytes"
            try:
                for access in _accesses(finished, storage, copies, dependence):
                    add(replace(access, max_ways=max_ways if max_ways > 1 else None), where)
                recovered.update((site.line, copies.vector_bytes) for site in copies.tables)
            except LayoutError as error:
                gaps[f"{where} on {storage.name}: {error}"] = storage.name
    warnings = [*dict.fromkeys(warnings), *(f"Not in the spec: {gap}" for gap in gaps)]
    if not recovered:
        return Emitted(None, tuple(warnings))
    notes = tuple(Note(printable(gap), buffer=buffer) for gap, buffer in gaps.items())
    comments |= {f"omitted.access_{n + 1}": _OMITTED for n in range(len(notes))}
    spec = Spec(Setting(finished.target), tuple(subjects.values()), notes=notes)
    text = to_toml(spec, _heading(finished), comments, write_cute)
    over = (x.site for x in finished.trace.instructions if x.metrics.ways > max_ways)
    conflicted = {(site.line, site.width_bytes) for site in over}
    # The spec's own claims would pass over these.
    if finished.trace.faults:
        warnings.append(f"The kernel has a fault, {_RETRACED}")
    elif conflicted - recovered:
        warnings.append(f"An access that fix does not see has a conflict, {_RETRACED}")
    else:
        return Emitted(text, tuple(warnings), bool(conflicted))
    table = tomlkit.dumps({"kernel": {"traced": launch}})
    text += "\n" + textwrap.indent(_wrapped(warnings[-1]), "# ") + "\n" + table
    return Emitted(text, tuple(warnings), bool(conflicted & recovered))


def _split_by_dependence(copies: Copies, dependence: Dependence) -> Iterator[Copies]:
    """Separates a source line's data-dependent accesses, so that its others can still be lifted."""
    for depends in (False, True):
        sites = (x for x in copies.tables if (x.line in dependence.addresses) == depends)
        if tables := {site: copies.tables[site] for site in sites}:
            yield copies._replace(tables=tables)


def _forms(
    finished: Finished, recording: Recording, tile: TracedTile, copies: Copies, warnings: list[str]
) -> list[Copies]:
    """Returns the copies at each width that the SASS may have, so that a new layout suits all."""
    own, width = copies._replace(vector_bytes=copies.site.width_bytes), copies.vector_bytes
    if width == own.vector_bytes:
        return [own]
    tables = {x: recording.table(x, math.prod(finished.block), width) for x in copies.tables}
    shape, element_bytes = cast(tuple[int, ...], tile.buffer.shape), tile.buffer.dtype.bits // 8
    size_bytes, row_bytes = math.prod(shape) * element_bytes, shape[-1] * element_bytes
    starts = np.concatenate([x[x != IDLE] for x in tables.values()]) - cast(int, tile.buffer.base)
    if ((starts < 0) | (starts >= size_bytes) | (starts % row_bytes + width > row_bytes)).any():
        warnings.append(_STRADDLES.format(finished.kernel.locations.place(copies.site.line)))
        return [own]
    return [copies._replace(tables=tables), *[own] * (not copies.is_certain)]


def _accesses(
    finished: Finished, storage: Storage, copies: Copies, dependence: Dependence
) -> list[Access]:
    """Returns valid accesses that give exactly the copies' addresses, or raises with the reason."""
    site, lines = copies.site, {site.line for site in copies.tables}
    if not site.opcode.is_a(site.kind):
        raise LayoutError("a spec has no such op")
    if lines & dependence.addresses:
        raise LayoutError("its address depends on data")
    # The recording lacks the lanes that faulted, so a formula would guard them off.
    place = finished.kernel.locations.place
    faulty = (x for x in finished.trace.faults if x.kind in ("out-of-bounds", "misaligned"))
    if any(place(fault.line) == place(site.line) for fault in faulty):
        raise LayoutError("an access on its line was out of bounds or misaligned")
    line = (finished.kernel.locations.at(site.line) or site).line
    name = f"{site.kind.replace('.', '_')}_{storage.name}_line{line}"[:56]
    matrices = site.opcode.vector if site.kind.endswith("matrix") else 0
    op = MemoryInstruction(site.kind, matrices, site.opcode.has("trans"))
    width = copies.vector_bytes
    blank = Access(name, storage, op, (), width, merged=width > site.width_bytes)
    fitter = Fitter(blank, finished.block)
    found = fitter.accesses(list({x.tobytes(): x for x in copies.tables.values()}.values()))
    # If every lane took part, other data could only make fewer do so.
    if lines & dependence.lanes and (found is None or any(x.domain.when != 1 for x in found)):
        raise LayoutError("which lanes run it depends on data")
    if found is None:
        raise LayoutError("no formula was found for its addresses and lanes")
    for access in found:
        validate(Spec(Setting(finished.target), (storage, access)))
    return found


def _unseen(finished: Finished, recording: Recording, dataflow: Dataflow) -> Iterator[str]:
    """Describes the shared accesses that the recording cannot have."""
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
        yield from find_unreached(dataflow, finished.kernel.locations, recording.sites)


def _heading(finished: Finished) -> str:
    trace, path = finished.trace, finished.source.path
    return _wrapped(
        f"The shared accesses of {finished.entry.name[:200]} in {path.name if path else 'CUDA'}, "
        f"recovered from {trace.blocks_run} of {trace.blocks_total} blocks of "
        f"{'x'.join(map(str, finished.block))} threads. Each formula gives every address that "
        "was traced. This spec stands for that run only, and not for other inputs or launches. "
        "A thread is 32 * warp + lane in the block, x fastest; step counts an instruction's "
        "distinct executions, and i its unrolled copies. Races are left to the trace."
    )


def _tile_comment(tile: TracedTile) -> str:
    shape = tile.buffer.shape
    array = f"{tile.name}{''.join(f'[{extent}]' for extent in shape)}"
    if tile.is_declared:
        return f"The source's {array}."
    rows = f" In fix's C, r is the present index / {shape[-1]}, and c is that index % {shape[-1]}."
    return f"Taken for {array}, by its accesses.{rows * (len(shape) == 2)}"


def _fresh(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(x for x in itertools.chain([name], numbered) if x not in taken)


def _wrapped(comment: str) -> str:
    return textwrap.fill(printable(comment), 98)
