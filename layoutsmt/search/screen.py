"""Drops the candidates that arithmetic or numpy can rule out, which costs far less than a proof."""

from collections.abc import Iterable
from functools import cache

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.hardware.arch import Arch
from layoutsmt.prove.bank_costs import survey
from layoutsmt.prove.subjects import Access
from layoutsmt.search.results import Funnel


def screen(kernels: Iterable[Kernel], funnel: Funnel) -> list[Kernel]:
    # Candidates differ in one thing at a time, so most accesses come up again and again.
    worst_ways = cache(_worst_ways)

    def conflict(kernel: Kernel) -> str | None:
        culprit = next((x for x in kernel.shared_accesses if worst_ways(x, kernel.arch) > 1), None)
        return f"bank conflicts in {culprit.instruction}" if culprit else None

    survivors = []
    for kernel in kernels:
        if reason := kernel.broken_limit():
            funnel.drop("limits", reason)
        elif reason := kernel.size_mismatch():
            funnel.drop("sizes", reason)
        elif reason := conflict(kernel):
            funnel.drop("banks", reason)
        else:
            survivors.append(kernel)
    return survivors


def _worst_ways(access: Access, arch: Arch) -> int:
    """An access that is too long to count is left to the prover."""
    surveyed = survey(access, access.instruction.bank_rule(arch, access.bytes_per_lane))
    return surveyed[0].ways if surveyed else 1
