"""Writes new layouts into the user's tables, and checks that the text is what was proved.

The search proves IR values, but the user gets text. So the text is read back once, as `verify`
will read it, and a buffer whose claims do not survive that is not proved.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from layoutsmt.claims.context import assignments
from layoutsmt.claims.prover import Prover
from layoutsmt.errors import KeyPath, LayoutError, UnknownNameError
from layoutsmt.expr.printing import to_python
from layoutsmt.frontends.toml.edit import Edits, keys_of, named_tables
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.frontends.toml.write import written_value
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import Equal, label
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.notation.objects import is_tirx_object, symbols_of, text_of
from layoutsmt.notation.parse import read_layout
from layoutsmt.notation.printing import write_cute
from layoutsmt.repair.aliases import reshaped_views
from layoutsmt.repair.describe import FixedCase, Spelling, by_case
from layoutsmt.repair.draft import Draft
from layoutsmt.report.fixes import BufferFix, worst_verdict

_Tables = Mapping[str, Any]

_placement = attrgetter("dtype", "scope", "base", "align", "elem_offset")
_mapping = attrgetter("shape", "layout", "swizzles_address")


def spelling_of(spec: Spec, tables: _Tables | None) -> Spelling:
    """A layout that the user gave as an object is shown in its own library's notation."""
    texts = {}
    for name, storage in spec.storages.items():
        if storage.view_of or storage.buffer.scope != "shared":
            continue
        given = keys_of(tables, "buffer", name)["layout"] if tables else storage.buffer
        if (text := text_of(given)) is None:
            is_own = isinstance(given, Buffer | FunctionLayout) or is_tirx_object(given)
            text = repr(storage.buffer.layout) if is_own else _cute_text(given, storage.buffer)
        texts[name] = text
    params = {*named_tables(tables or {}, "params"), *(x.name for x in spec.setting.symbols)}
    return Spelling(texts, params)


def _cute_text(given: object, buffer: Buffer) -> str:
    try:
        return repr(given) if isinstance(given, NestedLayout) else write_cute(buffer)
    except LayoutError:  # It does not fit its shape, which the fix will say.
        return repr(buffer.layout)


def edits_for(tables: _Tables, cases: Sequence[FixedCase], fixes: Mapping[str, BufferFix]) -> Edits:
    """Returns the edits that put the new layouts, and all that follows from them, in the tables."""
    edits: dict[KeyPath, Any] = {}
    for view, text in reshaped_views(cases[0].given, cases[0].final).items():
        edits["buffer", view, "view"] = text
    for name, fix in fixes.items():
        if not (first := next((case for case in cases if case.has_new_layout(name)), None)):
            continue
        old_keys = keys_of(tables, "buffer", name)
        keys = _layout_keys(old_keys, first, name) | {"layout": fix.layout}
        if first.final.spec.sweep and fix.layout == fix.lambda_text:
            shapes = zip(*(case.final.storages[name].buffer.shape for case in cases), strict=True)
            keys["shape"] = [by_case(cases, list(map(str, extents))) for extents in shapes]
        elif isinstance(given := old_keys["layout"], Buffer):
            # It stays a `Buffer`, since keys cannot say every base that one may have.
            shape = first.final.storages[name].buffer.shape
            keys = {"layout": _with_text(replace(given, shape=shape), fix.layout)}
        edits |= {("buffer", name, key): value for key, value in keys.items()}
        for access in first.final.addressed(name):
            old = str(keys_of(tables, "access", access)["address"])
            texts = [
                to_python(case.final.addressed(name)[access]) if case.has_new_layout(name) else old
                for case in cases
            ]
            edits["access", access, "address"] = by_case(cases, texts)
    return edits


