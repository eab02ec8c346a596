"""Writes new layouts into the user's tables, and checks that they say what was proved.

The tables are read back once, as `verify` will read them. A buffer whose claims do not survive
that, as under one lambda for all the cases of a sweep, is not proved.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import tomlkit

from layoutsmt.claims.inquiry import assignments
from layoutsmt.claims.prover import Prover
from layoutsmt.errors import LayoutError, UnknownNameError
from layoutsmt.expr.printing import to_python
from layoutsmt.files import parse_toml
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.frontends.toml.table import plain_key
from layoutsmt.frontends.toml.write import written_value
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import label
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.notation.objects import symbols_of, text_of, with_text
from layoutsmt.notation.printing import Rewriting, write_cute
from layoutsmt.repair.aliases import reshaped_views
from layoutsmt.repair.describe import by_case
from layoutsmt.repair.draft import Draft
from layoutsmt.repair.repair import FixedCase
from layoutsmt.report.fixes import BufferFix, Fix, worst_verdict

_Tables = Mapping[str, Any]

_TIRX_FIELDS = ("shard", "tile_layout", "per_element")
_placement = attrgetter("dtype", "scope", "base", "align", "elem_offset")


def first_draft(spec: Spec, tables: _Tables | None) -> Draft:
    """Pairs a spec with the text of each layout that `fix` may replace."""
    texts = {}
    for name, x in spec.storages.items():
        if not x.view_of and x.buffer.scope == "shared":
            given = _keys(_keys(tables)["buffer"][name])["layout"] if tables else x.buffer
            texts[name] = Rewriting(text_of(given) or _object_text(given, x.buffer), True)
    params = {*_keys(tables or {}).get("params", ()), *(x.name for x in spec.setting.symbols)}
    return Draft(spec, Prover(spec.setting), texts, params)


def _object_text(given: object, buffer: Buffer) -> str:
    """Prints a layout that the user gave as an object, in its own library's notation."""
    if isinstance(given, Buffer | FunctionLayout) or any(hasattr(given, x) for x in _TIRX_FIELDS):
        return repr(buffer.layout)
    try:
        return repr(given) if isinstance(given, NestedLayout) else write_cute(buffer)
    except LayoutError:  # It does not fit its shape, which the fix will say.
        return repr(buffer.layout)


def written(
    tables: _Tables, text: str | None, cases: Sequence[FixedCase], fixes: dict[str, BufferFix]
) -> Fix:
    """Edits a copy of the tables or, if they come from `text`, that with its comments kept."""
    document = tomlkit.parse(text) if text else _copied(tables)
    changed = [name for name in fixes if any(case.has_new_layout(name) for case in cases)]
    for view, chain in reshaped_views(cases[0].given, cases[0].final).items():
        _update(_keys(document)["buffer"][view], {"view": chain})
    for name in changed:
        fixes = {**fixes, name: _among_views(fixes[name], name, _keys(tables)["buffer"])}
        _write_layout(_keys(document), cases, name, fixes[name])
    text = text and tomlkit.dumps(document)
    tables = parse_toml(text) if text else document
    if changed:
        for case, spec in zip(cases, _read_back(tables, cases[0].given), strict=True):
            fixes = {name: _checked(fix, name, case.final, spec) for name, fix in fixes.items()}
    return Fix(fixes, tables, text)


def _among_views(fix: BufferFix, name: str, buffers: _Tables) -> BufferFix:
    """Marks a fix as `unknown` if it moves bytes of a `Buffer` that cannot follow."""
    layouts = {x: _keys(table).get("layout") for x, table in buffers.items()}
    if not isinstance(own := layouts[name], Buffer):
        return fix
    if not (own.parent or any(isinstance(x, Buffer) and x.parent is own for x in layouts.values())):
        return fix
    return _doubted(
        fix,
        f"{name} shares its bytes with another Buffer, which keeps the old layout. Fix the buffer "
        "that owns them, and describe each view of it with the key `view`.",
    )


def _doubted(fix: BufferFix, note: str) -> BufferFix:
    return replace(fix, verdict=worst_verdict(fix.verdict, "unknown"), notes=(*fix.notes, note))


