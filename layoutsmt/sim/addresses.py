"""The address map: where each state space, and each block's shared memory, lies."""

from layoutsmt.ptx.types import Addresses

# A generic address is its space's window plus the address in that space.
WINDOW_BITS = 56
WINDOWS = {
    space: index << WINDOW_BITS
    for index, space in enumerate(("global", "shared", "local", "param"))
}
# From sm_80 the first KiB of a block's shared memory is the system's. Triton relies on the
# alignment that this gives, and it makes a null address a fault.
SHARED_BASE = 1024
# Cooperative groups keep 288 bytes in that KiB, and learn where from `%reserved_smem_offset_1`.
GROUP_SCRATCH = 512
# A shared address holds its block's rank in the cluster from this bit up. So it names the same
# byte in every block, and code that takes it for a small offset goes wrong in all but rank 0.
RANK_SHIFT = 24


def shared_offsets(addresses: Addresses) -> Addresses:
    """Converts shared addresses to bytes from the start of their block's shared memory."""
    return (addresses & (1 << RANK_SHIFT) - 1) - SHARED_BASE
