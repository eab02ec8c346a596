"""The records that a run of `fix` returns, and their text and JSON."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import Any

from layoutsmt.ir.finding import Verdict
from layoutsmt.ir.spec import Spec
from layoutsmt.report.as_text import wrapped
from layoutsmt.report.records import ExitCode
from layoutsmt.text import printable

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


@dataclass(frozen=True, slots=True)
class SourceLine:
    """A line to change. `roles` has its opcodes, or else "call", or "name" if it only names it."""

    file: str
    line: int | None
    roles: tuple[str, ...]
    text: str = ""

    @property
    def place(self) -> str:
        return PurePath(self.file).name + f":{self.line}" * (self.line is not None)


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
    lines: tuple[SourceLine, ...] = ()


@dataclass(frozen=True, slots=True)
class Fix:
    """The result of `fix`. `tables` is the new spec, and so is `text` if the spec was a file.

    A `Spec` value comes back as `spec` instead. For a kernel, `notes` say what the answer covers,
    and `doubts` what keeps it from being proved, whatever the buffers' verdicts.
    """

    buffers: Mapping[str, BufferFix]
    tables: Mapping[str, Any] = field(repr=False)
    text: str | None = field(default=None, repr=False)
    spec: Spec | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every shared buffer is proved, with a new layout or with its own."""
        return self.exit_code is ExitCode.PROVED

    @property
    def exit_code(self) -> ExitCode:
        verdicts = (each.verdict for each in self.buffers.values())
        return ExitCode.of([*verdicts, *["unknown"] * len(self.doubts)])


def to_json(fix: Fix) -> str:
    buffers = {
        name: {key.removesuffix("_text"): value for key, value in asdict(each).items()}
        for name, each in fix.buffers.items()
    }
    remarks = {"notes": fix.notes, "doubts": fix.doubts}
    return json.dumps({"version": _FORMAT_VERSION, "buffers": buffers, **remarks}, indent=2)


def to_text(fix: Fix) -> str:
    blocks = ["\n".join(_lines(name, each)) for name, each in fix.buffers.items()]
    if not (blocks or fix.doubts):
        blocks = ["No buffer has a bank conflict or a broken vector to fix."]
    remarks = (line for x in (*fix.doubts, *fix.notes) for line in wrapped("", x, indent=2))
    return "\n\n".join(filter(None, [*blocks, "\n".join(remarks)]))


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
    if fix.lines:
        yield "  Lines that use it, and must change together:"
        rows = [(printable(x.place), ", ".join(x.roles), x.text) for x in fix.lines]
        places, roles = (max(len(row[at]) for row in rows) for at in (0, 1))
        yield from (f"    {a:<{places}}  {b:<{roles}}  {text}".rstrip() for a, b, text in rows)
    for note in fix.notes:
        yield from wrapped("  ", note, indent=4)
