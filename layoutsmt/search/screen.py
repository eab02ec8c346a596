"""Drops the candidates that arithmetic or numpy can rule out, which costs far less than a proof."""

from collections.abc import Iterable
from functools import lru_cache

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import Device
from layoutsmt.prove.bank_costs import survey
from layoutsmt.prove.subjects import Access
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.limits import Limits
from layoutsmt.search.results import Funnel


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
