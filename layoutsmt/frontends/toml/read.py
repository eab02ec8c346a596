"""Reads a whole spec, from a file or from the tables that its TOML would give.

The spec of one buffer and at most one access, from their keys in a single table.

`[omitted.NAME]`: an access of the kernel's that the spec does not describe.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from layoutsmt import files
from layoutsmt.claims.context import Setting, assignments
from layoutsmt.errors import FileError, unknown_name
from layoutsmt.frontends.toml.accesses import ACCESS_KEYS, read_access
from layoutsmt.frontends.toml.buffers import (
    BUFFER_KEYS,
    EQUAL_KEYS,
    layout_with_unknowns,
    read_equal,
    read_storages,
)
from layoutsmt.frontends.toml.kernels import KERNEL_KEYS, KernelRun, read_kernel
from layoutsmt.frontends.toml.params import AXIS_KEYS, Params, choices, read_axis, read_params
from layoutsmt.frontends.toml.permutes import PERMUTE_KEYS, read_permute
from layoutsmt.frontends.toml.table import KeyedError, Lines, Table
from layoutsmt.hardware.arch import DEFAULT_ARCH, Arch, arch
from layoutsmt.ir.spec import FORMAT_VERSION, Note, Spec
from layoutsmt.ir.subjects import TABLES, Storage, Subject, label
from layoutsmt.layout.indexing import constant
from layoutsmt.text import printable, quote

OMITTED_KEYS = ("buffer", "reason")


def read_omissions(tables: Iterable[Table], spec: Spec, lines: Lines) -> Iterator[Note]:
    owners = {x.name: x.owner for x in spec.subjects if isinstance(x, Storage)}
    for table in tables:
        name = table.text("buffer") if "buffer" in table else None
        if name is not None and name not in owners:
            with table.at("buffer"):
                raise unknown_name("buffer", name, owners)
        text = printable(table.text("reason"))
        yield Note(text, line=lines.of(table.path), buffer=name and owners[name])


ROOT_KEYS = (
    "version",
    "arch",
    "assume",
    "params",
    "let",
    "axis",
    "kernel",
    "omitted",
    *dict.fromkeys(TABLES.values()),
)


def read_toml(text: str) -> list[Spec]:
    return read_specs(files.parse_toml(text), Lines(text))


def read_specs(tables: Mapping[str, object], lines: Lines | None = None) -> list[Spec]:
    """One for each case of the sweeps that `assume` allows."""
    lines = lines or Lines()
    try:
        specs = list(_cases(root := Table(tables, (), ROOT_KEYS)))
        notes = tuple(read_omissions(_tables(root, "omitted", OMITTED_KEYS), specs[0], lines))
        specs = [replace(spec, notes=notes) for spec in specs]
    except KeyedError as error:
        raise FileError(str(error), lines.of(error.path)) from None
    found = {label(s): lines.of((TABLES[type(s)], s.name)) for s in specs[0].subjects}
    found |= {run.label: lines.of(("kernel", run.name)) for run in specs[0].kernels}
    return [replace(spec, lines={k: line for k, line in found.items() if line}) for spec in specs]


def _cases(root: Table) -> Iterator[Spec]:
    if "version" in root and root.raw("version") != FORMAT_VERSION:
        cause = f"this release reads version {FORMAT_VERSION}, not {quote(root.raw('version'))}"
        raise root.error("version", f"{cause}; upgrade layoutsmt")
    with root.at("arch"):
        target = arch(root.text("arch")) if "arch" in root else DEFAULT_ARCH
    unknowns: dict[str, int] = {}
    for table in _tables(root, "buffer", BUFFER_KEYS):
        unknowns |= layout_with_unknowns(table)[1] if "layout" in table else {}
    seen = set()
    for choice in choices(root.table("params"), root.table("let")):
        if not (params := read_params(root, choice, unknowns)):
            continue
        sweep = {name: _swept(root, name, params) for name in choice}
        if (values := tuple(sweep.values())) not in seen:
            seen.add(values)
            yield _case(root, params, target, sweep)
    if not seen:
        raise root.error("assume", "no values of the params meet all the assumptions")


def _swept(root: Table, name: str, params: Params) -> int:
    with root.at("params", name):
        return constant(params.values[name], "each value of a sweep")


def _case(root: Table, params: Params, target: Arch, sweep: Mapping[str, int]) -> Spec:
    try:
        subjects = _subjects(root, params, target)
        kernels = tuple(_kernels(root, params, target))
    except KeyedError as error:
        where = f" (with {assignments(sweep)})" if sweep else ""
        raise KeyedError(error.path, error.cause + where) from None
    setting = Setting(target, params.symbols, params.given)
    return Spec(setting, subjects, sweep=sweep, kernels=kernels)


def _kernels(root: Table, params: Params, target: Arch) -> Iterator[KernelRun]:
    for table in _tables(root, "kernel", KERNEL_KEYS):
        with table.at():
            run = read_kernel(table, params, target)
        yield run


def _subjects(root: Table, params: Params, target: Arch) -> tuple[Subject, ...]:
    axes = tuple(read_axis(table, params) for table in _tables(root, "axis", AXIS_KEYS))
    params = replace(params, axes=axes)
    storages = read_storages(_tables(root, "buffer", BUFFER_KEYS), params, target)
    subjects: list[Subject] = list(storages.values())
    for table in _tables(root, "access", ACCESS_KEYS):
        with table.at():
            subjects.append(read_access(table, params, storages, target))
    for table in _tables(root, "permute", PERMUTE_KEYS):
        with table.at():
            subjects.append(read_permute(table, params, storages, target))
    subjects += [read_equal(t, params, storages) for t in _tables(root, "equal", EQUAL_KEYS)]
    return tuple(subjects)


def _tables(root: Table, kind: str, keys: tuple[str, ...]) -> Iterator[Table]:
    if kind in root and isinstance(root.raw(kind), list):
        raise root.error(kind, f"give each one a name, as in [{kind}.a], rather than [[{kind}]]")
    named = root.table(kind)
    for name in named:
        if not isinstance(named.raw(name), Mapping):
            raise named.error(name, f"the table needs a name, as in [{kind}.a]")
        yield named.table(name, keys)


def single_spec(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Keys that are not a buffer's, nor `arch`, are the access's."""
    rest = dict(keys)
    spec = {"arch": rest.pop("arch")} if "arch" in rest else {}
    spec["buffer"] = {"tile": {key: rest.pop(key) for key in BUFFER_KEYS if key in rest}}
    return spec | ({"access": {"op": {"buffer": "tile", **rest}}} if rest else {})
