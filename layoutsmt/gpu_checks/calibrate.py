"""Calibrates the bank model: times each pattern on a GPU, and judges the model by that time.

One block repeats an instruction, and counts the cycles that its SM spends on each. That time is an
upper bound on wavefronts: an instruction is as slow as the slowest of issue, the banks, the path to
or from the registers and, for cp.async, the caches. It counts wavefronts only where the banks are
the slowest.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from layoutsmt.codegen.render import render
from layoutsmt.cuda.compile import compile_cuda, nvrtc_version
from layoutsmt.cuda.driver import Gpu
from layoutsmt.errors import InternalError
from layoutsmt.gpu_checks.bank_patterns import (
    WORD_LOAD,
    BankPattern,
    Probe,
    column,
    designed_patterns,
    published_patterns,
    row,
)
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch, arch
from layoutsmt.hardware.banks import WARP_LANES, WAVEFRONT_BYTES

Agreement = Literal["agrees", "disagrees", "not resolved"]

KERNEL = "probe"
# Every pattern lies below this address.
SPAN_BYTES = 8192

_FORMAT_VERSION = 1
# The timed loop is unrolled enough that its own instructions leave most issue slots free.
_UNROLL = 16
# The assembler puts three idle LDS before each run of copies, which may each take a cycle.
_COPY_UNROLL = 64
_REGISTER_BYTES = 4
_SOURCE_STEP_BYTES = WARP_LANES * 16
_IDLE_LANE = -1
_DRIFT_BYTES = 0
# The tolerance of a measured wavefront count: an absolute part plus a relative one.
_SLACK_WAVEFRONTS, _SLACK_SHARE = 0.1, 0.005
# Two reference conflicts: one sets the scale, and one shows that time is linear in wavefronts.
_SCALE_WAYS, _CHECK_WAYS = 32, 8
_SMOKE_PATTERNS = 3


def unroll(probe: Probe) -> int:
    """Returns the number of accesses in one round of the timed loop."""
    return _COPY_UNROLL if probe.is_copy else _UNROLL


def probe_source(probe: Probe) -> str:
    words = probe.instruction.matrices or probe.width_bytes // _REGISTER_BYTES
    return render(
        KERNEL,
        Path(__file__).parent,
        kernel=KERNEL,
        probe=probe,
        opcode=_opcode(probe, words),
        words=words,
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


class ProbeRuns(NamedTuple):
    """How much is timed. Many warps hide latency, and many rounds dwarf the start-up cycles.

    The least of the launches counts, since a cold cache or another process only adds cycles.
    """

    warps: int = 32
    rounds: int = 256
    launches: int = 5


def _time_patterns(
    gpu: Gpu, probe: Probe, patterns: Iterable[BankPattern], runs: ProbeRuns
) -> dict[BankPattern, float]:
    """Returns cycles per warp instruction. One block runs, so one SM and one clock are used."""
    threads = runs.warps * WARP_LANES
    instructions = runs.warps * runs.rounds * unroll(probe)
    offsets_bytes = np.zeros(WARP_LANES, np.int32)
    starts, ends = np.zeros(threads, np.int64), np.zeros(threads, np.int64)
    source = np.zeros(_COPY_UNROLL * _SOURCE_STEP_BYTES, np.uint8)
    sink = np.zeros(threads, np.uint32)
    args = offsets_bytes, source, starts, ends, sink, runs.rounds, _DRIFT_BYTES
    cubin = compile_cuda(probe_source(probe), gpu.arch).cubin
    # A whole warp must run a matrix instruction, and sm_75 wants a valid address from every lane.
    unused = 0 if probe.instruction.matrices else _IDLE_LANE
    with gpu.prepare(cubin, kernel=KERNEL, grid=1, block=threads, args=args) as launch:

        def elapsed_cycles() -> int:
            launch()
            launch.download(starts, ends)
            return int(ends.max() - starts.min())

        def cycles(pattern: BankPattern) -> float:
            offsets_bytes[:] = [unused if x is None else x for x in pattern.addresses_bytes]
            launch.upload(offsets_bytes)
            return min(elapsed_cycles() for _ in range(runs.launches)) / instructions

        return {pattern: cycles(pattern) for pattern in dict.fromkeys(patterns)}


class ReferenceTimes(NamedTuple):
    """One probe's reference times, in wavefronts.

    `floor` is its time with no conflict. `column` is its time with every lane in one bank, which
    is one wavefront a lane under any rule of phases.
    """

    floor: float
    column: float


class Judgement(NamedTuple):
    verdict: Agreement
    reason: str | None = None


def _is_near(wavefronts: float, target: float) -> bool:
    return abs(wavefronts - target) <= _SLACK_WAVEFRONTS + _SLACK_SHARE * target


def judge(pattern: BankPattern, wavefronts: float, references: ReferenceTimes) -> Judgement:
    model, count, lanes = pattern.model_wavefronts, round(wavefronts), pattern.probe.lanes
    is_floored = wavefronts < references.floor or _is_near(wavefronts, references.floor)
    is_column_off = not _is_near(references.column, lanes)
    off_scale = _unresolved(f"a column of {lanes} took {references.column:.2f}")
    floored = _unresolved(f"at the floor of {references.floor:.2f}")
    if is_column_off and references.column < lanes:
        return off_scale
    if not (count and _is_near(wavefronts, count)):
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


class Reading(NamedTuple):
    """A pattern's time for one warp instruction, in raw `cycles` and scaled to `wavefronts`."""

    pattern: BankPattern
    cycles: float
    wavefronts: float
    judgement: Judgement


