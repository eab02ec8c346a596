"""Describes the narrow shared accesses that ptxas merges into wide ones."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from layoutsmt import sim

_WIDTH = 100


def explain_merge(merge: sim.Merge) -> str:
    noun = "load" if merge.parts[0].site.kind == "ld" else "store"
    what = f"{len(merge.parts)} {noun}s" if len(merge.parts) > 1 else f"this {noun} and others"
    verb = "merged" if merge.is_assembled else "may merge"
    return (
        f"ptxas {verb} {what} into one of {merge.width_bytes} bytes: "
        f"{merge.separate.wavefronts} wavefronts apart (ideal {merge.separate.ideal}), "
        f"{merge.merged.wavefronts} merged (ideal {merge.merged.ideal})"
    )


def merge_lines(merges: Sequence[sim.Merge]) -> Iterator[str]:
    """Describes each merge, with its unrolled copies added up."""
    groups: dict[tuple[str, str, int, int, bool], list[sim.Merge]] = {}
    for merge in merges:
        first = merge.parts[0]
        key = first.place, first.site.kind, len(merge.parts), merge.width_bytes, merge.is_assembled
        groups.setdefault(key, []).append(merge)
    for (where, *_), group in groups.items():
        separate = sum((each.separate for each in group), sim.Metrics())
        merged = sum((each.merged for each in group), sim.Metrics())
        text = explain_merge(replace(group[0], separate=separate, merged=merged))
        yield textwrap.fill(f"{where}: {text}", _WIDTH, subsequent_indent="  ")
