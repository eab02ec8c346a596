"""Patterns on which the model and a plausible rival differ.

A wide instruction takes several cycles even with no conflict, which would hide a difference of 2
against 4 wavefronts. So these are full of conflicts, and differ by such as 8 against 16.

Shared memory is drawn as rows of 128 bytes, cut into columns as wide as the access. Lanes in one
column conflict unless they are in one row too.
"""

from collections.abc import Callable, Iterator

from layoutsmt.calibration.patterns import Pattern, Probe
from layoutsmt.hardware.banks import BANK_BYTES, WARP_LANES, WAVEFRONT_BYTES
from layoutsmt.hardware.instructions import INSTRUCTIONS, MATRIX_ROW_BYTES

_MATRIX_FORMS = ("x1", "x2", "x4", "x4.trans")
PROBES = (
    *(Probe(INSTRUCTIONS[op], width) for op in ("ld", "st", "cp.async") for width in (4, 8, 16)),
    Probe(INSTRUCTIONS["cp.async"], 16, skips_l1=True),
    *(
        Probe(INSTRUCTIONS[f"{op}.{form}"], MATRIX_ROW_BYTES)
        for op in ("ldmatrix", "stmatrix")
        for form in _MATRIX_FORMS
    ),
)

_HALF_WARP = WARP_LANES // 2


def designed_patterns() -> list[Pattern]:
    return [pattern for probe in PROBES for pattern in (*_phases(probe), *_merges(probe))]


def _phases(probe: Probe) -> Iterator[Pattern]:
    phase = _phase_lanes(probe)
    yield _drawn(probe, "half-phase-columns", "shorter phases", lambda lane: lane, phase // 2)
    if probe.lanes == phase:
        return
    yield _drawn(probe, "phase-columns", "longer or interleaved phases", lambda lane: lane)
    yield probe.pattern(
        "repeated-phases",
        "against a broadcast between phases",
        lambda lane: lane % phase * WAVEFRONT_BYTES,
    )
    if not probe.instruction.matrices:
        rival = "a cost for idle phases"
        yield _drawn(probe, "one-phase", rival, lambda lane: lane if lane < phase else None)


def _merges(probe: Probe) -> Iterator[Pattern]:
    # Copies that share a destination are a race, which no kernel has a use for.
    if probe.width_bytes == BANK_BYTES or probe.lanes == _phase_lanes(probe) or probe.is_copy:
        return
    is_load = probe.instruction.kind == "ld"
    rival = "no merging" if is_load else "merging, as for loads"
    yield _drawn(probe, "pairs-xor1", rival, _paired(1))
    yield _drawn(probe, "pairs-xor2", rival, _paired(2))
    if not probe.instruction.matrices:
        rival = "no merging with an idle partner" if is_load else rival
        yield _drawn(probe, "even-lanes", rival, lambda lane: None if lane % 2 else lane)
    if is_load:
        yield _drawn(probe, "pairs-xor3", "merging within any four lanes", _paired(3))
        yield _drawn(probe, "pairs-xor4", "merging of any pairs", _paired(4))
        yield _drawn(probe, "quads", "merging twice over", lambda lane: lane // 4, _HALF_WARP)
        yield _drawn(
            probe,
            "xor1-low-xor2-high",
            "a mask for each half",
            lambda lane: _paired(1 if lane < _HALF_WARP else 2)(lane),
        )
        yield _drawn(
            probe,
            "pairs-but-one",
            "merging of part of a warp",
            lambda lane: lane if lane == WARP_LANES - 1 else _paired(1)(lane),
        )


def _phase_lanes(probe: Probe) -> int:
    return WAVEFRONT_BYTES // probe.width_bytes


def _paired(mask: int) -> Callable[[int], int]:
    return lambda lane: min(lane, lane ^ mask)


def _drawn(
    probe: Probe, name: str, rival: str, row: Callable[[int], int | None], column_lanes: int = 0
) -> Pattern:
    """Each run of `column_lanes`, by default each phase, has a column of its own.

    So runs that share a phase overlap in time, and runs that do not add up.
    """

    def address(lane: int) -> int | None:
        column = lane // (column_lanes or _phase_lanes(probe))
        own = row(lane)
        return None if own is None else own * WAVEFRONT_BYTES + column * probe.width_bytes

    return probe.pattern(name, f"against {rival}", address)
