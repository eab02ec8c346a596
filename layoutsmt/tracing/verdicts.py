"""Runs a `KernelRun` and judges its trace. A run can refute a claim or pass it, never prove it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from layoutsmt import sim
from layoutsmt.errors import FileError, KeyedError, LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import WARP_LANES, bank_rule
from layoutsmt.hardware.instructions import MemoryInstruction
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.options import options
from layoutsmt.ir.spec import Spec
from layoutsmt.report.merges import explain_merge
from layoutsmt.report.records import Result
from layoutsmt.report.traces import explain_conflict
from layoutsmt.tracing.arguments import launch_described
from layoutsmt.tracing.launch import Finished

_UNUSED_DEFINES = "the PTX as it is, which the defines do not change"


def judge(
    file: str, spec: Spec, run: KernelRun, folder: Path, observer: sim.Observer | None = None
) -> tuple[list[Result], Finished | None]:
    """Returns the results, and the launch unless the kernel has something that is not modelled.

    Paths start at `folder`. Bad input is a `KeyedError`, or a `FileError` if the table has a line.
    """
    arch = spec.setting.arch
    blank = Result(
        file=file,
        subject=run.label,
        claim="fault-free",
        verdict="unknown",
        line=spec.lines.get(run.label),
        method="trace",
        params=spec.sweep or None,
        message="",
        assumptions=(arch.target,),
    )
    try:
        finished = launch_described(run, arch, folder, observer)
    except sim.UnsupportedPtxError as error:
        return [replace(blank, message=f"the kernel cannot be traced: {error}")], None
    except LayoutError as error:
        keyed = _at_key(run, error)
        raise (FileError(str(keyed), blank.line) if blank.line else keyed) from None
    trace = finished.trace
    scope = f"one run of {trace.blocks_run} of {trace.blocks_total} blocks, on one input"
    unused = [_UNUSED_DEFINES] if finished.source.is_ptx and run.defines else []
    blank = replace(blank, assumptions=(finished.target.target, scope, *unused))
    faults = [_fault(blank, fault) for fault in trace.faults]
    if not (faults or trace.instructions or trace.bulk_copies):
        return [replace(blank, message=_idle_message(finished))], finished
    bank_claim = replace(blank, claim="conflict-free")
    if run.max_ways > 1:
        bank_claim = replace(blank, claim="max-ways", limit=run.max_ways)
    conflicts = [x for line in trace.lines for x in _conflict(bank_claim, arch, run, trace, line)]
    # A run with a fault may have ended early, or gone astray, so it passes nothing.
    if not faults:
        message = f"no fault in {trace.steps} warp instructions"
        faults = [replace(blank, verdict="passed", message=message)]
        passed = replace(bank_claim, verdict="passed", message=_cost_message(trace))
        conflicts = conflicts or [_with_excess(passed, trace.instructions)]
    return faults + conflicts, finished


def _at_key(run: KernelRun, error: LayoutError) -> KeyedError:
    """Converts a launch error, which blames a field of `KernelRun`, to one at the table's key."""
    path, cause = (error.path, error.cause) if isinstance(error, KeyedError) else ((), str(error))
    keys = {field: key.name for field, key in options(KernelRun).items()}
    return KeyedError(("kernel", run.name, *(keys.get(x, x) for x in path)), cause)


def _idle_message(finished: Finished) -> str:
    target = finished.target
    lacks_suffix = target.has("suffix a") and not target.compile_target.endswith("a")
    can_add_suffix = lacks_suffix and not finished.source.is_ptx
    return (
        "the run touched neither shared nor global memory, so nothing was checked; see that its "
        f"code is compiled for {target.target}{f', and not only for {target}a' * can_add_suffix}, "
        "and that the launch and the arguments reach it"
    )


def _fault(blank: Result, fault: sim.Fault) -> Result:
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
    blank: Result, arch: Arch, run: KernelRun, trace: sim.Trace, line: sim.LineMetrics
) -> Iterator[Result]:
    """Refutes a line by its worst instruction, unless ptxas may merge the conflict away."""
    over = [each for each in line.instructions if each.metrics.ways > run.max_ways]
    cures = {
        part.site: merge
        for merge in trace.merges
        if merge.merged.ways <= run.max_ways and not merge.is_assembled
        for part in merge.parts
    }
    certain = [each for each in over if each.site not in cures]
    culprit = max(certain or over, key=lambda each: each.metrics.ways, default=None)
    if culprit is None or (worst := culprit.metrics.worst) is None:
        return
    site = culprit.site
    message = f"{culprit.place}: {explain_conflict(site, worst)}"
    if not certain:
        message += f". But {explain_merge(cures[site])}. To be sure, write one vector access"
    yield replace(
        _with_excess(blank, certain or over),
        verdict="refuted" if certain else "unknown",
        ways=culprit.metrics.ways,
        wavefronts=worst.wavefronts,
        ideal=worst.ideal,
        evidence=MemoryInstruction(site.kind).evidence(arch, site.width_bytes),
        source=str(culprit.location) if culprit.location else None,
        witness={
            "line": site.line,
            "opcode": site.opcode,
            "block": worst.block,
            "tids": [WARP_LANES * worst.warp + lane for lane in worst.lanes],
            "addresses": worst.addresses,
            "banks": worst.banks,
        },
        message=message,
    )


def _with_excess(result: Result, instructions: Iterable[sim.InstructionMetrics]) -> Result:
    excesses = (
        (worst.wavefronts - worst.ideal, _full_ideal(x.site, worst))
        for x in instructions
        if (worst := x.metrics.worst)
    )
    # As shares of a full warp's ideal, instructions of different widths compare.
    excess, full_ideal = max(excesses, key=lambda each: each[0] / each[1], default=(0, 1))
    return replace(result, excess=excess, full_ideal=full_ideal)


def _full_ideal(site: sim.Site, execution: sim.Execution) -> int:
    """Counts the phases of a full warp. A matrix instruction has one for each of its matrices."""
    is_matrix = site.kind.endswith("matrix")
    return execution.ideal if is_matrix else len(bank_rule(site.kind, site.width_bytes).phases())


def _cost_message(trace: sim.Trace) -> str:
    if not trace.wavefronts:
        return "no shared access of a kind that has bank conflicts was run"
    return f"shared memory took {trace.wavefronts} wavefronts, and the ideal is {trace.ideal}"
