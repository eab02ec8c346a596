"""Writes a report's proof obligations as a folder of SMT-LIB files with an index."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from layoutsmt.errors import LayoutError
from layoutsmt.files import write_whole, writing
from layoutsmt.report.records import Report, Result

_FORMAT_VERSION = 1
_INDEX = "index.json"
_FORMAT = "layoutsmt obligations"
_OURS = "; layoutsmt obligation"
_STEM_CHARS = 100
_HEAD_BYTES = 256


def write_obligations(report: Report, folder: Path) -> None:
    """Writes the SMT-LIB files, and removes an earlier run's, which would pass for this one's."""
    index = folder / _INDEX
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if index.exists() and _FORMAT.encode() not in _head(index):
            raise LayoutError(f"{index} was not written by layoutsmt; choose another folder")
        index.unlink(missing_ok=True)
        for path in folder.glob("*.smt2"):
            if _head(path).startswith(_OURS.encode()):
                path.unlink()
    document = {
        "format": _FORMAT,
        "version": _FORMAT_VERSION,
        "claims": [_write_claim(result, n, folder) for n, result in enumerate(report.results, 1)],
        # Otherwise the obligations would seem to stand for all of the input.
        "errors": list(map(asdict, report.errors)),
        "unchecked": list(map(asdict, report.unchecked)),
    }
    write_whole(index, json.dumps(document, indent=2) + "\n")


def _head(path: Path) -> bytes:
    """Reads enough of a file to tell whether layoutsmt wrote it."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _write_claim(result: Result, number: int, folder: Path) -> dict[str, object]:
    words = re.findall(r"[\w-]+", f"{Path(result.file).stem} {result.title}", re.ASCII)
    stem = f"{number:04}.{'.'.join(words)[:_STEM_CHARS]}"
    names = [f"{stem}.{part}.smt2" for part in range(1, len(result.obligations) + 1)]
    for name, script in zip(names, result.obligations, strict=True):
        write_whole(folder / name, f"{_OURS} of {result.title!a} in {result.file!a}\n{script}")
    fields = ("file", "line", "subject", "claim", "params", "verdict", "method")
    return {name: getattr(result, name) for name in fields} | {"obligations": names}
