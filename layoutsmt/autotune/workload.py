"""Reads a workload: named problems, and the limits on their search spaces.

>>> problems, limits = read_workload(
...     {"gemm": {"up": {"m": [16, 1], "n": 8, "k": 8, "dtype": "f16", "limits": {"stages": 2}}}}
... )["up"]
>>> [str(x) for x in problems], limits.allowed
(['gemm 1x8x8 f16', 'gemm 16x8x8 f16'], {'stages': (2,)})
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from layoutsmt.autotune.candidates import NO_LIMITS, Limits, require_candidates
from layoutsmt.codegen.problem import Problem
from layoutsmt.errors import KeyPath, LayoutError, located
from layoutsmt.families import FAMILIES
from layoutsmt.families.base import Family
from layoutsmt.files import MAX_TOML_CHARS, parse_toml, read_text
from layoutsmt.frontends.toml.table import Lines, Table, plain_key
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.devices import DEVICES
from layoutsmt.text import quote

_FORMAT_VERSION = 1
# A problem's name is also that of its output folder, so it must be safe in a path.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_NAME_RULE = "up to 64 letters, digits, _ and -"


NamedProblems = Mapping[str, tuple[Problem, Limits]]


class Job(NamedTuple):
    """One entry of a workload: a problem, or its size buckets, smallest first."""

    problems: tuple[Problem, ...]
    limits: Limits = NO_LIMITS


def read_workload(workload: Path | Mapping[str, Any]) -> dict[str, Job]:
    """Checks a whole file or dict, and returns its jobs by name. Keys and names ignore case."""
    if isinstance(workload, Mapping):
        return _jobs(workload, needs_version=False)
    with located(workload):
        text = read_text(workload, MAX_TOML_CHARS)
        document = parse_toml(text)
        with Lines(text).locating():
            return _jobs(document, needs_version=True)


def read_workloads(paths: Iterable[Path]) -> NamedProblems:
    """Reads the problems of several files, or folders of files, and names each `FILE.NAME[.mM]`."""
    found: dict[str, tuple[Problem, Limits]] = {}
    for path in paths:
        files = sorted(path.glob("*.[tT][oO][mM][lL]")) if path.is_dir() else [path]
        if not files:
            raise LayoutError(f"{path}: the folder has no .toml file")
        for file in files:
            for name, (problems, limits) in read_workload(file).items():
                for x in problems:
                    key = f"{file.stem}.{name}" + f".m{x.shape[0]}" * (len(problems) > 1)
                    if found.setdefault(key, (x, limits)) != (x, limits):
                        raise LayoutError(f"{file}: {key} names two problems; rename one")
    return found


def read_limits(
    family: Family, raw: object, path: KeyPath = ("limits",), *, checks_names: bool = True
) -> Limits:
    """Reads a table that gives config fields a value or a list. A tuple field's value is a list."""
    types = {x.name: x.type for config in family.configs for x in fields(config)}
    table, allowed = Table(raw, path, sorted(types) if checks_names else None), {}
    for name in table:
        given, values = table.raw(name), table.items(name)
        if get_origin(types.get(plain_key(name))) is tuple:
            values = [given] if _is_integers(given) else values
            if not (values and all(map(_is_integers, values))):
                wanted = "extents such as [32, 32], or a list of such lists"
                raise table.error(name, f"give {wanted}, not {quote(given)}")
        elif not _is_integers(values):
            raise table.error(name, f"give an integer, true, false or a list, not {quote(given)}")
        allowed[name] = tuple(x if isinstance(x, int) else tuple(x) for x in values)
    return Limits(allowed)


def _is_integers(items: object) -> bool:
    return isinstance(items, list | tuple) and {isinstance(x, int) for x in items} == {True}


def _jobs(document: object, *, needs_version: bool) -> dict[str, Job]:
    top, jobs = Table(document, (), ("version", "limits", *FAMILIES)), dict[str, Job]()
    if needs_version and "version" not in top:
        raise LayoutError(f"the version is missing; begin with `version = {_FORMAT_VERSION}`")
    if "version" in top and (type(x := top.raw("version")) is not int or x != _FORMAT_VERSION):
        raise top.error("version", f"layoutsmt reads version {_FORMAT_VERSION}, not {quote(x)}")
    tables = top.table("limits", FAMILIES)
    # Version 1 leaves the field names unchecked for a family that has no problem in the file.
    shared = {
        x: read_limits(FAMILIES[x], tables.raw(x), ("limits", x), checks_names=x in top)
        for x in tables
    }
    for family in (FAMILIES[x] for x in top if x in FAMILIES):
        for table in top.named(family.name, [*(x.name for x in family.options), "limits"]):
            with table.at():
                if not _NAME.fullmatch(name := table.name.lower()):
                    raise LayoutError(f"the name will not do for a folder; use {_NAME_RULE}")
                if name in jobs:
                    raise LayoutError("another problem has this name; rename one")
                jobs[name] = _job(family, table, shared.get(family.name, NO_LIMITS))
    if not jobs:
        raise LayoutError("there is no problem; add a table such as [gemm.NAME]")
    return jobs


def _job(family: Family, table: Table, shared: Limits) -> Job:
    values = {key: table.raw(key) for key in table}
    own = read_limits(family, values.pop("limits", {}), (*table.path, "limits"))
    problems, allowed = family.problems(values), {**shared.allowed, **own.allowed}
    # The GPU is not known yet, so any will do, and what follows from its size is unchecked.
    portable = Limits({k: v for k, v in allowed.items() if k not in family.device_dimensions})
    for problem in problems:
        _require_on_some_gpu(problem, portable)
    return Job(problems, Limits(allowed))


def _require_on_some_gpu(problem: Problem, limits: Limits) -> None:
    errors = []
    for arch in filter(problem.has_kernels, dict.fromkeys((DEFAULT_ARCH, *DEVICES))):
        try:
            return require_candidates(problem, limits, DEVICES[arch])
        except LayoutError as error:
            errors.append(error)
    raise errors[0]
