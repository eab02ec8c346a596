"""`fix` on a kernel: lifts it to a spec, and restates that spec's fix in terms of the source."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from layoutsmt.emit.launches import smallest_run
from layoutsmt.emit.lines import source_lines
from layoutsmt.emit.spec import emit_spec, scope
from layoutsmt.emit.tiles import Tile
from layoutsmt.errors import require
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.spec import Spec
from layoutsmt.repair.repair import UNCHANGED
from layoutsmt.report.fixes import BufferFix, Fix
from layoutsmt.tracing.launch import Finished
from layoutsmt.tracing.verdicts import judge

_NO_ACCESS = "there is nothing to fix: the kernel has no access to shared memory"
_GATHERS = (
    "Data decides the conflicts of {}. Narrow its array's range, as in i32[256]=0..31, or accept "
    "them with this comment on its line, and run fix again: layoutsmt: allow conflict"
)


def fix_kernel(spec: Spec, run: KernelRun, folder: Path, search: Callable[[str], Fix]) -> Fix:
    """`search` fixes the text of a spec. Paths start at `folder`."""
    results, sample = judge(str(run.file), spec, smallest_run(run, spec.setting), folder)
    if sample is None:
        return Fix({}, {}, doubts=tuple(x.message for x in results))
    emitted = emit_spec(run, spec.setting, sample, folder)
    faults = (x for x in results if x.witness.get("kind") and not x.waived_by)
    doubts = [*(f"No layout cures this: {x.message}" for x in faults), *emitted.warnings]
    if emitted.text is None:
        require(emitted.omitted, _NO_ACCESS)
        omitted = (f"Not lifted: {x.text}" for x in emitted.omitted)
        return Fix({}, {}, doubts=("No shared access was lifted.", *omitted, *doubts))
    found = search(emitted.text)
    buffers = {
        name: _in_source(x, emitted.tiles[name], sample) for name, x in found.buffers.items()
    }
    notes = [f"The answer is for {scope(run)}. It says nothing of races or global memory."]
    if gathers := sorted(
        emitted.gathers.intersection(y for x in buffers.values() for y in x.clash)
    ):
        notes.insert(0, _GATHERS.format(" and ".join(gathers)))
    return replace(found, buffers=buffers, notes=tuple(notes), doubts=tuple(doubts))


def _in_source(fix: BufferFix, tile: Tile, sample: Finished) -> BufferFix:
    notes = tuple(x.replace("Not in the spec: ", "Not lifted: ") for x in fix.notes)
    if fix.family == UNCHANGED:
        return replace(fix, notes=notes)
    return replace(fix, notes=(*_edits(fix, tile), *notes), lines=source_lines(sample, tile))


def _edits(fix: BufferFix, tile: Tile) -> Iterator[str]:
    """Says how to use the C."""
    shape, kind = cast(tuple[int, ...], tile.buffer.shape), tile.buffer.dtype
    names = fix.lambda_text.removeprefix("lambda ").partition(":")[0].split(", ")
    if tile.is_declared:
        old = tile.name + "".join(f"[{x}]" for x in names)
        yield f"Declare {tile.name}[{fix.span}], and write {tile.name}[C] for each {old}."
    else:
        parts = [names[0] + " is that index"]
        if len(shape) == 2:
            parts = [
                f"{x} is that index {op} {shape[1]}" for x, op in zip(names, "/%", strict=True)
            ]
        yield (
            f"Count {kind} elements from byte {tile.buffer.base} of shared memory, where "
            f"{tile.name} starts. Replace each index with C, in which {' and '.join(parts)}."
        )
    more_bytes = (fix.span - math.prod(shape)) * kind.bits // 8
    if more_bytes > 0 and not tile.is_declared:
        yield f"It grows by {more_bytes} bytes, so allocate those, and move whatever follows it."
