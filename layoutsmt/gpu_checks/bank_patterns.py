"""The access patterns that a calibration times: an instruction, and each lane's address.

>>> column(WORD_LOAD, ways=8).model_wavefronts
8

- Reference patterns (`row` and `column`) give the timing its scale. None depends on phases or on
  merging.
- Published patterns are in `wavefronts.jsonl`, where each credits its source.
- Designed patterns tell the model from a plausible rival. A wide instruction takes several cycles
  even with no conflict, which would hide a difference of 2 against 4 wavefronts. So these are full
  of conflicts, and differ by such as 8 against 16.

Shared memory is seen as rows of 128 bytes, cut into columns as wide as the access. Lanes in one
column conflict unless they are in one row too.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import (
    BANK_BYTES,
    WARP_LANES,
    WAVEFRONT_BYTES,
    Evidence,
    bank_rule,
    count_wavefronts,
    is_merged,
)
from layoutsmt.hardware.instructions import (
    INSTRUCTIONS,
    MATRIX_ROW_BYTES,
    MATRIX_ROWS,
    MemoryInstruction,
)
from layoutsmt.integers import ceil_div

_MATRIX_FORMS = ("x1", "x2", "x4", "x4.trans")
_HALF_WARP = WARP_LANES // 2
# Words this far apart would share a bank even if there were twice as many banks.
_PITCH_BYTES = 2 * WAVEFRONT_BYTES
_GUIDE = "CUDA C++ Programming Guide"


@dataclass(frozen=True, slots=True)
class Probe:
    """An instruction at one width, which is one kernel. `skips_l1` is cp.async's `.cg`."""

    instruction: MemoryInstruction
    width_bytes: int
    skips_l1: bool = False

    @property
    def lanes(self) -> int:
        """The number of lanes, from lane 0, that can give an address."""
        return self.instruction.address_lanes or WARP_LANES

    @property
    def phase_lanes(self) -> int:
        return WAVEFRONT_BYTES // self.width_bytes

    @property
    def is_copy(self) -> bool:
        return self.instruction.kind == "cp.async"

    def runs_on(self, arch: Arch) -> bool:
        return arch.has(self.instruction.kind)

    def pattern(
        self, name: str, source: str, address: Callable[[int], int | None]
    ) -> "BankPattern":
        addresses = (address(lane) if lane < self.lanes else None for lane in range(WARP_LANES))
        return BankPattern(name, self, tuple(addresses), source)

    def __str__(self) -> str:
        if self.instruction.matrices:
            return self.instruction.name
        cache = (".cg" if self.skips_l1 else ".ca") * self.is_copy
        return f"{self.instruction}{cache}.b{8 * self.width_bytes}"


