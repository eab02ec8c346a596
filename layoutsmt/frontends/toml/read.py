"""Reads a whole spec, from TOML text or from a dict with the same tables.

>>> (spec,) = read_toml('''
... [buffer.tile]
... layout = "(32,32):(33,1)"
... dtype = "f32"
... ''')
>>> spec.storages["tile"].buffer.shape, spec.lines
((32, 32), {'buffer.tile': 2})
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from layoutsmt import files
from layoutsmt.claims.inquiry import assignments
from layoutsmt.errors import KeyedError, LayoutError, require
from layoutsmt.frontends.toml.accesses import read_access, read_permute
from layoutsmt.frontends.toml.buffers import implied_setting, read_storages, storage_at
from layoutsmt.frontends.toml.kernels import read_kernel
from layoutsmt.frontends.toml.params import Params, read_data, read_params, sweep_choices
from layoutsmt.frontends.toml.table import Lines, Table
from layoutsmt.hardware.arch import DEFAULT_ARCH, arch
from layoutsmt.ir.keys import SPEC_KEYS, declared_keys, key_names
from layoutsmt.ir.spec import FORMAT_VERSION, Note, Spec
from layoutsmt.ir.subjects import Equal, Storage, Subject, table_path
from layoutsmt.ir.validate import validate
from layoutsmt.layout.axis import AXES, SCOPES, Axis
from layoutsmt.layout.indexing import constant
from layoutsmt.text import printable, quote

_NAMED_TABLES = {x.name: key_names(x.type) for x in SPEC_KEYS if isinstance(x.type, tuple)}
_SETTING_KEYS: tuple[str, ...] = ("arch", "params", "let", "data", "assume")
_SCOPE_ALIASES = {"block": "cta"}

_Tables = Mapping[str, list[Table]]


def read_toml(text: str) -> list[Spec]:
    """Returns a spec for each case of the sweep. Bad input is a `FileError`, with its line."""
    tables, lines = files.parse_toml(text), Lines(text)
    with lines.locating():
        return read_specs(tables, lines)


def read_specs(tables: Mapping[str, object], lines: Lines | None = None) -> list[Spec]:
    """Returns a spec for each case of the sweep that `assume` allows, or raises `KeyedError`."""
    root, lines = Table(tables, (), key_names(SPEC_KEYS)), lines or Lines()
    if "version" in root and root.raw("version") != FORMAT_VERSION:
        cause = f"this release reads version {FORMAT_VERSION}, not {quote(root.raw('version'))}"
        raise root.error("version", f"{cause}; upgrade layoutsmt")
    for name in (data := root.table("data")):
        cause = "a table is known only by its range, as in { min = 0, max = 31 }"
        data.require(name, isinstance(data.raw(name), Mapping), cause)
    named = {kind: root.named(kind, keys) for kind, keys in _NAMED_TABLES.items()}
    first, *_ = specs = list(_cases(root, named))
    notes = tuple(_omission(table, first.storages, lines) for table in named["omitted"])
    paths = [*map(table_path, first.subjects), *(table.path for table in named["kernel"])]
    numbers = {".".join(path): line for path in paths if (line := lines.of(path))}
    return [replace(spec, lines=numbers, notes=notes) for spec in specs]


def single_spec(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Sorts keys into the tables of one buffer, `tile`, and at most one access, `op`."""
    rest = dict(keys)
    spec = {key: rest.pop(key) for key in _SETTING_KEYS if key in rest}
    own = key_names(declared_keys(Storage))
    spec["buffer"] = {"tile": {key: rest.pop(key) for key in own if key in rest}}
    return spec | ({"access": {"op": {"buffer": "tile", **rest}}} if rest else {})


def _cases(root: Table, named: _Tables) -> Iterator[Spec]:
    with root.at("arch"):
        target = arch(root.text("arch")) if "arch" in root else DEFAULT_ARCH
    implied = replace(implied_setting(named, root.table("let")), arch=target)
    seen = set()
    for choice in sweep_choices(root):
        if not (params := read_params(root, implied, choice)):
            continue
        sweep = {}
        for name in choice:
            with root.at("params", name):
                sweep[name] = constant(params.values[name], "each value of a sweep")
        if (values := tuple(sweep.values())) not in seen:
            seen.add(values)
            try:
                yield _case(named, params, sweep)
            except KeyedError as error:
                where = f" (with {assignments(sweep)})" if sweep else ""
                raise KeyedError(error.path, error.cause + where) from None
    require(seen, "no values of the params meet all the assumptions", ("assume",))


def _case(named: _Tables, params: Params, sweep: Mapping[str, int]) -> Spec:
    params = replace(params, axes=tuple(_axis(table, params) for table in named["axis"]))
    params = replace(params, data={x.name: read_data(x, params) for x in named["data"]})
    storages = read_storages(named["buffer"], params)
    subjects: list[Subject] = list(storages.values())
    for kind, read in (("access", read_access), ("permute", read_permute)):
        for table in named[kind]:
            with table.at():
                subjects.append(read(table, params, storages))
    for table in named["equal"]:
        subjects.append(Equal(table.name, *(storage_at(table, x, storages) for x in ("a", "b"))))
    kernels = tuple(read_kernel(table, params) for table in named["kernel"])
    validate(spec := Spec(params.setting, tuple(subjects), sweep=sweep, kernels=kernels))
    return spec


def _axis(table: Table, params: Params) -> Axis:
    subscope, scope = (
        table.choice(key, SCOPES, _SCOPE_ALIASES) if key in table else None
        for key in ("subscope", "scope")
    )
    limit = params.constant(table, "limit", 1) if "limit" in table else None
    with table.at():
        # Layout text may spell a built-in axis in any case.
        if table.name.lower() in map(str.lower, AXES):
            raise LayoutError(f"the axis {quote(table.name)} is built in; choose another name")
        return Axis(table.name, subscope, scope, limit)


def _omission(table: Table, storages: Mapping[str, Storage], lines: Lines) -> Note:
    owner = storage_at(table, "buffer", storages).owner if "buffer" in table else None
    return Note(printable(table.text("reason")), line=lines.of(table.path), buffer=owner)
