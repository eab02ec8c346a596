"""Puts a problem's candidates in the order in which they are tried."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.hardware.devices import Device
from layoutsmt.search.cost import estimate_us
from layoutsmt.search.families import FAMILIES

# The estimate is rough, so trials are spent on different tilings before more variants of one.
_VARIANTS_PER_ROUND = 2


class Ranked(NamedTuple):
    kernel: Kernel
    estimate_us: float


def ranked(kernels: Iterable[Kernel], device: Device) -> list[Ranked]:
    """The best few of each tiling by estimate, then the next few of each, and so on."""
    estimated = (
        Ranked(x, estimate_us(x, device, FAMILIES[x.problem.family].cycles)) for x in kernels
    )
    seen: Counter[tuple[int, ...]] = Counter()

    def round_of(entry: Ranked) -> int:
        seen[tiling := entry.kernel.tiling] += 1
        return (seen[tiling] - 1) // _VARIANTS_PER_ROUND

    # On a tie, what shared memory leaves free serves as L1 cache.
    best_first = sorted(estimated, key=lambda x: (x.estimate_us, x.kernel.least_shared_bytes))
    return sorted(best_first, key=round_of)
