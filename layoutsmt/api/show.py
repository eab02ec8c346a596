"""`show`: draws a layout, or what is refuted in a spec."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from layoutsmt.api.sources import layout_tables, load, may_say_dtype, scheduled, source_of
from layoutsmt.claims.inquiry import assignments
from layoutsmt.errors import LayoutError, require, unknown_name
from layoutsmt.expr.tree import all_of, eq
from layoutsmt.ir.spec import Spec
from layoutsmt.layout.indexing import constant
from layoutsmt.picture.focus import choose
from layoutsmt.picture.picture import Picture
from layoutsmt.solver.decide import rules_out
from layoutsmt.text import printable, quote


def show(
    source: object,
    *,
    buffer: str | None = None,
    access: str | None = None,
    params: Mapping[str, int] | None = None,
    **keys: Any,
) -> Picture:
    """Draws a spec (a path or a dict), a `Buffer`, or a layout in any notation.

    `buffer` and `access` choose from a spec; the default is the first thing refuted. `params` picks
    a case of a sweep and gives symbols their values. A buffer or a layout takes a spec's `keys`,
    such as `dtype`, `op` and `at`, with `loops` in place of `for`. A layout object with no keys is
    drawn as f32.
    """
    require(isinstance(params or {}, Mapping), "params maps names to numbers, such as {'n': 4}")
    values = {name: constant(x, f"the param {name}") for name, x in (params or {}).items()}
    spec = source_of(source, keys, is_text_a_path=False)
    if spec is None:
        return Picture(choose(_layout_specs(source, {**keys, "params": values}), buffer, access))
    try:
        if isinstance(spec, Path) and os.path.isdir(spec):
            raise LayoutError("a picture is of one spec; name a file in this folder")
        specs = load(spec)
        return Picture(choose(_narrowed(list(map(scheduled, specs)), values), buffer, access))
    except LayoutError as error:
        place = f"{printable(str(spec))}: " if isinstance(spec, Path) else ""
        raise LayoutError(f"{place}{error}") from None


def _layout_specs(layout: object, keys: Mapping[str, Any]) -> list[Spec]:
    if not may_say_dtype(layout) and keys.keys() <= {"params", "shape"}:
        keys = {"dtype": "f32", **keys}
    try:
        return load(layout_tables(layout, keys))
    except LayoutError:
        # Banks depend on the element's width, but threads and registers do not.
        with suppress(LayoutError):
            specs = load(layout_tables(layout, {**keys, "dtype": keys.get("dtype") or "f32"}))
            if not specs[0].storages["tile"].buffer.is_addressable:
                return specs
        raise


def _narrowed(specs: list[Spec], values: Mapping[str, int]) -> list[Spec]:
    """Keeps the cases of a sweep that have these values, and gives them to the symbols."""
    if not values:
        return specs
    known = [*specs[0].sweep, *(symbol.name for symbol in specs[0].setting.symbols)]
    for name in values:
        if name not in known:
            raise unknown_name("symbol or swept param", name, known)
    cases = []
    for spec in specs:
        chosen = (eq(x, values[x.name]) for x in spec.setting.symbols if x.name in values)
        given = all_of(spec.setting.given, *chosen)
        if all(values.get(name, x) == x for name, x in spec.sweep.items()) and not rules_out(given):
            cases.append(replace(spec, setting=replace(spec.setting, given=given)))
    if not cases:
        raise LayoutError(f"the params and `assume` do not allow {quote(assignments(values))}")
    return cases
