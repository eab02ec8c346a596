"""Drops the candidates that arithmetic or numpy can rule out, which costs far less than a proof."""

from collections.abc import Iterable
from functools import lru_cache

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.hardware.arch import Arch
from layoutsmt.prove.bank_costs import survey
from layoutsmt.prove.subjects import Access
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
