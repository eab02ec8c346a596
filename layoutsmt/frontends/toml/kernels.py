"""Reads `[kernel.NAME]`, which `layoutsmt trace` also makes of its flags."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from pathlib import Path

from layoutsmt.errors import LayoutError, located, require
from layoutsmt.frontends.toml.arguments import fixed, read_argument, read_span
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.ir.kernel import Described, KernelRun
from layoutsmt.ir.validate import EVERY_BLOCK
from layoutsmt.layout.indexing import Shape
from layoutsmt.notation.python_expr import Names
from layoutsmt.text import quote

_MAX_NAMED_BLOCKS = 1 << 20
_TOO_MANY = f"at most {_MAX_NAMED_BLOCKS} blocks can be named"


def read_kernel(table: Table, params: Params) -> KernelRun:
    database = table.text("compile_commands") if "compile_commands" in table else None
    table.require("compile_commands", database != "", "name the file, or the build's folder")
    grid = _extents(table, "grid", params) or (1,)
    run = KernelRun(
        name=table.name,
        file=_path(table, "file", table.text("file")),
        kernel=table.text("kernel") if "kernel" in table else None,
        include=tuple(_path(table, "include", item) for item in table.items("include")),
        defines=_defines(table, params),
        nvcc_flags=tuple(table.items("nvcc_flags")),
        compile_commands=_path(table, "compile_commands", database) if database else None,
        grid=grid,
        block=_fixed_extents(table, "block", params),
        cluster=_fixed_extents(table, "cluster", params),
        only_blocks=_only_blocks(table, params, grid),
        args=_arguments(table, params),
        variables=_variables(table, params),
        **params.options(table, KernelRun),
    )
    if "prove" in table and not run.prove and run.symbols:
        cause = f"a trace needs a value for the symbol {run.symbols[0]}"
        raise table.error("prove", f"{cause}; give it one or a list, or remove this key")
    return run


def _path(table: Table, key: str, value: object) -> Path:
    if not isinstance(value, str) or "\0" in value:
        raise table.error(key, f"expected a path in quotes, not {quote(value)}")
    return Path(value)


def _extents(table: Table, key: str, params: Params) -> Shape | None:
    if key not in table:
        return None
    if isinstance(raw := table.raw(key), str) and re.fullmatch(r"[1-9][\d\sxX]*", raw.strip()):
        table = Table({key: raw.lower().replace("x", ",")}, table.path, None)  # As in 32x8.
    return params.shape(table, key)


def _fixed_extents(table: Table, key: str, params: Params) -> tuple[int, ...] | None:
    extents = _extents(table, key, params)
    with table.at(key):
        return None if extents is None else tuple(fixed(x, "each extent") for x in extents)


def _only_blocks(table: Table, params: Params, grid: Shape) -> frozenset[int] | None:
    extents = [x for x in grid if isinstance(x, int)]
    if "only_blocks" not in table or min(extents, default=1) < 1:  # `validate` blames the grid.
        return None
    table.require("only_blocks", len(extents) == len(grid), EVERY_BLOCK)
    with table.at("only_blocks"):
        return read_blocks(table.items("only_blocks"), extents, params.names)


def read_blocks(choices: Collection[object], grid: Sequence[int], names: Names) -> frozenset[int]:
    """Numbers the chosen blocks, with x fastest. A choice is a number or coordinates.

    Any of those may be a range, and `last` is its greatest value.

    >>> sorted(read_blocks(["0..1", (3, "1..last")], (4, 3), {}))
    [0, 1, 7, 11]
    """
    require(len(choices) <= _MAX_NAMED_BLOCKS, _TOO_MANY)
    numbers: list[int] = []
    nx, ny, nz = (*grid, 1, 1, 1)[:3]
    for choice in choices:
        text = ",".join(map(str, choice)) if isinstance(choice, list | tuple) else str(choice)
        # A fault writes its block in parentheses, and that can be pasted.
        parts = re.split(r",(?![^(]*\))", re.sub(r"^\s*\(([^()]*)\)\s*$", r"\1", text))
        require(len(parts) <= 3, f"{quote(choice)} is not X[,Y[,Z]]; name each block separately")
        axes = {"x": nx, "y": ny, "z": nz} if len(parts) > 1 else {"number": nx * ny * nz}
        spans = [range(1)] * 3
        for at, (part, (axis, extent)) in enumerate(zip(parts, axes.items(), strict=False)):
            spans[at] = span = read_span(part, {"last": extent - 1, **names})
            require(span, "a range of blocks is empty; give LOW..HIGH, in that order")
            if outside := [x for x in (span[0], span[-1]) if not 0 <= x < extent]:
                cause = f"a block's {axis} is from 0 to {extent - 1}, not {quote(outside[0])}"
                raise LayoutError(cause + "; name each block separately" * bool(at))
        named = len(numbers) + math.prod(x.stop - x.start for x in spans)
        require(named <= _MAX_NAMED_BLOCKS, _TOO_MANY)
        numbers += (x + nx * (y + ny * z) for x, y, z in product(*spans))
    require(numbers, "name at least one block")
    return frozenset(numbers)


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
            defines.append(item if param is None else f"{name}={fixed(param, 'a macro')}")
    return tuple(defines)


def _arguments(table: Table, params: Params) -> tuple[Described, ...]:
    arguments = []
    for item in table.items("args"):
        with table.at("args"), located(f"in {quote(item)}"):
            arguments.append(read_argument(item, params.names, params.setting.given))
    return tuple(arguments)


def _variables(table: Table, params: Params) -> dict[str, Described]:
    variables: dict[str, Described] = {}
    with table.at("variables"):
        for item in _definitions(table, "variables"):
            name, _, value = (part.strip() for part in str(item).partition("="))
            require(value, f"expected a name and a value, as w=f32[9], not {quote(item)}")
            require(name not in variables, f"{quote(name)} is given twice; keep one")
            variables[name] = read_argument(value, params.names, params.setting.given)
    return variables
