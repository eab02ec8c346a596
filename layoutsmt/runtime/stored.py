"""Reads the best kernels from a search's folder, and makes sure that they are as it left them."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from layoutsmt.cuda.plan import Json, LaunchPlan, plan_from_json, plan_to_json
from layoutsmt.errors import FileError, LayoutError
from layoutsmt.files import read_json, read_text
from layoutsmt.text import quote

FORMAT_VERSION = 1
RESULT_FILE = "result.json"

_AGAIN = "run the search again"


class Winner(NamedTuple):
    """The best kernel for one problem. `path` is its source file."""

    path: Path
    source: str
    plan: LaunchPlan
    arch: str
    ran_on_gpu: bool


def sealed(source: str, plan: LaunchPlan) -> Json:
    """Returns a winner's plan and checksums, as JSON. They catch accidents, not forgery."""
    stored = plan_to_json(plan)
    return {"source_sha256": _sha256(source), "plan_sha256": _plan_sha256(stored), "plan": stored}


def read_stored(folder: Path) -> tuple[list[Winner], bool]:
    """Returns the winner of each size bucket, smallest first, and whether there are buckets."""
    path = folder / RESULT_FILE
    document = _document(path)
    with _intact(path):
        if "buckets" not in document:
            return [_best(path, document)], False
        buckets = sorted(document["buckets"], key=lambda bucket: bucket["m"])
        if not buckets:
            raise KeyError("buckets")
        return [_bucket(folder, bucket, document["problem"]) for bucket in buckets], True


def changed_source(spec: Path) -> str | None:
    """Names the source of the winner that has this spec, if it is not as the search left it."""
    path = spec.with_name(RESULT_FILE)
    with suppress(LayoutError), _intact(path):
        for winner in (x for x in _document(path)["winners"] if x["spec"] == spec.name):
            source = _inside(spec.parent, winner["source"])
            text = read_text(source, errors="replace") if source.is_file() else ""
            return None if _sha256(text) == winner["source_sha256"] else source.name
    return None


def _bucket(parent: Path, bucket: Json, problem: Json) -> Winner:
    path = _inside(parent, bucket["folder"]) / RESULT_FILE
    document, wanted = _document(path), problem | {"m": bucket["m"]}
    with _intact(path):
        if document["problem"] != wanted:
            raise LayoutError(
                f"{path} is for another problem than {parent / RESULT_FILE}; {_AGAIN}"
            )
        return _best(path, document)


def _best(path: Path, document: Json) -> Winner:
    best = document["winners"][0]
    if _plan_sha256(best["plan"]) != best["plan_sha256"]:
        raise LayoutError(f"{path} is damaged: the plan has changed since the search; {_AGAIN}")
    source_path = _inside(path.parent, best["source"])
    with _readable(source_path, _AGAIN):
        # Line ends are translated, since a checkout on Windows may change them.
        source = read_text(source_path, errors="replace")
    if _sha256(source) != best["source_sha256"]:
        raise LayoutError(
            f"{source_path} has changed since the search, so it is neither proved nor checked; "
            f"restore it, or {_AGAIN}"
        )
    plan = plan_from_json(best["plan"])
    return Winner(source_path, source, plan, document["arch"], best["checked_on"] == "gpu")


def _document(path: Path) -> Json:
    remedy = "pass the folder that `layoutsmt search` wrote for one problem"
    with _readable(path, remedy):
        document: Json = read_json(path)
    with _intact(path):
        version = document["version"]
    if type(version) is not int or version != FORMAT_VERSION:
        raise LayoutError(
            f"{path} has the version {quote(version)}, but this layoutsmt reads version "
            f"{FORMAT_VERSION}; upgrade layoutsmt, or {_AGAIN}"
        )
    return document


@contextmanager
def _readable(path: Path, remedy_if_absent: str) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            raise LayoutError(f"{path} is damaged: {error}; {_AGAIN}") from None
        raise LayoutError(f"{path}: {error}; {remedy_if_absent}") from None


def _inside(folder: Path, name: str) -> Path:
    if Path(name).name != name or name == "..":
        raise ValueError(f"{quote(name)} is not a name in its folder")
    return folder / name


@contextmanager
def _intact(path: Path) -> Iterator[None]:
    try:
        yield
    except LayoutError:
        raise
    except KeyError as error:
        raise LayoutError(f"{path} is damaged: it lacks {error}; {_AGAIN}") from None
    except (IndexError, TypeError, ValueError) as error:
        raise LayoutError(f"{path} is damaged: {error}; {_AGAIN}") from None


def _plan_sha256(stored: Json) -> str:
    return _sha256(json.dumps(stored, sort_keys=True))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
