"""Takes the PTX out of a fatbin. NVIDIA does not document the format; this is CUDA 13.0's."""

import ctypes
import struct
from collections.abc import Iterator
from typing import NamedTuple

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch

MAGIC = 0xBA55ED50
# The magic number, the header's size, and the size of the entries that follow it.
HEADER = struct.Struct("<I2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX_KIND = 1
_LZ4, _ZSTD, _SUFFIX_A = 0x2000, 0x8000, 0x100000


class _Entry(NamedTuple):
    kind: int
    header_bytes: int
    payload_bytes: int
    packed_bytes: int
    capability: int
    flags: int
    full_bytes: int


def ptx_of(file: bytes, arch: Arch) -> str | None:
    """Returns the latest PTX that a GPU can run, of a file that is a fatbin, a cubin or PTX."""
    if len(file) < HEADER.size or HEADER.unpack_from(file)[0] != MAGIC:
        return None if file.startswith(b"\x7fELF") else file.decode(errors="replace")
    # PTX with the suffix `a` runs only on its own architecture.
    usable = {
        (entry.capability, bool(entry.flags & _SUFFIX_A)): (entry, payload)
        for entry, payload in _entries(file)
        if entry.kind == _PTX_KIND
        and entry.capability <= arch.capability
        and (entry.capability == arch.capability or not entry.flags & _SUFFIX_A)
    }
    if not usable:
        return None
    return _unpacked(*usable[max(usable)]).partition(b"\0")[0].decode(errors="replace")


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
