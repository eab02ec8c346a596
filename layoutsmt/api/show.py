"""Draws a layout, or what is refuted in a spec."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from layoutsmt.api.verify import load
from layoutsmt.claims.context import Inquiry, Setting, assignments
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import all_of, eq, variables
from layoutsmt.frontends.toml.read import single_spec
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import Storage
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index, constant
from layoutsmt.picture.focus import choose
from layoutsmt.picture.picture import Picture
from layoutsmt.text import printable, quote


def show(
    source: object,
    *,
    buffer: str | None = None,
    access: str | None = None,
    params: Mapping[str, int] | None = None,
    **keys: Any,
) -> Picture:
    """A picture of a spec (a path or a dict), a `Buffer`, or a layout in any notation.

    `buffer` and `access` choose from a spec; the default is the first thing refuted. `params` picks
    a case of a sweep and gives symbols their values. A layout takes a spec's `keys`, such as
    `dtype`, `op` and `at`, with `loops` in place of `for`.
    """
    values = {name: constant(x, f"the param {name}") for name, x in (params or {}).items()}
    path = _path(source)
    if path is None and not isinstance(source, Mapping | Buffer):
        return Picture(choose(_layout_specs(source, keys, values), buffer, access))
    if keys:
        raise LayoutError(f"{', '.join(keys)} can go with a layout, but not with a spec or buffer")
    try:
        specs = [_buffer_spec(source)] if isinstance(source, Buffer) else _read(path or source)
        return Picture(choose(_narrowed(specs, values), buffer, access))
    except LayoutError as error:
        raise LayoutError(f"{printable(str(path))}: {error}" if path else str(error)) from None


def _path(source: object) -> Path | None:
    """Text that ends like a spec's name is one even if it is missing, so that the error says so."""
    if isinstance(source, str):
        is_file = source.lower().endswith((".toml", ".ttgir")) or os.path.exists(source)
        return Path(source) if is_file else None
    return Path(source) if isinstance(source, os.PathLike) else None


def _read(source: Any) -> list[Spec]:
    if isinstance(source, Path) and os.path.isdir(source):
        raise LayoutError("a picture is of one spec; name a file in this folder")
    return load(source)


def _layout_specs(layout: object, keys: Mapping[str, Any], params: dict[str, int]) -> list[Spec]:
    given = {"for" if key == "loops" else key: x for key, x in keys.items() if x is not None}

    def read(**defaults: str) -> list[Spec]:
        return load(single_spec({**defaults, **given, "layout": layout}) | {"params": params})

    try:
        return read()
    except LayoutError:
        # Banks depend on the element's width, but threads and registers do not.
        with suppress(LayoutError):
            specs = read(dtype="f32")
            if all(
                isinstance(x, Storage) and not x.buffer.is_addressable for x in specs[0].subjects
            ):
                return specs
        raise


def _buffer_spec(buffer: Buffer) -> Spec:
    at, copy = any_index("at", buffer.shape)[0], any_index("copy", buffer.copies)[0]
    parts = (*buffer.shape, *buffer.copies, *buffer.unswizzled_point(at, copy).values())
    unknowns = variables(*parts, buffer.base, buffer.elem_offset, buffer.given)
    symbols = tuple(x for x in unknowns if x not in (*at, *copy))
    return Spec(Setting(symbols=symbols, given=buffer.given), (Storage("tile", buffer),))


def _narrowed(specs: list[Spec], values: Mapping[str, int]) -> list[Spec]:
    if not values:
        return specs
    known = [*specs[0].sweep, *(symbol.name for symbol in specs[0].setting.symbols)]
    for name in values:
        if name not in known:
            raise unknown_name("symbol or swept param", name, known)
    if not (cases := list(_cases(specs, values))):
        raise LayoutError(f"the params and `assume` do not allow {quote(assignments(values))}")
    return cases


def _cases(specs: list[Spec], values: Mapping[str, int]) -> Iterator[Spec]:
    for spec in specs:
        chosen = (eq(x, values[x.name]) for x in spec.setting.symbols if x.name in values)
        setting = replace(spec.setting, given=all_of(spec.setting.given, *chosen))
        is_case = all(values.get(name, x) == x for name, x in spec.sweep.items())
        if is_case and not Inquiry("show", setting, {}).rules_out():
            yield replace(spec, setting=setting)
