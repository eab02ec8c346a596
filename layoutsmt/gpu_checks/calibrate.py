"""Times the patterns and their references, and judges the model by them.

The CUDA source that times one probe.

A calibration's result, and its text and JSON.

How many cycles an SM spends on each instruction of a pattern, when it does nothing else.

What a time says of the model.

Time is an upper bound on wavefronts: an instruction is as slow as the slowest of issue, the banks,
the path to or from the registers and, for cp.async, the caches. It counts wavefronts only where the
banks are the slowest.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple, get_args

import jinja2
import numpy as np

from layoutsmt.cuda.compile import compile_cuda, nvrtc_version
from layoutsmt.cuda.driver import Gpu
from layoutsmt.errors import InternalError
from layoutsmt.gpu_checks.bank_patterns import (
    WORD_LOAD,
    Pattern,
    Probe,
    column,
    designed_patterns,
    published_patterns,
    row,
)
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch, arch
from layoutsmt.hardware.banks import WARP_LANES, WAVEFRONT_BYTES

KERNEL = "probe"
# Every pattern lies below this address.
SPAN_BYTES = 8192

# Enough that the loop's own instructions leave most issue slots free.
_UNROLL = 16
# The assembler puts three idle LDS before each run of copies, which may each take a cycle.
_COPY_UNROLL = 64
_REGISTER_BYTES = 4
_SOURCE_STEP_BYTES = WARP_LANES * 16
SOURCE_BYTES = _COPY_UNROLL * _SOURCE_STEP_BYTES


def unroll(probe: Probe) -> int:
    """The accesses in one round of the loop."""
    return _COPY_UNROLL if probe.is_copy else _UNROLL


def probe_source(probe: Probe) -> str:
    words = probe.instruction.matrices or probe.width_bytes // _REGISTER_BYTES
    values = [f"x[{word}]" for word in range(words)]

    def vector(first: int) -> str:
        operands = ", ".join(f"%{first + word}" for word in range(words))
        return f"{{{operands}}}" if words > 1 or probe.instruction.matrices else operands

    return _template().render(
        kernel=KERNEL,
        probe=probe,
        opcode=_opcode(probe, words),
        loads=not probe.instruction.writes_shared,
        words=words,
        values=values,
        vector=vector,
        bound=lambda constraint: ", ".join(f'"{constraint}"({value})' for value in values),
        unroll=unroll(probe),
        step_bytes=WAVEFRONT_BYTES,
        source_step_bytes=_SOURCE_STEP_BYTES,
        tile_bytes=SPAN_BYTES + unroll(probe) * WAVEFRONT_BYTES,
        max_threads=MAX_BLOCK_THREADS,
    )


def _opcode(probe: Probe, words: int) -> str:
    op = probe.instruction
    if probe.is_copy:
        return f"cp.async.{'cg' if probe.skips_l1 else 'ca'}.shared.global"
    if op.matrices:
        return f"{op.kind}.sync.aligned.m8n8.x{op.matrices}{'.trans' * op.trans}.shared.b16"
    return f"{op.kind}.volatile.shared{f'.v{words}' * (words > 1)}.b32"


@cache
def _template() -> jinja2.Template:
    text = files("layoutsmt.gpu_checks").joinpath("probe.cu.j2").read_text(encoding="utf-8")
    return jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True).from_string(text)


_IDLE = -1
_DRIFT_BYTES = 0


class Effort(NamedTuple):
    """The warps hide latency, and the rounds dwarf the few hundred cycles of starting and stopping.

    The least of the launches counts, since a cold cache or another process only adds cycles.
    """

    warps: int = 32
    rounds: int = 256
    launches: int = 5


def time_patterns(
    gpu: Gpu, probe: Probe, patterns: Iterable[Pattern], effort: Effort
) -> dict[Pattern, float]:
    """Cycles per warp instruction. One block runs, so one SM's pipe and one clock are used."""
    threads = effort.warps * WARP_LANES
    instructions = effort.warps * effort.rounds * unroll(probe)
    offsets_bytes = np.zeros(WARP_LANES, np.int32)
    starts, ends = np.zeros(threads, np.int64), np.zeros(threads, np.int64)
    source, sink = np.zeros(SOURCE_BYTES, np.uint8), np.zeros(threads, np.uint32)
    cubin = compile_cuda(probe_source(probe), gpu.arch).cubin
    with gpu.prepare(
        cubin,
        kernel=KERNEL,
        grid=1,
        block=threads,
        args=[offsets_bytes, source, starts, ends, sink, effort.rounds, _DRIFT_BYTES],
    ) as launch:

        def elapsed_cycles() -> int:
            launch()
            launch.download(starts, ends)
            return int(ends.max() - starts.min())

        def cycles(pattern: Pattern) -> float:
            offsets_bytes[:] = _offsets_bytes(pattern)
            launch.upload(offsets_bytes)
            return min(elapsed_cycles() for _ in range(effort.launches)) / instructions

        return {pattern: cycles(pattern) for pattern in dict.fromkeys(patterns)}


