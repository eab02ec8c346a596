"""Shadow state for undefined values: which bits of a register, and which bytes of a memory.

Reading unwritten memory, or shuffling from an absent lane, is harmless until the value matters. So
a memory only notes an `UndefinedRead`, and `memcheck.initcheck` follows the value from there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from layoutsmt.ptx.types import Addresses, Array, Bytes
from layoutsmt.sim.faults import FaultKind, Thread
from layoutsmt.sim.machine.memory import table

# A byte's code is one of these, or the number of the origin of what was stored in it.
DEFINED, UNWRITTEN = -1, 0

# Given lanes, their addresses and a width, flags the bytes that are outside the pointer's array.
Overrun = Callable[[Array, Addresses, int], Array]


class Origin(NamedTuple):
    """The instruction that first produced an undefined value.

    `padded_to_bytes` is the alignment that would make those bytes a struct's padding, or 0.
    """

    kind: FaultKind
    line: int
    thread: Thread
    message: str
    padded_to_bytes: int = 0


class Taint(NamedTuple):
    """The undefined `bits` of a register in each lane."""

    bits: Array
    origin: Origin


class UndefinedRead(NamedTuple):
    """Part of the running instruction's input. `flags` marks the undefined bytes of each lane."""

    lanes: Array
    flags: Array
    origin: Origin
    overrun: Overrun | None = None


class ByteOrigins:
    """Says of each byte of a memory whether it is defined, unwritten, or stored undefined."""

    def __init__(self, size_bytes: int, written: Array | None = None) -> None:
        self.codes = np.zeros(size_bytes, np.int32)
        self._origins: dict[int, Origin] = {}
        self._numbers: dict[Origin, int] = {}
        if written is not None:
            self.codes[written] = DEFINED

    def flags(self, offsets: Addresses, width_bytes: int) -> Array:
        found: Array = (
            table(self.codes, width_bytes).take(offsets // width_bytes, axis=0) != DEFINED
        )
        return found

    def stored_origin(self, offsets: Addresses, width_bytes: int) -> Origin | None:
        """Returns where these undefined bytes came from, unless they are merely unwritten."""
        codes = table(self.codes, width_bytes).take(offsets // width_bytes, axis=0)
        return self.origin(int(codes.max()))

    def origin(self, code: int) -> Origin | None:
        return self._origins.get(code)

    def code(self, origin: Origin) -> int:
        number = self._numbers.setdefault(origin, len(self._numbers) + 1)
        self._origins[number] = origin
        return number

    def define(self, offsets: Addresses, width_bytes: int) -> None:
        table(self.codes, width_bytes)[offsets // width_bytes] = DEFINED

    def undefine(self, offsets: Addresses, flags: Array, origin: Origin) -> None:
        self.codes[(offsets[:, None] + np.arange(flags.shape[1]))[flags]] = self.code(origin)


def unwritten_origin(
    memory: str, line: int, thread: Thread, offset_bytes: int, flags: Array
) -> Origin:
    message = f"at byte {offset_bytes} of {memory}, {thread} reads unwritten bytes"
    return Origin("unwritten", line, thread, message, _padded_to_bytes(flags))


def _padded_to_bytes(flags: Array) -> int:
    """Padding is the same in every lane, and fills the end of an aligned word that has begun."""
    if (flags == flags[0]).all():
        for word_bytes in (2, 4, 8):
            if flags.shape[1] % word_bytes == 0:
                words = flags[0].reshape(-1, word_bytes)
                if not words[:, 0].any() and (words[:, 1:] >= words[:, :-1]).all():
                    return word_bytes
    return 0


class RehearsedStore(NamedTuple):
    """A store that was not made. Global memory has no `origins`."""

    origins: ByteOrigins | None
    lanes: Array
    offsets: Addresses
    values: Bytes


@dataclass(slots=True)
class Rehearsal:
    """While a warp has one, its loads give all ones for undefined bytes, and its stores wait here.

    So an instruction itself shows which registers go with which bytes, whatever its layout.
    """

    stores: list[RehearsedStore] = field(default_factory=list)
    overrun: Overrun | None = None


class RehearsalPort(NamedTuple):
    """Stands in for a memory in which each lane's address is `bases` past its offset."""

    rehearsal: Rehearsal
    origins: ByteOrigins | None
    lanes: Array
    bases: Array | int

    def load(self, addresses: Addresses, width_bytes: int) -> Bytes:
        if self.origins is None:
            return np.zeros((len(addresses), width_bytes), np.uint8)
        flags = self.origins.flags(addresses - self.bases, width_bytes)
        if self.rehearsal.overrun:
            flags |= self.rehearsal.overrun(self.lanes, addresses, width_bytes)
        return np.where(flags, 0xFF, 0).astype(np.uint8)

    def store(self, addresses: Addresses, values: Bytes) -> None:
        offsets = addresses - self.bases
        self.rehearsal.stores.append(RehearsedStore(self.origins, self.lanes, offsets, values))
