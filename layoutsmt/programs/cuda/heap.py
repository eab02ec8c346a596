"""The GPU's memory as a program allocates it, at addresses that its process does not use."""

import ctypes
import mmap
import os
import weakref
from collections import deque
from typing import Literal

import numpy as np

from layoutsmt.integers import round_up
from layoutsmt.programs.cuda.calls import CallError, Status, UnmodelledError
from layoutsmt.programs.cuda.channel import Channel
from layoutsmt.ptx.types import Bytes
from layoutsmt.sim.machine.memory import GlobalMemory, Segment

# Linux puts a program and its libraries above this range, and AddressSanitizer its shadow below.
HEAP_START, HEAP_BYTES = 1 << 45, 1 << 45
CAPACITY_BYTES = 80 << 30
# An overrun that is shorter than this cannot reach the next allocation.
_GAP_BYTES = 1 << 28
# So many freed allocations keep their addresses, to explain a use after free.
_QUARANTINE = 1024

Kind = Literal["device", "managed", "pinned", "registered", "variable", "freed"]

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class Allocation(Segment):
    """`writable` is the host's view, since kernels cannot write the `data` of a `__constant__`.

    Registered memory is the program's own, so ours is only a copy for the time of a launch.
    """

    def __init__(self, name: str, base: int, data: Bytes, kind: Kind) -> None:
        super().__init__(name, base, data)
        self.kind: Kind = kind
        self.writable = data
        self.is_shared, self.is_private = False, kind == "device"


class Heap(GlobalMemory):
    """Only what has been shared can be reached by the program's own loads and stores."""

    nowhere = "no allocation (a kernel cannot use the host's pageable memory)"

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, Allocation] = {}
        self.registered: list[Allocation] = []
        self.used_bytes = 0
        self._freed = deque[Allocation]()
        self._cursor = HEAP_START + _GAP_BYTES

    def allocate(self, name: str, size_bytes: int, kind: Kind = "variable") -> Allocation:
        if self.used_bytes + size_bytes > CAPACITY_BYTES:
            raise CallError(Status.MemoryAllocation)
        try:
            data = np.zeros(size_bytes, np.uint8)
        except MemoryError:
            raise _too_large(size_bytes) from None
        return self._enter(Allocation(name, self._vacancy(size_bytes), data, kind))

    def register(self, name: str, address: int, size_bytes: int) -> None:
        entered = Allocation(name, address, np.zeros(size_bytes, np.uint8), "registered")
        self.registered.append(self._enter(entered))

    def share(self, allocation: Allocation, channel: Channel) -> None:
        """Gives an allocation zeroed memory that the program has too."""
        size_bytes, fd = allocation.size_bytes, os.memfd_create("layoutsmt")
        try:
            os.ftruncate(fd, size_bytes)
            # Python's own mmap would keep a descriptor open for each allocation.
            rights = mmap.PROT_READ | mmap.PROT_WRITE
            ours = _libc.mmap(None, size_bytes, rights, mmap.MAP_SHARED, fd, 0)
            if ours == -1 or not channel.map(allocation.base, size_bytes, fd):
                raise _too_large(size_bytes)
        except OSError as error:
            raise (
                error if isinstance(error, ConnectionError) else _too_large(size_bytes)
            ) from None
        finally:
            os.close(fd)
        buffer = (ctypes.c_uint8 * size_bytes).from_address(ours)
        weakref.finalize(buffer, _libc.munmap, ours, size_bytes)
        allocation.data = allocation.writable = np.frombuffer(memoryview(buffer), np.uint8)
        allocation.is_shared, allocation.is_private = True, False

    def free(self, allocation: Allocation, channel: Channel, how: str) -> None:
        """`how` is added to its name, as in "freed at main.cu:12"."""
        self.remove(self.live.pop(allocation.base))
        self.used_bytes -= allocation.size_bytes
        if allocation.kind == "registered":
            self.registered.remove(allocation)
            return
        if allocation.is_shared:
            channel.unmap(allocation.base, allocation.size_bytes)
        name = f"{allocation.name} ({how})"
        self._freed.append(Allocation(name, allocation.base, np.zeros(0, np.uint8), "freed"))
        self.add(self._freed[-1])
        if len(self._freed) > _QUARANTINE:
            self.remove(self._freed.popleft())

    def owner(self, address: int) -> Allocation | None:
        """Returns the allocation that a pointer came from, or None for one of the host's."""
        found = self.nearest(address)
        if not isinstance(found, Allocation):
            return None
        is_ours = 0 <= address - HEAP_START < HEAP_BYTES
        return found if is_ours or not found.gap_bytes(address) else None

    def checked(self, address: int, size_bytes: int, role: str) -> Allocation | None:
        """Returns the `owner` of a range, which must lie within it. `role` is as "the source"."""
        if not (found := self.owner(address)):
            return None
        if found.kind == "freed":
            raise CallError(Status.InvalidValue, "use-after-free", f"{role} is in {found.name}")
        if not 0 <= (offset := address - found.base) <= found.size_bytes - size_bytes:
            message = (
                f"{role} is {size_bytes} bytes at byte {offset} of {found.name}, "
                f"which has {found.size_bytes} bytes"
            )
            raise CallError(Status.InvalidValue, "out-of-bounds", message)
        return found

    def _enter(self, allocation: Allocation) -> Allocation:
        self.live[self.add(allocation)] = allocation
        self.used_bytes += allocation.size_bytes
        return allocation

    def _vacancy(self, size_bytes: int) -> int:
        """Goes round the range, so that an address is used again as late as can be."""
        span_bytes = round_up(size_bytes, _GAP_BYTES) + _GAP_BYTES
        for _ in range(HEAP_BYTES // _GAP_BYTES):
            if self._cursor + span_bytes > HEAP_START + HEAP_BYTES:
                self._cursor = HEAP_START + _GAP_BYTES
            base, middle = self._cursor, self._cursor + size_bytes // 2
            near = self.nearest(middle)
            if not near or near.gap_bytes(middle) >= size_bytes // 2 + _GAP_BYTES:
                self._cursor += span_bytes
                return base
            self._cursor += _GAP_BYTES
        raise UnmodelledError(f"failed, since {len(self.live)} allocations are all that fit")


def _too_large(size_bytes: int) -> UnmodelledError:
    return UnmodelledError(f"failed, since this machine cannot give it {size_bytes} bytes")
