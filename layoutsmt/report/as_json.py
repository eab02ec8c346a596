"""Writes a report as JSON, and reads its results back as a baseline."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from layoutsmt.errors import FileError, LayoutError
from layoutsmt.files import read_json
from layoutsmt.ir.finding import Verdict
from layoutsmt.report.records import Regression, Report, Result, Waiver
from layoutsmt.report.stacks import relative
from layoutsmt.text import quote

FORMAT_VERSION = 1
_COUNTS = ("ways", "wavefronts", "ideal", "excess", "full_ideal", "limit")
# A key that does not apply to a claim is left out rather than null.
_TRACED = ("source", "stack", "other_stack", "stack_inferred", "data_dependent")
_OPTIONAL = (*_COUNTS, "evidence", "params", "schedule", *_TRACED)
_HEAD = ("file", "subject", "claim", "verdict", "line", "method")
_KEYS = (*_HEAD, *_OPTIONAL, "witness", "message", "assumptions")
_REMEDY = "save one with `layoutsmt verify --format json`"


def to_json(report: Report) -> str:
    return json.dumps(to_document(report), indent=2)


def to_document(report: Report) -> dict[str, Any]:
    document = {
        "version": FORMAT_VERSION,
        "errors": list(map(asdict, report.errors)),
        "results": list(map(_result, report.results)),
        "unchecked": list(map(asdict, report.unchecked)),
        "waivers": [_waiver(x) | {"findings": count} for x, count in report.waivers.items()],
    }
    if report.regressions is not None:
        document["regressions"] = list(map(_regression, report.regressions))
    return document


def _result(result: Result) -> dict[str, Any]:
    values = {key: getattr(result, key) for key in _KEYS}
    fields = {key: x for key, x in values.items() if x is not None or key not in _OPTIONAL}
    if result.waived_by:
        fields["waived_by"] = list(map(_waiver, result.waived_by))
    return fields


def _waiver(waiver: Waiver) -> dict[str, Any]:
    return asdict(waiver) | {"file": relative(waiver.file) or waiver.file}


def _regression(regression: Regression) -> dict[str, Any]:
    names = ("file", "line", "subject", "claim", "params")
    place = {name: getattr(regression.result, name) for name in names}
    return {"kind": regression.kind, **place, "change": regression.change}


def read_results(path: Path) -> list[Result]:
    """Reads only the fields that a comparison needs. The rest may differ between releases."""
    try:
        document = read_json(path)
        if (version := document["version"]) == FORMAT_VERSION:
            return [_read_result(fields) for fields in _typed(document["results"], list)]
    except FileError as error:
        raise LayoutError(f"{path}: {error}; {_REMEDY}") from None
    except (LookupError, TypeError):
        raise LayoutError(f"{path} is not a report; {_REMEDY}") from None
    raise LayoutError(f"{path} has format version {quote(version)}; upgrade layoutsmt")


def _read_result(fields: Any) -> Result:
    params = _typed(_typed(fields, dict).get("params", {}), dict)
    witness = _typed(fields.get("witness", {}), dict)
    _typed(witness.get("kind"), str | None)
    for name in ("sectors", "site", "sites", "ends_run"):
        _typed(witness.get(name, 0), int)
    waivers = _typed(fields.get("waived_by", []), list)
    counts = {name: _typed(fields.get(name), int | None) for name in _COUNTS}
    is_in_range = all(0 <= (x or 0) < 1 << 64 for x in counts.values())
    if not is_in_range or fields["verdict"] not in get_args(Verdict):
        raise TypeError("not a result")
    return Result(
        file=_typed(fields["file"], str),
        subject=_typed(fields["subject"], str),
        claim=_typed(fields["claim"], str),
        verdict=fields["verdict"],
        line=_typed(fields.get("line"), int | None),
        method=_typed(fields["method"], str),
        params={name: _typed(value, int) for name, value in params.items()} or None,
        witness=witness,
        message="",
        assumptions=tuple(_typed(x, str) for x in _typed(fields.get("assumptions", []), list)),
        source=_typed(fields.get("source"), str | None),
        frames=() if "stack" in fields else None,
        waived_by=tuple(Waiver(x["file"], x["line"], x["kind"]) for x in waivers),
        **counts,
    )


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(kind)
    return value