@dataclass(frozen=True, slots=True)
class BankPattern:
    """Each lane's address, None if idle. `source` cites the case, or the rival rule it tests."""

    name: str
    probe: Probe
    addresses_bytes: tuple[int | None, ...]
    source: str

    @property
    def model_wavefronts(self) -> int:
        rule = bank_rule(self.probe.instruction.kind, self.probe.width_bytes)
        return int(count_wavefronts(rule, *self.as_rows()).wavefronts[0])

    @property
    def least_wavefronts(self) -> int:
        """A lower bound under any rule, since a bank gives one word in each wavefront."""
        size_bytes = len(set(self.addresses_bytes) - {None}) * self.probe.width_bytes
        return ceil_div(size_bytes, WAVEFRONT_BYTES)

    def evidence(self, arch: Arch) -> Evidence:
        instruction, width_bytes = self.probe.instruction, self.probe.width_bytes
        # Nobody has measured a store, or a matrix, at addresses that would merge a load.
        would_merge = is_merged(bank_rule("ld", width_bytes), *self.as_rows())[0]
        if would_merge and instruction.kind != "ld":
            return "inferred"
        return instruction.evidence(arch, width_bytes)

    def as_rows(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Returns the addresses and the active lanes, as `count_wavefronts` takes them."""
        addresses = [address or 0 for address in self.addresses_bytes]
        active = [address is not None for address in self.addresses_bytes]
        return np.array([addresses], np.int64), np.array([active])


WORD_LOAD = Probe(INSTRUCTIONS["ld"], BANK_BYTES)
PROBES = (
    *(Probe(INSTRUCTIONS[op], width) for op in ("ld", "st", "cp.async") for width in (4, 8, 16)),
    Probe(INSTRUCTIONS["cp.async"], 16, skips_l1=True),
    *(
        Probe(INSTRUCTIONS[f"{op}.{form}"], MATRIX_ROW_BYTES)
        for op in ("ldmatrix", "stmatrix")
        for form in _MATRIX_FORMS
    ),
)


def designed_patterns() -> list[BankPattern]:
    return [pattern for probe in PROBES for pattern in (*_phases(probe), *_merges(probe))]


def _phases(probe: Probe) -> Iterator[BankPattern]:
    phase = probe.phase_lanes
    yield _in_columns(probe, "half-phase-columns", "shorter phases", lambda lane: lane, phase // 2)
    if probe.lanes == phase:
        return
    yield _in_columns(probe, "phase-columns", "longer or interleaved phases", lambda lane: lane)
    yield probe.pattern(
        "repeated-phases",
        "against a broadcast between phases",
        lambda lane: lane % phase * WAVEFRONT_BYTES,
    )
    if not probe.instruction.matrices:
        rival = "a cost for idle phases"
        yield _in_columns(probe, "one-phase", rival, lambda lane: lane if lane < phase else None)


def _merges(probe: Probe) -> Iterator[BankPattern]:
    # Copies that share a destination are a race, which no kernel has a use for.
    if probe.width_bytes == BANK_BYTES or probe.lanes == probe.phase_lanes or probe.is_copy:
        return
    is_load = probe.instruction.kind == "ld"
    rival = "no merging" if is_load else "merging, as for loads"
    yield _in_columns(probe, "pairs-xor1", rival, _paired(1))
    yield _in_columns(probe, "pairs-xor2", rival, _paired(2))
    if not probe.instruction.matrices:
        rival = "no merging with an idle partner" if is_load else rival
        yield _in_columns(probe, "even-lanes", rival, lambda lane: None if lane % 2 else lane)
    if is_load:
        yield _in_columns(probe, "pairs-xor3", "merging within any four lanes", _paired(3))
        yield _in_columns(probe, "pairs-xor4", "merging of any pairs", _paired(4))
        yield _in_columns(probe, "quads", "merging twice over", lambda lane: lane // 4, _HALF_WARP)
        yield _in_columns(
            probe,
            "xor1-low-xor2-high",
            "a mask for each half",
            lambda lane: _paired(1 if lane < _HALF_WARP else 2)(lane),
        )
        yield _in_columns(
            probe,
            "pairs-but-one",
            "merging of part of a warp",
            lambda lane: lane if lane == WARP_LANES - 1 else _paired(1)(lane),
        )


def _paired(mask: int) -> Callable[[int], int]:
    return lambda lane: min(lane, lane ^ mask)


def _in_columns(
    probe: Probe, name: str, rival: str, row: Callable[[int], int | None], column_lanes: int = 0
) -> BankPattern:
    """Gives each run of `column_lanes`, by default each phase, a column of its own.

    So runs that share a phase overlap in time, and runs that do not add up.
    """

    def address(lane: int) -> int | None:
        column = lane // (column_lanes or probe.phase_lanes)
        own = row(lane)
        return None if own is None else own * WAVEFRONT_BYTES + column * probe.width_bytes

    return probe.pattern(name, f"against {rival}", address)


def published_rows() -> list[dict[str, Any]]:
    text = files("layoutsmt.gpu_checks").joinpath("wavefronts.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def published_patterns() -> list[BankPattern]:
    return [
        BankPattern(row["name"], _probe(row), tuple(row["addresses"]), row["source"])
        for row in published_rows()
    ]


def _probe(row: dict[str, Any]) -> Probe:
    lanes = sum(address is not None for address in row["addresses"])
    matrices = lanes // MATRIX_ROWS if row["op"] == "ldmatrix" else 0
    return Probe(MemoryInstruction(row["op"], matrices, row.get("trans", False)), row["bytes"])


def column(probe: Probe, ways: int) -> BankPattern:
    """Touches `ways` words of one bank. That is its cost in one phase, or if lanes share none."""
    return probe.pattern(f"column-{ways}", _GUIDE, lambda lane: lane % ways * _PITCH_BYTES)


def row(probe: Probe) -> BankPattern:
    """Moves the most data with no conflict, so its cost may be due to anything but the banks."""
    return probe.pattern("row", _GUIDE, lambda lane: lane * probe.width_bytes)