def _offsets_bytes(pattern: Pattern) -> list[int]:
    # A whole warp must run a matrix instruction, and sm_75 wants a valid address from every lane.
    unused = 0 if pattern.probe.instruction.matrices else _IDLE
    return [unused if address is None else address for address in pattern.addresses_bytes]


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


FORMAT_VERSION = 1


class Reading(NamedTuple):
    """`cycles` is the raw figure for one warp instruction, and `wavefronts` that figure scaled."""

    pattern: Pattern
    cycles: float
    wavefronts: float
    judgement: Judgement


@dataclass(frozen=True, slots=True)
class Calibration:
    """`absent` are the probes whose instruction the GPU lacks."""

    device: str
    arch: Arch
    effort: Effort
    wavefront_cycles: float
    limits: Mapping[Probe, Limits]
    readings: tuple[Reading, ...]
    absent: tuple[Probe, ...]

    def having(self, verdict: Verdict) -> list[Reading]:
        return [reading for reading in self.readings if reading.judgement.verdict == verdict]

    def summary(self) -> str:
        agree, disagree, unresolved = (len(self.having(x)) for x in get_args(Verdict))
        return (
            f"Of {len(self.readings)} patterns on {self.device} ({self.arch}), {agree} agree with "
            f"the bank model, {disagree} disagree and {unresolved} are not resolved."
        )

    def as_text(self) -> str:
        return "\n".join(self._lines())

    def as_json(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "device": self.device,
            "arch": self.arch.name,
            "nvrtc": nvrtc_version(),
            "effort": self.effort._asdict(),
            "wavefront_cycles": self.wavefront_cycles,
            "verdicts": {verdict: len(self.having(verdict)) for verdict in get_args(Verdict)},
            "instructions": {str(probe): x._asdict() for probe, x in self.limits.items()},
            "absent": list(map(str, self.absent)),
            "patterns": list(map(self._record, self.readings)),
        }

    def _record(self, reading: Reading) -> dict[str, Any]:
        pattern = reading.pattern
        return {
            "instruction": str(pattern.probe),
            "name": pattern.name,
            "model": pattern.model_wavefronts,
            "measured": reading.wavefronts,
            "cycles": reading.cycles,
            "evidence": pattern.evidence(self.arch),
            **reading.judgement._asdict(),
            "source": pattern.source,
            "addresses": list(pattern.addresses_bytes),
        }

    def _lines(self) -> Iterator[str]:
        width = max((len(reading.pattern.name) for reading in self.readings), default=0)
        yield f"Wavefronts per warp instruction. One takes {self.wavefront_cycles:.3f} cycles."
        for probe, limits in self.limits.items():
            yield f"\n{probe}: floor {limits.floor:.2f}"
            yield f"  {'pattern':{width}}  model  measured   cycles  evidence    verdict"
            for pattern, cycles, wavefronts, judgement in self.readings:
                if pattern.probe == probe:
                    model = ">=" * probe.is_copy + str(pattern.model_wavefronts)
                    yield (
                        f"  {pattern.name:{width}}  {model:>5}  {wavefronts:8.2f}  {cycles:7.3f}  "
                        f"{pattern.evidence(self.arch):10}  {': '.join(filter(None, judgement))}"
                    )
        if self.absent:
            yield f"\n{self.arch} has no {', '.join(map(str, self.absent))}."
        yield f"\n{self.summary()}"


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
