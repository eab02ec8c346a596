"""What the asynchronous instructions share: each lane issues one for itself."""

from collections.abc import Callable

from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.syntax import Operand
from layoutsmt.sim.addresses import WINDOWS
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.isa.instruction import Execute, Reader
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp


def each_lane(run: Callable[[Warp, int], object]) -> Execute:
    """Runs an instruction that each lane issues for itself, and blames a fault on its lane."""

    def execute(warp: Warp, lanes: Lanes) -> None:
        for lane in lanes.ids.tolist():
            try:
                run(warp, lane)
            except FatalFaultError as fault:
                fault.lane = lane
                raise
            except UnsupportedPtxError as error:
                error.line = warp.launch.log.line
                raise

    return execute


def shared_address(op: Operands, location: Operand) -> Reader:
    """Reads an address in shared memory, which is generic if the opcode names no space."""
    if op.opcode.space:
        return op.address(location)
    read = op.address(location, generic=True)
    return lambda warp: read(warp) - WINDOWS["shared"]
