"""Writes the subjects that code has built as a spec that reads back to the same claims.

They have no views, pools or fragments, which only a spec's own text can describe.
"""

from typing import Any

import tomlkit

from layoutsmt.expr.printing import to_python
from layoutsmt.expr.tree import Expr, Int
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.swizzle import ComposeLayout
from layoutsmt.prove.subjects import (
    TABLES,
    Access,
    Equal,
    Permute,
    PlannedPermute,
    Schedule,
    Storage,
    Subject,
)
from layoutsmt.spec.document import FORMAT_VERSION, Spec

_Table = dict[str, Any]


def to_toml(spec: Spec, comment: str = "") -> str:
    document = tomlkit.document()
    for line in comment.splitlines():
        document.add(tomlkit.comment(line))
    setting = spec.setting
    document.update({"version": FORMAT_VERSION, "arch": setting.arch.name})
    if setting.given != 1:
        document["assume"] = [to_python(setting.given)]
    if setting.symbols:
        document["params"] = {x.name: _inline(_range(x)) for x in setting.symbols}
    for name in dict.fromkeys(TABLES.values()):
        tables = {s.name: _table(s) for s in spec.subjects if TABLES[type(s)] == name}
        if tables:
            document[name] = tables
    return tomlkit.dumps(document)


def _table(subject: Subject) -> _Table:
    match subject:
        case Storage():
            keys = _storage(subject)
        case Access():
            keys = _access(subject)
        case Permute():
            keys = _permute(subject)
        case PlannedPermute():
            keys = {"src": subject.src.name, "dst": subject.dst.name, "in_place": subject.in_place}
            keys["threads"] = subject.plan.threads
        case Equal():
            keys = {"a": subject.a.name, "b": subject.b.name}
    return _present(keys)


def _storage(storage: Storage) -> _Table:
    buffer, tma, wgmma = storage.buffer, storage.tma, storage.wgmma
    keys: _Table = {
        "layout": _layout(buffer),
        "swizzle_units": "bytes" if buffer.swizzles_address else None,
        "shape": [_value(extent) for extent in buffer.shape],
        "dtype": buffer.dtype.name,
        "scope": buffer.scope,
        "base": None if buffer.align else _value(buffer.base),
        "align": buffer.align,
        "capacity": None if storage.capacity is None else _value(storage.capacity),
        "overlap": storage.overlap or None,
        "index_type": storage.index_type,
    }
    if tma:
        keys["tma"] = _inline({"box": list(tma.box), "swizzle": tma.swizzle_bytes})
    if wgmma:
        mode = {"major": wgmma.major, "swizzle": wgmma.swizzle_bytes}
        keys["wgmma"] = _inline(mode | {"lbo": wgmma.lbo_bytes, "sbo": wgmma.sbo_bytes})
    return keys


def _layout(buffer: Buffer) -> str:
    layout = buffer.layout
    if isinstance(layout, ComposeLayout) and buffer.swizzles_address:
        layout = ComposeLayout(layout.swizzle.rescaled(buffer.dtype.bits, 8), layout.tile_layout)
    return str(layout)


def _access(access: Access) -> _Table:
    return {
        "buffer": access.storage.name,
        "op": access.instruction.name,
        "bytes": None if access.instruction.matrices else access.bytes_per_lane,
        "at": [to_python(x) for x in access.at],
        **_schedule(access.schedule),
        "along": access.along,
        "max_ways": access.max_ways,
        "overlap": access.overlap or None,
        "covers": access.covers or None,
    }


def _permute(permute: Permute) -> _Table:
    return {
        "src": permute.src.name,
        "dst": permute.dst.name,
        "at": [to_python(x) for x in permute.at],
        "store_at": [to_python(x) for x in permute.store_at],
        **_schedule(permute.schedule),
        "load_bytes": permute.load_bytes,
        "store_bytes": permute.store_bytes,
        "in_place": permute.in_place,
        "barrier": permute.barrier,
    }


def _schedule(schedule: Schedule) -> _Table:
    loops = {loop.name: _value(loop.extent) for loop in schedule.loops}
    return {
        "threads": schedule.threads,
        "for": _inline(loops) if loops else None,
        "when": None if schedule.when == 1 else to_python(schedule.when),
    }


def _range(symbol: Expr) -> _Table:
    return {"min": symbol.range.lo, "max": symbol.range.hi if symbol.range.is_finite else None}


def _value(x: Int) -> int | str:
    return x if isinstance(x, int) else to_python(x)


def _present(keys: _Table) -> _Table:
    return {key: value for key, value in keys.items() if value is not None}


def _inline(keys: _Table) -> Any:
    table = tomlkit.inline_table()
    table.update(_present(keys))
    return table
