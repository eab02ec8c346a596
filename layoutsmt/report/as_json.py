"""A report as JSON."""

import json
from dataclasses import asdict
from typing import Any

from layoutsmt.report.records import Report

FORMAT_VERSION = 1

# A key that does not apply to a claim is left out rather than null.
_OPTIONAL = ("ways", "wavefronts", "ideal", "evidence", "params", "schedule", "source")


def to_json(report: Report) -> str:
    return json.dumps(to_document(report), indent=2)


def to_document(report: Report) -> dict[str, Any]:
    results = [
        {
            key: value
            for key, value in asdict(r).items()
            if value is not None or key not in _OPTIONAL
        }
        for r in report.results
    ]
    document = {"version": FORMAT_VERSION, "errors": list(map(asdict, report.errors))}
    return document | {"results": results, "unchecked": list(map(asdict, report.unchecked))}
