"""Times the patterns and their references, and judges the model by them."""

from collections.abc import Mapping, Sequence

from layoutsmt.calibration.designed import designed_patterns
from layoutsmt.calibration.patterns import Pattern, Probe
from layoutsmt.calibration.published import published_patterns
from layoutsmt.calibration.references import WORD_LOAD, column, row
from layoutsmt.calibration.report import Calibration, Reading
from layoutsmt.calibration.timing import Effort, time_patterns
from layoutsmt.calibration.verdicts import Judgement, Limits, is_near, judge
from layoutsmt.cuda.driver import Gpu
from layoutsmt.errors import InternalError
from layoutsmt.hardware.arch import arch

# The first gives the scale, and the second shows that time is in proportion to wavefronts.
_SCALE_WAYS, _CHECK_WAYS = 32, 8
_FULL_EFFORT = Effort()
_SMOKE_EFFORT = Effort(warps=2, rounds=1, launches=1)
_SMOKE_PATTERNS = 3


def all_patterns() -> list[Pattern]:
    return [*published_patterns(), *designed_patterns()]


def calibrate_fully(gpu: Gpu) -> Calibration:
    return _calibrate(gpu, all_patterns(), _FULL_EFFORT)


def calibrate_smoke(gpu: Gpu) -> Calibration:
    """Tries every step, in runs too short to measure anything."""
    patterns = [pattern for pattern in all_patterns() if pattern.probe == WORD_LOAD]
    return _calibrate(gpu, patterns[:_SMOKE_PATTERNS], _SMOKE_EFFORT)


def _calibrate(gpu: Gpu, patterns: Sequence[Pattern], effort: Effort) -> Calibration:
    target = arch(gpu.arch)
    probes = dict.fromkeys(pattern.probe for pattern in patterns)
    groups = {x: [p for p in patterns if p.probe == x] for x in probes if x.runs_on(target)}
    cycles = _time_all(gpu, groups, effort)
    wavefront_cycles = cycles[column(WORD_LOAD, _SCALE_WAYS)] / _SCALE_WAYS
    if wavefront_cycles <= 0:
        raise InternalError(f"the clock of the {gpu.name} did not advance")
    wavefronts = {pattern: time / wavefront_cycles for pattern, time in cycles.items()}
    limits = {x: Limits(wavefronts[row(x)], wavefronts[column(x, x.lanes)]) for x in groups}
    doubt = _doubt(wavefronts[column(WORD_LOAD, _CHECK_WAYS)])
    readings = tuple(
        Reading(x, cycles[x], wavefronts[x], doubt or judge(x, wavefronts[x], limits[probe]))
        for probe, group in groups.items()
        for x in group
    )
    absent = tuple(probe for probe in probes if probe not in groups)
    return Calibration(gpu.name, target, effort, wavefront_cycles, limits, readings, absent)


def _time_all(
    gpu: Gpu, groups: Mapping[Probe, Sequence[Pattern]], effort: Effort
) -> dict[Pattern, float]:
    work = {x: [*group, row(x), column(x, x.lanes)] for x, group in groups.items()}
    work.setdefault(WORD_LOAD, []).extend(column(WORD_LOAD, n) for n in (_SCALE_WAYS, _CHECK_WAYS))
    cycles: dict[Pattern, float] = {}
    with gpu:
        for probe, patterns in work.items():
            cycles |= time_patterns(gpu, probe, patterns, effort)
    return cycles


def _doubt(check_wavefronts: float) -> Judgement | None:
    """The verdict on everything, if the documented patterns do not give one scale."""
    if is_near(check_wavefronts, _CHECK_WAYS):
        return None
    return Judgement("not resolved", f"a reference of {_CHECK_WAYS} took {check_wavefronts:.2f}")
