"""The GPUs that kernels are generated for, one row for each architecture, and their occupancy.

>>> device("sm_80").blocks_per_sm(threads=256, registers=128, shared_bytes=48 * 1024)
2
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import ARCHES, Arch, arch
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.text import quote

# From the CUDA C++ Programming Guide's table of compute capabilities; the same from 8.0 to 12.0.
_MAX_THREAD_REGISTERS = 255
_SM_REGISTERS = 64 * 1024
_RESERVED_SHARED_BYTES = 1024
# An SM is four partitions. Each has a tensor core and a quarter of the registers.
SM_PARTITIONS = 4
# A thread is allocated its registers in multiples of this.
_REGISTER_GRAIN = 8


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU's nominal peaks. `tensor_tflops` is for dense 16-bit inputs with f32 accumulators.

    Its kernels are compiled for `arch.target`, whatever suffix the user gave.
    """

    name: str
    arch: Arch
    multiprocessors: int
    clock_mhz: int
    tensor_tflops: float
    memory_gb_per_s: int
    sm_threads: int
    sm_blocks: int

    def blocks_per_sm(self, threads: int, registers: int, shared_bytes: int) -> int:
        """Returns a kernel's occupancy: how many of its blocks (CTAs) an SM runs at once."""
        registers = round_up(registers, _REGISTER_GRAIN)
        partition_warps = _SM_REGISTERS // (SM_PARTITIONS * WARP_LANES * registers)
        sm_shared_bytes = self.arch.shared_bytes + _RESERVED_SHARED_BYTES
        return min(
            self.sm_blocks,
            self.sm_threads // threads,
            SM_PARTITIONS * partition_warps // ceil_div(threads, WARP_LANES),
            sm_shared_bytes // (shared_bytes + _RESERVED_SHARED_BYTES),
        )


def _specific(name: str) -> Arch:
    """Returns an architecture with the suffix `a`, without which tcgen05 does not assemble."""
    return replace(ARCHES[name], suffix="a")


# Threads and blocks per SM are from the same table. The rest is from any paper named.
_DEVICES = (
    # NVIDIA A100 Tensor Core GPU Architecture; the bandwidth is the 80 GB datasheet's.
    Device("A100 SXM 80 GB", ARCHES["sm_80"], 108, 1410, 312, 2039, 2048, 32),
    # NVIDIA Ampere GA102 GPU Architecture.
    Device("GeForce RTX 3090", ARCHES["sm_86"], 82, 1695, 71, 936, 1536, 16),
    # NVIDIA Ada GPU Architecture.
    Device("GeForce RTX 4090", ARCHES["sm_89"], 128, 2520, 165.2, 1008, 1536, 24),
    # NVIDIA H100 Tensor Core GPU Architecture; the clock is the one for 16-bit tensor work.
    Device("H100 SXM", ARCHES["sm_90"], 132, 1830, 989.4, 3352, 2048, 32),
    # These are NVIDIA's figures as others quote them. The B300's SM count is assumed.
    # The clock is derived: it is the one at which 148 SMs of 8,192 operations a cycle reach them.
    Device("B200", _specific("sm_100"), 148, 1856, 2250, 7700, 2048, 32),
    Device("B300", _specific("sm_103"), 148, 1856, 2250, 8000, 2048, 32),
    # The peak is a quarter of the quoted one, which is for sparse inputs with f16 sums.
    Device("GeForce RTX 5090", ARCHES["sm_120"], 170, 2407, 209.5, 1792, 1536, 24),
)
DEVICES = {each.arch: each for each in _DEVICES}


def device(arch_name: str) -> Device:
    with suppress(LayoutError, KeyError):
        return DEVICES[arch(arch_name)]
    names = ", ".join(map(str, DEVICES))
    raise LayoutError(
        f"there are no kernels for the arch {quote(arch_name)}; set it to one of {names}"
    )


def has_kernels(arch_name: str) -> bool:
    return arch_name in map(str, DEVICES)


def max_registers(threads: int) -> int:
    """Returns the most registers per thread that still give a block an occupancy of one."""
    partition_warps = ceil_div(threads, SM_PARTITIONS * WARP_LANES)
    share = _SM_REGISTERS // (SM_PARTITIONS * WARP_LANES * partition_warps)
    return min(share // _REGISTER_GRAIN * _REGISTER_GRAIN, _MAX_THREAD_REGISTERS)
