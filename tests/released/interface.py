"""Describes the names, signatures and flags of whichever layoutsmt is on the path."""

import inspect
import json
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import click
import numpy as np

import layoutsmt as ls
from layoutsmt.cli.main import main

MODULES = ("layoutsmt", "layoutsmt.cute", "layoutsmt.testing")
_UNDOCUMENTED = "given"  # A keyword of `Buffer` that only its own views pass.
_USUAL = {"values": 1, "required": False, "repeats": False, "choices": []}
_INPUTS = Path(__file__).with_name("inputs")

# What the release's manual documents of each object, by the way to reach one from `samples`.
_ALGEBRA = """apply canonicalize compatible_with_shape direct_sum get_scope group has_memory_axis
has_thread_axis is_direct_sum_left is_direct_sum_right is_tile_inner is_tile_outer is_trainium
is_trivial pack permute_by_groups permute_dims size slice span storage tile tile_to unpack
verify_well_formed"""
MEMBERS = {
    "Axis": "limit name scope subscope",
    "Buffer": """align base broadcast_to byte_offset_of dtype elem_offset elem_offset_of expand_dims
        flatten flip layout local permute repeat reshape scope shape squeeze swizzles_address tile
        view __getitem__""",
    "BufferFix": "c clash family lambda_text layout notes span verdict wavefronts",
    "ComposeLayout": _ALGEBRA,
    "Conversion": "notes shape text",
    "Fault": "kind message other_source source threads",
    "Fix": "buffers ok tables text",
    "FunctionLayout": "apply shape size span",
    "IndexMap": "apply input_shape inverse is_padding shape view __call__",
    "Iter": "axis extent stride",
    "Line": "figures location",
    "Merge": "merged parts separate width_bytes",
    "Metrics": """excess executions fetched_bytes ideal ideal_sectors requests sectors used_bytes
        wavefronts ways worst""",
    "Partition": "join pieces shape source views",
    "Picture": "html save svg text _repr_html_ _repr_svg_",
    "Report": "errors ok regressions results unchecked",
    "Result": """assumptions claim evidence file ideal limit line message method params schedule
        source subject verdict wavefronts ways witness""",
    "SwizzleLayout": f"{_ALGEBRA} swizzle_inner",
    "Symbol": "subs",
    "TensorMap": "array box swizzle_bytes",
    "Thread": "index",
    "TileLayout": f"{_ALGEBRA} offset replica shard",
    "Trace": "blocks_run blocks_total excess faults ideal lines merges printed steps wavefronts",
    "Wavefronts": "after before ideal",
    "cute.Layout": "cosize modes offset shape size stride swizzle to_tile __call__",
}


@cache
def samples():
    """One object of each kind, from public calls alone, so that its class may be renamed."""
    report, fix = ls.verify(_INPUTS / "tile.toml"), ls.fix(_INPUTS / "tile.toml")
    trace, faulty = (
        ls.trace(_INPUTS / "sums.cu", grid=1, block=32, args=[np.zeros(size, np.float32)])
        for size in (32, 1)
    )
    return {
        "Axis": ls.laneid,
        "Buffer": ls.Buffer((4, 8), "f16"),
        "BufferFix": fix.buffers["a"],
        "ComposeLayout": ls.parse("Sw<3,3,3> o (8,64):(64,1)"),
        "Conversion": ls.convert("S[8:1]", "cute"),
        "Fault": faulty.faults[0],
        "Fix": fix,
        "FunctionLayout": ls.parse("lambda i: i * i", shape=[4]),
        "IndexMap": ls.layout_transform([6], lambda i: (i // 4, i % 4)),
        "Iter": ls.parse("S[8:1]").shard[0],
        "Line": trace.lines[0],
        "Merge": trace.merges[0],
        "Metrics": trace.lines[0].figures,
        "Partition": ls.concat([(2,), (2,)]),
        "Picture": ls.show("(8,8):(8,1)", dtype="f32"),
        "Report": report,
        "Result": report.results[0],
        "SwizzleLayout": ls.SwizzleLayout(3, 3, 3),
        "Symbol": ls.symbol("n"),
        "TensorMap": ls.TensorMap(np.zeros((8, 64), np.float16), (8, 64)),
        "Thread": faulty.faults[0].threads[0],
        "TileLayout": ls.parse("S[8:1]"),
        "Trace": trace,
        "Wavefronts": next(iter(fix.buffers["a"].wavefronts.values())),
        "cute.Layout": ls.cute.parse("8:1"),
    }


def signature(value):
    """The parameters as a lambda would list them, or None for what is not a function or class."""
    if not (inspect.isroutine(value) or inspect.isclass(value)):
        return None
    if inspect.isclass(value) and issubclass(value, Exception):
        return "message"

    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, int | str | tuple | None):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([plain(x) for x in parameters if x.name != _UNDOCUMENTED]))[1:-1]


@cache
def commands(command=main, path="layoutsmt"):
    """Each command's options, by every spelling, and its arguments, by position."""
    context, found = click.Context(command), {}
    arguments = [x for x in command.params if isinstance(x, click.Argument)]
    for parameter in command.params:
        facts = {
            "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
            "required": parameter.required,
            "repeats": parameter.multiple,
            "choices": list(map(str, getattr(parameter.type, "choices", ()))),
        }
        is_argument = parameter in arguments
        names = parameter.opts + parameter.secondary_opts
        for name in [f"argument {arguments.index(parameter) + 1}"] if is_argument else names:
            found[name] = {key: fact for key, fact in facts.items() if fact != _USUAL[key]}
    described = {path: found}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            described |= commands(command.get_command(context, name), f"{path} {name}")
    return described


if __name__ == "__main__":
    from layoutsmt.layout.axis import AXES

    names = {x: import_module(x).__all__ for x in MODULES}
    described = {
        "axes": sorted(AXES),
        "modules": {
            module: {x: signature(getattr(import_module(module), x)) for x in names[module]}
            for module in MODULES
        },
        "members": {
            kind: {x: signature(getattr(samples()[kind], x)) for x in members.split()}
            for kind, members in MEMBERS.items()
        },
        "commands": commands(),
    }
    Path(sys.argv[1]).write_text(json.dumps(described, indent=1) + "\n")
