"""What can go wrong: a fault is the kernel's, an error is the input's."""

from dataclasses import dataclass
from typing import Literal

from layoutsmt.errors import LayoutError

FaultKind = Literal[
    "out-of-bounds",
    "misaligned",
    "unwritten",
    "in-flight",
    "input-changed",
    "unfenced",
    "mbarrier",
    "cluster",
    "registers",
    "divergence",
    "deadlock",
    "trap",
    "step-limit",
]


@dataclass(frozen=True, slots=True)
class Fault:
    """Something that a kernel must not do, at a line of its PTX (counted from 1).

    `source` is that line's origin, such as "kernel.cu:12", if the PTX has line information.
    """

    kind: FaultKind
    message: str
    line: int
    source: str | None = None

    def __str__(self) -> str:
        where = f"{self.source} (PTX line {self.line})" if self.source else f"PTX line {self.line}"
        return f"{where}: {self.kind}: {self.message}"


class FatalFaultError(Exception):
    """A fault that ends the launch. Whoever catches it knows the line and the warp."""

    def __init__(self, kind: FaultKind, message: str) -> None:
        super().__init__(message)
        self.kind: FaultKind = kind


class UnsupportedPtxError(LayoutError):
    """PTX that may be valid, but whose behaviour is not modelled."""


def bad_ptx(line: int, message: str) -> LayoutError:
    return LayoutError(f"PTX line {line}: {message}")


def unsupported(line: int, what: str) -> UnsupportedPtxError:
    return UnsupportedPtxError(f"PTX line {line}: {what} is not supported")


class FaultLog:
    """The first fault of each kind at each line. The scheduler keeps `line` and `actor` current."""

    def __init__(self) -> None:
        self.line = 0
        self.actor = ""
        self._faults: dict[tuple[FaultKind, int], Fault] = {}

    def report(self, kind: FaultKind, message: str, line: int | None = None) -> None:
        line = line or self.line
        self._faults.setdefault((kind, line), Fault(kind, f"{self.actor}: {message}", line))

    def faults(self) -> list[Fault]:
        return list(self._faults.values())
