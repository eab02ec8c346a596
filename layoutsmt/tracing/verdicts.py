"""Runs a `KernelRun` and judges its trace. A run can refute a claim or pass it, never prove it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from layoutsmt import sim
from layoutsmt.cuda.source import KernelSource
from layoutsmt.errors import FileError, KeyedError, LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.banks import WARP_LANES, bank_rule
from layoutsmt.hardware.instructions import MemoryInstruction
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.options import options
from layoutsmt.ir.spec import Spec
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.debug_info import Location, own_frames
from layoutsmt.ptx.syntax import Kernel
from layoutsmt.report.records import Result, Waiver
from layoutsmt.report.stacks import CallTree
from layoutsmt.report.traces import explain_conflict, explain_merge
from layoutsmt.sim.faults import UNDEFINED_KINDS
from layoutsmt.tracing.arguments import launch_described
from layoutsmt.tracing.launch import Finished
from layoutsmt.tracing.waivers import Waivers

_UNUSED_DEFINES = "the PTX as it is, which the defines do not change"
_NOT_WAIVED = "Its waiver does not apply: the fault ended the run, so the rest was not checked"
_INFERRED_CALLER = (
    "The waiver at {} does not apply, since the PTX leaves open which call this code is from. Put "
    "it inside the helper, or on each call"
)
_DATA_DEPENDENT = (
    "This conflict is data-dependent: the address depends on loaded data, so the count is for "
    "this input, and other data may give more or none"
)


def judge(
    file: str,
    spec: Spec,
    run: KernelRun,
    folder: Path,
    observer: sim.Observer | None = None,
    earlier: Finished | None = None,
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
        finished = launch_described(run, arch, folder, observer, earlier)
    except sim.UnsupportedPtxError as error:
        return [replace(blank, message=f"the kernel cannot be traced: {error}")], None
    except LayoutError as error:
        keyed = _at_key(run, error)
        raise (FileError(str(keyed), blank.line) if blank.line else keyed) from None
    trace = finished.trace
    scope = f"one run of {trace.blocks_run} of {trace.blocks_total} blocks, on one input"
    unused = [_UNUSED_DEFINES] if finished.source.is_ptx and run.defines else []
    blank = replace(
        blank, assumptions=(finished.target.target, scope, *finished.assumptions, *unused)
    )
    if not (trace.faults or trace.instructions or trace.bulk_copies):
        message, assumptions = _idle_message(finished), blank.assumptions + _assumptions(trace)
        return [replace(blank, message=message, assumptions=assumptions)], finished
    return verdicts(blank, finished.source, finished.kernel, trace, arch, run.max_ways), finished


def verdicts(
    blank: Result, source: KernelSource, kernel: Kernel, trace: sim.Trace, arch: Arch, max_ways: int
) -> list[Result]:
    """Fills in a `blank` claim `fault-free` for each fault, and a bank claim for each conflict."""
    findings, assumptions = _Findings(source, kernel, trace), _assumptions(trace)
    blank = replace(
        blank, assumptions=blank.assumptions + assumptions, waivers=findings.waivers.all
    )
    faults = [findings.fault(blank, fault) for fault in trace.faults]
    bank_claim = replace(blank, claim="conflict-free")
    if max_ways > 1:
        bank_claim = replace(blank, claim="max-ways", limit=max_ways)
    conflicts = list(findings.conflicts(bank_claim, arch, max_ways))
    # A run with a fault may have ended early, or gone astray, so it passes nothing.
    if all(fault.waived_by for fault in faults):
        message = f"no fault in {trace.steps} warp instructions"
        faults = faults or [replace(blank, verdict="passed", message=message)]
        passed = replace(bank_claim, verdict="passed", message=_cost_message(trace))
        conflicts = conflicts or [_with_excess(passed, trace.instructions)]
    return faults + conflicts


def _assumptions(trace: sim.Trace) -> tuple[str, ...]:
    widths = [f"the PTX's widths, since {trace.unassembled}"] * bool(trace.unassembled)
    return *widths, *trace.assumptions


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


class _Findings:
    """Turns a trace's faults and conflicts into results, each with its stack and its waivers."""

    def __init__(self, source: KernelSource, kernel: Kernel, trace: sim.Trace) -> None:
        self._trace, self._kernel = trace, kernel
        self._locations = kernel.locations
        self._lines = trace.lines
        self._tree = CallTree([line.stack for line in self._lines])
        ptx_lines = [x.site.line for x in self._trace.instructions]
        ptx_lines += (
            x for fault in self._trace.faults for x in (fault.line, fault.other_line) if x
        )
        stacks = (stack for at in ptx_lines for stack in self._locations.stacks(at))
        self.waivers = Waivers(source, stacks)

    def fault(self, blank: Result, fault: sim.Fault) -> Result:
        result = replace(self._located(blank, fault.line), source=fault.source)
        where = self._place(fault.line)
        if fault.kind == "step-limit":
            message = f"{where}: the step limit ended the run: {fault.message}"
            return replace(result, message=message)
        message, lines = f"{where}: {fault.kind}: {fault.message}", [fault.line]
        if other := fault.other_line:
            message += f"; the other is at {self._place(other)}"
            result = replace(result, other_frames=self._locations.stack(other))
            if self._locations.is_inferred(other):
                result = replace(result, stack_inferred=True)
            # One fault stands for every use of an undefined value, so no one use can waive it.
            lines += [other] * (fault.kind not in UNDEFINED_KINDS)
        waivers = tuple(dict.fromkeys(x for at in lines for x in self._waiving(fault.kind, at)))
        if not waivers:
            message += self._near_miss(fault.kind, lines)
        elif fault.ends_run:
            waivers, message = (), f"{message}. {_NOT_WAIVED}"
        witness = {key: value for key, value in asdict(fault).items() if key != "message"}
        return replace(
            result, verdict="refuted", message=message, witness=witness, waived_by=waivers
        )

    def conflicts(self, blank: Result, arch: Arch, max_ways: int) -> Iterator[Result]:
        """Yields a result for each call site, or several if one would hide another."""
        cures = {
            part.site: merge
            for merge in self._trace.merges
            if merge.merged.ways <= max_ways and not merge.is_assembled
            for part in merge.parts
        }
        shared = [line for line in self._lines if line.metrics.executions]
        for rank, line in enumerate(shared):
            groups = defaultdict(list)
            for each in line.instructions:
                if each.metrics.ways > max_ways:
                    at = each.site.line
                    groups[self._waiving("conflict", at), at in self._gathers].append(each)
            for (waivers, is_gather), over in groups.items():
                like = replace(blank, waived_by=waivers, data_dependent=is_gather)
                result = self._conflict(like, arch, over, cures)
                yield replace(
                    result, witness={**result.witness, "site": rank, "sites": len(shared)}
                )

    def _conflict(
        self,
        blank: Result,
        arch: Arch,
        over: list[sim.InstructionMetrics],
        cures: Mapping[sim.Site, sim.Merge],
    ) -> Result:
        """Refutes by the worst instruction, unless ptxas may merge the conflict away."""
        certain = [each for each in over if each.site not in cures]
        culprit = max(certain or over, key=lambda each: each.metrics.ways)
        site, worst = culprit.site, culprit.metrics.worst
        assert worst is not None
        message = f"{self._place(site.line)}: {explain_conflict(site, worst)}"
        if not certain:
            message += f". But {explain_merge(cures[site])}. To be sure, write one vector access"
        if blank.data_dependent:
            message += f". {_DATA_DEPENDENT}"
        if not blank.waived_by:
            message += self._near_miss("conflict", [site.line])
        return replace(
            _with_excess(self._located(blank, site.line), certain or over),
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

    @cached_property
    def _gathers(self) -> set[int]:
        parts = (part for merge in self._trace.merges for part in merge.parts)
        scattered = {x.site.line for x in (*self._trace.instructions, *parts) if _is_scattered(x)}
        return Dataflow(self._kernel.statements).gathers(scattered)

    def _waiving(self, kind: str, ptx_line: int) -> tuple[Waiver, ...]:
        return self.waivers.matching(kind, self._locations.stacks(ptx_line))

    def _near_miss(self, kind: str, ptx_lines: Iterable[int]) -> str:
        """Explains a waiver that is on only some of the stacks that a finding may have."""
        stacks = (stack for at in ptx_lines for stack in self._locations.stacks(at))
        found = [x for stack in stacks for x in self.waivers.matching(kind, [stack])]
        return (
            f". {_INFERRED_CALLER.format(Location(found[0].file, found[0].line))}" if found else ""
        )

    def _located(self, result: Result, ptx_line: int) -> Result:
        stack = self._locations.stack(ptx_line)
        return replace(
            result,
            frames=stack,
            stack_inferred=self._locations.is_inferred(ptx_line),
            call_site=self._tree.branch(stack)[-1] if stack else None,
        )

    def _place(self, ptx_line: int) -> str:
        own = own_frames(self._locations.stack(ptx_line))
        return str(own[0]) if own else f"PTX line {ptx_line}"


def _is_scattered(instruction: sim.InstructionMetrics) -> bool:
    """Whether the lanes of a warp were seen to give it different addresses."""
    metrics = instruction.metrics
    in_shared = metrics.worst is not None and len(set(metrics.worst.addresses)) > 1
    return in_shared or metrics.used_bytes > metrics.requests * instruction.site.width_bytes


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
