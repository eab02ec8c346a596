"""Drops the candidates that arithmetic or numpy can rule out, which costs far less than a proof.

A user's limits on the search space, such as `stages = [3, 4]`.

Puts a problem's candidates in the order in which they are tried.
"""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from math import isclose
from typing import Any, NamedTuple, Self, get_origin

from layoutsmt.autotune.results import Funnel
from layoutsmt.claims.access.bank_conflicts import survey
from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.families import FAMILIES
from layoutsmt.families.cost import estimate_us
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import Device
from layoutsmt.ir.subjects import Access
from layoutsmt.text import quote

Value = int | tuple[int, ...]


@dataclass(frozen=True)
class Limits:
    """The values allowed for each of some dimensions."""

    allowed: Mapping[str, tuple[Value, ...]]

    @classmethod
    def of(cls, table: Mapping[str, object], configs: Sequence[type]) -> Self:
        """A field of the `configs` that is a tuple takes a list as its one value."""
        shapes = {x.name for c in configs for x in fields(c) if get_origin(x.type) is tuple}
        return cls(
            {
                name: (_shapes if name in shapes else _integers)(name, given)
                for name, given in table.items()
            }
        )

    def __bool__(self) -> bool:
        return bool(self.allowed)

    def __or__(self, other: "Limits") -> "Limits":
        return Limits({**self.allowed, **other.allowed})

    def check(self, configs: Sequence[type]) -> None:
        """`configs` are the dataclasses of a family's designs."""
        known = sorted({field.name for config in configs for field in fields(config)})
        for name in self.allowed:
            if name not in known:
                raise unknown_name("search dimension", name, known)

    def without(self, names: Sequence[str]) -> "Limits":
        return Limits({key: values for key, values in self.allowed.items() if key not in names})

    def select(self, kernels: Sequence[Kernel]) -> Sequence[Kernel]:
        """A design that lacks a dimension is not limited by it."""
        for name, values in self.allowed.items():
            taken = {getattr(x.config, name) for x in kernels if hasattr(x.config, name)}
            if taken and taken.isdisjoint(values):
                raise LayoutError(
                    f"no candidate for {kernels[0].problem} has {name} in {_listed(values)}; "
                    f"it takes {_listed(sorted(taken))}"
                )
        return [x for x in kernels if self._admits(x.config)]

    def _admits(self, config: object) -> bool:
        return all(getattr(config, name, x[0]) in x for name, x in self.allowed.items())


def _integers(name: str, given: object) -> tuple[int, ...]:
    values: list[Any] = given if isinstance(given, list) else [given]
    if not _is_integers(values):
        raise LayoutError(
            f"the limit {quote(name)} is {quote(given)}; give an integer, true or false, "
            "or a list of them"
        )
    return tuple(values)


def _shapes(name: str, given: object) -> tuple[tuple[int, ...], ...]:
    values = [given] if _is_integers(given) else given
    if not (isinstance(values, list) and values and all(map(_is_integers, values))):
        raise LayoutError(
            f"the limit {quote(name)} is {quote(given)}; give extents such as [32, 32], "
            "or a list of such lists"
        )
    return tuple(map(tuple, values))


def _is_integers(given: object) -> bool:
    return isinstance(given, list) and bool(given) and all(isinstance(x, int) for x in given)


def _listed(values: Sequence[Value]) -> str:
    """As a workload would have them."""
    return json.dumps(values)


NO_LIMITS = Limits({})


def screen(kernels: Iterable[Kernel], funnel: Funnel) -> list[Kernel]:
    survivors = []
    for kernel in kernels:
        if reason := kernel.broken_limit():
            funnel.drop("limits", reason)
        elif reason := kernel.size_mismatch():
            funnel.drop("sizes", reason)
        else:
            survivors.append(kernel)
    return survivors


def require_candidates(problem: Problem, limits: Limits, device: Device) -> None:
    """Refuses limits that leave nothing to try. It takes no longer than listing the candidates."""
    if not limits:
        return
    allowed = limits.select(list(FAMILIES[problem.family].candidates(problem, device)))
    reasons = set()
    for kernel in allowed:
        if not (reason := kernel.broken_limit() or kernel.size_mismatch()):
            return
        reasons.add(reason)
    why = ", or ".join(sorted(reasons)) or "none has all these values together"
    raise LayoutError(f"no kernel is left for {problem}: {why}; loosen the limits")


def layout_flaw(kernel: Kernel) -> str | None:
    """Finds the kernel's shared layouts, and says what is wrong with the best that there are."""
    if kernel.shared_bytes > kernel.arch.shared_bytes:
        return "too much shared memory with its padding"
    culprit = next((x for x in kernel.shared_accesses if _worst_ways(x, kernel.arch) > 1), None)
    return f"bank conflicts in {culprit.instruction}" if culprit else None


# Candidates differ in one thing at a time, so most accesses come up again and again.
@lru_cache(maxsize=4096)
def _worst_ways(access: Access, arch: Arch) -> int:
    """An access that is too long to count is left to the prover."""
    surveyed = survey(access, access.instruction.bank_rule(arch, access.bytes_per_lane))
    return surveyed[0].ways if surveyed else 1


# The estimate is rough, so trials are spent on different tilings before more variants of one.
_VARIANTS_PER_ROUND = 2
# But not so rough that a candidate which is further behind than this is likely to win.
_CONTENDER_RATIO = 1.15


class Ranked(NamedTuple):
    kernel: Kernel
    estimate_us: float


def ranked(kernels: Iterable[Kernel], device: Device) -> list[Ranked]:
    """One of each set of equivalent kernels, with those that could win before the rest.

    In each part come the best few of each tiling by estimate, then the next few of each, and so on.
    """
    estimated = (
        Ranked(x, estimate_us(x, device, FAMILIES[x.problem.family].cycles)) for x in kernels
    )
    # On a tie, what shared memory leaves free serves as L1 cache.
    best_first = sorted(estimated, key=lambda x: (x.estimate_us, x.kernel.least_shared_bytes))
    distinct: dict[Hashable, Ranked] = {}
    for entry in best_first:
        distinct.setdefault(entry.kernel.effective_config(device), entry)
    seen: Counter[tuple[int, ...]] = Counter()

    def turn(entry: Ranked) -> tuple[bool, int]:
        seen[tiling := entry.kernel.tiling] += 1
        is_behind = entry.estimate_us > _CONTENDER_RATIO * best_first[0].estimate_us
        return is_behind, (seen[tiling] - 1) // _VARIANTS_PER_ROUND

    return sorted(distinct.values(), key=turn)


def why_passed_over(estimate_us: float, chosen_us: float, chosen: str) -> str:
    """`chosen_us` is the worst estimate of those that were taken, each called a `chosen`."""
    if isclose(estimate_us, chosen_us):
        return f"tied by estimate with a {chosen}"
    if estimate_us > chosen_us:
        return f"estimated to be slower than every {chosen}"
    return "its tiling had its share of the trials"
