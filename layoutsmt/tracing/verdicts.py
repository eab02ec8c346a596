"""Judges a trace. One run can refute a claim or pass it, and never proves it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from layoutsmt.claims.context import Excess
from layoutsmt.errors import FileError, LayoutError
from layoutsmt.frontends.toml.kernels import KernelRun
from layoutsmt.hardware.banks import WARP_LANES, bank_rule
from layoutsmt.hardware.instructions import MemoryInstruction
from layoutsmt.ir.spec import Spec
from layoutsmt.report.records import Result
from layoutsmt.report.traces import explain_conflict, explain_merge, place
from layoutsmt.sim import (
    Execution,
    Fault,
    InstructionMetrics,
    LineMetrics,
    Observer,
    Site,
    Trace,
    UnsupportedPtxError,
)
from layoutsmt.tracing.launch import Finished, execute

_FAULT_FREE = "fault-free"
_UNUSED_DEFINES = "the PTX as it is, which the defines do not change"


def judge(
    file: str, spec: Spec, run: KernelRun, folder: Path, observer: Observer | None = None
) -> tuple[list[Result], Finished | None]:
    """The results, and the run itself unless the kernel holds something that is not modelled."""
    arch = spec.setting.arch
    blank = Result(
        file=file,
        subject=run.label,
        claim=_FAULT_FREE,
        verdict="unknown",
        line=spec.lines.get(run.label),
        method="trace",
        params=spec.sweep or None,
        message="",
        assumptions=(arch.target,),
    )
    try:
        finished = execute(run, arch, folder, observer)
    except UnsupportedPtxError as error:
        return [replace(blank, message=f"the kernel cannot be traced: {error}")], None
    except LayoutError as error:
        raise FileError(f"{run.label}: {error}" if run.name else str(error), blank.line) from None
    trace = finished.trace
    scope = f"one run of {trace.blocks_run} of {trace.blocks_total} blocks, on one input"
    unused = [_UNUSED_DEFINES] if finished.source.is_ptx and run.defines else []
    blank = replace(blank, assumptions=(finished.target.target, scope, *unused))
    faults = [_fault(blank, fault) for fault in trace.faults]
    if not (faults or trace.instructions or trace.bulk_copies):
        return [replace(blank, message=_idle(finished))], finished
    bank_claim = replace(blank, claim="conflict-free")
    if run.max_ways > 1:
        bank_claim = replace(blank, claim="max-ways", limit=run.max_ways)
    conflicts = [x for line in trace.lines for x in _conflict(bank_claim, spec, run, trace, line)]
    # A run with a fault may have ended early, or gone astray, so it passes nothing.
    if not faults:
        message = f"no fault in {trace.steps} warp instructions"
        faults = [replace(blank, verdict="passed", message=message)]
        passed = replace(bank_claim, verdict="passed", message=_cost(trace))
        conflicts = conflicts or [_with_excess(passed, trace.instructions)]
    return faults + conflicts, finished


def _idle(finished: Finished) -> str:
    target = finished.target
    lacks_suffix = target.has("suffix a") and not target.compile_target.endswith("a")
    can_add_suffix = lacks_suffix and not finished.source.is_ptx
    return (
        "the run touched neither shared nor global memory, so nothing was checked; see that its "
        f"code is compiled for {target.target}{f', and not only for {target}a' * can_add_suffix}, "
        "and that the launch and the arguments reach it"
    )


def _fault(blank: Result, fault: Fault) -> Result:
    where = fault.source or f"PTX line {fault.line}"
    if fault.kind == "step-limit":
        message = f"{where}: the step limit ended the run: {fault.message}, or run fewer blocks"
        return replace(blank, message=message, source=fault.source)
    message = f"{where}: {fault.kind}: {fault.message}"
    if fault.other_line:
        message += f"; the other is at {fault.other_source or f'PTX line {fault.other_line}'}"
    witness = {key: value for key, value in asdict(fault).items() if key != "message"}
    return replace(blank, verdict="refuted", message=message, source=fault.source, witness=witness)


def _conflict(
    blank: Result, spec: Spec, run: KernelRun, trace: Trace, line: LineMetrics
) -> Iterator[Result]:
    over = [each for each in line.instructions if each.metrics.ways > run.max_ways]
    cures = {
        part.site: merge
        for merge in trace.merges
        if merge.merged.ways <= run.max_ways
        for part in merge.parts
    }
    certain = [each for each in over if each.site not in cures]
    culprit = max(certain or over, key=lambda each: each.metrics.ways, default=None)
    if culprit is None or (worst := culprit.metrics.worst) is None:
        return
    site = culprit.site
    message = f"{place(culprit)}: {explain_conflict(site, worst)}"
    if not certain:
        message += f". But {explain_merge(cures[site])}. To be sure, write one vector access"
    yield replace(
        _with_excess(blank, certain or over),
        verdict="refuted" if certain else "unknown",
        ways=culprit.metrics.ways,
        wavefronts=worst.wavefronts,
        ideal=worst.ideal,
        evidence=MemoryInstruction(site.kind).evidence(spec.setting.arch, site.width_bytes),
        source=str(culprit.location) if culprit.location else None,
        witness={
            "line": site.line,
            "opcode": site.opcode.text,
            "block": worst.block,
            "tids": [WARP_LANES * worst.warp + lane for lane in worst.lanes],
            "addresses": worst.addresses,
            "banks": worst.banks,
        },
        message=message,
    )


def _with_excess(result: Result, instructions: Iterable[InstructionMetrics]) -> Result:
    excesses = (
        Excess(worst.wavefronts - worst.ideal, _full_ideal(x.site, worst))
        for x in instructions
        if (worst := x.metrics.worst)
    )
    excess, full_ideal = max(excesses, key=lambda each: each.share, default=Excess(0, 1))
    return replace(result, excess=excess, full_ideal=full_ideal)


def _full_ideal(site: Site, execution: Execution) -> int:
    """A matrix instruction has a phase for each of its matrices."""
    is_matrix = site.kind.endswith("matrix")
    return execution.ideal if is_matrix else len(bank_rule(site.kind, site.width_bytes).phases())


def _cost(trace: Trace) -> str:
    if not trace.wavefronts:
        return "no shared access of a kind that has bank conflicts was run"
    return f"shared memory took {trace.wavefronts} wavefronts, and the ideal is {trace.ideal}"
