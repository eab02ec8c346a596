"""What a program's run has shown: each kernel's launches added up, and the verdicts on them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import PurePath
from typing import NamedTuple

from layoutsmt import sim
from layoutsmt.cuda.source import KernelSource
from layoutsmt.programs.coverage import Coverage
from layoutsmt.programs.module import Function
from layoutsmt.report.records import Result, Waiver
from layoutsmt.text import counted
from layoutsmt.tracing.verdicts import verdicts

_VENDORS = {"cub": "CUB", "thrust": "Thrust", "cute": "CuTe", "cutlass": "CUTLASS"}
_LOOK_BACK = "single_pass_scan_operators.cuh"
_WRITE_AFTER_READ = re.compile("overwrites what .* read, with no")
_AFTER_PARTIAL = (
    "This may be no fault of the kernel's: its inputs may be wrong, since an earlier launch did "
    "not run whole"
)


@dataclass(slots=True)
class KernelLog:
    """All launches of one kernel. `trace` has their sum, and `refusal` says why one is unknown.

    `origins` has the launch in which each fault and conflict was first seen, by its line of PTX.
    `doubtful` are the faults first seen in launches whose inputs may have been wrong, and
    `doubtful_lines` has those of conflicts too.
    """

    function: Function
    trace: sim.Trace = field(default_factory=lambda: sim.Trace([], 0, 0))
    launches: Counter[Coverage] = field(default_factory=Counter)
    origins: dict[int, str] = field(default_factory=dict)
    doubtful: set[sim.Fault] = field(default_factory=set)
    refusal: str = ""
    doubtful_lines: set[int] = field(default_factory=set)

    def add(self, trace: sim.Trace, launch: str, *, is_doubtful: bool) -> None:
        """Adds a checked run of some blocks. `launch` describes it, as `<<<4, 256>>>` does."""
        if not (trace.blocks_run or trace.faults):
            return
        own, known = self.trace, set(map(_identity, self.trace.faults))
        found = {_identity(x): x for x in reversed(trace.faults)}
        faults = [x for x in trace.faults if found[_identity(x)] is x and _identity(x) not in known]
        self.doubtful.update(faults * is_doubtful)
        conflicts = (x.site.line for x in trace.instructions if x.metrics.ways > 1)
        for line in (*(x.line for x in faults), *conflicts):
            if line not in self.origins:
                self.origins[line] = launch
                self.doubtful_lines.update([line] * is_doubtful)
        merges = {tuple(x.site for x in merge.parts): merge for merge in trace.merges + own.merges}
        self.trace = replace(
            own,
            faults=own.faults + faults,
            wavefronts=own.wavefronts + trace.wavefronts,
            ideal=own.ideal + trace.ideal,
            instructions=_summed(own.instructions + trace.instructions),
            merges=tuple(merges.values()),
            blocks_run=own.blocks_run + trace.blocks_run,
            steps=own.steps + trace.steps,
            bulk_copies=own.bulk_copies + trace.bulk_copies,
            unassembled=own.unassembled or trace.unassembled,
            assumptions=tuple(dict.fromkeys(own.assumptions + trace.assumptions)),
        )


def _identity(fault: sim.Fault) -> Hashable:
    lines = (fault.stack or fault.line, fault.other_stack or fault.other_line)
    return fault.kind, frozenset(lines), fault.ends_run


def _summed(instructions: Iterable[sim.InstructionMetrics]) -> tuple[sim.InstructionMetrics, ...]:
    totals: dict[Hashable, sim.InstructionMetrics] = {}
    for each in instructions:
        key = each.site.line, each.site.opcode, each.site.width_bytes, each.stack
        earlier = totals.get(key)
        totals[key] = replace(earlier, metrics=earlier.metrics + each.metrics) if earlier else each
    return tuple(sorted(totals.values(), key=lambda each: each.site.line))


class KernelFindings(NamedTuple):
    """The verdicts on one kernel, in all its builds, and the metrics of its source lines."""

    subject: str
    results: tuple[Result, ...]
    launches: Counter[Coverage]
    lines: tuple[sim.LineMetrics, ...]


class Findings(NamedTuple):
    """All that a run has shown so far, in a form that can be sent to another process.

    `host` has the verdicts on the program's other calls. If it `is_partial`, the program has been
    given results that a GPU would not give. `notes` are for the user, and judge nothing.
    `left_out` names work of the program's that was passed over, and that its results do not need.
    """

    kernels: tuple[KernelFindings, ...] = ()
    host: tuple[Result, ...] = ()
    is_partial: bool = False
    notes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    @property
    def launches(self) -> Counter[Coverage]:
        return sum((kernel.launches for kernel in self.kernels), Counter())


def blank_result(file: str, subject: str, *assumptions: str) -> Result:
    return Result(
        file=file,
        subject=subject,
        claim="fault-free",
        verdict="unknown",
        line=None,
        method="trace",
        message="",
        assumptions=assumptions or ("the program's own inputs",),
    )


def by_subject(logs: Iterable[KernelLog]) -> dict[str, list[KernelLog]]:
    """Groups the builds of each kernel. Kernels that share a name are told apart by their files."""
    groups: dict[tuple[str, str], list[KernelLog]] = {}
    for log in logs:
        groups.setdefault((log.function.entry.name, _home(log)), []).append(log)
    counts = Counter(name for name, _ in groups)
    return {
        f"kernel.{name}" + f" in {home}" * (counts[name] > 1 and bool(home)): group
        for (name, home), group in groups.items()
    }


def _home(log: KernelLog) -> str:
    stacks = (each.stack for each in log.trace.instructions if each.stack)
    homes = Counter(PurePath(stack[-1].path).name for stack in stacks)
    return max(homes, key=homes.__getitem__, default="")


def judge(file: str, subject: str, logs: Sequence[KernelLog], max_ways: int) -> KernelFindings:
    launches = sum((log.launches for log in logs), Counter[Coverage]())
    blocks = sum(log.trace.blocks_run for log in logs)
    counts = f"{counted(launches.total(), 'launch')}, with {counted(blocks, 'block')} checked"
    scope = f"the program's own inputs, in {counts}"
    blank = blank_result(file, subject, logs[0].function.module.target.target, scope)
    results = [result for log in logs for result in _verdicts(blank, log, max_ways)]
    instructions = [each for log in logs for each in log.trace.instructions]
    total = sim.Trace([], 0, 0, tuple(instructions))
    return KernelFindings(subject, tuple(_distinct(results)), launches, total.lines)


def _verdicts(blank: Result, log: KernelLog, max_ways: int) -> Iterator[Result]:
    if log.refusal:
        yield replace(blank, message=log.refusal)
    if not (log.trace.blocks_run or log.trace.faults):
        return
    module, kernel = log.function.module, log.function.loaded.kernel
    doubtful = {(x.kind, x.line, x.other_line) for x in log.doubtful}
    for result in verdicts(blank, KernelSource(""), kernel, log.trace, module.target, max_ways):
        witness, notes = result.witness, []
        if launch := log.origins.get(witness.get("line", 0)):
            notes.append(f"First seen in the launch {launch}")
        place = witness.get("kind"), witness.get("line"), witness.get("other_line")
        if place in doubtful or (result.data_dependent and place[1] in log.doubtful_lines):
            result, notes = replace(result, verdict="unknown"), [*notes, _AFTER_PARTIAL]
        if not result.waived_by and (excuse := _excuse(result, log)):
            notes.append(reason := f"{excuse}, so this does not fail the run")
            path, line = next(iter(result.frames or ()), (result.file, 0))
            waiver = Waiver(path, line, witness.get("kind", "conflict"), reason)
            result = replace(result, waived_by=(waiver,))
        yield replace(result, message=". ".join([result.message, *notes]))


def _excuse(result: Result, log: KernelLog) -> str | None:
    if result.ways:
        return (owner := _layout_owner(result, log)) and f"The layout is {owner}'s"
    return "CUB's look-back orders these" if _is_behind_look_back(result, log) else None


def _is_behind_look_back(result: Result, log: KernelLog) -> bool:
    """Whether a block of CUB's overwrites what an earlier one read, as `thrust::unique` does.

    The earlier one's flag is computed from those reads, so they are over, though it has no fence.
    """
    frames = (*(result.frames or ()), *result.other_frames)
    threads = result.witness.get("threads", ())
    stacks = (frame for each in log.trace.instructions for frame in each.stack)
    return (
        result.witness.get("kind") == "race"
        and _WRITE_AFTER_READ.search(result.message) is not None
        and len({thread["block"] for thread in threads}) == 2
        and all(frame.library for frame in frames)
        and any(x.library == "cub" and PurePath(x.path).name == _LOOK_BACK for x in stacks)
    )


def _layout_owner(conflict: Result, log: KernelLog) -> str | None:
    """Names the vendor whose code chose a conflict's addresses, unless the user's did.

    CUB lays out its own storage, whoever calls it. CuTe takes its caller's layouts.
    """
    if log.function.module.has_compiler_layouts:
        return "the compiler"
    libraries = [frame.library for frame in conflict.frames or ()]
    innermost = next(dropwhile(lambda library: library == "cuda", libraries), None)
    if innermost in ("cub", "thrust") or (libraries and all(libraries)):
        return _VENDORS.get(innermost or "", "CUDA")
    return None


def _distinct(results: Sequence[Result]) -> Iterator[Result]:
    """Keeps the worst of the results that builds of one kernel have at one place in its source."""
    seen: set[Hashable] = set()
    failing = {x.claim for x in results if not x.holds}
    has_fault = any(x.claim == "fault-free" and x.outcome == "refuted" for x in results)
    ranked = sorted(results, key=lambda x: (x.verdict != "refuted", -(x.ways or 0)))
    kept = set()
    for x in ranked:
        place = (x.frames, x.other_frames) if x.frames else x.message * (not x.holds)
        key = x.claim, x.witness.get("kind"), place, x.data_dependent, x.waived_by
        if key not in seen and not (x.holds and (has_fault or x.claim in failing)):
            seen.add(key)
            kept.add(id(x))
    yield from sorted((x for x in results if id(x) in kept), key=lambda x: x.claim != "fault-free")
