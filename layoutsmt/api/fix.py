"""Finds layouts under which a spec's accesses are proved."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from layoutsmt.api.verify import Tables
from layoutsmt.claims.prover import Prover
from layoutsmt.errors import LayoutError, located, unknown_name
from layoutsmt.files import MAX_TOML_CHARS, parse_toml, read_text
from layoutsmt.frontends.toml.edit import Edits, edited, edited_text
from layoutsmt.frontends.toml.read import read_specs, read_toml
from layoutsmt.ir.spec import Spec
from layoutsmt.repair.draft import Draft
from layoutsmt.repair.repair import Repairer, concluded, needs_repair
from layoutsmt.repair.sweeps import combined
from layoutsmt.report.fixes import BufferFix, Fix
from layoutsmt.text import quote


def fix(spec: str | os.PathLike[str] | Tables, *, buffer: str | None = None) -> Fix:
    """New layouts for the shared buffers that have a bank conflict or a broken vector.

    Takes a spec file, or a dict with a spec's tables, and changes neither. `buffer` limits it to
    one. Bad input raises `LayoutError`.
    """
    if isinstance(spec, Mapping):
        fixes, edits = _fixes(spec, read_specs(spec), buffer)
        return Fix(fixes, edited(spec, edits))
    if not isinstance(spec, str | os.PathLike):
        raise LayoutError(f"expected a path or a dict, not {quote(spec)}")
    with located(os.fspath(spec)):
        text = read_text(Path(spec), MAX_TOML_CHARS, newline="")
        is_crlf, text = "\r\n" in text, text.replace("\r\n", "\n").replace("\r", "\n")
        fixes, edits = _fixes(tables := parse_toml(text), read_toml(text), buffer)
    text = edited_text(text, edits)
    return Fix(fixes, edited(tables, edits), text.replace("\n", "\r\n") if is_crlf else text)


def _fixes(
    tables: Tables, cases: Sequence[Spec], only: str | None
) -> tuple[dict[str, BufferFix], Edits]:
    if not cases[0].subjects:
        remedy = "run `layoutsmt trace --emit-spec`" if cases[0].kernels else "add a [buffer.NAME]"
        raise LayoutError(f"the spec has no buffer to fix; {remedy}")
    outcomes = []
    for case in cases:
        pinned = edited(tables, {("params", name): x for name, x in case.sweep.items()})
        outcomes.append(_repaired(Draft(pinned, case, Prover(case.setting), {}), only))
    if len(cases) == 1 and not cases[0].sweep:
        draft, fixes = outcomes[0]
        return fixes, draft.edits
    return combined(tables, cases, outcomes)


def _repaired(draft: Draft, only: str | None) -> tuple[Draft, dict[str, BufferFix]]:
    shared = [x for x in draft.storages.values() if x.buffer.scope == "shared"]
    owners = {storage.name: storage.owner for storage in shared}
    if only is not None and only not in owners:
        raise unknown_name("shared buffer", str(only), owners)
    fixes, is_swept = {}, bool(draft.spec.sweep)
    names = list(dict.fromkeys(owners.values())) if only is None else [owners[only]]
    for name in names:
        if needs_repair(draft, name):
            draft, fixes[name] = Repairer(draft, name, is_swept).repair()
    # Only now is every layout in place, and a pool's claims are about several.
    judged = {name: concluded(draft, name, fixes.get(name)) for name in names}
    return draft, {name: fix for name, fix in judged.items() if fix}
