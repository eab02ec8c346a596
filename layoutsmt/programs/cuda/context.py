"""What CUDA keeps for a process and for each of its threads, and their views of its memory."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

import numpy as np

from layoutsmt.hardware.arch import Arch
from layoutsmt.programs.cuda.calls import CallError, Status
from layoutsmt.programs.cuda.channel import Channel
from layoutsmt.programs.cuda.heap import Heap
from layoutsmt.programs.cuda.host_lines import HostLines
from layoutsmt.programs.device import Device
from layoutsmt.ptx.debug_info import Stack
from layoutsmt.ptx.types import Array, Bytes

_Resource = TypeVar("_Resource")
# Handles look like pointers, and lie where a process has no memory.
_FIRST_HANDLE, _HANDLE_STEP = 1 << 44, 16


class Context:
    """`resources` are streams, kernels and the like, by their handles or their host addresses.

    `sticky` is the error of a kernel's fatal fault, which lasts until the device is reset.
    `settings` are values that the program can set and read back, and that have no effect.
    """

    def __init__(self, device: Device, lines: HostLines) -> None:
        self.device, self.lines, self.heap = device, lines, Heap()
        self.resources: dict[int, object] = {}
        self.settings: dict[Hashable, int] = {}
        self.strings: dict[str, int] = {}
        self.sticky = Status.Success
        self.clock_ms, self.library_flops = 0.0, 0
        self.last_product: tuple[object, Array] | None = None
        self._handles = count(_FIRST_HANDLE, _HANDLE_STEP)

    @property
    def arch(self) -> Arch:
        return self.device.options.arch

    def add(self, resource: object) -> int:
        self.resources[handle := next(self._handles)] = resource
        return handle

    def only(self, key: Hashable, resource: object) -> int:
        """Returns the handle of the first resource that was given with this key."""
        if key not in self.settings:
            self.settings[key] = self.add(resource)
        return self.settings[key]

    def find(self, kind: type[_Resource], handle: int) -> _Resource:
        if not isinstance(found := self.resources.get(handle), kind):
            message = f"it is given a {kind.__name__.lstrip('_')} that was destroyed, or never made"
            raise CallError(Status.InvalidResourceHandle, "bad-handle", message)
        return found

    def destroy(self, kind: type, handle: int) -> None:
        if not handle:  # Code that cleans up often does so, and ignores the error.
            raise CallError(Status.InvalidResourceHandle)
        self.find(kind, handle)
        del self.resources[handle]


@dataclass(slots=True)
class Caller:
    """A host thread, during its call of the function `name`."""

    context: Context
    channel: Channel
    name: str = ""
    last_error: Status = Status.Success

    def stack(self) -> Stack:
        return self.context.lines.stack(self.channel.frames())

    def place(self) -> str:
        """Returns words such as " at main.cu:12", or none if the program has no line table."""
        return "".join(f" at {line}" for line in self.stack()[:1])

    def create(self, out: int, resource: object) -> None:
        self.channel.put(out, "Q", self.context.add(resource))

    def put_each(self, *results: tuple[int, str, object]) -> None:
        """Writes the results that are wanted. Each is a pointer or null, a format and a value."""
        for out, layout, value in results:
            if out:
                self.channel.put(out, layout, value)

    def string(self, text: str) -> int:
        """Returns the address of a C string that lasts as long as the process."""
        strings, heap = self.context.strings, self.context.heap
        if text not in strings:
            data = np.frombuffer(text.encode() + b"\0", np.uint8)
            heap.share(home := heap.allocate("a string of CUDA's", len(data)), self.channel)
            home.data[:], strings[text] = data, home.base
        return strings[text]

    def view(self, address: int, size_bytes: int, role: str) -> Bytes | None:
        """Returns the memory of a range, unless that is the program's own."""
        found = self.context.heap.checked(address, size_bytes, role)
        if not found or found.kind == "registered":
            return None
        found.digest = None
        return found.writable[address - found.base :][:size_bytes]

    def read(self, address: int, size_bytes: int, role: str) -> Bytes:
        """Returns memory of any kind, which may be a view or a copy."""
        if (data := self.view(address, size_bytes, role)) is None:
            self.channel.read_into(address, data := _room(size_bytes, role))
        return data

    def write(self, address: int, data: Bytes, role: str) -> None:
        if (target := self.view(address, len(data), role)) is None:
            self.channel.write(address, data)
        else:
            target[:] = data

    def require_on_device(self, address: int, role: str) -> None:
        if not self.context.heap.owner(address):
            what = "pageable host memory, where the GPU's is needed" if address else "null"
            raise CallError(Status.InvalidValue, "bad-pointer", f"{role} is {what}")


def _room(size_bytes: int, role: str) -> Bytes:
    try:
        return np.empty(size_bytes, np.uint8)
    except (MemoryError, ValueError):
        message = f"{role} is {size_bytes} bytes, which is more than the host has"
        raise CallError(Status.InvalidValue, "out-of-bounds", message) from None


# What a stream carries out, at once or each time that a graph is launched.
Work = Callable[[Caller], None]
