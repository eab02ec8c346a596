"""Reads the loads and stores in a cubin, each with the line of PTX that it came from.

nvdisasm prints the same, but takes half a second to start, which is longer than most traces.
NVIDIA does not publish the encodings. They are the same from sm_75 to sm_121, and the tests compare
them with nvdisasm's output for each generation.
"""

import struct
from collections.abc import Iterator
from io import BytesIO
from itertools import pairwise
from typing import NamedTuple

_INSTRUCTION_BYTES = 16
# By bits 0 to 8: LDS, STS, and the generic LD and ST.
_KINDS = {0x184: "ld", 0x188: "st", 0x180: "ld", 0x185: "st"}
# By bits 73 to 75: U8, S8, U16, S16, 32, 64, 128 and U.128.
_WIDTHS_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)
# Bits 12 to 15 for `@!PT`, which marks a placeholder that never runs.
_NEVER = 0xF
_LINE_TABLE = ".nv_debug_line_sass"


class SassAccess(NamedTuple):
    """An instruction that can reach shared memory. `kind` is "ld" or "st"."""

    ptx_line: int
    kind: str
    width_bytes: int


def read_accesses(cubin: bytes) -> Iterator[SassAccess]:
    """Yields the accesses of every function in a cubin that was built with line information."""
    sections = _sections(cubin)
    by_name = dict(sections)
    symbols = list(struct.iter_unpack("<6xHQ8x", by_name[".symtab"]))
    # A relocation says which function each part of the line table is about.
    starts: dict[int, tuple[bytes, int]] = {}
    for prefix, layout in ((".rel", "<Q4xI"), (".rela", "<Q4xIq")):
        for at, symbol, *addend in struct.iter_unpack(
            layout, by_name.get(prefix + _LINE_TABLE, b"")
        ):
            section, value = symbols[symbol]
            starts[at] = sections[section][1], value + sum(addend)
    for at, rows in _line_sequences(by_name[_LINE_TABLE]):
        code, start = starts[at]
        for (first, line), (stop, _) in pairwise(rows):
            for address in range(start + first, start + stop, _INSTRUCTION_BYTES):
                bits = int.from_bytes(code[address : address + _INSTRUCTION_BYTES], "little")
                if (kind := _KINDS.get(bits & 0x1FF)) and bits >> 12 & 0xF != _NEVER:
                    yield SassAccess(line, kind, _WIDTHS_BYTES[bits >> 73 & 7])


def _sections(elf: bytes) -> list[tuple[str, bytes]]:
    """Returns the name and the contents of each section of a 64-bit ELF file."""
    table, size, count, names_index = struct.unpack_from("<Q10x3H", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + size * x) for x in range(count)]
    contents = [elf[start : start + length] for _, start, length in headers]
    names = contents[names_index]
    return [
        (names[at : names.index(0, at)].decode(), data)
        for (at, _, _), data in zip(headers, contents, strict=True)
    ]


def _line_sequences(table: bytes) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Runs DWARF 2's line programs. Yields where each sequence's address is, and its rows.

    A row is an address and a line, which holds up to the next row's address.
    """
    stream = BytesIO(table)
    while header := stream.read(15):
        length, skipped, unit, base, span, first_special = struct.unpack("<I2xIBxbBB", header)
        stop = stream.tell() - 11 + length
        operand_counts = stream.read(skipped - 5)
        at, address, line = 0, 0, 1
        rows: list[tuple[int, int]] = []
        while stream.tell() < stop:
            (opcode,) = stream.read(1)
            if opcode >= first_special:
                steps, lines = divmod(opcode - first_special, span)
                rows.append((address := address + unit * steps, line := line + base + lines))
            elif opcode == 0:
                operation = stream.read(_leb128(stream))
                if operation[0] == 1:  # DW_LNE_end_sequence
                    yield at, [*rows, (address, line)]
                    rows, address, line = [], 0, 1
                elif operation[0] == 2:  # DW_LNE_set_address
                    at, address = stream.tell() - 8, int.from_bytes(operation[1:], "little")
            elif opcode == 1:  # DW_LNS_copy
                rows.append((address, line))
            elif opcode == 2:  # DW_LNS_advance_pc
                address += unit * _leb128(stream)
            elif opcode == 3:  # DW_LNS_advance_line
                line += _leb128(stream, is_signed=True)
            elif opcode == 8:  # DW_LNS_const_add_pc
                address += unit * ((255 - first_special) // span)
            elif opcode == 9:  # DW_LNS_fixed_advance_pc
                address += int.from_bytes(stream.read(2), "little")
            else:
                for _ in range(operand_counts[opcode - 1]):
                    _leb128(stream)


def _leb128(stream: BytesIO, is_signed: bool = False) -> int:
    value, shift, byte = 0, 0, 0x80
    while byte & 0x80:
        (byte,) = stream.read(1)
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value - (1 << shift) * (is_signed and byte >= 0x40)
