"""Reads `[kernel.NAME]`, which `layoutsmt trace` also makes of its flags."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from layoutsmt.errors import LayoutError, located, require
from layoutsmt.frontends.toml.arguments import read_argument, read_span
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.ir.kernel import Described, Generated, KernelRun, block_numbers
from layoutsmt.layout.indexing import constant
from layoutsmt.text import quote


def read_kernel(table: Table, params: Params) -> KernelRun:
    database = table.text("compile_commands") if "compile_commands" in table else None
    grid = _extents(table, "grid", params) or (1,)
    return KernelRun(
        name=table.name,
        file=_path(table, "file", table.text("file")),
        kernel=table.text("kernel") if "kernel" in table else None,
        include=tuple(_path(table, "include", item) for item in table.items("include")),
        defines=_defines(table, params),
        nvcc_flags=_nvcc_flags(table),
        compile_commands=_path(table, "compile_commands", database) if database else None,
        grid=grid,
        block=_extents(table, "block", params),
        cluster=_extents(table, "cluster", params),
        only_blocks=_only_blocks(table, params, grid),
        args=_arguments(table, params),
        variables=_variables(table, params),
        **params.options(table, KernelRun),
    )


def _path(table: Table, key: str, value: object) -> Path:
    if not isinstance(value, str) or "\0" in value:
        raise table.error(key, f"expected a path in quotes, not {quote(value)}")
    return Path(value)


def _nvcc_flags(table: Table) -> tuple[str, ...]:
    flags = table.items("nvcc_flags")
    for flag in flags:
        if not isinstance(flag, str) or "\0" in flag:
            raise table.error("nvcc_flags", f"expected a flag in quotes, not {quote(flag)}")
    return tuple(flags)


def _extents(table: Table, key: str, params: Params) -> tuple[int, ...] | None:
    if key not in table:
        return None
    if isinstance(raw := table.raw(key), str) and re.fullmatch(r"[1-9][\d\sxX]*", raw.strip()):
        table = Table({key: raw.lower().replace("x", ",")}, table.path, None)  # As in 32x8.
    with table.at(key):
        return tuple(constant(x, "each extent") for x in params.shape(table, key))


def _only_blocks(table: Table, params: Params, grid: tuple[int, ...]) -> frozenset[int] | None:
    """Reads numbers or coordinates. Each may be a range, in which `last` is the greatest value."""
    if "only_blocks" not in table or min(grid) < 1:  # `validate` blames the grid.
        return None

    def spans(item: object) -> list[range]:
        text = ",".join(map(str, item)) if isinstance(item, list | tuple) else str(item)
        parts = re.split(r",(?![^(]*\))", text)
        require(len(parts) <= 3, f"{quote(item)} is not X[,Y[,Z]]; name each block separately")
        extents = (*grid, 1, 1) if len(parts) > 1 else (math.prod(grid),)
        return [
            read_span(part, {"last": extent - 1, **params.names})
            for part, extent in zip(parts, extents, strict=False)
        ]

    with table.at("only_blocks"):
        return block_numbers(grid, [spans(item) for item in table.items("only_blocks")])


def _definitions(table: Table, key: str) -> list[object]:
    """Takes a list of `NAME=VALUE`, or a table of the same."""
    items = table.items(key)
    if len(items) == 1 and isinstance(items[0], Mapping):
        return [f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in items[0].items()]
    return items


def _defines(table: Table, params: Params) -> tuple[str, ...]:
    """Reads `defines`. A value that names a param is replaced, so that sweeps reach the code."""
    defines = []
    with table.at("defines"):
        for item in _definitions(table, "defines"):
            if not isinstance(item, str):
                raise LayoutError(f"expected a table such as {{ TILE = 32 }}, not {quote(item)}")
            name, _, value = (part.strip() for part in item.partition("="))
            param = params.values.get(value)
            defines.append(item if param is None else f"{name}={constant(param, value)}")
    return tuple(defines)


def _arguments(table: Table, params: Params) -> tuple[Described, ...]:
    arguments = []
    for item in table.items("args"):
        with table.at("args"), located(f"in {quote(item)}"):
            arguments.append(read_argument(item, params.names))
    return tuple(arguments)


def _variables(table: Table, params: Params) -> dict[str, Described]:
    variables: dict[str, Described] = {}
    with table.at("variables"):
        for item in _definitions(table, "variables"):
            name, _, value = (part.strip() for part in str(item).partition("="))
            array = read_argument(value, params.names) if value else None
            if not isinstance(array, Generated | Path):
                raise LayoutError(f"expected a name and an array, as w=f32[9], not {quote(item)}")
            require(name not in variables, f"{quote(name)} is given twice; keep one")
            variables[name] = array
    return variables
