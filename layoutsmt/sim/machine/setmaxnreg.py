"""The pool through which `setmaxnreg` moves registers between the warps of a block."""

from typing import NamedTuple

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.lanes import WARPGROUP_WARPS

SM_REGISTERS = 64 * 1024
REGISTER_COUNTS = range(24, 257, 8)


class RegisterRequest(NamedTuple):
    action: str
    registers: int
    line: int

    def __str__(self) -> str:
        return f"setmaxnreg.{self.action} {self.registers}"


class RegisterPool:
    """A block's spare registers, counted per thread. A warp can take only what another gave up.

    `entry_registers` is an upper bound. With fewer there is less to give up and more to take, so a
    warp that waits for ever here does so on a GPU too.
    """

    def __init__(self, warps: int, entry_registers: int) -> None:
        self._entry_registers = entry_registers
        self._held = [entry_registers] * warps
        self._requests: list[list[RegisterRequest]] = [[] for _ in range(warps)]

    def announce(self, warp: int, request: RegisterRequest) -> None:
        """Checks a request against the warp's own count, and against its warpgroup's requests.

        The PTX ISA wants a warpgroup's counts equal, but CUTLASS's attention for sm_100 gives its
        idle warp fewer registers than the others. So only the direction must agree.
        """
        earlier, held = self._requests[warp], self._held[warp]
        for other in self._warpgroup(warp):
            for theirs in self._requests[other][len(earlier) :][:1]:
                if theirs.action != request.action:
                    message = f"it runs {request} where warp {other} of its warpgroup ran {theirs}"
                    raise FatalFaultError("divergence", message)
        if request.action == "dec" and request.registers > held:
            message = f"{request} would raise the count, which is at most {held}"
            raise FatalFaultError("registers", message)
        if request.action == "inc" and earlier and request.registers < held:
            raise FatalFaultError("registers", f"{request} would lower the count from {held}")
        earlier.append(request)

    def grant(self, warp: int, registers: int) -> bool:
        fits = registers - self._held[warp] <= self._free()
        if fits:
            self._held[warp] = registers
        return fits

    def describe(self, warp: int, registers: int) -> str:
        return (
            f"{WARP_LANES * (registers - self._held[warp])} more registers, but the block's pool "
            f"has {WARP_LANES * self._free()} (threads start with at most {self._entry_registers})"
        )

    def first_skipped(self) -> tuple[int, RegisterRequest] | None:
        """Finds a warp, and a request that others of its warpgroup have made and it has not."""
        for warp, own in enumerate(self._requests):
            for other in self._warpgroup(warp):
                if len(self._requests[other]) > len(own):
                    return warp, self._requests[other][len(own)]
        return None

    def _free(self) -> int:
        return self._entry_registers * len(self._held) - sum(self._held)

    def _warpgroup(self, warp: int) -> range:
        first = warp - warp % WARPGROUP_WARPS
        return range(first, min(first + WARPGROUP_WARPS, len(self._held)))
