"""Compares a report with an earlier one, so that a gate fails only on what got worse."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from layoutsmt.claims.registry import CLAIMS
from layoutsmt.report.records import COMPLETES, HOST, Regression, Report, Result

_IMPLIED = {x.name for x in CLAIMS if x.is_implied}
_STRICT_NAMES = {x.name: x.relaxes for x in CLAIMS if x.relaxes}
_UNITS = {x.name: x.unit for x in CLAIMS}


def against(report: Report, baseline: Sequence[Result]) -> Report:
    old, new = _grouped(baseline), _grouped(report.results)
    unread = {os.path.abspath(error.file) for error in report.errors}
    files = {os.path.abspath(result.file) for result in report.results}
    subjects = {key[:-1] for key in new}
    regressions = [x for key, group in new.items() for x in _worsened(group, old.get(key, []))]
    for key, (first, *_) in old.items():
        file = os.path.abspath(first.file)
        # A compiler chooses a TTGIR's layouts and accesses, so only the file must stay.
        is_kept = _is_triton(first) and file in files
        is_implied = first.claim in _IMPLIED and key[:-1] in subjects
        is_cured = first.subject == HOST or first.claim == COMPLETES
        if not (is_kept or is_implied or is_cured or file in unread):
            regressions += _vanished(first, new.get(key, []))
    return replace(report, regressions=tuple(regressions))


def _is_triton(result: Result) -> bool:
    return result.file.lower().endswith(".ttgir")


def _grouped(results: Iterable[Result]) -> dict[tuple[Hashable, ...], list[Result]]:
    """Groups by what survives an edit of the file. A trace or a TTGIR has several in a group."""
    groups: dict[tuple[Hashable, ...], list[Result]] = defaultdict(list)
    for x in results:
        subject = x.subject.partition(".")[0] if _is_triton(x) else x.subject
        sweep = frozenset((x.params or {}).items())
        claim = _STRICT_NAMES.get(x.claim, x.claim)
        groups[os.path.abspath(x.file), subject, sweep, claim].append(x)
    return groups


def _worsened(new: list[Result], old: list[Result]) -> Iterator[Regression]:
    """Lets each old result excuse at most one new one, and pairs the costliest first."""
    findings = [x.witness for x in (*new, *old) if not x.holds]
    # While a kernel has as many call sites as before, each is known by its rank, wherever it moves.
    traits = ["kind", *["site"] * (len({x.get("sites") for x in findings}) == 1)]
    traits += ["ends_run"] * all("ends_run" in x for x in findings if "kind" in x)

    def likeness(result: Result) -> Hashable:
        return result.verdict, *map(result.witness.get, traits)

    # A waived finding takes its own entry out of the baseline, so that this excuses no other.
    waived = Counter((likeness(x), _share(x)) for x in new if x.waived_by)
    waived -= Counter((likeness(x), _share(x)) for x in old if x.waived_by)
    new, old = ([x for x in results if not x.waived_by] for results in (new, old))
    # A baseline with no stacks has one finding for all the callers of a line.
    is_by_line = any(x.source and x.frames is None for x in old)
    spare: dict[Hashable, deque[Result]] = defaultdict(deque)
    for result, *_ in _copies(old, is_by_line=False):
        if waived[likeness(result), _share(result)] and not is_by_line:
            waived[likeness(result), _share(result)] -= 1
        else:
            spare[likeness(result)].append(result)
    for copies in _copies(new, is_by_line):
        first = copies[0]
        # One that holds may be what is left of any fault.
        left = next(filter(None, spare.values()), None)
        like = left if first.holds else spare[likeness(first)]
        if like:
            if change := _rise(like.popleft(), first):
                worst = (x for x in copies if _share(x) == _share(first))
                yield from (Regression("wavefronts", x, change) for x in worst)
        elif first.verdict in ("refuted", "unknown"):
            yield from (Regression(first.verdict, x, f"newly {x.verdict}") for x in copies)


def _copies(results: Sequence[Result], is_by_line: bool) -> list[list[Result]]:
    """Groups Triton's repeats of an access, or a line's callers. The costliest come first."""
    found: dict[Hashable, list[Result]] = defaultdict(list)
    by_cost = sorted(results, key=lambda x: (x.verdict != "refuted", -_share(x)))
    for position, x in enumerate(by_cost if is_by_line else results):
        key: Hashable = position
        if _is_triton(x) and x.subject.startswith("access."):
            key = x.verdict, x.assumptions, _share(x)
        elif is_by_line and x.source:
            key = x.witness.get("kind"), frozenset((x.source, x.witness.get("other_source")))
        found[key].append(x)
    return sorted(found.values(), key=lambda copies: (copies[0].holds, -_share(copies[0])))


def _share(result: Result) -> float:
    """Returns the excess for each wavefront or sector needed, so that widths can be compared."""
    if result.excess is not None and result.full_ideal:
        return result.excess / result.full_ideal
    return _share_by_cost(result)


def _share_by_cost(result: Result) -> float:
    return result.wavefronts / result.ideal - 1 if result.wavefronts and result.ideal else 0


def _rise(old: Result, new: Result) -> str | None:
    if old.excess is None or new.excess is None:
        return _rise_by_cost(old, new)
    if _share(new) <= _share(old):
        return None
    unit = _UNITS.get(new.claim, "wavefronts")
    if new.full_ideal == old.full_ideal:
        return f"{new.excess} {unit} in excess, up from {old.excess}"
    return (
        f"{new.excess} {unit} in excess of {new.full_ideal}, "
        f"up from {old.excess} in excess of {old.full_ideal}"
    )


def _rise_by_cost(old: Result, new: Result) -> str | None:
    """Compares results with no `excess`. A witness's cost compares only at the same values."""
    is_same_case = old.witness.get("params") == new.witness.get("params")
    if old.wavefronts and is_same_case and _share_by_cost(new) > _share_by_cost(old):
        return f"{new.wavefronts} wavefronts, up from {old.wavefronts}"
    before, after = (x.witness.get("sectors", 0) for x in (old, new))
    is_same_case &= (old.limit, old.witness.get("bases")) == (new.limit, new.witness.get("bases"))
    return f"{after} sectors, up from {before}" if is_same_case and 0 < before < after else None


def _vanished(old: Result, group: list[Result]) -> Iterator[Regression]:
    """Reports a claim that is gone, or that held and now has a higher limit."""
    if not group:
        yield Regression("vanished", old, "no longer claimed")
    elif old.holds and (group[0].limit or 1) > (old.limit or 1) * _widening(old, group[0]):
        yield Regression("vanished", old, f"its limit was raised to {group[0].limit}")


def _widening(old: Result, new: Result) -> float:
    """Says by what factor a limit may grow: a wider access needs more sectors, but no more ways."""
    if _UNITS.get(new.claim) != "sectors" or not new.full_ideal:
        return 1
    return max(new.full_ideal / (old.full_ideal or old.limit or 1), 1)
