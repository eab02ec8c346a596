"""What the PTX memory model says of one access: its strength, its scope and its ordering."""

from typing import Literal, NamedTuple

# A volatile access is strong between warps, where kernels use it for flags. Between the lanes of
# a warp, in shared memory, it is the old way to do without `__syncwarp`, which lanes that run
# apart have broken.
Strength = Literal["plain", "volatile", "atomic"]
# Narrowest first. A trace has one GPU, so `.sys` is `.gpu`.
Scope = Literal["cta", "cluster", "gpu"]
SCOPES: tuple[Scope, ...] = ("cta", "cluster", "gpu")


class Semantics(NamedTuple):
    """How an instruction takes part in the ordering of global memory.

    `updates`: it reads and writes in one step, as `atom` and `red` do.
    `signals`: what it writes may be a flag.
    `observes`: it is strong, and the kernel uses what it reads, which may be a flag.
    `acquires`: it has `.acquire` or `.acq_rel`.
    `bypasses_l1`: it is a plain load that cannot find a stale line in the L1 cache.
    """

    strength: Strength = "plain"
    scope: Scope = "gpu"
    updates: bool = False
    signals: bool = False
    observes: bool = False
    acquires: bool = False
    bypasses_l1: bool = False


PLAIN = Semantics()
REDUCTION = Semantics("atomic", updates=True)
