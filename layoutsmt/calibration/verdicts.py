"""What a time says of the model.

Time is an upper bound on wavefronts: an instruction is as slow as the slowest of issue, the banks,
the path to or from the registers and, for cp.async, the caches. It counts wavefronts only where the
banks are the slowest.
"""

from typing import Literal, NamedTuple

from layoutsmt.calibration.patterns import Pattern

Verdict = Literal["agrees", "disagrees", "not resolved"]

_SLACK_WAVEFRONTS = 0.1
_SLACK_SHARE = 0.005


class Limits(NamedTuple):
    """One probe's reference times, in wavefronts.

    `floor` is its time with no conflict. `column` is its time with every lane in one bank, which
    is one wavefront a lane under any rule of phases.
    """

    floor: float
    column: float


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str | None = None


def is_near(wavefronts: float, target: float) -> bool:
    return abs(wavefronts - target) <= _SLACK_WAVEFRONTS + _SLACK_SHARE * target


def judge(pattern: Pattern, wavefronts: float, limits: Limits) -> Judgement:
    model, count, lanes = pattern.model_wavefronts, round(wavefronts), pattern.probe.lanes
    is_floored = wavefronts < limits.floor or is_near(wavefronts, limits.floor)
    is_column_off = not is_near(limits.column, lanes)
    off_scale = _unresolved(f"a column of {lanes} took {limits.column:.2f}")
    floored = _unresolved(f"at the floor of {limits.floor:.2f}")
    if is_column_off and limits.column < lanes:
        return off_scale
    if not (count and is_near(wavefronts, count)):
        return floored if is_floored else _unresolved("not near an integer")
    if count < model:
        # No floor and no overhead can make an instruction faster.
        return Judgement("disagrees", "faster than the model")
    if is_floored and count > pattern.least_wavefronts:
        return floored
    if is_column_off:
        return off_scale
    if count == model:
        return Judgement("agrees")
    if pattern.probe.is_copy:
        return _unresolved("above the model, which is a lower bound")
    return Judgement("disagrees", "slower than the model")


def _unresolved(reason: str) -> Judgement:
    return Judgement("not resolved", reason)
