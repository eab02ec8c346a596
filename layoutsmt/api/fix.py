"""`fix`: finds layouts under which a spec's accesses are proved."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from layoutsmt.api.sources import Tables, load, scheduled, source_of, typed_tables
from layoutsmt.claims.inquiry import assignments
from layoutsmt.errors import LayoutError, located, require, unknown_name
from layoutsmt.files import MAX_TOML_CHARS, parse_toml, read_text
from layoutsmt.frontends.toml.read import read_toml
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import label, storages_of
from layoutsmt.repair.describe import described
from layoutsmt.repair.repair import FixedCase, repaired
from layoutsmt.repair.rewrite import first_draft, written
from layoutsmt.report.fixes import BufferFix, Fix

_NOTHING_TO_FIX = (
    "there is nothing to fix: only an access to shared memory can have a bank conflict; describe "
    "one with `dtype`, `op` and `at`"
)


def fix(spec: object, *, buffer: str | None = None, **keys: Any) -> Fix:
    """Finds new layouts for the shared buffers that have a bank conflict or a broken vector.

    Takes a spec file, a dict with a spec's tables, or a `Buffer` or a layout with the `keys` that
    `verify` takes, and changes none of them. A spec that has only kernel tables has its kernels
    lifted. `buffer` limits it to one buffer. Bad input raises `LayoutError`.

    >>> from layoutsmt import Buffer
    >>> fix(Buffer((32, 32), "f32"), op="ld", at="lane, 0").buffers["tile"].family
    'one swizzle'
    """
    source = source_of(spec, keys, is_text_a_path=not keys)
    if source is None:
        tables, _ = typed_tables(spec, keys)
        is_shared = load(tables)[0].storages["tile"].buffer.scope == "shared"
        require(is_shared and "access" in tables, _NOTHING_TO_FIX)
        return fix(tables, buffer=buffer)
    if not isinstance(source, Path):
        if _has_only_kernels(specs := load(source)):
            return fix_kernels(specs, Path(), buffer)
        if not isinstance(source, Spec):
            return written(source, None, *_search(specs, source, buffer))
        (case,), fixes = _search(specs, None, buffer)
        return Fix(fixes, {}, spec=case.final.spec)
    with located(os.fspath(spec) if isinstance(spec, str) else source):
        text = read_text(source, MAX_TOML_CHARS, newline="")
        is_crlf, text = "\r\n" in text, text.replace("\r\n", "\n").replace("\r", "\n")
        if _has_only_kernels(specs := read_toml(text)):
            return fix_kernels(specs, source.parent, buffer)
        result = _fix_text(text, specs, buffer)
    return replace(result, text=(result.text or "").replace("\n", "\r\n")) if is_crlf else result


def fix_kernels(specs: Sequence[Spec], folder: Path, buffer: str | None = None) -> Fix:
    """Lifts each kernel and finds its layouts. Paths start at `folder`.

    Each case of a sweep is another compile or launch, and gets layouts of its own.
    """
    # A spec of buffers need not wait for the simulator and the lifter.
    from layoutsmt.emit.kernel_fix import fix_kernel

    def search(text: str) -> Fix:
        return _fix_text(text, read_toml(text), buffer)

    fixes = {}
    for spec, run in ((x, run) for x in specs for run in x.kernels):
        case = [run.label] * (len(spec.kernels) > 1) + [assignments(spec.sweep)] * (len(specs) > 1)
        fixes[", ".join(case)] = fix_kernel(spec, run, folder, search)
    if len(fixes) == 1:
        return fixes.popitem()[1]
    return Fix(
        {f"{name} ({case})": x for case, each in fixes.items() for name, x in each.buffers.items()},
        {},
        notes=tuple(f"With {case}: {x}" for case, each in fixes.items() for x in each.notes),
        doubts=tuple(f"With {case}: {x}" for case, each in fixes.items() for x in each.doubts),
    )


def _has_only_kernels(specs: Sequence[Spec]) -> bool:
    return bool(specs[0].kernels) and not specs[0].subjects


def _fix_text(text: str, specs: Sequence[Spec], buffer: str | None) -> Fix:
    tables = parse_toml(text)
    return written(tables, text, *_search(specs, tables, buffer))


def _search(
    specs: Sequence[Spec], tables: Tables | None, only: str | None
) -> tuple[list[FixedCase], dict[str, BufferFix]]:
    names = _buffers_to_fix(specs[0], only)
    for spec in specs:
        scheduled(spec)  # Raises if a permute can have no schedule, whatever else needs a fix.
    cases = [repaired(first_draft(spec, tables), names) for spec in specs]
    return cases, described(cases, names)


def _buffers_to_fix(spec: Spec, only: str | None) -> list[str]:
    require(spec.subjects, "the spec has no buffer to fix; add a [buffer.NAME] or a [kernel.NAME]")
    storages = spec.storages
    for subject in spec.subjects:
        if any(storages.get(x.name) != x or x.owner not in storages for x in storages_of(subject)):
            cause = f"{label(subject)} uses a buffer that the spec does not list"
            raise LayoutError(f"{cause}, so it could not follow a new layout")
    owners = {name: x.owner for name, x in storages.items() if x.buffer.scope == "shared"}
    if only is not None and only not in owners:
        raise unknown_name("shared buffer", str(only), owners)
    return list(dict.fromkeys(owners.values())) if only is None else [owners[only]]
