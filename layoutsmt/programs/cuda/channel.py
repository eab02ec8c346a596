"""Our end of a host thread's connection. stand_in.cpp is the other end.

The thread sends a call's number and arguments. Then it carries out our commands, and answers each
with a word, until one of them gives the call's result.
"""

import os
import socket
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from layoutsmt.programs.cuda.calls import CallError, Status
from layoutsmt.ptx.types import Bytes

_Order = IntEnum("_Order", "RETURN READ WRITE MAP UNMAP CALL PRINT STACK LOOK_UP LENGTH", start=0)
_COMMAND = struct.Struct("5Q")
_MAX_NAME_BYTES = 255


class Channel:
    """Each method raises `ConnectionError` if the thread has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    @property
    def pid(self) -> int:
        return self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

    def receive(self, layout: str) -> tuple[Any, ...]:
        """Receives the fields of a `struct` format."""
        self._fill(data := bytearray(struct.calcsize(layout)))
        return struct.unpack(layout, data)

    def finish(self, result: int) -> None:
        self._socket.sendall(_command(_Order.RETURN, result))

    def read_into(self, address: int, target: Bytes) -> None:
        self._socket.sendall(_command(_Order.READ, address, len(target)))
        self._fill(target.data)
        self._require_reached(address, len(target), "read")

    def gather(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """Reads some small ranges, each an address and a size, in one round trip."""
        ranges = list(ranges)
        self._socket.sendall(b"".join(_command(_Order.READ, *each) for each in ranges))
        fields = self.receive("=" + "".join(f"{size_bytes}sQ" for _, size_bytes in ranges))
        for each, is_reached in zip(ranges, fields[1::2], strict=True):
            if not is_reached:
                raise _unreachable(*each, "read")
        return list(fields[::2])

    def get(self, address: int, layout: str) -> tuple[Any, ...]:
        """Reads the fields of a `struct` format."""
        return struct.unpack(layout, *self.gather([(address, struct.calcsize(layout))]))

    def string(self, address: int) -> bytes:
        if not address:
            raise CallError(Status.InvalidValue)
        return self.gather([(address, self._ask(_command(_Order.LENGTH, address)))])[0]

    def write(self, address: int, data: bytes | Bytes) -> None:
        self._socket.sendall(_command(_Order.WRITE, address, len(data)))
        self._socket.sendall(data if isinstance(data, bytes) else np.ascontiguousarray(data).data)
        self._require_reached(address, len(data), "written")

    def put(self, address: int, layout: str, *fields: object) -> None:
        """Writes a result through the pointer that the program gave for it."""
        if not address:
            raise CallError(Status.InvalidValue)
        self.write(address, struct.pack(layout, *fields))

    def map(self, address: int, size_bytes: int, fd: int) -> bool:
        self._socket.sendall(_command(_Order.MAP, address, size_bytes))
        socket.send_fds(self._socket, [b"\0"], [fd])
        return bool(self._answer())

    def unmap(self, address: int, size_bytes: int) -> None:
        self._ask(_command(_Order.UNMAP, address, size_bytes))

    def call(self, function: int, *arguments: int) -> None:
        self._ask(_command(_Order.CALL, function, *arguments))

    def print(self, text: str) -> None:
        """Writes to the program's own `stdout`, so that the text keeps its place in the output."""
        data = text.encode(errors="replace")
        self._ask(_command(_Order.PRINT, 0, len(data)) + data)

    def look_up(self, symbol: str) -> int:
        """Returns the address of a function in the program's process, or 0."""
        data = symbol.encode()[:_MAX_NAME_BYTES]
        return self._ask(_command(_Order.LOOK_UP, 0, len(data)) + data)

    def frames(self) -> Iterator[tuple[str, int]]:
        """Yields the thread's stack, innermost first, as files and addresses in them."""
        self._socket.sendall(_command(_Order.STACK))
        while (header := self.receive("2Q"))[0]:
            yield os.fsdecode(self.receive(f"{header[0]}s")[0]), header[1]
        self._answer()

    def _ask(self, command: bytes) -> int:
        self._socket.sendall(command)
        return self._answer()

    def _answer(self) -> int:
        return int(self.receive("Q")[0])

    def _require_reached(self, address: int, size_bytes: int, verb: str) -> None:
        if not self._answer():
            raise _unreachable(address, size_bytes, verb)

    def _fill(self, target: bytearray | memoryview) -> None:
        rest = memoryview(target)
        while rest:
            if not (count := self._socket.recv_into(rest)):
                raise ConnectionResetError
            rest = rest[count:]


def _command(order: int, *words: int) -> bytes:
    return _COMMAND.pack(order, *(*(word % 2**64 for word in words), 0, 0, 0, 0)[:4])


def _unreachable(address: int, size_bytes: int, verb: str) -> CallError:
    where = "a host pointer" if address else "a null pointer"
    return CallError(
        Status.InvalidValue, "out-of-bounds", f"{size_bytes} bytes at {where} cannot be {verb}"
    )
