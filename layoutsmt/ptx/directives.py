"""What the directives before a kernel's body demand of its launch."""

import math

from layoutsmt.errors import LayoutError, quote
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.faults import bad_ptx, unsupported
from layoutsmt.ptx.figures import Dim3
from layoutsmt.ptx.registers import REGISTER_COUNTS, SM_REGISTERS, WARPGROUP_WARPS
from layoutsmt.ptx.scalars import round_up
from layoutsmt.ptx.syntax import Kernel

# A larger cluster launches only if the host opts in, which the PTX cannot show.
_MAX_CLUSTER_BLOCKS = 8
# How many values each directive may have.
_ARITIES = {
    **dict.fromkeys((".reqntid", ".maxntid", ".reqnctapercluster"), (1, 2, 3)),
    **dict.fromkeys((".minnctapersm", ".maxnctapersm", ".maxnreg", ".maxclusterrank"), (1,)),
    ".explicitcluster": (0,),
}


def check_directives(kernel: Kernel, block: Dim3) -> None:
    for directive, values in kernel.directives.items():
        if directive not in _ARITIES:
            raise unsupported(kernel.line, f"the directive {quote(directive)}")
        if len(values) not in _ARITIES[directive] or 0 in values:
            raise bad_ptx(kernel.line, f"{directive} cannot have the values {quote(values)}")
        if directive == ".reqntid" and block != (required := _padded(values)):
            raise LayoutError(f"the kernel's .reqntid needs the block {required}, not {block}")
        if directive == ".maxntid" and (threads := math.prod(block)) > (most := math.prod(values)):
            raise LayoutError(f"the kernel's .maxntid allows {most} threads, not {threads}")


def cluster_shape(kernel: Kernel, grid: Dim3) -> Dim3:
    """In blocks. A kernel that asks for no cluster runs in clusters of one."""
    directives = kernel.directives
    if ".explicitcluster" in directives and ".reqnctapercluster" not in directives:
        raise LayoutError(
            "the kernel leaves its cluster's shape open; use __cluster_dims__(x, y, z)"
        )
    shape = _padded(directives.get(".reqnctapercluster", ()))
    most = min((_MAX_CLUSTER_BLOCKS, *directives.get(".maxclusterrank", ())))
    if math.prod(shape) > most:
        raise LayoutError(f"a cluster has at most {most} blocks, not {math.prod(shape)}")
    if any(extent % size for extent, size in zip(grid, shape, strict=True)):
        raise LayoutError(f"the grid {grid} is not a multiple of the kernel's cluster, {shape}")
    return shape


def entry_registers(kernel: Kernel, block: Dim3) -> int:
    """The most registers that a thread can start with. The assembler may give it fewer."""
    directives = kernel.directives
    if ".maxnreg" in directives:
        return min(round_up(directives[".maxnreg"][0], REGISTER_COUNTS.step), _share(block, 1))
    if bounds := directives.get(".maxntid") or directives.get(".reqntid"):
        return _share(bounds, *directives.get(".minnctapersm", (1,)))
    return _share(block, 1)


def _share(block: tuple[int, ...], blocks_per_sm: int) -> int:
    # The assembler budgets for whole warpgroups: it gives 288 threads as few as it gives 384.
    threads = blocks_per_sm * round_up(math.prod(block), WARPGROUP_WARPS * WARP_LANES)
    fitting = (count for count in REGISTER_COUNTS if count * threads <= SM_REGISTERS)
    return max(fitting, default=REGISTER_COUNTS.start)


def _padded(values: tuple[int, ...]) -> Dim3:
    x, y, z = (*values, 1, 1, 1)[:3]
    return x, y, z
