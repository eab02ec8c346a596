"""What `verify`, `fix` and `show` take: a file, a dict of tables, a `Spec` or a layout."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from layoutsmt.errors import LayoutError, require
from layoutsmt.files import MAX_TOML_CHARS, read_text
from layoutsmt.frontends.toml.read import read_specs, read_toml, single_spec
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import UnscheduledPermute
from layoutsmt.ir.validate import validate
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType
from layoutsmt.notation.objects import text_of
from layoutsmt.text import quote

Tables = Mapping[str, Any]
Source = Path | Tables | Spec

SUFFIXES = (".toml", ".ttgir")

# With only these keys, nothing that is claimed of a layout depends on the width of an element.
_WIDTHLESS_KEYS = {"shape", "params", "let", "assume", "arch", "overlap", "capacity"}


def source_of(given: object, keys: Mapping[str, Any], *, is_text_a_path: bool) -> Source | None:
    """Returns the spec that a caller gave, or None if that is a buffer or a layout.

    Text that ends like a spec's name is a path even if it is missing, so that the error says so.
    """
    if isinstance(given, int | float | bytes | list | tuple | None):
        expected = "expected a path or a dict, or else a layout or a Buffer"
        raise LayoutError(f"{expected}, not {quote(given)}")
    if isinstance(given, str) and (
        is_text_a_path or given.lower().endswith(SUFFIXES) or os.path.exists(given)
    ):
        given = Path(given)
    if not isinstance(given, os.PathLike | Mapping | Spec):
        return None
    require(not keys, f"{', '.join(keys)} can go with a layout, but not with a spec")
    return Path(given) if isinstance(given, os.PathLike) else given


def layout_tables(layout: object, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the spec of a buffer or a layout, and of any access that the keywords describe."""
    require("layout" not in keys, "the layout is the first argument; remove `layout`")
    require(not {"for", "loops"} <= keys.keys(), "`loops` is another name for `for`; give one")
    given = {"for" if key == "loops" else key: x for key, x in keys.items() if x is not None}
    if isinstance(element := given.get("dtype"), DType):
        given["dtype"] = element.name
    return single_spec({**given, "layout": layout})


def may_say_dtype(layout: object) -> bool:
    """A `Buffer` has a dtype, and text may state one. A bare layout object never does."""
    return isinstance(layout, Buffer) or text_of(layout) is not None


def typed_tables(layout: object, keys: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """Returns `layout_tables`, and whether a layout object that came with no dtype was given one.

    Such a layout is put in global memory, whose size is not limited, so that the stand-in cannot
    decide a verdict. Its axes may place it in registers or in tensor memory instead.
    """
    tables, stated = layout_tables(layout, keys), {k for k, x in keys.items() if x is not None}
    if may_say_dtype(layout) or not stated <= _WIDTHLESS_KEYS:
        return tables, False
    tile = tables["buffer"]["tile"]
    tile["dtype"] = "f32"
    if read_specs(tables)[0].storages["tile"].buffer.scope == "shared":
        tile["scope"] = "global"
    return tables, True


def load(source: Source) -> list[Spec]:
    """Returns a valid spec for each case of the source's sweep."""
    if isinstance(source, Spec):
        validate(source)
        return [source]
    if not isinstance(source, Path):
        return read_specs(source)
    require(not os.path.isdir(source), "the folder has no .toml or .ttgir file")
    if source.suffix.lower() == ".ttgir":
        from layoutsmt.frontends.ttgir import MAX_TTGIR_CHARS, read_ttgir

        return [read_ttgir(read_text(source, MAX_TTGIR_CHARS))]
    return read_toml(read_text(source, MAX_TOML_CHARS))


def scheduled(spec: Spec, **limits: Any) -> Spec:
    """Applies `limits` to the spec's setting, and finds a schedule for each permute without one."""
    spec = replace(spec, setting=replace(spec.setting, **limits))
    if not any(isinstance(x, UnscheduledPermute) for x in spec.subjects):
        return spec
    from layoutsmt.synth.permute import with_schedules  # Other specs need not wait for this.

    return with_schedules(spec)
