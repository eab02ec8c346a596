"""Reads a workload: a TOML file of named problems."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from layoutsmt.autotune.candidates import NO_LIMITS, Limits, require_candidates
from layoutsmt.codegen.problem import Problem
from layoutsmt.errors import LayoutError, located, unknown_name
from layoutsmt.families import FAMILIES
from layoutsmt.families.base import Family
from layoutsmt.files import MAX_TOML_CHARS, parse_toml, read_text
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.devices import DEVICES, device
from layoutsmt.text import quote

FORMAT_VERSION = 1

# A name becomes a folder.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


class Job(NamedTuple):
    """One problem, or its buckets, the smallest first."""

    problems: tuple[Problem, ...]
    limits: Limits = NO_LIMITS


def read_workload(path: Path) -> dict[str, Job]:
    """Its jobs by name, all checked before any is searched. Keys and names ignore case."""
    jobs: dict[str, Job] = {}
    with located(path):
        document = parse_toml(read_text(path, MAX_TOML_CHARS))
        document = _table(document, ("version", "limits", *FAMILIES))
        _check_version(document.pop("version", None))
        with located("[limits]"):
            shared = _table(document.pop("limits", {}), FAMILIES)
            limits = {name: _limits(FAMILIES[name], table) for name, table in shared.items()}
        for family, tables in document.items():
            with located(f"[{family}]"):
                named = _table(tables)
            for name, keys in named.items():
                if not _NAME.fullmatch(name):
                    raise LayoutError(
                        f"the name {quote(name)} will not do for a folder; "
                        "use up to 64 letters, digits, _ and -"
                    )
                with located(f"[{family}.{name}]"):
                    if name in jobs:
                        raise LayoutError("another problem has this name; rename one")
                    jobs[name] = job = _job(FAMILIES[family], keys, limits.get(family, NO_LIMITS))
                    for problem in job.problems:
                        _check_values(problem, job.limits)
        if not jobs:
            raise LayoutError("there is no problem; add a table such as [gemm.NAME]")
    return jobs


def read_workloads(paths: Iterable[Path]) -> dict[str, tuple[Problem, Limits]]:
    """The problems of several files, or folders of files, each named `FILE.NAME[.mM]`."""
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


def _check_version(version: object) -> None:
    if version is None:
        raise LayoutError(f"the version is missing; begin with `version = {FORMAT_VERSION}`")
    if type(version) is not int or version != FORMAT_VERSION:
        raise LayoutError(
            f"the version is {quote(version)}, but this layoutsmt reads version {FORMAT_VERSION}"
        )


def _job(family: Family, value: object, shared: Limits) -> Job:
    keys = _table(value, (*(x.name for x in family.options), "limits"))
    limits = shared | _limits(family, keys.pop("limits", {}))
    limits.check(family.configs)
    return Job(family.problems(keys), limits)


def _check_values(problem: Problem, limits: Limits) -> None:
    """The GPU is not known yet, so any will do, and what follows from its size is unchecked."""
    limits = limits.without(FAMILIES[problem.family].device_dimensions)
    errors = []
    for name in dict.fromkeys((DEFAULT_ARCH.name, *map(str, DEVICES))):
        try:
            return require_candidates(problem, limits, device(name))
        except LayoutError as error:
            errors.append(error)
    raise errors[0]


def _limits(family: Family, value: object) -> Limits:
    if not isinstance(value, dict):
        raise LayoutError(f"the limits are {quote(value)}; write a table, such as {{ stages = 4 }}")
    return Limits.of(_table(value), family.configs)


def _table(value: object, known: Collection[str] | None = None) -> dict[str, Any]:
    """The same table, with its keys in lower case."""
    if not isinstance(value, dict):
        raise LayoutError(
            f"expected a table, not {quote(value)}; write each problem as [gemm.NAME] or "
            "[reduce.NAME], with its keys below"
        )
    table: dict[str, Any] = {}
    for key, item in value.items():
        if known is not None and key.lower() not in known:
            raise unknown_name("key", key.lower(), known)
        if key.lower() in table:
            raise LayoutError(f"{quote(key)} is there twice, since case is ignored")
        table[key.lower()] = item
    return table