def _write_layout(tables: _Tables, cases: Sequence[FixedCase], name: str, fix: BufferFix) -> None:
    """Writes a buffer's new layout, and the `address` of each access to it."""
    first = next(case for case in cases if case.has_new_layout(name))
    old, keys = first.given.storages[name].buffer, _keys(tables["buffer"][name])
    # Keys must now say what only the old layout did, as a printed tensor or a `Buffer` does.
    stated: dict[str, Any] = {"dtype": old.dtype.name}
    stated |= {} if first.final.texts[name].has_own_shape else {"shape": list(old.shape)}
    # A `Buffer` has them in terms of the swept params, and not for one case.
    place = keys["layout"] if isinstance(keys["layout"], Buffer) else old
    if keys.keys().isdisjoint(("base", "align", "after")):
        stated |= {"base": written_value(place.base), "align": old.align}
    stated["elem_offset"] = written_value(place.elem_offset)
    new = {key: value for key, value in stated.items() if value and key not in keys}
    new |= {"layout": fix.layout, "swizzle_units": None}
    new |= {"dtype": old.dtype.name} if old.dtype.is_padded else {}
    for key in ("tma", "wgmma", "umma"):
        if (reader := getattr(first.given.storages[name], key)) and reader.mma_rows:
            _update(keys[key], {"mma_rows": reader.mma_rows})
    if first.final.spec.sweep and fix.layout == fix.lambda_text:
        shapes = zip(*(case.final.storages[name].buffer.shape for case in cases), strict=True)
        new["shape"] = [by_case(cases, list(map(str, extents))) for extents in shapes]
    elif isinstance(keys["layout"], Buffer):
        # It stays a `Buffer`, since keys cannot say every base that one may have.
        new = {"layout": with_text(replace(keys["layout"], shape=old.shape), fix.layout)}
    _update(tables["buffer"][name], new)
    for access in first.final.addressed(name):
        given = str(_keys(tables["access"][access])["address"])
        texts = [
            to_python(case.final.addressed(name)[access]) if case.has_new_layout(name) else given
            for case in cases
        ]
        _update(tables["access"][access], {"address": by_case(cases, texts)})


def _keys(table: _Tables) -> dict[str, Any]:
    """Returns a table's values by their keys as code spells them."""
    return {plain_key(key): value for key, value in table.items()}


def _update(table: Any, values: _Tables) -> None:
    """Sets each key, however the user spelt it. None removes it."""
    spelt = {plain_key(key): key for key in table}
    for key, value in values.items():
        if value is not None:
            table[spelt.get(key, key)] = value
        elif key in spelt:
            del table[spelt[key]]


def _copied(value: Any) -> Any:
    return {key: _copied(x) for key, x in value.items()} if isinstance(value, Mapping) else value


def _read_back(tables: _Tables, given: Draft) -> list[Spec]:
    """Reads the edited tables. A symbol that only an old layout brought in is gone from them."""
    try:
        return read_specs(tables)
    except LayoutError as error:
        lost = _unknown_name(error)
        for name, storage in given.storages.items():
            if any(x.name == lost for x in symbols_of(storage.buffer.layout)):
                raise LayoutError(
                    f"a new layout of {name} has no `?` or other symbol, but the spec uses "
                    f"{lost} elsewhere; define it in [params]"
                ) from None
        raise LayoutError(f"the spec cannot hold its new layouts: {error}") from None


def _unknown_name(error: BaseException | None) -> str | None:
    if isinstance(error, UnknownNameError):
        return error.name
    return _unknown_name(error.__context__) if error else None


def _checked(fix: BufferFix, name: str, proved: Draft, spec: Spec) -> BufferFix:
    """Marks a fix as `unknown` if the `spec` that was read back has lost a claim."""

    def claims(draft: Draft) -> list[str]:
        return [f"{label(x)} {found.claim}" for x, found in draft.findings(name) if found.is_proved]

    prover = proved.prover if spec.setting == proved.spec.setting else Prover(spec.setting)
    kept = set(claims(replace(proved, spec=spec, prover=prover)))
    lost = [claim for claim in claims(proved) if claim not in kept]
    if _placement(proved.storages[name].buffer) != _placement(spec.storages[name].buffer):
        lost.append(f"the placement of buffer.{name}")
    if not lost:
        return fix
    note = (
        f"With {assignments(spec.sweep)}, {lost[0]} is not proved of the joint layout."
        if spec.sweep
        else f"{lost[0]} is not proved of the layout as it is written."
    )
    return _doubted(fix, note)
