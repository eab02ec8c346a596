"""Writes subjects as a spec that reads back to the same verdicts.

What a spec's keys cannot say is refused, since leaving it out would change what is claimed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import tomlkit

from layoutsmt.errors import LayoutError
from layoutsmt.expr.data import tables as data_tables
from layoutsmt.expr.printing import to_python
from layoutsmt.expr.tree import Int, bounds, variables
from layoutsmt.hardware.arch import Arch
from layoutsmt.ir import subjects
from layoutsmt.ir.options import options
from layoutsmt.ir.pools import base_after, view_of
from layoutsmt.ir.spec import FORMAT_VERSION, Spec
from layoutsmt.ir.subjects import Access, IterationDomain, Storage, Subject, label, storages_of
from layoutsmt.layout.arithmetic import Intermediate
from layoutsmt.layout.axis import AXES, MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.tirx.layouts import ComposeLayout
from layoutsmt.notation.python_expr import ExprReader

_Keys = dict[str, Any]
_Storages = Mapping[str, Storage]
_LayoutWriter = Callable[[Buffer], str]


class UnwritableError(LayoutError):
    """The IR holds something that no keys of a spec can say."""

    def __str__(self) -> str:
        what, *places = self.args
        return ": ".join([*places, f"a written spec cannot hold {what}"])


def to_toml(
    spec: Spec,
    comment: str = "",
    comments: Mapping[str, str] | None = None,
    write_layout: _LayoutWriter | None = None,
) -> str:
    """Prints a spec as TOML. `comment` heads the file, and `comments` each table, by its label.

    `write_layout` gives a buffer's layout in a notation other than TIRx.
    """
    document = _filled(tomlkit.document(), comment, {})
    for kind, value in _tables(spec, write_layout or _layout).items():
        if kind == "params":
            value = _filled(tomlkit.table(), "", value)
        elif isinstance(value, dict):
            value = {
                name: _filled(tomlkit.table(), (comments or {}).get(f"{kind}.{name}", ""), keys)
                for name, keys in value.items()
            }
        document[kind] = value
    return tomlkit.dumps(document)


def _filled(table: Any, comment: str, keys: _Keys) -> Any:
    """Adds a comment and the keys that have a value. A nested table goes on its key's line."""
    for line in comment.splitlines():
        table.add(tomlkit.comment(line))
    for key, x in keys.items():
        if x is not None:
            table[key] = _filled(tomlkit.inline_table(), "", x) if isinstance(x, dict) else x
    return table


def _tables(spec: Spec, write_layout: _LayoutWriter) -> _Keys:
    _require(not spec.kernels, "a kernel to trace")
    _require(not spec.rulings, "a claim about a whole module")
    _require(not any(x.subject for x in spec.notes), "a reader's notes of what it assumed")
    setting, listed = spec.setting, _with_storages(spec.subjects)
    storages = {x.name: x for x in listed if isinstance(x, Storage)}
    symbols = {
        x.name: {"min": x.range.lo, "max": x.range.hi if x.range.is_finite else None}
        for x in setting.symbols
    }
    tables: _Keys = {
        "version": FORMAT_VERSION,
        # Only a spec that names no architecture may use another's tensor memory.
        "arch": None if setting.arch.is_default else setting.arch.target,
        "assume": [to_python(setting.given)] if setting.given != 1 else [],
        "params": {name: [value] for name, value in spec.sweep.items()} | symbols,
        "data": {
            name: {
                "min": written_value(x.lo),
                "max": written_value(x.hi),
                "unique": x.is_unique or None,
            }
            for access in listed
            if isinstance(access, Access)
            for name, x in data_tables(*access.values).items()
        },
        "axis": _own_axes(listed),
        **{kind: {} for kind in subjects.TABLES.values()},
        "omitted": {
            f"access_{n}": {"buffer": note.buffer, "reason": note.text}
            for n, note in enumerate(spec.notes, start=1)
        },
    }
    for subject in listed:
        try:
            keys = _table(subject, storages, setting.arch, write_layout)
        except UnwritableError as error:
            raise UnwritableError(*error.args, label(subject)) from None
        tables[subjects.TABLES[type(subject)]][subject.name] = keys
    return {key: value for key, value in tables.items() if value}


