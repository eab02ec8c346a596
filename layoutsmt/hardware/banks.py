"""The cost of one warp's shared-memory instruction, and NVIDIA's rules for it.

A *wavefront* is one pass over the banks. A *phase* is a set of lanes that may share one. A phase
costs as many wavefronts as its busiest bank has distinct words (its *ways*), and an instruction
costs the sum over its phases. `docs/hardware.md` lists the sources.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

WARP_LANES = 32
WAVE_LANES = 64
# Documented in the CUDA C++ Programming Guide, for compute capability 5.x and later.
BANKS = 32
BANK_BYTES = 4
WAVEFRONT_BYTES = BANKS * BANK_BYTES
# A wide load merges if, for one of these masks, every active lane has the address of lane ^ mask
# or that lane is inactive. Stated by NVIDIA for sm_70 and sm_75; measured on sm_80 and sm_89.
MERGE_MASKS = (1, 2)

Kind = Literal["ld", "st", "cp.async", "ldmatrix", "stmatrix"]
# From the strongest to the weakest.
Evidence = Literal["documented", "measured", "inferred"]


@dataclass(frozen=True, slots=True)
class BankRule:
    """How an instruction's lanes meet the banks.

    Addresses are aligned to the access width, so two lanes touch either the same `chunk_bytes`
    or none in common, and a chunk can stand for all of its words. `first_phase` lists the lanes
    that share a phase with lane 0. XORing them with any lane gives that lane's phase.
    """

    chunk_bytes: int
    first_phase: tuple[int, ...]
    merges: bool = False
    banks: int = BANKS
    lanes: int = WARP_LANES

    @property
    def chunks_per_wavefront(self) -> int:
        return self.banks * BANK_BYTES // self.chunk_bytes

    def phases(self, merged: bool = False) -> tuple[tuple[int, ...], ...]:
        """A merged load's phases are twice as long (measured)."""
        return _cosets(
            run_of(2 * len(self.first_phase)) if merged else self.first_phase, self.lanes
        )


def run_of(lanes: int) -> tuple[int, ...]:
    return tuple(range(lanes))


@cache
def _cosets(first: tuple[int, ...], lanes: int) -> tuple[tuple[int, ...], ...]:
    return tuple(sorted({tuple(sorted(lane ^ x for x in first)) for lane in range(lanes)}))


class Cost(NamedTuple):
    """One entry per instruction. `ideal` counts the phases that have an active lane."""

    ways: NDArray[np.int64]
    wavefronts: NDArray[np.int64]
    ideal: NDArray[np.int64]


def bank_rule(kind: Kind, bytes_per_lane: int) -> BankRule:
    """NVIDIA's phases have 32, 16 or 8 lanes at 4, 8 or 16 bytes. A matrix's row has 16 bytes.

    That only `ld` merges is inferred: no measurement of merged stores or matrices is known.
    """
    chunk_bytes = max(bytes_per_lane, BANK_BYTES)
    phase = run_of(WAVEFRONT_BYTES // chunk_bytes)
    return BankRule(chunk_bytes, phase, merges=kind == "ld" and bytes_per_lane > BANK_BYTES)


def _lds(
    width_bytes: int, banks: int, phase: Iterable[int], evidence: Evidence = "documented"
) -> tuple[BankRule, Evidence]:
    return BankRule(width_bytes, tuple(phase), banks=banks, lanes=WAVE_LANES), evidence


# AMD's rules, by instruction and bytes per lane. The number of banks depends on the instruction,
# and not only on the chip. An instruction that is not listed has no published rule. That none of
# them merges is inferred.
LDS_RULES: dict[str, dict[tuple[Kind, int], tuple[BankRule, Evidence]]] = {
    "gfx942": {
        ("ld", 4): _lds(4, 32, range(32)),
        ("ld", 8): _lds(8, 32, range(16)),
        ("ld", 16): _lds(16, 32, (*range(4), *range(20, 24))),
        ("st", 16): _lds(16, 32, range(8)),
    },
    "gfx950": {
        ("ld", 4): _lds(4, 64, range(64)),
        ("ld", 8): _lds(8, 64, range(32)),
        ("ld", 16): _lds(16, 64, (*range(4), *range(12, 16), *range(20, 28))),
        ("st", 8): _lds(8, 32, range(16), "measured"),
    },
}


def is_merged(
    rule: BankRule, addresses: NDArray[np.int64], active: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Which of the instructions, given as rows of the lanes' byte addresses, have double phases."""
    merged = np.zeros(len(addresses), dtype=bool)
    for mask in MERGE_MASKS if rule.merges else ():
        partner = np.arange(rule.lanes) ^ mask
        differs = active & active[:, partner] & (addresses != addresses[:, partner])
        merged |= ~differs.any(axis=1)
    return merged


def count_wavefronts(
    rule: BankRule, addresses: NDArray[np.int64], active: NDArray[np.bool_]
) -> Cost:
    """The cost of each instruction, given as a row of its lanes' aligned byte addresses."""
    chunks = addresses // rule.chunk_bytes
    merged = is_merged(rule, addresses, active)
    cost = Cost(*np.zeros((3, len(addresses)), dtype=np.int64))
    for doubled in (False, True):
        rows = merged == doubled
        if rows.any():
            ways = _ways_per_phase(rule, chunks[rows], active[rows], doubled)
            cost.ways[rows] = ways.max(axis=1)
            cost.wavefronts[rows] = ways.sum(axis=1)
            cost.ideal[rows] = np.count_nonzero(ways, axis=1)
    return cost


def _ways_per_phase(
    rule: BankRule, chunks: NDArray[np.int64], active: NDArray[np.bool_], merged: bool
) -> NDArray[np.int64]:
    idle = np.iinfo(np.int64).min
    lanes = np.array(rule.phases(merged))
    phases = np.sort(np.where(active, chunks, idle)[:, lanes].reshape(-1, lanes.shape[1]), axis=1)
    distinct = phases != idle
    distinct[:, 1:] &= phases[:, 1:] != phases[:, :-1]
    slots = rule.chunks_per_wavefront
    bins = np.arange(len(phases))[:, None] * slots + phases % slots
    load = np.bincount(bins[distinct], minlength=len(phases) * slots)
    ways: NDArray[np.int64] = load.reshape(len(chunks), -1, slots).max(axis=2)
    return ways
