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

from layoutsmt.cli.layout_flags import flag_message, given_keys, key_flags
from layoutsmt.cli.output import echo_errors, echo_styled
from layoutsmt.errors import KeyedError, LayoutError
from layoutsmt.files import write_whole
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.keys import declared_keys
from layoutsmt.ir.spec import ARCH_KEY
from layoutsmt.lift.emit import emit_spec
from layoutsmt.lift.recording import Recording
from layoutsmt.report.records import BadInput, Report
from layoutsmt.report.traces import TraceReport, to_json, to_text
from layoutsmt.sim import Location
from layoutsmt.tracing.launch import Finished
from layoutsmt.tracing.verdicts import judge

_KEYS = declared_keys(KernelRun)
# The file of an argument, a variable or a tensor map.
_ARRAY_FILE = re.compile(r"^(\s*(?:tensor_?map\s*\(|\w+\s*=)?\s*)(.+\.npy)\b", re.IGNORECASE)


def trace_file(file: str, keys: Mapping[str, object], arch: str, emit: Path | None) -> TraceReport:
    """`keys` are those of a `[kernel.NAME]` table. Bad input is recorded in the report."""
    try:
        return _traced(file, keys, arch, emit)
    except LayoutError as error:
        message = (
            flag_message(error, (ARCH_KEY, *_KEYS)) if isinstance(error, KeyedError) else str(error)
        )
        return TraceReport(Report((), (BadInput(file, message),)))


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


_FORMATS = {"text": to_text, "json": to_json}


@click.command()
@click.argument("file", metavar="FILE.cu|FILE.ptx")
@click.option("--arch", default="sm_90", show_default=True, help="What CUDA is compiled for.")
@key_flags(_KEYS)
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
    traced = trace_file(file, given_keys(flags), arch, emit_spec)
    if as_json or output == "json" or traced.report.results:
        echo_styled(_FORMATS["json" if as_json else output](traced))
    echo_errors(traced.report)
    sys.exit(traced.report.exit_code)
