"""A calibration's result, and its text and JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from layoutsmt.calibration.patterns import Pattern, Probe
from layoutsmt.calibration.timing import Effort
from layoutsmt.calibration.verdicts import Judgement, Limits, Verdict
from layoutsmt.cuda.nvrtc import nvrtc_version
from layoutsmt.hardware.arch import Arch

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