@dataclass(frozen=True, slots=True)
class Calibration:
    """The readings of one GPU. The `absent` probes have an instruction that it lacks."""

    device: str
    arch: Arch
    runs: ProbeRuns
    wavefront_cycles: float
    references: Mapping[Probe, ReferenceTimes]
    readings: tuple[Reading, ...]
    absent: tuple[Probe, ...]

    def having(self, verdict: Agreement) -> list[Reading]:
        return [reading for reading in self.readings if reading.judgement.verdict == verdict]

    def summary(self) -> str:
        agree, disagree, unresolved = (len(self.having(x)) for x in get_args(Agreement))
        return (
            f"Of {len(self.readings)} patterns on {self.device} ({self.arch}), {agree} agree with "
            f"the bank model, {disagree} disagree and {unresolved} are not resolved."
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "version": _FORMAT_VERSION,
            "device": self.device,
            "arch": self.arch.name,
            "nvrtc": nvrtc_version(),
            "effort": self.runs._asdict(),
            "wavefront_cycles": self.wavefront_cycles,
            "verdicts": {verdict: len(self.having(verdict)) for verdict in get_args(Agreement)},
            "instructions": {str(probe): x._asdict() for probe, x in self.references.items()},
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

    def lines(self) -> Iterator[str]:
        width = max((len(reading.pattern.name) for reading in self.readings), default=0)
        yield f"Wavefronts per warp instruction. One takes {self.wavefront_cycles:.3f} cycles."
        for probe, references in self.references.items():
            yield f"\n{probe}: floor {references.floor:.2f}"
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


def all_patterns() -> list[BankPattern]:
    return [*published_patterns(), *designed_patterns()]


def calibrate_fully(gpu: Gpu) -> Calibration:
    return _calibrate(gpu, all_patterns(), ProbeRuns())


def calibrate_smoke(gpu: Gpu) -> Calibration:
    """Tries every step, in runs too short to measure anything."""
    patterns = [pattern for pattern in all_patterns() if pattern.probe == WORD_LOAD]
    return _calibrate(gpu, patterns[:_SMOKE_PATTERNS], ProbeRuns(warps=2, rounds=1, launches=1))


def _calibrate(gpu: Gpu, patterns: Sequence[BankPattern], runs: ProbeRuns) -> Calibration:
    target = arch(gpu.arch)
    probes = dict.fromkeys(pattern.probe for pattern in patterns)
    groups = {x: [p for p in patterns if p.probe == x] for x in probes if x.runs_on(target)}
    work = {x: [*group, row(x), column(x, x.lanes)] for x, group in groups.items()}
    work.setdefault(WORD_LOAD, []).extend(column(WORD_LOAD, n) for n in (_SCALE_WAYS, _CHECK_WAYS))
    cycles: dict[BankPattern, float] = {}
    with gpu:
        for probe, group in work.items():
            cycles |= _time_patterns(gpu, probe, group, runs)
    wavefront_cycles = cycles[column(WORD_LOAD, _SCALE_WAYS)] / _SCALE_WAYS
    if wavefront_cycles <= 0:
        raise InternalError(f"the clock of the {gpu.name} did not advance")
    wavefronts = {pattern: time / wavefront_cycles for pattern, time in cycles.items()}
    references = {
        x: ReferenceTimes(wavefronts[row(x)], wavefronts[column(x, x.lanes)]) for x in groups
    }
    # Unless the documented patterns give one scale, no reading is resolved.
    doubt, check = None, wavefronts[column(WORD_LOAD, _CHECK_WAYS)]
    if not _is_near(check, _CHECK_WAYS):
        doubt = _unresolved(f"a reference of {_CHECK_WAYS} took {check:.2f}")
    readings = tuple(
        Reading(x, cycles[x], wavefronts[x], doubt or judge(x, wavefronts[x], references[probe]))
        for probe, group in groups.items()
        for x in group
    )
    absent = tuple(probe for probe in probes if probe not in groups)
    return Calibration(gpu.name, target, runs, wavefront_cycles, references, readings, absent)
