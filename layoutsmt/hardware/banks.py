"""The shared-memory bank rule: what one warp's instruction costs, and which lanes conflict.

A *wavefront* is one pass over the banks. A *phase* is a set of lanes that may share one. A phase
costs as many wavefronts as its busiest bank has distinct words (its *ways*), and an instruction
costs the sum over its phases. `docs/hardware.md` lists the sources.

`count_wavefronts` costs many instructions at once, and `explain_banks` takes one apart:

>>> column = explain_banks(bank_rule("ld", 4), {lane: 128 * lane for lane in range(2)})
>>> print(column.describe("ld", lambda lane: f"row {lane}"))  # doctest: +NORMALIZE_WHITESPACE
ld takes 2 wavefronts where 1 would do. Lanes 0-31 are one phase, and need 2 different addresses
in bank 0: lane 0 at row 0; lane 1 at row 1
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutsmt.errors import InternalError

WARP_LANES = 32
AMD_WAVE_LANES = 64
# Documented in the CUDA C++ Programming Guide, for compute capability 5.x and later.
BANKS = 32
BANK_BYTES = 4
WAVEFRONT_BYTES = BANKS * BANK_BYTES
# A wide load merges if, for one of these masks, every active lane has the address of lane ^ mask
# or that lane is inactive. Stated by NVIDIA for sm_70 and sm_75; measured on sm_80 and sm_89.
MERGE_MASKS = (1, 2)
_LANES_SHOWN = 4

Kind = Literal["ld", "st", "cp.async", "ldmatrix", "stmatrix"]
# How well a bank rule is known, from the strongest evidence to the weakest.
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
        """Lists the lanes of each phase. A merged load's are twice as long (measured)."""
        return _cosets(
            run_of(2 * len(self.first_phase)) if merged else self.first_phase, self.lanes
        )


def run_of(lanes: int) -> tuple[int, ...]:
    return tuple(range(lanes))


@cache
def _cosets(first: tuple[int, ...], lanes: int) -> tuple[tuple[int, ...], ...]:
    return tuple(sorted({tuple(sorted(lane ^ x for x in first)) for lane in range(lanes)}))


