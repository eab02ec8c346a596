"""The cases that others have published. Each row of `wavefronts.jsonl` credits its source."""

import json
from importlib.resources import files
from typing import Any

from layoutsmt.calibration.patterns import Pattern, Probe
from layoutsmt.hardware.instructions import MATRIX_ROWS, Instruction


def published_rows() -> list[dict[str, Any]]:
    text = files("layoutsmt.calibration").joinpath("wavefronts.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def published_patterns() -> list[Pattern]:
    return [
        Pattern(row["name"], _probe(row), tuple(row["addresses"]), row["source"])
        for row in published_rows()
    ]


def _probe(row: dict[str, Any]) -> Probe:
    lanes = sum(address is not None for address in row["addresses"])
    matrices = lanes // MATRIX_ROWS if row["op"] == "ldmatrix" else 0
    return Probe(Instruction(row["op"], matrices, row.get("trans", False)), row["bytes"])
