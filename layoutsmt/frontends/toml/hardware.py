"""Reads the keys that name hardware: `tma`, `wgmma`, `umma`, `scales`, and a `tcgen05.cp`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from layoutsmt.expr.tree import Int, ne
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware.descriptors import (
    CHUNK_BYTES,
    CORE_ROWS,
    PARTITION_K_BYTES,
    SWIZZLE_MODES_BYTES,
    WGMMA_K_BYTES,
)
from layoutsmt.hardware.instructions import tmem_copy
from layoutsmt.hardware.tcgen05 import SCALE_FORMATS
from layoutsmt.ir.keys import COPY_KEYS, DESCRIPTOR_KEYS, SCALES_KEYS, TMA_KEYS, key_names
from layoutsmt.ir.subjects import (
    STAGE,
    STEP,
    MatrixDescriptor,
    Scales,
    Storage,
    Tma,
    TmemCopy,
    Umma,
    Wgmma,
)
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.cute.layout import Layout as NestedLayout
from layoutsmt.layout.cute.layout import leaves
from layoutsmt.layout.indexing import constant
from layoutsmt.notation.parsed import ParsedLayout

_Descriptor = TypeVar("_Descriptor", bound=MatrixDescriptor)

_FORMATS = dict.fromkeys(("mxf8", "mxf6", "mxfp6", "mxf8f6f4"), "mxfp8")
_FORMATS |= {"mxf4": "mxfp4", "nvf4": "nvfp4"}
# Also as the driver, CUTLASS and its DSL name the modes: SWIZZLE_128B_BASE32B, SW128_32B.
_MODE = re.compile(
    r"(?:cu_tensor_map_)?(?:swizzle_|sw(?=\d))?"
    r"(?:(?P<none>none|inter(?:leave)?)|(?P<bytes>0|32|64|128)b?"
    r"(?:[_ ](?:atom_?|base)?(?P<atom>16|32|64)b(?:_atom)?)?)"
)


def read_hardware(
    table: Table, params: Params, buffer: Buffer, parsed: ParsedLayout | None
) -> dict[str, Any]:
    """Returns those fields of a `Storage`. CuTe's text may say what one MMA takes of the buffer."""
    rows, tma_rows = (
        _mma_rows(parsed.nested, buffer.dtype.bits, depths) if parsed and parsed.nested else None
        for depths in ((WGMMA_K_BYTES,), PARTITION_K_BYTES)
    )
    scales = _scales(table, params) if "scales" in table else None
    if scales and parsed and parsed.mma_tile:
        with table.at("scales"):
            scales = _for_mma_tile(scales, params, buffer, *parsed.mma_tile)
    return {
        "tma": _tma(table, params, tma_rows) if "tma" in table else None,
        "wgmma": _descriptor(Wgmma, table, "wgmma", params, rows) if "wgmma" in table else None,
        "umma": _descriptor(Umma, table, "umma", params, rows) if "umma" in table else None,
        "scales": scales,
    }


def scale_format(buffer: Table) -> str:
    table = buffer.table("scales", key_names(SCALES_KEYS))
    return table.choice("format", SCALE_FORMATS, _FORMATS)


def _scales(parent: Table, params: Params) -> Scales:
    table = parent.table("scales", key_names(SCALES_KEYS))
    fields = params.options(table, Scales)
    fields.setdefault("cta_group", 2 if fields.get("m") == 256 else 1)
    inner = replace(params, values={**params.values, "stage": STAGE, "step": STEP})
    for key, field in (("column", "column"), ("id", "scale_id")):
        if key in table:
            cause = "here `stage` and `step` count the MMAs; rename the param or let"
            table.require(key, {"stage", "step"}.isdisjoint(params.names), cause)
            fields[field] = inner.value(table, key)
    return Scales(scale_format(parent), **fields)


