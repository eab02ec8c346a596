"""The table of GPU architectures: one row each, with its limits and its features.

Code asks for a feature, and never for a generation, so a new architecture is one more row.

>>> arch("sm_90a").has("wgmma"), arch("sm_100").has("wgmma")
(True, False)
>>> arch("8.0").require("TMA")
Traceback (most recent call last):
layoutsmt.errors.LayoutError: sm_80 has no TMA; it needs arch sm_90 or later
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.hardware.banks import AMD_WAVE_LANES, BANKS, LDS_RULES, WARP_LANES, Kind
from layoutsmt.layout.axis import Axis

MAX_BLOCK_THREADS = 1024
WARPGROUP_WARPS = 4
_KIB = 1024

# Each kind of memory instruction is a feature too.
Feature = Literal[
    Kind,
    "mma.m16n8k8",  # On f16.
    "mma.m16n8k16",  # With the other m16n8 shapes, on bf16, tf32 and integers too.
    "mma on fp8",
    "idle ldmatrix lanes",  # A lane that gives no row of a matrix may hold an invalid address.
    "ldmatrix.trans on bytes",
    "TMA",
    "clusters",
    "wgmma",
    "tensor memory",
    "32-byte global accesses",
    "TMA of narrow floats and wide atoms",  # Padded fp4 and fp6, and atoms of 32 or 64 bytes.
    "suffix a",  # A target such as sm_100a exists.
]

# The feature sets of the architectures, from the PTX ISA's target notes.
_Features = frozenset[Feature]
_BASIC = _Features({"ld", "st"})
_TURING = _BASIC | _Features({"ldmatrix", "mma.m16n8k8"})
_AMPERE = _TURING | _Features({"cp.async", "mma.m16n8k16", "idle ldmatrix lanes"})
_ADA = _AMPERE | _Features({"mma on fp8"})
_HOPPER = _ADA | _Features({"stmatrix", "TMA", "clusters", "wgmma", "suffix a"})
_BLACKWELL = (_HOPPER - {"wgmma"}) | _Features(
    {"ldmatrix.trans on bytes", "32-byte global accesses", "TMA of narrow floats and wide atoms"}
)
_BLACKWELL_TMEM = _BLACKWELL | _Features({"tensor memory"})


@dataclass(frozen=True, slots=True)
class Arch:
    """An architecture. Its name identifies it, whatever suffix it was spelt with."""

    name: str
    shared_bytes: int
    """The most shared memory that one block can ask for."""
    features: frozenset[Feature] = field(repr=False)
    warp_lanes: int = WARP_LANES
    needs_suffix: bool = False
    """Whether it is compiled for with the suffix `a` even when that was not asked for."""
    suffix: str = field(default="", compare=False)
    """The `a` or `f` of a name such as `sm_100a`, which matters only to a compiler."""
    is_default: bool = field(default=False, compare=False, repr=False)
    """Whether it was assumed because the user named none."""

    @property
    def target(self) -> str:
        """The name with the suffix that the user gave."""
        return self.name + self.suffix

    @property
    def compile_target(self) -> str:
        """The name to give a compiler, such as `sm_90a` for `sm_90`."""
        return self.name + (self.suffix or "a" * self.needs_suffix)

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    @property
    def capability(self) -> int:
        """The compute capability, which orders PTX targets: 90 for `sm_90`, and 0 for AMD."""
        return 0 if self.is_amd else int(self.name.removeprefix("sm_"))

    @property
    def banks(self) -> int:
        """The most shared-memory banks that any instruction sees."""
        rules = LDS_RULES.get(self.name, {}).values()
        return max((rule.banks for rule, _ in rules), default=BANKS)

    def limit(self, axis: Axis) -> int | None:
        """Returns how many values an axis can take in one block, if that is bounded."""
        warps = MAX_BLOCK_THREADS // self.warp_lanes
        limits = {"laneid": self.warp_lanes, "warpid": warps, "wgid": warps // WARPGROUP_WARPS}
        return limits.get(axis.name, axis.limit)

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    def require(self, feature: Feature, *, what: str = "") -> None:
        """Refuses a missing feature. `what` names the instruction that needs it, in the message."""
        if not self.has(feature):
            raise LayoutError(
                f"{self} has no {what or feature}; it needs arch {arches_with(feature)}"
            )

    def __str__(self) -> str:
        return self.name


_ROWS = (
    # Shared memory is from the CUDA C++ Programming Guide's table of compute capabilities.
    Arch("sm_70", 96 * _KIB, _BASIC),
    Arch("sm_72", 96 * _KIB, _BASIC),
    Arch("sm_75", 64 * _KIB, _TURING),
    Arch("sm_80", 163 * _KIB, _AMPERE),
    Arch("sm_86", 99 * _KIB, _AMPERE),
    Arch("sm_87", 163 * _KIB, _AMPERE),
    Arch("sm_89", 99 * _KIB, _ADA),
    # Plain sm_90 lacks wgmma and setmaxnreg, and every sm_90 device runs sm_90a.
    Arch("sm_90", 227 * _KIB, _HOPPER, needs_suffix=True),
    Arch("sm_100", 227 * _KIB, _BLACKWELL_TMEM),
    Arch("sm_103", 227 * _KIB, _BLACKWELL_TMEM),
    Arch("sm_110", 227 * _KIB, _BLACKWELL_TMEM),
    Arch("sm_120", 99 * _KIB, _BLACKWELL),
    Arch("sm_121", 99 * _KIB, _BLACKWELL),
    # LDS per workgroup is from ROCm's table of GPU specifications.
    Arch("gfx942", 64 * _KIB, _BASIC, AMD_WAVE_LANES),
    Arch("gfx950", 160 * _KIB, _BASIC, AMD_WAVE_LANES),
)
ARCHES = {row.name: row for row in _ROWS}
DEFAULT_ARCH = replace(ARCHES["sm_90"], is_default=True)


def arch(name: str) -> Arch:
    """Looks up `sm_90`, and also `SM90`, `sm_90a`, `compute_90` and `9.0`; or `gfx942:xnack-`."""
    match = re.fullmatch(r"(?:sm|compute)?[_ -]?(\d{1,2})\.?(\d)([af]?)", name.strip().lower())
    key = f"sm_{match[1]}{match[2]}" if match else name.lower().partition(":")[0].strip()
    if key not in ARCHES:
        raise unknown_name("arch", name, ARCHES)
    return replace(ARCHES[key], suffix=match[3]) if match and match[3] else ARCHES[key]


def arches_with(feature: Feature) -> str:
    """Says which of NVIDIA's architectures have a feature, such as "sm_80 or later"."""
    nvidia = [row for row in _ROWS if not row.is_amd]
    having = [row for row in nvidia if row.has(feature)]
    if having == nvidia[-len(having) :]:
        return f"{having[0]} or later"
    return " or ".join(map(str, having))
