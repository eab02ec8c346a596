"""Errors in the input PTX. What a kernel does wrong as it runs is a `sim.faults.Fault`."""

from collections.abc import Mapping

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.text import quote

_MAX_OPCODES_NAMED = 6
_MAX_OPCODE_CHARS = 160


class PtxError(LayoutError):
    """Bad PTX, with its `line` if it has one. Setting `locations` adds the source line too."""

    locations: Locations | None = None

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.line = line

    def __str__(self) -> str:
        if self.line is None:
            return self.reason
        return f"{self._in_source(self.line) or f'PTX line {self.line}'}: {self.reason}"

    def _in_source(self, line: int) -> str | None:
        source = self.locations and self.locations.at(line)
        return f"{source}, PTX line {line}" if source else None


class UnsupportedPtxError(PtxError):
    """PTX that may be valid, but whose behaviour is not modelled."""


class UnknownOpcodesError(UnsupportedPtxError):
    """Opcodes that the simulator lacks. `lines` has the first line of each, by its text."""

    def __init__(self, lines: Mapping[str, int]) -> None:
        super().__init__("unsupported PTX instruction", next(iter(lines.values())))
        self.lines = lines
        self.args = (lines,)  # For pickle, which calls the class with them.

    def __str__(self) -> str:
        # Real spellings are longer than `quote` allows, and the unknown part may be at the end.
        named = [
            f"{repr(text) if len(text) <= _MAX_OPCODE_CHARS else quote(text)} "
            f"({self._in_source(line) or f'line {line}'})"
            for text, line in list(self.lines.items())[:_MAX_OPCODES_NAMED]
        ]
        rest = f" and {len(self.lines) - len(named)} more" if len(self.lines) > len(named) else ""
        return f"{self.reason} {', '.join(named)}{rest}"


def unsupported(line: int, what: str) -> UnsupportedPtxError:
    return UnsupportedPtxError(f"{what} is not supported", line)
