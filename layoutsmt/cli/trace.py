"""`layoutsmt trace`: traces the one kernel that its flags describe, and may lift it to a spec."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.layout_flags import flag_message, given_keys, key_flags
from layoutsmt.cli.output import echo_errors, echo_styled
from layoutsmt.errors import KeyedError, LayoutError, blame
from layoutsmt.frontends.toml.kernels import read_kernel
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.keys import ARCH_KEY, declared_keys
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.validate import validate
from layoutsmt.report.records import Diagnostic, Report, Result
from layoutsmt.report.traces import TraceReport, to_json, to_text
from layoutsmt.sim import Location
from layoutsmt.tracing.launch import Finished
from layoutsmt.tracing.verdicts import judge

_KEYS = declared_keys(KernelRun)
_FORMATS = {"text": to_text, "json": to_json}
_REPAIR = "To find a layout with no conflict, run layoutsmt fix with the same file and flags."
_ACCEPT = (
    "To accept a data-dependent conflict, give its line the comment: layoutsmt: allow conflict"
)


@click.command()
@click.argument("file", metavar="FILE.cu|FILE.ptx")
@click.option("--arch", help="What CUDA is compiled for: by default the nvcc flags', or sm_90.")
@key_flags(_KEYS)
@click.option(
    "--emit-spec", type=click.Path(path_type=Path), help="Write a spec here, for verify and fix."
)
@click.option("--format", "output", type=click.Choice(list(_FORMATS), False), default="text")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def trace(
    file: str, arch: str | None, emit_spec: Path | None, output: str, as_json: bool, **flags: Any
) -> None:
    """Run a kernel on the CPU, and report its bank conflicts and faults by call site.

    Exits with 0 if the run passed, 1 on a conflict or a fault, 2 on bad input, and 3 if the
    kernel could not be run to its end or judged.
    """
    try:
        traced = _traced(file, given_keys(flags), arch, emit_spec)
    except LayoutError as error:
        keys = ARCH_KEY, *_KEYS
        message = flag_message(error, keys) if isinstance(error, KeyedError) else str(error)
        traced = TraceReport(Report((), (Diagnostic(file, message),)))
    if as_json or output == "json" or traced.report.results:
        echo_styled(_FORMATS["json" if as_json else output](traced))
    echo_errors(traced.report)
    sys.exit(traced.report.exit_code)


def _traced(file: str, keys: Mapping[str, Any], arch: str | None, emit: Path | None) -> TraceReport:
    if emit and emit.suffix.lower() in (".cu", ".cuh", ".ptx", ".npy"):
        raise LayoutError(f"--emit-spec would write over {emit}; name a .toml file")
    with blame("arch"):
        setting = Setting(DEFAULT_ARCH if arch is None else find_arch(arch))
    path = "kernel", keys.get("kernel", Path(file).stem)
    keys = {"file": file, **keys}
    run = read_kernel(Table(keys, path, None), Params({}))
    validate(spec := Spec(setting, (), kernels=(run,)))
    results, finished = judge(file, spec, run, Path())
    if not finished:
        return TraceReport(Report(tuple(results)))
    results = [replace(result, subject=f"kernel.{finished.entry.name}") for result in results]
    notes: list[str] = []
    if emit:
        from layoutsmt.emit.save import save_spec  # A plain trace need not wait for the lifter.

        is_written, notes = save_spec(emit, run, finished, keys)
        if not is_written:
            message = f"no shared access could be lifted, so {emit} was not written"
            head = {x: getattr(results[0], x) for x in ("file", "subject", "line", "assumptions")}
            results.append(Result("recovered", "unknown", "trace", message, **head))
    else:
        conflicts = (x for x in results if x.outcome == "refuted" and x.ways)
        notes += dict.fromkeys(_ACCEPT if x.data_dependent else _REPAIR for x in conflicts)
    return TraceReport(Report(tuple(results)), finished.trace, _code(finished), tuple(notes))


def _code(finished: Finished) -> dict[Location, str]:
    """Returns the text of each traced line. No file is read but the one that was given."""
    source = finished.source
    if source.is_ptx or not source.path:
        return {}
    texts = dict(enumerate(source.text.split("\n"), start=1))
    places = {frame for line in finished.trace.lines for frame in line.stack}
    own = (x for x in places if Path(x.path).resolve() == source.path.resolve())
    return {location: texts.get(location.line, "") for location in own}
