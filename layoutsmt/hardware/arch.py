"""Architectures, and what a block may use on each."""

import re
from dataclasses import dataclass

from layoutsmt.errors import LayoutError, unknown_name

MAX_BLOCK_THREADS = 1024


@dataclass(frozen=True, slots=True)
class Arch:
    """`shared_bytes` is the most that one block can ask for."""

    capability: int
    shared_bytes: int

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    def require(self, feature: str, since: int, until: int | None = None) -> None:
        if not since <= self.capability <= (until or self.capability):
            needs = f"sm_{since}" + ("" if until == since else " or later")
            raise LayoutError(f"{self.name} has no {feature}; it needs arch {needs}")

    def __str__(self) -> str:
        return self.name


# KiB per block, from the CUDA C++ Programming Guide's table of compute capabilities.
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227}
_SHARED_KIB |= {100: 227, 103: 227, 110: 227, 120: 99, 121: 99}

ARCHES = {f"sm_{number}": Arch(number, kib * 1024) for number, kib in _SHARED_KIB.items()}
DEFAULT_ARCH = ARCHES["sm_90"]


def arch(name: str) -> Arch:
    """Takes `sm_90`, and also `SM90`, `sm_90a`, `compute_90` and `9.0`."""
    match = re.fullmatch(r"(?:sm|compute)?[_ -]?(\d{1,2})\.?(\d)[af]?", name.strip().lower())
    key = f"sm_{match[1]}{match[2]}" if match else ""
    if key not in ARCHES:
        raise unknown_name("arch", name, ARCHES)
    return ARCHES[key]
