"""Prunes a problem's search space, and orders what is left for the trials.

Everything here is arithmetic or numpy, which costs far less than a proof.
"""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import isclose
from typing import Any, NamedTuple

from layoutsmt.autotune.results import Candidate, Funnel
from layoutsmt.claims.access.bank_conflicts import survey
from layoutsmt.codegen.kernel import GeneratedKernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.errors import LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.cost import estimate_us
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import Device
from layoutsmt.ir.subjects import Access

# The estimate is rough, so trials are spent on different tilings before more variants of one.
_VARIANTS_PER_ROUND = 2
# A candidate whose estimate is further behind the best than this ratio is unlikely to win.
_CONTENDER_RATIO = 1.15


class Limits(NamedTuple):
    """The values that a user allows for some config fields, such as `{"stages": (3, 4)}`."""

    allowed: Mapping[str, tuple[Any, ...]]

    def select(self, kernels: Sequence[GeneratedKernel]) -> Sequence[GeneratedKernel]:
        """Keeps the kernels within the limits. A design that lacks a field is not limited by it."""
        for name, values in self.allowed.items():
            taken = {getattr(x.config, name) for x in kernels if hasattr(x.config, name)}
            if taken and taken.isdisjoint(values):
                raise LayoutError(
                    f"no candidate for {kernels[0].problem} has {name} in {json.dumps(values)}; "
                    f"it takes {json.dumps(sorted(taken))}"
                )
        limits = self.allowed.items()
        return [x for x in kernels if all(getattr(x.config, k, v[0]) in v for k, v in limits)]


NO_LIMITS = Limits({})


def require_candidates(problem: Problem, limits: Limits, device: Device) -> None:
    """Refuses limits that leave nothing to try. It takes no longer than listing the candidates."""
    problem.require_kernels(device.arch)
    if not limits.allowed:
        return
    reasons = set()
    for kernel in limits.select(list(FAMILIES[problem.family].candidates(problem, device))):
        if not (reason := kernel.broken_limit() or kernel.size_mismatch()):
            return
        reasons.add(reason)
    why = ", or ".join(sorted(reasons)) or "none has all these values together"
    raise LayoutError(f"no kernel is left for {problem}: {why}; loosen the limits")


def screen(kernels: Iterable[GeneratedKernel], funnel: Funnel) -> list[GeneratedKernel]:
    """Keeps the kernels that fit their architecture and their problem's sizes."""
    survivors = []
    for kernel in kernels:
        if reason := kernel.broken_limit():
            funnel.drop("limits", reason)
        elif reason := kernel.size_mismatch():
            funnel.drop("sizes", reason)
        else:
            survivors.append(kernel)
    return survivors


def ranked(kernels: Iterable[GeneratedKernel], device: Device) -> list[Candidate]:
    """Keeps one of each set of equivalent kernels, and puts those that could win before the rest.

    In each group come the best few of each tiling by estimate, then the next few, and so on.
    """
    estimated = (
        Candidate(x, estimate_us(x, device, FAMILIES[x.problem.family].cycles)) for x in kernels
    )
    # On a tie, what shared memory leaves free serves as L1 cache.
    best_first = sorted(estimated, key=lambda x: (x.estimate_us, x.kernel.least_shared_bytes))
    distinct: dict[Hashable, Candidate] = {}
    for candidate in best_first:
        distinct.setdefault(candidate.kernel.effective_config(device), candidate)
    seen: Counter[tuple[int, ...]] = Counter()

    def turn(candidate: Candidate) -> tuple[bool, int]:
        seen[tiling := candidate.kernel.tiling] += 1
        is_behind = candidate.estimate_us > _CONTENDER_RATIO * best_first[0].estimate_us
        return is_behind, (seen[tiling] - 1) // _VARIANTS_PER_ROUND

    return sorted(distinct.values(), key=turn)


def why_passed_over(estimate_us: float, chosen_us: float, chosen: str) -> str:
    """Explains a drop. `chosen_us` is the worst estimate among the trials or winners `chosen`."""
    if isclose(estimate_us, chosen_us):
        return f"tied by estimate with a {chosen}"
    if estimate_us > chosen_us:
        return f"estimated to be slower than every {chosen}"
    return "its tiling had its share of the trials"


def layout_error(kernel: GeneratedKernel) -> str | None:
    """Finds the kernel's best shared layouts, and says if they conflict or do not fit."""
    if kernel.shared_bytes > kernel.arch.shared_bytes:
        return "too much shared memory with its padding"
    culprit = next((x for x in kernel.shared_accesses if _worst_ways(x, kernel.arch) > 1), None)
    return f"bank conflicts in {culprit.instruction}" if culprit else None


# Candidates differ in one thing at a time, so most accesses come up again and again.
@lru_cache(maxsize=4096)
def _worst_ways(access: Access, arch: Arch) -> int:
    """Counts the ways of the worst conflict. An access too long to count is left to the prover."""
    surveyed = survey(access, access.instruction.bank_rule(arch, access.bytes_per_lane))
    return surveyed[0].ways if surveyed else 1