def _with_storages(listed: Sequence[Subject]) -> list[Subject]:
    """Adds the buffers that the subjects use. A spec knows each buffer only by its name."""
    named: dict[str, Subject] = {}
    for subject in (*listed, *(x for user in listed for x in storages_of(user))):
        first = named.setdefault(label(subject), subject)
        _require(first == subject, f"two different tables under the name {label(subject)}")
    return list(named.values())


def _own_axes(listed: Sequence[Subject]) -> dict[str, _Keys]:
    buffers = [x.buffer for x in listed if isinstance(x, Storage)]
    buffers += [x.fragment for x in listed if isinstance(x, Access) and x.fragment]
    own = (x for buffer in buffers for x in buffer.axes if x.name not in AXES)
    return {x.name: {"subscope": x.subscope, "scope": x.scope, "limit": x.limit} for x in own}


def _table(subject: Subject, storages: _Storages, arch: Arch, write_layout: _LayoutWriter) -> _Keys:
    match subject:
        case Storage() if subject.view_of:
            return _view(subject, storages)
        case Storage():
            return {"layout": write_layout(subject.buffer), **_allocation(subject, storages)}
        case Access():
            return _access(subject, storages, arch)
        case subjects.Equal():
            return {"a": subject.a.name, "b": subject.b.name}
        case subjects.TmemCopy():
            keys = {"src": subject.src.name, "dst": subject.dst.name, "op": subject.op}
            return keys | {"swizzle": subject.swizzle_bytes, **_options(subject)}
    return _permute(subject, arch)


def _allocation(storage: Storage, storages: _Storages) -> _Keys:
    buffer = storage.buffer
    _require(storage.printed_address is None, "a printed address")
    _require(storage.start == 0, "a start of shared memory other than byte 0")
    _require(not (buffer.inherited and storage.index_type), "the arithmetic of a composition")
    if isinstance(layout := buffer.layout, FunctionLayout):
        offsets = [x for _, x in layout.location]
        _require_same_overflows(layout.steps, offsets, storage.index_type)
        # A lambda has its swizzle inside, and with symbols no end can be found for one.
        is_symbolic = not set(variables(*offsets, *buffer.shape)) <= set(layout.coordinates)
        has_end = storage.capacity is not None or not (layout.swizzle and is_symbolic)
        _require(has_end, "a swizzled function of symbols that has no capacity")
    mates = [x for x in storages.values() if x.pool and x.pool == storage.pool and not x.view_of]
    return {
        "swizzle_units": "bytes" if buffer.swizzles_address else None,
        "shape": [written_value(extent) for extent in buffer.shape],
        "dtype": buffer.dtype.name,
        "scope": buffer.scope,
        **_place(storage, mates),
        "elem_offset": None if buffer.elem_offset == 0 else written_value(buffer.elem_offset),
        "capacity": None if storage.capacity is None else written_value(storage.capacity),
        "pool": storage.pool,
        "aliases": _aliases(storage, mates) or None,
        **_options(storage),
        **_descriptors(storage),
    }


def _layout(buffer: Buffer) -> str:
    layout = buffer.layout
    if isinstance(layout, FunctionLayout):
        is_lambda = layout.axes == (MEMORY,) and not layout.copies and layout.shape == buffer.shape
        _require(is_lambda and not buffer.swizzles_address, "a function that is no plain lambda")
    if isinstance(layout, ComposeLayout) and buffer.swizzles_address:
        layout = ComposeLayout(layout.swizzle.rescaled(buffer.dtype.bits, 8), layout.tile_layout)
    return str(layout)


