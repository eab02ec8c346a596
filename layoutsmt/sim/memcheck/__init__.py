"""Checks that follow values through registers: undefined values, overruns and wrapped offsets.

They do the job of compute-sanitizer's memcheck and initcheck. The bounds of each whole memory are
checked by the memory itself.
"""

from collections.abc import Callable

from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp

# What runs before an instruction, for the same lanes.
Check = Callable[[Warp, Lanes], None]
