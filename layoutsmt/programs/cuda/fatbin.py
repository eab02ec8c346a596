"""Takes the PTX out of a fatbin. NVIDIA does not document the format; this is CUDA 13.0's."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from mmap import mmap
from typing import NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import ARCHES, Arch

MAGIC = 0xBA55ED50
# The magic number, the header's size, and the size of the entries that follow it.
HEADER = struct.Struct("<I2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX_KIND = 1
_LZ4, _ZSTD = 0x2000, 0x8000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
# How a fatbin begins: the magic number, its version and the header's size.
_START = struct.pack("<IHH", MAGIC, 1, HEADER.size)


class Target(NamedTuple):
    """What some PTX was compiled for, such as (100, "a")."""

    capability: int
    suffix: str

    def runs_on(self, arch: Arch) -> bool:
        """With the suffix `a`, only on its own architecture, and with `f` only in its family."""
        if self.suffix == "a":
            return self.capability == arch.capability
        is_kin = self.capability // 10 == arch.capability // 10
        return self.capability <= arch.capability and (is_kin or not self.suffix)


class _Entry(NamedTuple):
    kind: int
    header_bytes: int
    payload_bytes: int
    packed_bytes: int
    capability: int
    flags: int
    full_bytes: int

    @property
    def target(self) -> Target:
        return Target(
            self.capability, next((x for y, x in _SUFFIXES.items() if self.flags & y), "")
        )


def ptx_of(file: bytes, arch: Arch) -> str | None:
    """Returns the latest PTX that a GPU can run, of a file that is a fatbin, a cubin or PTX."""
    if len(file) < HEADER.size or HEADER.unpack_from(file)[0] != MAGIC:
        return None if file.startswith(b"\x7fELF") else file.decode(errors="replace")
    usable = {
        (entry.capability, ("", "f", "a").index(entry.target.suffix)): (entry, payload)
        for entry, payload in _entries(file)
        if entry.kind == _PTX_KIND and entry.target.runs_on(arch)
    }
    if not usable:
        return None
    return _unpacked(*usable[max(usable)]).partition(b"\0")[0].decode(errors="replace")


def ptx_targets(executable: mmap) -> Iterator[Target]:
    """Yields the targets of all the PTX in a program's file."""
    end = 0
    while 0 <= (start := executable.find(_START, end)) <= len(executable) - HEADER.size:
        end = start + HEADER.size + HEADER.unpack_from(executable, start)[2]
        if end > len(executable):  # Other data happens to begin as a fatbin does.
            end = start + 1
            continue
        yield from (x.target for x, _ in _entries(executable[start:end]) if x.kind == _PTX_KIND)


def fitting_arch(targets: Sequence[Target], usual: Arch) -> Arch:
    """Returns `usual` if it runs any of the targets, or else the earliest that is known."""
    known = sorted(x for x in targets if f"sm_{x.capability}" in ARCHES)
    if not known or any(x.runs_on(usual) for x in known):
        return usual
    capability = known[0].capability
    suffixes = {x.suffix for x in known if x.capability == capability}
    return replace(ARCHES[f"sm_{capability}"], suffix=min(suffixes - {""}, default=""))


def _entries(fatbin: bytes) -> Iterator[tuple[_Entry, bytes]]:
    _, start, _ = HEADER.unpack_from(fatbin)
    while start + _ENTRY.size <= len(fatbin):
        entry = _Entry(*_ENTRY.unpack_from(fatbin, start))
        start += max(entry.header_bytes, _ENTRY.size)
        yield entry, fatbin[start : (start := start + entry.payload_bytes)]


def _unpacked(entry: _Entry, payload: bytes) -> bytes:
    """Uses the system's codecs, which nearly every Linux has for its package manager."""
    if not entry.flags & (_LZ4 | _ZSTD):
        return payload
    text, payload = ctypes.create_string_buffer(entry.full_bytes), payload[: entry.packed_bytes]
    try:
        if entry.flags & _ZSTD:
            room, given = ctypes.c_size_t(len(text)), ctypes.c_size_t(len(payload))
            count = ctypes.CDLL("libzstd.so.1").ZSTD_decompress(text, room, payload, given)
        else:
            decompress = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe
            count = decompress(payload, text, len(payload), len(text))
    except OSError as error:
        raise LayoutError(f"its PTX is compressed, and {error}") from None
    if count <= 0:
        raise LayoutError("its PTX is compressed in an unknown way")
    return text.raw