def _place(storage: Storage, mates: Sequence[Storage]) -> _Keys:
    base, pool_align = storage.buffer.base, storage.buffer.align
    if not pool_align:
        return {"base": written_value(base)}
    if base == 0:
        return {"align": pool_align}
    # Only `after` gives a distance from an unknown base.
    for before in (x for x in mates if x.buffer.base != base):
        for align in (1 << n for n in range(pool_align.bit_length())):
            if base_after(before, align) == base:
                return {"after": before.name, "align": align}
    raise UnwritableError("a distance from an aligned base that is not the end of another buffer")


def _aliases(storage: Storage, mates: Sequence[Storage]) -> list[str]:
    """Lists the pool's buffers that may overlap this one: neither has the other as a neighbour."""

    def apart(x: Storage) -> set[str]:
        return {other.name for other in (mates if x.neighbours is None else x.neighbours)}

    _require(apart(storage) <= {x.name for x in mates}, "a neighbour that is not in its pool")
    others = (x for x in mates if x is not storage and x.name not in apart(storage))
    return [x.name for x in others if storage.name not in apart(x)]


def _view(storage: Storage, storages: _Storages) -> _Keys:
    """Writes a view as its strides over its owner, since the chain of views is not kept."""
    buffer, owner = storage.buffer, storages.get(storage.owner)
    if not owner or isinstance(buffer.layout, FunctionLayout):
        raise UnwritableError("a view without strides, or without its buffer")
    try:
        again = owner.buffer.view(buffer.dtype).view(*buffer.shape, layout=buffer.layout)
    except LayoutError as error:
        raise UnwritableError(f"this view's strides over {owner.name}: {error}") from None
    _require(not (buffer.inherited and storage.index_type), "the arithmetic of a view's lambda")
    _require(again == replace(buffer, inherited=None), f"this view's strides over {owner.name}")
    inherited = view_of(owner, storage.name, subjects.ViewChain(owner.name, lambda _: buffer))
    claims = {
        field: getattr(storage, field) for field in (*options(Storage), *subjects.HARDWARE_KEYS)
    }
    own = _options(storage, owner)
    # A key can override what a view inherits, but none can unset it.
    is_consistent = replace(inherited, **claims) == storage and None not in own.values()
    _require(is_consistent, "a view that its buffer contradicts")
    name = owner.name if owner.name.isidentifier() else repr(owner.name)
    cast = f".view('{buffer.dtype.name}')" if buffer.dtype != owner.buffer.dtype else ""
    shape = ", ".join(map(to_python, buffer.shape))
    chain = f"{name}{cast}.view({shape}, layout={buffer.layout})"
    return {"view": chain, **own, **_descriptors(storage)}


def _options(value: Any, parent: Storage | None = None) -> _Keys:
    """Returns the options whose values are not the defaults, or those of a view's `parent`."""
    unsaid = {x.name: getattr(parent, x.name) if parent else x.default for x in fields(value)}
    cls: type = type(value)
    stated = options(cls).items()
    return {key.name: x for field, key in stated if (x := getattr(value, field)) != unsaid[field]}


def _descriptors(storage: Storage) -> _Keys:
    tma, operands = storage.tma, {"wgmma": storage.wgmma, "umma": storage.umma}
    keys = {
        key: x and {"major": x.major, "swizzle": x.swizzle_bytes, **_options(x)}
        for key, x in operands.items()
    }
    copy = tma and {"box": list(tma.box) or None, "swizzle": tma.swizzle_bytes, **_options(tma)}
    return {"tma": copy, **keys, "scales": storage.scales and _scales(storage.scales)}


def _scales(use: subjects.Scales) -> _Keys:
    own = {"column": use.column, "id": use.scale_id}
    given = {key: written_value(x) for key, x in own.items() if x is not None}
    return {"format": use.format, **_options(use), **given}


