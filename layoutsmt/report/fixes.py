"""The records that a run of `fix` returns, and their text and JSON."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from layoutsmt.ir.finding import Verdict
from layoutsmt.ir.spec import Spec
from layoutsmt.report.as_text import wrapped
from layoutsmt.report.records import ExitCode

_FORMAT_VERSION = 1
_BEST_FIRST = ("proved", "unknown", "refuted")


def worst_verdict(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=_BEST_FIRST.index)


@dataclass(frozen=True, slots=True)
class Wavefronts:
    """The wavefronts of an access's worst instruction. None means that its vectors are illegal."""

    before: int | None
    after: int | None
    ideal: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class BufferFix:
    """A buffer's new layout. The fields are those of the JSON output; see `docs/fix.md`."""

    layout: str
    lambda_text: str
    c: str
    span: int
    family: str
    verdict: Verdict
    wavefronts: Mapping[str, Wavefronts]
    clash: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Fix:
    """The result of `fix`. `tables` is the new spec, and so is `text` if the spec was a file.

    A `Spec` value comes back as `spec` instead.
    """

    buffers: Mapping[str, BufferFix]
    tables: Mapping[str, Any] = field(repr=False)
    text: str | None = field(default=None, repr=False)
    spec: Spec | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """Whether every shared buffer is proved, with a new layout or with its own."""
        return self.exit_code is ExitCode.PROVED

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(each.verdict for each in self.buffers.values())


def to_json(fix: Fix) -> str:
    buffers = {
        name: {key.removesuffix("_text"): value for key, value in asdict(each).items()}
        for name, each in fix.buffers.items()
    }
    return json.dumps({"version": _FORMAT_VERSION, "buffers": buffers}, indent=2)


def to_text(fix: Fix) -> str:
    blocks = ("\n".join(_lines(name, each)) for name, each in fix.buffers.items())
    return "\n\n".join(blocks) or "No buffer has a bank conflict or a broken vector to fix."


def _lines(name: str, fix: BufferFix) -> Iterator[str]:
    outcome = "the best compromise" if fix.clash else "refuted"
    outcome = {"proved": "proved", "refuted": outcome}.get(fix.verdict, "not proved")
    yield f"buffer.{name}: {fix.family}, in {fix.span} elements ({outcome})"
    yield f"  layout  {fix.layout}"
    yield f"  C       {fix.c}"
    width = max(map(len, fix.wavefronts), default=0)
    for access, counts in fix.wavefronts.items():
        before, after = ("illegal" if x is None else x for x in (counts.before, counts.after))
        ideal = f" (ideal {counts.ideal})" if counts.ideal else ""
        yield f"  {access:<{width}}  wavefronts {before} -> {after}{ideal}"
    for note in fix.notes:
        yield from wrapped("  ", note, indent=4)
