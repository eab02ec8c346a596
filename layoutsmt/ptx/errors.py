"""Errors in the input PTX. What a kernel does wrong as it runs is a `sim.faults.Fault`."""

from layoutsmt.errors import LayoutError


class UnsupportedPtxError(LayoutError):
    """PTX that may be valid, but whose behaviour is not modelled."""


def bad_ptx(line: int, message: str) -> LayoutError:
    return LayoutError(f"PTX line {line}: {message}")


def unsupported(line: int, what: str) -> UnsupportedPtxError:
    return UnsupportedPtxError(f"PTX line {line}: {what} is not supported")
