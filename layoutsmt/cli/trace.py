"""`layoutsmt trace`.

Traces the one kernel that the flags of `layoutsmt trace` describe.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.layout_flags import given_flags
from layoutsmt.cli.output import echo_errors, echo_styled
from layoutsmt.errors import LayoutError
from layoutsmt.files import write_whole
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.lift.emit import emit_spec
from layoutsmt.lift.recording import Recording
from layoutsmt.report.records import BadInput, Report
from layoutsmt.report.traces import TraceReport, to_json, to_text
from layoutsmt.sim import Location
from layoutsmt.tracing.launch import Finished
from layoutsmt.tracing.verdicts import judge

_FLAGS = {"args": "arg", "defines": "define", "variables": "var"}
# The file of an argument, a variable or a tensor map.
_ARRAY_FILE = re.compile(r"^(\s*(?:tensor_?map\s*\(|\w+\s*=)?\s*)(.+\.npy)\b", re.IGNORECASE)


def trace_file(file: str, keys: Mapping[str, object], arch: str, emit: Path | None) -> TraceReport:
    """`keys` are those of a `[kernel.NAME]` table. Bad input is recorded in the report."""
    try:
        return _traced(file, keys, arch, emit)
    except LayoutError as error:
        return TraceReport(Report((), (BadInput(file, _with_flag(str(error))),)))


def _traced(file: str, keys: Mapping[str, object], arch: str, emit: Path | None) -> TraceReport:
    if emit and emit.suffix.lower() in (".cu", ".cuh", ".ptx", ".npy"):
        raise LayoutError(f"--emit-spec would write over {emit}; name a .toml file")
    (spec,) = read_specs({"arch": arch, "kernel": {"flags": {"file": file, **keys}}})
    recording = Recording() if emit else None
    results, finished = judge(file, spec, replace(spec.kernels[0], name=""), Path(), recording)
    name = finished.entry.name if finished else keys.get("kernel", Path(file).stem)
    results = [replace(result, subject=f"kernel.{name}") for result in results]
    notes = []
    if emit and recording and finished:
        emitted = emit_spec(finished, recording, _table_keys(file, keys, emit.parent))
        notes += [f"Not in the spec: {gap}" for gap in emitted.gaps]
        if emitted.text:
            write_whole(emit, emitted.text)
            if emitted.lacks_conflict:
                notes.append(
                    "An access that is not in the spec conflicts, and fix does not see it. "
                    "So the spec has a kernel table, with which verify traces the kernel again."
                )
            command = "fix" if emitted.has_conflict else "verify"
            notes.append(f"Wrote {emit}. Next, run: layoutsmt {command} {shlex.quote(str(emit))}")
        else:
            message = f"no shared access could be recovered, so {emit} was not written"
            like = replace(results[0], claim="recovered", source=None, witness={})
            results.append(replace(like, verdict="unknown", message=message))
    elif any(result.verdict == "refuted" and result.ways for result in results):
        notes.append("To find a layout with no conflict, add --emit-spec FILE.toml and run fix.")
    report = Report(tuple(results))
    if not finished:
        return TraceReport(report)
    return TraceReport(report, finished.trace, _code(finished), tuple(notes))


def _table_keys(file: str, keys: Mapping[str, object], folder: Path) -> dict[str, object]:
    """The flags as the keys of a spec in `folder`, where its paths start."""

    def moved(path: str) -> str:
        return os.path.relpath(Path(path).resolve(), folder.resolve())

    def with_files_moved(text: str) -> str:
        return _ARRAY_FILE.sub(lambda match: match[1] + moved(match[2]), text, count=1)

    table = {"file": moved(file), **keys}
    for key, move in (
        ("include", moved),
        ("args", with_files_moved),
        ("variables", with_files_moved),
    ):
        if isinstance(items := table.get(key), tuple | list):
            table[key] = [move(str(item)) for item in items]
    return table


def _code(finished: Finished) -> dict[Location, str]:
    """Only the file that was given is read, whatever others its line information names."""
    source = finished.source
    if source.is_ptx or not source.path:
        return {}
    texts = dict(enumerate(source.text.split("\n"), start=1))
    places = (line.location for line in finished.trace.lines if line.location)
    own = (x for x in places if Path(x.path).resolve() == source.path.resolve())
    return {location: texts.get(location.line, "") for location in own}


def _with_flag(message: str) -> str:
    """Names the flag where the reader of specs has named its key."""
    head, _, cause = message.partition(": ")
    if head != "arch" and not head.startswith("kernel.flags"):
        return message
    key = head.removeprefix("kernel.flags").removeprefix(".")
    return f"--{_FLAGS.get(key, key).replace('_', '-')}: {cause}" if key else cause


_FORMATS = {"text": to_text, "json": to_json}


@click.command()
@click.argument("file", metavar="FILE.cu|FILE.ptx")
@click.option("--kernel", metavar="NAME", help="Such as gemm, ns::gemm or 'transpose<32>'.")
@click.option("-I", "--include", multiple=True, metavar="FOLDER", help="A folder of headers.")
@click.option("-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="A macro.")
@click.option("--arch", default="sm_90", show_default=True, help="What CUDA is compiled for.")
@click.option("--grid", metavar="X[,Y[,Z]]", help="In blocks.  [default: 1]")
@click.option("--block", metavar="X[,Y[,Z]]", help="In threads.  [default: the PTX's .reqntid]")
@click.option("--shared", metavar="BYTES", help="Dynamic shared memory.")
@click.option(
    "--arg",
    "args",
    multiple=True,
    metavar="VALUE",
    help="One for each parameter: 'f16[256,256]', 'f32[64]=0', 'i32[64]=0..9', a.npy, 256, 1.5, "
    "'f16(1.5)' or 'tensormap(f16[256,256], box=[64,64], swizzle=128)'.",
)
@click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="NAME=ARRAY",
    help="The contents of a __constant__ or __device__ variable.",
)
@click.option("--seed", metavar="NUMBER", help="For the arrays' contents.  [default: 0]")
@click.option("--blocks", metavar="COUNT", help="Run only this many, from the first to the last.")
@click.option("--max-steps", metavar="COUNT", help="Warp instructions.  [default: 10000000]")
@click.option("--max-ways", metavar="WAYS", help="Tolerate conflicts up to this.")
@click.option("--emit-spec", type=click.Path(path_type=Path), help="Write a spec for fix here.")
@click.option("--format", "output", type=click.Choice(list(_FORMATS), False), default="text")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def trace(
    file: str, arch: str, emit_spec: Path | None, output: str, as_json: bool, **flags: Any
) -> None:
    """Run a kernel on the CPU, and report its bank conflicts and faults by source line.

    Exits with 0 if the run passed, 1 on a conflict or a fault, 2 on bad input, and 3 if the
    kernel could not be run to its end or judged.
    """
    traced = trace_file(file, given_flags(flags), arch, emit_spec)
    if as_json or output == "json" or traced.report.results:
        echo_styled(_FORMATS["json" if as_json else output](traced))
    echo_errors(traced.report)
    sys.exit(traced.report.exit_code)
