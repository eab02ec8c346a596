"""Puts a kernel's tiles, accesses and omissions together, as a spec for `verify` and `fix`."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from layoutsmt.emit.accesses import access_of, rolled
from layoutsmt.emit.patterns import Pattern, fresh
from layoutsmt.emit.survey import Omission, survey
from layoutsmt.emit.tiles import Tile, find_tiles
from layoutsmt.errors import KeyedError, LayoutError
from layoutsmt.expr.data import entries
from layoutsmt.expr.tree import variables
from layoutsmt.frontends.toml.read import read_toml
from layoutsmt.frontends.toml.write import to_toml
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.spec import Note, Setting, Spec
from layoutsmt.ir.subjects import Access, Storage, Subject, label
from layoutsmt.notation.printing import write_cute
from layoutsmt.ptx.debug_info import own_frames
from layoutsmt.text import printable
from layoutsmt.tracing.launch import Finished
from layoutsmt.tracing.waivers import Waivers

_OMITTED = "NOT LIFTED. Describe it, or check it by hand, and then delete this table."
_TOLERATED = "Those change the distance between lanes, so its conflicts do not count."
_WAIVED = "The source allows its conflicts."


class Emitted(NamedTuple):
    """A kernel's spec, whose `text` is None if it would have no access.

    `tiles` are by their buffers' names, and `lifted` has the lines of PTX that the spec states.
    `gathers` has the labels of the accesses whose addresses depend on data.
    """

    text: str | None
    tiles: Mapping[str, Tile]
    lifted: frozenset[int]
    gathers: frozenset[str]
    omitted: tuple[Note, ...]
    warnings: tuple[str, ...]


def emit_spec(run: KernelRun, setting: Setting, sample: Finished, folder: Path) -> Emitted:
    """`sample` is a trace of the run, at any values of its symbols. Paths start at `folder`."""
    setting = Setting(sample.target, setting.symbols, setting.given)
    found, locations = survey(run, setting, sample, folder), sample.kernel.locations
    uses = [*found.patterns, *(x.use for x in found.omissions if x.use)]
    waivers = Waivers(sample.source, (y for x in uses for y in locations.stacks(x.line)))
    subjects: dict[str, Subject] = {}
    comments: dict[str, str] = {}
    tiles: dict[str, Tile] = {}
    omissions = [(x, "") for x in found.omissions if not x.use]
    # An mbarrier has no layout, so it matters only inside a tile.
    for tile in (x for x in find_tiles(sample, uses) if not all(y.is_barrier for y in x.uses)):
        storage = Storage(fresh(tile.name, subjects), tile.buffer)
        subjects[storage.name], tiles[storage.name] = storage, tile
        comments[label(storage)] = _wrapped(tile.description)
        omissions += ((x, storage.name) for x in found.omissions if x.use in tile.uses)
        patterns = (x for x in tile.uses if isinstance(x, Pattern))
        for x, lines in rolled(patterns, locations, found.names):
            is_waived = bool(waivers.matching("conflict", locations.stacks(x.line)))
            ways = WARP_LANES if is_waived or x.may_conflict else run.max_ways
            line = place.line if (place := locations.at(x.line)) else lines[0]
            name = fresh(f"{x.kind.replace('.', '_')}_{storage.name}_line{line}"[:56], subjects)
            source = ", ".join(dict.fromkeys(_place(sample, at) for at in lines))
            try:
                access = replace(access_of(name, x, storage), source=source)
                _read_back(access := replace(access, max_ways=ways if ways > 1 else None), setting)
            except LayoutError as error:
                cause = error.cause if isinstance(error, KeyedError) else str(error)
                omissions += ((Omission(at, cause, x), storage.name) for at in lines)
                continue
            subjects[name] = access
            comments[label(access)] = "\n".join(map(_wrapped, _remarks(x, is_waived)))
    notes = tuple(dict.fromkeys(_note(sample, *x) for x in omissions))
    comments |= {f"omitted.access_{n + 1}": _OMITTED for n in range(len(notes))}
    accesses = [x for x in subjects.values() if isinstance(x, Access)]
    if set(setting.symbols).isdisjoint(variables(*(y for x in accesses for y in x.values))):
        setting = Setting(sample.target)
    spec = Spec(setting, tuple(subjects.values()), notes=notes)
    text = to_toml(spec, _heading(sample, run), comments, write_cute) if accesses else None
    lifted = frozenset(x.line for x in found.patterns) - {x.line for x, _ in omissions}
    gathers = frozenset(label(x) for x in accesses if entries(*x.at))
    return Emitted(text, tiles, lifted, gathers, notes, tuple(dict.fromkeys(found.warnings)))


def _read_back(access: Access, setting: Setting) -> None:
    """Raises whatever `verify` would say against the access."""
    read_toml(to_toml(Spec(setting, (access,)), write_layout=write_cute))


def _remarks(pattern: Pattern, is_waived: bool) -> Iterator[str]:
    yield pattern.opcode + f" as a vector of {pattern.width_bytes} bytes" * pattern.is_merged
    yield from pattern.remarks
    yield from [_TOLERATED] * pattern.may_conflict + [_WAIVED] * is_waived


def _note(sample: Finished, omission: Omission, buffer: str) -> Note:
    use, place = omission.use, _place(sample, omission.line)
    if (stack := sample.kernel.locations.stack(omission.line)) and str(stack[-1]) != place:
        place += f", called at {stack[-1]}"
    what = f"{use.opcode} on {buffer}: " if use else ""
    return Note(printable(f"{place}: {what}{omission.cause}"), buffer=buffer or None)


def _place(sample: Finished, ptx_line: int) -> str:
    own = own_frames(sample.kernel.locations.stack(ptx_line))
    return printable(str(own[0])) if own else f"PTX line {ptx_line}"


def scope(run: KernelRun) -> str:
    """Says what the spec of a run stands for."""
    sizes = "all values of the params" if run.symbols else "the integer arguments that were given"
    return f"every block and any data, with {sizes}"


def _heading(sample: Finished, run: KernelRun) -> str:
    path = sample.source.path
    return _wrapped(
        f"The shared accesses of {sample.entry.name[:200]} in {path.name if path else 'CUDA'}, "
        f"lifted from its PTX, for blocks of {'x'.join(map(str, sample.block))} threads. They "
        f"stand for {scope(run)}. A guard on a block, a size or data is stated for the value that "
        "lets the most lanes through, since fewer never take more wavefronts. tid counts through "
        "the block, x fastest; step counts a loop, and i its unrolled copies. Races are left to "
        "the kernel's own trace or proof."
    )


def _wrapped(comment: str) -> str:
    return textwrap.fill(printable(comment), 98)