def _access(access: Access, storages: _Storages, arch: Arch) -> _Keys:
    domain, index_type = access.domain, access.storage.index_type
    address = [] if access.address is None else [access.address]
    steps = access.steps + access.address_steps
    _require_same_overflows(steps, [*access.at, *address], index_type)
    _require_same_overflows(domain.steps, [domain.when], index_type)
    return {
        "buffer": access.storage.name,
        "op": access.instruction.name,
        "bytes": None if access.instruction.is_collective else access.bytes_per_lane,
        "at": [to_python(x) for x in access.at] or None,
        "address": to_python(*address) if address else None,
        "fragment": access.fragment and _fragment(access.fragment, access.buffer, storages),
        **_domain(domain, arch),
        "sync": [loop.name for loop in domain.loops[: access.synced_loops]] or None,
        "along": access.along,
        "source": access.source,
        **_options(access),
    }


def _fragment(fragment: Buffer, memory: Buffer, storages: _Storages) -> str:
    if name := next((x.name for x in storages.values() if x.buffer == fragment), None):
        return name
    as_text = Buffer(memory.shape, memory.dtype, fragment.layout)
    _require(replace(fragment, given=1) == as_text, "a fragment that is more than its layout")
    return _layout(fragment)


def _permute(permute: subjects.AnyPermute, arch: Arch) -> _Keys:
    keys: _Keys = {"src": permute.src.name, "dst": permute.dst.name}
    keys |= {"load_bytes": permute.load_bytes, "store_bytes": permute.store_bytes}
    if not isinstance(permute, subjects.Permute):
        # A schedule that was found is left out, and is found again for these threads and widths.
        return keys | {"in_place": permute.in_place, "threads": permute.threads}
    for index_type in (permute.src.index_type, permute.dst.index_type):
        _require_same_overflows(permute.steps, [*permute.at, *permute.store_at], index_type)
        _require_same_overflows(permute.domain.steps, [permute.domain.when], index_type)
    keys |= {
        "at": list(map(to_python, permute.at)),
        "store_at": list(map(to_python, permute.store_at)),
    }
    return keys | _domain(permute.domain, arch) | _options(permute)


def _domain(domain: IterationDomain, arch: Arch) -> _Keys:
    _require(domain.lanes == arch.warp_lanes, f"a warp of {domain.lanes} lanes on {arch}")
    _require(all(x.name.isidentifier() for x in domain.loops), "a loop without a plain name")
    return {
        "threads": domain.threads,
        "for": {loop.name: written_value(loop.extent) for loop in domain.loops} or None,
        "when": None if domain.when == 1 else to_python(domain.when),
    }


def _require_same_overflows(
    steps: Sequence[Intermediate], values: Sequence[Int], index_type: str | None
) -> None:
    """Refuses values whose printed form, which is simplified, could change `no-overflow`.

    Values that code has built have no steps: their printed form is how they are first written.
    """
    if not (steps and index_type):
        return
    lo, hi = subjects.INDEX_RANGES[index_type]

    def may_overflow(step: Intermediate) -> bool:
        most = (hi - lo).bit_length() - 1 if step.is_shift_count else hi
        return bounds(step.value).lo < lo or bounds(step.value).hi > most

    before, after = (
        {x._replace(text="") for x in each if may_overflow(x)}
        for each in (steps, written_steps(values))
    )
    _require(before == after, f"the steps of its arithmetic that may overflow {index_type}")


def written_steps(values: Sequence[Int]) -> tuple[Intermediate, ...]:
    """Returns the arithmetic of the values as a spec prints them."""
    reader = ExprReader({x.name: x for x in variables(*values)}, data_tables(*values))
    for value in values:
        reader.read(to_python(value))
    return tuple(reader.steps)


def _require(can_be_written: bool, what: str) -> None:
    if not can_be_written:
        raise UnwritableError(what)


def written_value(x: Int) -> int | str:
    """Returns an expression as the value of a key."""
    return x if isinstance(x, int) else to_python(x)
