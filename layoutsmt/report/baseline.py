"""Compares a report with an earlier one, so that a gate fails only on what got worse."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from layoutsmt.report.records import Regression, Report, Result

_MAX_WAYS, _CONFLICT_FREE = "max-ways", "conflict-free"


def against(report: Report, baseline: Sequence[Result]) -> Report:
    old, new = _grouped(baseline), _grouped(report.results)
    unread = {_file(error.file) for error in report.errors}
    regressions = [x for key, group in new.items() for x in _worsened(group, old.get(key, []))]
    for key, group in old.items():
        if _file(group[0].file) not in unread:
            regressions += _vanished(group, new.get(key, []))
    return replace(report, regressions=tuple(regressions))


def _grouped(results: Iterable[Result]) -> dict[Hashable, list[Result]]:
    """By what stays the same when a file is edited. A trace or IR has several in a group."""
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for x in results:
        # Triton's accesses have no names, so they go by their lines, which move.
        subject = re.sub(r"_\d+$", "", x.subject) if _is_triton_access(x) else x.subject
        claim = _CONFLICT_FREE if x.claim == _MAX_WAYS else x.claim
        groups[_file(x.file), subject, claim, frozenset((x.params or {}).items())].append(x)
    return groups


def _is_triton_access(result: Result) -> bool:
    return result.file.lower().endswith(".ttgir") and result.subject.startswith("access.")


def _file(name: str) -> str:
    return os.path.abspath(name)


def _worsened(new: list[Result], old: list[Result]) -> Iterator[Regression]:
    """Each old result excuses at most one new one, and the costliest are paired first."""
    spare = sorted(old, key=_cost, reverse=True)
    for result in sorted(new, key=_cost, reverse=True):
        before = next((x for x in spare if _excuses(x, result)), None)
        if before is not None:
            spare.remove(before)
            if (result.wavefronts or 0) > (before.wavefronts or 0) > 0:
                change = f"{result.wavefronts} wavefronts, up from {before.wavefronts}"
                yield Regression("wavefronts", result, change)
            elif (result.ways or 0) > (before.ways or 0) > 0:
                yield Regression("wavefronts", result, f"{result.ways} ways, up from {before.ways}")
        elif result.verdict == "refuted":
            yield Regression("refuted", result, "newly refuted")
        elif result.verdict == "unknown":
            yield Regression("unknown", result, "newly unknown")


def _cost(result: Result) -> tuple[bool, int, int]:
    return not result.holds, result.wavefronts or 0, result.ways or 0


def _excuses(old: Result, new: Result) -> bool:
    is_same_fault = old.witness.get("kind") == new.witness.get("kind")
    return new.holds or (old.verdict == new.verdict and is_same_fault)


def _vanished(old: list[Result], new: list[Result]) -> list[Regression]:
    # A trace has a result for each fault, so fewer of them is no loss.
    lost = old[len(new) :] if old[0].method != "trace" else old[: not new]
    if any(x.claim == _MAX_WAYS for x in new):
        lost += [x for x in old if x.claim == _CONFLICT_FREE and x not in lost][:1]
    return [Regression("vanished", x, "no longer claimed") for x in lost]
