"""Compares a report with an earlier one, so that a gate fails only on what got worse."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from layoutsmt.report.records import Regression, Report, Result

# Triton's accesses go by their lines, and its layouts by numbers that it gives out in order.
_TRITON_NUMBERS = r"(_\d+)+$|(?<=[a-z])\d+(?=_)"


def against(report: Report, baseline: Sequence[Result]) -> Report:
    old, new = _grouped(baseline), _grouped(report.results)
    unread = {os.path.abspath(error.file) for error in report.errors}
    regressions = [x for key, group in new.items() for x in _worsened(group, old.get(key, []))]
    for key, group in old.items():
        if os.path.abspath(group[0].file) not in unread:
            regressions += _vanished(group, new.get(key, []))
    return replace(report, regressions=tuple(regressions))


def _grouped(results: Iterable[Result]) -> dict[Hashable, list[Result]]:
    """By what stays the same when a file is edited. A trace or IR has several in a group."""
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for x in results:
        is_triton = x.file.lower().endswith(".ttgir")
        subject = re.sub(_TRITON_NUMBERS, "", x.subject) if is_triton else x.subject
        claim = "conflict-free" if x.claim == "max-ways" else x.claim
        groups[os.path.abspath(x.file), subject, claim, frozenset((x.params or {}).items())].append(
            x
        )
    return groups


def _worsened(new: list[Result], old: list[Result]) -> Iterator[Regression]:
    """Each old result excuses at most one new one, and the costliest are paired first."""
    spare = sorted(old, key=_cost, reverse=True)
    for result in sorted(new, key=_cost, reverse=True):
        before = next((x for x in spare if _excuses(x, result)), None)
        if before is not None:
            spare.remove(before)
            if change := _rise(before, result):
                yield Regression("wavefronts", result, change)
        elif result.verdict == "refuted":
            yield Regression("refuted", result, "newly refuted")
        elif result.verdict == "unknown":
            yield Regression("unknown", result, "newly unknown")


def _rise(old: Result, new: Result) -> str | None:
    # With symbols a figure is the witness's, so only those for the same values compare.
    if (
        any(old.witness.get(key) != new.witness.get(key) for key in ("params", "bases"))
        and not new.holds
    ):
        return None
    figures = {
        "wavefronts": (old.wavefronts, new.wavefronts),
        "ways": (old.ways, new.ways),
        "sectors": (old.witness.get("sectors"), new.witness.get("sectors")),
    }
    rises = (f"{b} {unit}, up from {a}" for unit, (a, b) in figures.items() if a and b and b > a)
    return next(rises, None)


def _cost(result: Result) -> tuple[bool, int, int]:
    return not result.holds, result.wavefronts or 0, result.ways or 0


def _excuses(old: Result, new: Result) -> bool:
    is_same_fault = old.witness.get("kind") == new.witness.get("kind")
    return new.holds or (old.verdict == new.verdict and is_same_fault)


def _vanished(old: list[Result], new: list[Result]) -> list[Regression]:
    # A trace has a result for each fault, and all of them stand for one claim.
    claims = old[:1] if old[0].method == "trace" else old
    if lost := claims[len(new) :]:
        return [Regression("vanished", x, "no longer claimed") for x in lost]
    limit = max(x.limit or 1 for x in new)
    weakened = (x for x in old if x.holds and (x.limit or 1) < limit)
    return [Regression("vanished", x, f"its limit was raised to {limit}") for x in weakened]
