"""What is timed: an instruction, and the address that each lane gives it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import (
    WARP_LANES,
    WAVEFRONT_BYTES,
    Evidence,
    bank_rule,
    count_wavefronts,
    is_merged,
)
from layoutsmt.hardware.instructions import Instruction


@dataclass(frozen=True, slots=True)
class Probe:
    """An instruction at one width, which is one kernel. `skips_l1` is cp.async's `.cg`."""

    instruction: Instruction
    width_bytes: int
    skips_l1: bool = False

    @property
    def lanes(self) -> int:
        """How many, from lane 0, can give an address."""
        return self.instruction.address_lanes or WARP_LANES

    @property
    def is_copy(self) -> bool:
        return self.instruction.kind == "cp.async"

    def runs_on(self, arch: Arch) -> bool:
        try:
            self.instruction.require(arch)
        except LayoutError:
            return False
        return True

    def pattern(self, name: str, source: str, address: Callable[[int], int | None]) -> "Pattern":
        addresses = (address(lane) if lane < self.lanes else None for lane in range(WARP_LANES))
        return Pattern(name, self, tuple(addresses), source)

    def __str__(self) -> str:
        if self.instruction.matrices:
            return self.instruction.name
        cache = (".cg" if self.skips_l1 else ".ca") * self.is_copy
        return f"{self.instruction}{cache}.b{8 * self.width_bytes}"


@dataclass(frozen=True, slots=True)
class Pattern:
    """An idle lane's address is None. `source` is a case's credit, or the rival that it tests."""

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
        """What its distinct bytes need under any rule, since a bank gives one word a pass."""
        size_bytes = len(set(self.addresses_bytes) - {None}) * self.probe.width_bytes
        return -(-size_bytes // WAVEFRONT_BYTES)

    def evidence(self, arch: Arch) -> Evidence:
        instruction, width_bytes = self.probe.instruction, self.probe.width_bytes
        # Nobody has measured a store, or a matrix, at addresses that would merge a load.
        would_merge = is_merged(bank_rule("ld", width_bytes), *self.as_rows())[0]
        if would_merge and instruction.kind != "ld":
            return "inferred"
        return instruction.evidence(arch, width_bytes)

    def as_rows(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The addresses and the active lanes, as `count_wavefronts` takes them."""
        addresses = [address or 0 for address in self.addresses_bytes]
        active = [address is not None for address in self.addresses_bytes]
        return np.array([addresses], np.int64), np.array([active])
