"""Other names for a buffer's bytes, which must keep their meaning under its new layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import methodcaller

from layoutsmt.errors import LayoutError
from layoutsmt.ir.subjects import Equal, Storage, SynthesizedPermute, TmemCopy, ViewChain, label
from layoutsmt.repair.draft import Draft


def with_views_following(draft: Draft, name: str) -> Draft:
    """Makes each view that has a layout of its own a reshape, if that is proved to be the same."""
    for view in _relaid_views(draft, name):
        chain = ViewChain(name, methodcaller("reshape", view.buffer.shape))
        with suppress(LayoutError):
            trial = draft.with_storage(replace(view, view=chain))
            reshaped = trial.storages[view.name]
            findings = draft.prover.findings(Equal(view.name, view, reshaped))
            if reshaped.buffer.dtype == view.buffer.dtype and all(x.is_proved for x in findings):
                draft = trial
    return draft


def reshaped_views(old: Draft, new: Draft) -> dict[str, str]:
    """Returns the text of each view that `with_views_following` changed between two drafts."""
    texts = {}
    for name, view in new.storages.items():
        if view.view is not old.storages[name].view:
            root = view.owner if view.owner.isidentifier() else repr(view.owner)
            texts[name] = f"{root}.reshape({', '.join(map(str, view.buffer.shape))})"
    return texts


def left_behind(old: Draft, new: Draft, name: str) -> Iterator[str]:
    """Yields a note for each view or alias that no longer finds the buffer's elements."""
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
    """Yields a note for each use that follows the new layout, but is not a listed access."""
    for view, text in reshaped_views(old, new).items():
        yield f"The view {view} becomes {text}, so that it takes the new layout too."
    for other in (x for x in new.storages.values() if not x.view_of and x.name != name):
        if other.buffer.base != old.storages[other.name].buffer.base:
            yield f"{other.name} comes after it, and moves to byte {other.buffer.base}."
    for x in new.subjects:
        if isinstance(x, SynthesizedPermute) and name in (x.src.owner, x.dst.owner):
            yield f"{label(x)} gets a new schedule; run `layoutsmt permute` on the new spec."
        if isinstance(x, Storage) and x.owner == name:
            if x.tma:
                yield f"The TMA copies of {x.name} must take the new layout too."
            if x.descriptor:
                reader = x.descriptor.instruction
                yield f"The {reader} descriptors of {x.name} must take the new layout too."
        if isinstance(x, TmemCopy) and x.src.owner == name:
            yield f"The descriptors of {label(x)} must take the new layout too."


def _relaid_views(draft: Draft, name: str) -> list[Storage]:
    """Lists the views that cannot follow a new layout: those with their own, or with no chain."""
    views = (x for x in draft.storages.values() if x.view_of == name)
    return [x for x in views if not x.view or x.view.replaces_layout]


def _may_meet(draft: Draft, name: str, other: str) -> bool:
    pair = replace(draft.storages[name], neighbours=(draft.storages[other],))
    return not any(x.claim == "disjoint" and x.is_proved for x in draft.prover.findings(pair))