def _layout_keys(keys: _Tables, case: FixedCase, name: str) -> dict[str, Any]:
    """Returns keys for what only the old layout said, as a printed tensor or a `Buffer` does."""
    old = case.given.storages[name].buffer
    stated: dict[str, Any] = {"dtype": old.dtype.name}
    stated |= {} if case.layout(name).has_own_shape else {"shape": list(old.shape)}
    if keys.keys().isdisjoint(("base", "align", "after")):
        stated |= {"base": written_value(old.base), "align": old.align}
    stated["elem_offset"] = written_value(old.elem_offset)
    missing = {key: value for key, value in stated.items() if value and key not in keys}
    return {"layout": None, "swizzle_units": None, **missing}


def read_back(tables: _Tables, cases: Sequence[FixedCase]) -> list[Spec]:
    """Reads the edited tables. A symbol that only an old layout brought in is gone from them."""
    try:
        return read_specs(tables)
    except LayoutError as error:
        lost = _unknown_name(error)
        for name, storage in cases[0].given.storages.items():
            if any(x.name == lost for x in symbols_of(storage.buffer.layout)):
                raise LayoutError(
                    f"a new layout of {name} has no `?` or other symbol, but the spec uses "
                    f"{lost} elsewhere; define it in [params]"
                ) from None
        raise LayoutError(f"the spec cannot hold its new layouts: {error}") from None


def _unknown_name(error: BaseException | None) -> str | None:
    while error and not isinstance(error, UnknownNameError):
        error = error.__context__
    return error.name if isinstance(error, UnknownNameError) else None


def with_texts_read(case: FixedCase, fixes: Mapping[str, BufferFix]) -> Spec:
    """Reads back only the layouts' texts, for a spec that has no tables."""
    draft = case.final
    for name in filter(case.has_new_layout, fixes):
        buffer = _with_text(draft.storages[name].buffer, fixes[name].layout)
        draft = draft.with_layout(name, buffer.layout, buffer.swizzles_address)
    return draft.spec


def _with_text(buffer: Buffer, text: str) -> Buffer:
    parsed = read_layout(text, shape=buffer.shape, element_bits=buffer.dtype.bits)
    layout = Buffer(buffer.shape, buffer.dtype, parsed.layout).layout
    return replace(buffer, layout=layout, swizzles_address=parsed.swizzles_address, inherited=None)


def checked(
    fixes: Mapping[str, BufferFix], cases: Sequence[FixedCase], specs: Sequence[Spec]
) -> dict[str, BufferFix]:
    """Marks a fix as `unknown` if the `specs` that were read back are not what was proved."""
    result = dict(fixes)
    for case, spec in zip(cases, specs, strict=True):
        is_same = spec.setting == case.final.spec.setting
        written = Draft(spec, case.final.prover if is_same else Prover(spec.setting))
        for name, fix in result.items():
            if lost := _lost_claim(case.final, written, name, fix):
                note = f"{lost} is not proved of the layout as it is written."
                if spec.sweep:
                    note = (
                        f"With {assignments(spec.sweep)}, {lost} is not proved of the joint layout."
                    )
                verdict = worst_verdict(fix.verdict, "unknown")
                result[name] = replace(fix, verdict=verdict, notes=(*fix.notes, note))
    return result


def _lost_claim(proved: Draft, written: Draft, name: str, fix: BufferFix) -> str | None:
    """Text can say less than the IR: a lambda cannot swizzle addresses, and has its own steps."""

    def claims(draft: Draft) -> list[str]:
        return [f"{label(x)} {found.claim}" for x, found in draft.findings(name) if found.is_proved]

    kept = set(claims(written))
    if lost := next((claim for claim in claims(proved) if claim not in kept), None):
        return lost
    a, b = proved.storages[name], written.storages[name]
    if _placement(a.buffer) != _placement(b.buffer):
        return f"the placement of {label(a)}"
    # The lambda is printed from the same offset as the C. Any other notation has its own writer.
    if fix.layout == fix.lambda_text or _mapping(a.buffer) == _mapping(b.buffer):
        return None
    findings = proved.prover.findings(Equal(name, a, b))
    return None if findings and findings[0].is_proved else "equality with the C"
