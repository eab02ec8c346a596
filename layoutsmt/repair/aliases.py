"""Other names for a buffer's bytes, which must keep their meaning under its new layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from layoutsmt.errors import LayoutError
from layoutsmt.frontends.toml.edit import keys_of
from layoutsmt.ir.subjects import Equal, Storage, SynthesizedPermute, label
from layoutsmt.notation.lambdas import ViewText
from layoutsmt.repair.draft import Draft


def with_views_following(draft: Draft, name: str) -> Draft:
    """A view with a layout of its own becomes a reshape, if that is proved to be the same."""
    root = name if name.isidentifier() else repr(name)
    for view in _relaid_views(draft, name):
        text = f"{root}.reshape({', '.join(map(str, view.buffer.shape))})"
        with suppress(LayoutError):
            trial = draft.with_edits({("buffer", view.name, "view"): text})
            reshaped = trial.storages[view.name]
            findings = draft.prover.findings(Equal(view.name, view, reshaped))
            if reshaped.buffer.dtype == view.buffer.dtype and all(x.is_proved for x in findings):
                draft = trial
    return draft


def left_behind(old: Draft, new: Draft, name: str) -> Iterator[str]:
    """A note for each that no longer finds an element where the buffer keeps it."""
    for view in _relaid_views(new, name):
        yield (
            f"The view {view.name} has a layout of its own, which does not follow {name}'s: data "
            "that passes between them will be corrupted. Write the view without `layout` or "
            "`local`."
        )
    pool = old.storages[name].pool
    members = [x for x in old.storages.values() if pool and x.pool == pool and not x.view_of]
    # Padding also moves each buffer that comes after it.
    shifts = {x.name: new.storages[x.name].buffer.base - x.buffer.base for x in members}
    for mine in (x for x in members if x.name == name or shifts[x.name] != 0):
        apart = {mine.name, name, *(x.name for x in mine.neighbours or ())}
        for other in (x.name for x in members if x.name not in apart):
            is_changed = mine.name == name or shifts[mine.name] != shifts[other]
            if is_changed and any(_may_meet(x, mine.name, other) for x in (old, new)):
                yield (
                    f"{other} aliases {mine.name}, whose elements move: data that passes between "
                    f"them will be corrupted. If any does, make {other} a view of {mine.name}. If "
                    "they only reuse the memory, the layout stands."
                )


def other_changes(old: Draft, new: Draft, name: str) -> Iterator[str]:
    """A note for each use that follows the new layout, but is not among the listed accesses."""
    for path, text in new.edits.items():
        if path[-1] == "view" and path not in old.edits:
            yield f"The view {path[1]} becomes {text}, so that it takes the new layout too."
    for other in (x for x in new.storages.values() if not x.view_of and x.name != name):
        if other.buffer.base != old.storages[other.name].buffer.base:
            yield f"{other.name} comes after it, and moves to byte {other.buffer.base}."
    for subject in new.spec.subjects:
        if isinstance(subject, SynthesizedPermute) and name in (
            subject.src.owner,
            subject.dst.owner,
        ):
            yield f"{label(subject)} gets a new schedule; run `layoutsmt permute` on the new spec."
        if isinstance(subject, Storage) and subject.owner == name:
            if subject.tma:
                yield f"The TMA copies of {subject.name} must take the new layout too."
            if subject.wgmma:
                yield f"The wgmma descriptors of {subject.name} must take the new layout too."


def _relaid_views(draft: Draft, name: str) -> Iterator[Storage]:
    for view in (x for x in draft.storages.values() if x.view_of == name):
        if ViewText(keys_of(draft.tables, "buffer", view.name)["view"]).replaces_layout:
            yield view


def _may_meet(draft: Draft, name: str, other: str) -> bool:
    pair = replace(draft.storages[name], neighbours=(draft.storages[other],))
    return not any(x.claim == "disjoint" and x.is_proved for x in draft.prover.findings(pair))
