"""The shared-memory swizzle of TMA and wgmma (PTX ISA, "Swizzling Modes")."""

from layoutsmt.ptx.scalars import Addresses

# Both units move shared memory in chunks of this size, and a swizzle only permutes chunks.
CHUNK_BYTES = 16
_LINE_BYTES = 128


def swizzled(addresses: Addresses, swizzle_bytes: int) -> Addresses:
    """XORs each chunk's number with that of its 128-byte line, modulo the chunks in a span.

    The hardware reads the line from the absolute address, not from the offset in a tile.
    """
    if not swizzle_bytes:
        return addresses
    chunks_per_span = swizzle_bytes // CHUNK_BYTES
    return addresses ^ (addresses // _LINE_BYTES % chunks_per_span * CHUNK_BYTES)