def _for_mma_tile(use: Scales, params: Params, buffer: Buffer, rows: Int, count: Int) -> Scales:
    """Holds the keys to the rows and scales that the text gives one MMA, and takes N from those.

    CUTLASS may put several MMAs' rows in that mode, but one MMA never spans two of its tiles.
    """
    cause = f"the layout gives one MMA {count} scales of a row, but {use.format} reads"
    params.setting.require_never(ne(count, use.per_step), f"{cause} {use.per_step}")
    if buffer.scope != "tmem":
        return use
    if use.operand == "b" and use.n is None:
        use = replace(use, n=constant(rows, "B's N"))
    # `validate` refuses an M that is less than its blocks.
    pitch = use.pitch(buffer.shape[-2]) if use.m >= use.cta_group > 0 else 1
    cause = f"the layout gives one MMA {rows} rows, which is no multiple of the {pitch} it takes"
    params.setting.require_never(rows % pitch, cause)
    return use


def read_tmem_copy(table: Table, params: Params, src: Storage, dst: Storage) -> TmemCopy:
    if key := next((x for x in table if x not in ("src", "dst", *key_names(COPY_KEYS))), None):
        raise table.error(key, "one thread issues a tcgen05.cp, which has no schedule; remove this")
    with table.at("op"):
        shape = tmem_copy(table.text("op"), src.buffer.dtype)
    fields, swizzle = params.options(table, TmemCopy), src.buffer.swizzle
    if "swizzle" in table:
        fields = swizzle_mode(table, params, fields)
        is_chunk = fields.pop("atom_bytes", CHUNK_BYTES) == CHUNK_BYTES
        table.require("swizzle", is_chunk, "no source gives tcgen05.cp's layout for wider atoms")
    elif swizzle:
        fields["swizzle_bytes"] = SWIZZLE_MODES_BYTES[min(swizzle.swizzle_len, 3)]
    return TmemCopy(table.name, src, dst, shape, **fields)


def _mma_rows(layout: NestedLayout, element_bits: int, depths_bytes: Sequence[int]) -> int | None:
    """Returns the rows of one MMA, if the modes are ((rows, K step), M or N, K, stages...).

    In (M, K, stages), mode 0 may have two parts as well. But then mode 1 is at least a K step, and
    the second part is not the contiguous one.
    """
    if len(layout.modes) < 3 or len(tile := layout.modes[0].mode_sizes) != 2:
        return None
    (rows, depth), count, step = tile, layout.mode_sizes[1], 8 * WGMMA_K_BYTES // element_bits
    is_k_major = leaves(layout.modes[0].modes[1].stride)[0] == 1
    if not isinstance(rows, int) or depth * element_bits not in [8 * x for x in depths_bytes]:
        return None
    is_narrow = depth == step and isinstance(count, int) and count < step
    return rows if is_narrow or (is_k_major and rows % CORE_ROWS == 0) else None


def _tma(parent: Table, params: Params, rows: int | None) -> Tma:
    table = parent.table("tma", key_names(TMA_KEYS))
    # `validate` refuses a symbol.
    box = cast(tuple[int, ...], params.shape(table, "box")) if "box" in table else ()
    fields = {"mma_rows": None if box else rows} | params.options(table, Tma)
    return Tma(box, **swizzle_mode(table, params, fields))


def _descriptor(
    cls: type[_Descriptor], parent: Table, key: str, params: Params, rows: int | None
) -> _Descriptor:
    table = parent.table(key, key_names(DESCRIPTOR_KEYS))
    is_k_major = table.choice("major", ("k", "mn"), {"m": "mn", "n": "mn"}) == "k"
    fields = {"mma_rows": rows} | params.options(table, cls)
    return cls("K" if is_k_major else "MN", **swizzle_mode(table, params, fields))


def swizzle_mode(table: Table, params: Params, fields: dict[str, Any]) -> dict[str, Any]:
    """Adds the mode that `swizzle` gives to the fields, with any atom that its name has."""
    written = table.text("swizzle").strip().lower() if isinstance(table.raw("swizzle"), str) else ""
    if written in map(str.lower, params.names) or not (mode := _MODE.fullmatch(written)):
        return fields | {"swizzle_bytes": params.constant(table, "swizzle")}
    if mode["atom"]:
        atom = int(mode["atom"])
        cause = f"the swizzle's name says {atom}"
        table.require("atom", fields.get("atom_bytes", atom) == atom, cause)
        fields = fields | {"atom_bytes": atom}
    return fields | {"swizzle_bytes": int(mode["bytes"] or 0)}