def bank_rule(kind: Kind, bytes_per_lane: int) -> BankRule:
    """Returns NVIDIA's rule, whose phases have 32, 16 or 8 lanes at 4, 8 or 16 bytes a lane.

    A matrix's row has 16 bytes. That only `ld` merges is inferred: no measurement of merged stores
    or matrices is known.
    """
    chunk_bytes = max(bytes_per_lane, BANK_BYTES)
    phase = run_of(WAVEFRONT_BYTES // chunk_bytes)
    return BankRule(chunk_bytes, phase, merges=kind == "ld" and bytes_per_lane > BANK_BYTES)


def _lds(
    width_bytes: int, banks: int, phase: Iterable[int], evidence: Evidence = "documented"
) -> tuple[BankRule, Evidence]:
    return BankRule(width_bytes, tuple(phase), banks=banks, lanes=AMD_WAVE_LANES), evidence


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


class Cost(NamedTuple):
    """The bank conflicts of each instruction. `ideal` counts the phases with an active lane."""

    ways: NDArray[np.int64]
    wavefronts: NDArray[np.int64]
    ideal: NDArray[np.int64]


def is_merged(
    rule: BankRule, addresses: NDArray[np.int64], active: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Says which instructions have merged phases. Each is a row of its lanes' byte addresses."""
    merged = np.zeros(len(addresses), dtype=bool)
    for mask in MERGE_MASKS if rule.merges else ():
        partner = np.arange(rule.lanes) ^ mask
        differs = active & active[:, partner] & (addresses != addresses[:, partner])
        merged |= ~differs.any(axis=1)
    return merged


def count_wavefronts(
    rule: BankRule, addresses: NDArray[np.int64], active: NDArray[np.bool_]
) -> Cost:
    """Costs each instruction, which is given as a row of its lanes' aligned byte addresses."""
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


class BankRequest(NamedTuple):
    """Lanes that want the same words, which a broadcast serves together."""

    banks: range
    lanes: tuple[int, ...]


class BankPhase(NamedTuple):
    """The lanes of a phase, active or not, and the requests that wait at each group of banks."""

    lanes: tuple[int, ...]
    queues: tuple[tuple[BankRequest, ...], ...]

    @property
    def wavefronts(self) -> tuple[tuple[BankRequest, ...], ...]:
        """Serves each queue in lane order. The hardware's order may differ, but not the count."""
        return tuple(tuple(filter(None, turn)) for turn in zip_longest(*self.queues))


@dataclass(frozen=True, slots=True)
class BankExplanation:
    """How the banks serve one instruction. A phase with no active lane has no queues."""

    phases: tuple[BankPhase, ...]
    is_merged: bool

    @property
    def wavefronts(self) -> int:
        return sum(len(phase.wavefronts) for phase in self.phases)

    @property
    def ideal(self) -> int:
        return sum(bool(phase.queues) for phase in self.phases)

    @property
    def worst(self) -> tuple[BankRequest, ...]:
        """The longest queue, whose length is the ways. Of equals, the lowest lane's is taken."""
        queues = (queue for phase in self.phases for queue in phase.queues)
        return max(queues, key=lambda queue: (len(queue), -queue[0].lanes[0]), default=())

    @property
    def culprits(self) -> tuple[int, ...]:
        """The first lane to ask for each of the worst queue's addresses."""
        return tuple(request.lanes[0] for request in self.worst)

    def describe(self, instruction: str, place_of: Callable[[int], str]) -> str:
        """Puts the worst conflict into words. `place_of` says where a lane is, as "byte 128"."""
        banks, lanes = self.worst[0].banks, self.culprits
        phase = next(phase.lanes for phase in self.phases if lanes[0] in phase.lanes)
        starts = [lane for lane in phase if lane - 1 not in phase]
        ends = [lane for lane in phase if lane + 1 not in phase]
        runs = " and ".join(f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
        where = f"bank {banks[0]}" if len(banks) == 1 else f"banks {banks[0]}-{banks[-1]}"
        shown = [f"lane {lane} at {place_of(lane)}" for lane in lanes[:_LANES_SHOWN]]
        shown += [f"and {len(lanes) - len(shown)} more"] * (len(lanes) > len(shown))
        return (
            f"{instruction} takes {self.wavefronts} wavefronts where {self.ideal} would do. Lanes "
            f"{runs} are one phase{' of a merged load' * self.is_merged}, and need {len(lanes)} "
            f"different addresses in {where}: {'; '.join(shown)}"
        )


def explain_banks(rule: BankRule, addresses: Mapping[int, int]) -> BankExplanation:
    """Takes apart one instruction, from each active lane's aligned byte address, of any size."""
    # Banks need only know which addresses share a row, so renumbered rows fit 64 bits.
    row_bytes, lanes = rule.banks * BANK_BYTES, range(rule.lanes)
    rows = {address // row_bytes: lane for lane, address in addresses.items()}
    near = {lane: rows[x // row_bytes] * row_bytes + x % row_bytes for lane, x in addresses.items()}
    row = np.array([[near.get(lane, 0) for lane in lanes]])
    active = np.array([[lane in near for lane in lanes]])
    merged = bool(is_merged(rule, row, active)[0])
    found = BankExplanation(tuple(_phase(rule, x, near) for x in rule.phases(merged)), merged)
    counted = tuple(int(x[0]) for x in count_wavefronts(rule, row, active))
    if (len(found.worst), found.wavefronts, found.ideal) != counted:
        raise InternalError("the wavefronts that are explained are not those that are counted")
    return found


def _phase(rule: BankRule, lanes: tuple[int, ...], addresses: Mapping[int, int]) -> BankPhase:
    wanting: dict[int, list[int]] = {}
    for lane in filter(addresses.__contains__, lanes):
        wanting.setdefault(addresses[lane] // rule.chunk_bytes, []).append(lane)
    width = rule.chunk_bytes // BANK_BYTES
    queues: dict[int, list[BankRequest]] = {}
    for chunk, group in wanting.items():
        bank = chunk % rule.chunks_per_wavefront * width
        queues.setdefault(bank, []).append(BankRequest(range(bank, bank + width), tuple(group)))
    return BankPhase(lanes, tuple(map(tuple, queues.values())))
