"""Patterns that give the timing its scale. None depends on phases or on merging."""

from layoutsmt.calibration.patterns import Pattern, Probe
from layoutsmt.hardware.banks import BANK_BYTES, WAVEFRONT_BYTES
from layoutsmt.hardware.instructions import INSTRUCTIONS

WORD_LOAD = Probe(INSTRUCTIONS["ld"], BANK_BYTES)
# Words this far apart would share a bank even if there were twice as many banks.
_PITCH_BYTES = 2 * WAVEFRONT_BYTES
_SOURCE = "CUDA C++ Programming Guide"


def column(probe: Probe, ways: int) -> Pattern:
    """Distinct words of one bank. It costs `ways` in one phase, or if no two lanes share a word."""
    return probe.pattern(f"column-{ways}", _SOURCE, lambda lane: lane % ways * _PITCH_BYTES)


def row(probe: Probe) -> Pattern:
    """The most data with no conflict. What it costs may be due to anything but the banks."""
    return probe.pattern("row", _SOURCE, lambda lane: lane * probe.width_bytes)
