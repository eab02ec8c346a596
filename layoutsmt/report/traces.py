"""Prints a trace: the metrics of each call site, and then `verify`'s report of its verdicts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from layoutsmt import sim
from layoutsmt.hardware.banks import bank_rule, explain_banks
from layoutsmt.report import as_json, as_text
from layoutsmt.report.records import Report
from layoutsmt.report.stacks import CallTree

_HEADINGS = ("", "executions", "wavefronts", "ideal", "excess", "sectors", "used")


@dataclass(frozen=True, slots=True)
class TraceReport:
    """A trace's report. `trace` is None if nothing ran, and `code` has the source lines' text."""

    report: Report
    trace: sim.Trace | None = None
    code: Mapping[sim.Location, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def explain_conflict(site: sim.Site, worst: sim.Execution) -> str:
    addresses = dict(zip(worst.lanes, worst.addresses, strict=True))
    return explain_banks(bank_rule(site.kind, site.width_bytes), addresses).describe(
        f"{site.describe()} by warp {worst.warp} of block {worst.block}",
        lambda lane: f"byte {addresses[lane]}",
    )


def explain_merge(merge: sim.Merge) -> str:
    noun = "load" if merge.parts[0].site.kind == "ld" else "store"
    what = f"{len(merge.parts)} {noun}s" if len(merge.parts) > 1 else f"this {noun} and others"
    verb = "merged" if merge.is_assembled else "may merge"
    return (
        f"ptxas {verb} {what} into one of {merge.width_bytes} bytes: "
        f"{merge.separate.wavefronts} wavefronts apart (ideal {merge.separate.ideal}), "
        f"{merge.merged.wavefronts} merged (ideal {merge.merged.ideal})"
    )


def to_json(traced: TraceReport) -> str:
    document = as_json.to_document(traced.report) | {"notes": traced.notes}
    return json.dumps(document | {"trace": traced.trace and _trace_json(traced.trace)}, indent=2)


def to_text(traced: TraceReport) -> str:
    blocks = [_printable(traced.trace.printed).rstrip("\n")] if traced.trace else []
    if traced.trace and traced.trace.instructions:
        blocks += ["\n".join(_table(traced.trace.lines, traced.code))]
        blocks += ["\n".join(_merge_lines(traced.trace.merges))]
    blocks += [as_text.to_text(traced.report), "\n".join(traced.notes)]
    return "\n\n".join(filter(None, blocks))


def _printable(text: str) -> str:
    """Drops control characters from a kernel's output, which must not drive the terminal."""
    return "".join(x for x in text if x.isprintable() or x in "\n\t")


def _table(lines: Sequence[sim.LineMetrics], code: Mapping[sim.Location, str]) -> Iterator[str]:
    rows: list[tuple[Sequence[str], str]] = [(_HEADINGS, "")]
    tree = CallTree([line.stack for line in lines])
    for line, name in zip(lines, tree.names(code), strict=True):
        text = next((code[x] for x in tree.branch(line.stack)[::-1] if x in code), "")
        name = (name or line.instructions[0].place) + " ?" * line.stack_inferred
        rows.append(((name, *_cells(line.metrics)), text))
    rows.append((("total", *_cells(sum((line.metrics for line in lines), sim.Metrics()))), ""))
    widths = [max(len(cells[at]) for cells, _ in rows) for at in range(len(_HEADINGS))]
    yield f"{'':{widths[0]}}  {'shared memory':{sum(widths[1:5]) + 6}}  global memory"
    for (name, *cells), text in rows:
        numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        yield "  ".join([name.ljust(widths[0]), *numbers, _shortened(text)]).rstrip()
    if any(line.stack_inferred for line in lines):
        yield "? The callers are inferred, so some counts may belong to another call of the helper."


def _merge_lines(merges: Sequence[sim.Merge]) -> Iterator[str]:
    """Describes each merge, with its unrolled copies added up."""
    groups: dict[tuple[str, str, int, int, bool], list[sim.Merge]] = {}
    for merge in merges:
        first = merge.parts[0]
        key = first.place, first.site.kind, len(merge.parts), merge.width_bytes, merge.is_assembled
        groups.setdefault(key, []).append(merge)
    for (where, *_), group in groups.items():
        separate = sum((each.separate for each in group), sim.Metrics())
        merged = sum((each.merged for each in group), sim.Metrics())
        text = explain_merge(replace(group[0], separate=separate, merged=merged))
        yield from as_text.wrapped("", f"{where}: {text}", indent=2)


def _cells(metrics: sim.Metrics) -> list[str]:
    shared = (metrics.executions, metrics.wavefronts, metrics.ideal, metrics.excess)
    cells = list(map(str, shared)) if metrics.executions else ["-"] * len(shared)
    if not metrics.sectors:
        return [*cells, "-", "-"]
    return [*cells, str(metrics.sectors), f"{100 * metrics.used_bytes // metrics.fetched_bytes}%"]


def _shortened(code: str) -> str:
    text = "".join(filter(str.isprintable, " ".join(code.split())))
    return text if len(text) <= 40 else f"{text[:37]}..."


def _trace_json(trace: sim.Trace) -> dict[str, Any]:
    totals = ("blocks_run", "blocks_total", "steps", "wavefronts", "ideal", "excess", "printed")
    return {key: getattr(trace, key) for key in (*totals, "unassembled")} | {
        "lines": [
            {
                "file": line.location and line.location.path,
                "line": line.location and line.location.line,
                "stack": list(map(str, line.stack)),
                "stack_inferred": line.stack_inferred,
                "ptx_lines": [each.site.line for each in line.instructions],
                **_metrics_json(line.metrics),
            }
            for line in trace.lines
        ],
        "merges": [
            {
                "source": merge.parts[0].place,
                "ptx_lines": [each.site.line for each in merge.parts],
                "bytes": merge.width_bytes,
                "assembled": merge.is_assembled,
                "separate": _metrics_json(merge.separate),
                "merged": _metrics_json(merge.merged),
            }
            for merge in trace.merges
        ],
    }


def _metrics_json(metrics: sim.Metrics) -> dict[str, Any]:
    worst = metrics.worst and asdict(metrics.worst) | {"banks": metrics.worst.banks}
    derived = {"excess": metrics.excess, "fetched_bytes": metrics.fetched_bytes, "worst": worst}
    return asdict(metrics) | derived
