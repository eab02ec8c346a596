"""A report as JSON."""

import json
from dataclasses import asdict

from layoutsmt.report.records import Report

FORMAT_VERSION = 1

# A key that does not apply to a claim is left out rather than null.
_OPTIONAL = ("ways", "wavefronts", "ideal", "evidence", "params", "schedule")


def to_json(report: Report) -> str:
    results = [
        {
            key: value
            for key, value in asdict(r).items()
            if value is not None or key not in _OPTIONAL
        }
        for r in report.results
    ]
    document = {"version": FORMAT_VERSION, "errors": list(map(asdict, report.errors))}
    document |= {"results": results, "unchecked": list(map(asdict, report.unchecked))}
    return json.dumps(document, indent=2)
