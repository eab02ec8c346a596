"""The simulated GPU that a program talks to: it runs launches, and keeps what they show."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic, thread_time
from typing import TYPE_CHECKING, NamedTuple

from layoutsmt import sim
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import DEFAULT_ARCH, Arch
from layoutsmt.programs.budget import DEFAULT_BUDGET_S, Budget
from layoutsmt.programs.child import Ending, StopProgram
from layoutsmt.programs.coverage import Simulated, Simulation
from layoutsmt.programs.findings import Findings, KernelLog, blank_result, by_subject, judge
from layoutsmt.programs.module import Function, LaunchCall, extents
from layoutsmt.programs.repeats import Repeats
from layoutsmt.ptx.debug_info import Locations, Stack
from layoutsmt.ptx.errors import PtxError
from layoutsmt.report.records import HOST, Result
from layoutsmt.sim.launch import Launch
from layoutsmt.tracing.target import require_fit

if TYPE_CHECKING:
    from layoutsmt.programs.tables import KernelTables

_PROGRESS_INTERVAL_S = 1.0
_MAX_NAME_LENGTH = 60
# Past either, a program whose launches are being skipped is stopped.
_MAX_SKIPPED = 10_000
_PATIENCE_S = 10.0


@dataclass(frozen=True, slots=True)
class RunOptions:
    """How to run a program. `file` is what reports call it."""

    file: str
    arch: Arch = DEFAULT_ARCH
    budget_s: float = DEFAULT_BUDGET_S
    blocks: int | None = None
    max_ways: int = 1
    emit_spec: Path | None = None


class Outcome(NamedTuple):
    """What a launch gives back to its program.

    `fault` ended it, as it would have on a GPU. `rejection` says why the driver would refuse it.
    """

    printed: str = ""
    fault: sim.FaultKind | None = None
    rejection: str = ""


class Device:
    """Takes a program's calls in order. `progress` is told what is running, every so often.

    `launch` raises `StopProgram` once the program has long been given no results.
    """

    def __init__(self, options: RunOptions, progress: Callable[[str], None] | None = None) -> None:
        self.options = options
        self._progress, self._quiet_until_s = progress or (lambda text: None), 0.0
        self._logs: dict[Function, KernelLog] = {}
        self._host: dict[tuple[str, str, Stack], Result] = {}
        self._budget, self._repeats = Budget(options.budget_s), Repeats()
        self._launches = self._skipped = 0
        self._patient_until_s = monotonic() + 1.5 * options.budget_s + _PATIENCE_S
        self._tables, self._notes = _kernel_tables(options), dict[str, None]()
        self._left_out: dict[str, None] = {}
        # Whether memory may be other than a GPU would have left it.
        self.is_partial = False

    def launch(self, call: LaunchCall) -> Outcome:
        """Runs a kernel. What is wrong with it, or with the launch, goes into the findings."""
        function, self._launches = call.function, self._launches + 1
        log = self._logs.setdefault(function, KernelLog(function))
        # If the run is interrupted, this launch is left counted as partial.
        log.launches["partial"] += 1
        try:
            simulated = self._run(call)
        except PtxError as error:
            error.locations = Locations(function.module.ptx)
            log.refusal, self.is_partial = f"the kernel cannot be run: {error}", True
            return Outcome()
        except LayoutError as error:
            log.launches["partial"] -= 1
            self.refute("launch", f"the launch of {function.entry.name}", str(error))
            return Outcome(rejection=str(error))
        coverage, trace, printed, doubt = simulated
        if doubt and coverage != "partial":
            log.refusal = f"a sign of a fault ({doubt}) could not be followed up; raise --budget"
        log.add(trace, _chevrons(call), is_doubtful=self.is_partial)
        log.launches["partial"] -= 1
        log.launches[coverage] += 1
        self.is_partial |= coverage == "partial"
        if coverage == "partial" and not trace.blocks_run:
            self._note_skip()
        return Outcome(printed, next((x.kind for x in trace.faults if x.ends_run), None))

    def _run(self, call: LaunchCall) -> Simulated:
        loaded, config = call.function.loaded, call.config
        static_bytes = loaded.symbols.footprint().static_shared_bytes
        require_fit(loaded.kernel, call.function.module.target, static_bytes, config.shared_bytes)
        launch = Launch(loaded, config, call.args, call.others)
        if self._tables and (note := self._tables.add(call)):
            self._notes[note] = None
        shape = call.function, launch.grid, launch.block, launch.cluster, launch.shared_bytes
        key = shape, config.is_cooperative, launch.params.data.tobytes()
        allowance = self._budget.allowance(
            shape, is_partial=self.is_partial, is_trial=call.is_trial
        )
        progress = partial(self._show, call.function, math.prod(launch.grid))
        progress(0)
        with self._budget.charging(shape):
            if self._budget.has_reserve and (known := self._repeats.replay(key, launch.memory)):
                return known
            start_s, simulation = thread_time(), Simulation(launch, progress)
            simulated = simulation.of_blocks(self.options.blocks or sys.maxsize, allowance)
            if simulated.coverage == "partial":
                if not call.is_trial:
                    return simulated
                launch.undo()
                return simulated._replace(coverage="unchecked")
            is_fatal = any(x.ends_run for x in simulated.trace.faults)
            if launch.memory.journal and not is_fatal:
                self._repeats.record(key, launch.memory.journal, simulated, thread_time() - start_s)
            return simulated

    def _show(self, function: Function, total: int, started: int) -> None:
        if monotonic() > self._quiet_until_s:
            self._quiet_until_s = monotonic() + _PROGRESS_INTERVAL_S
            name = function.entry.name[:_MAX_NAME_LENGTH]
            self._progress(f"launch {self._launches}, {name}, block {started} of {total}")

    def _note_skip(self) -> None:
        """A loop that waits for its results to converge would otherwise never end."""
        self._skipped += 1
        if self._skipped > _MAX_SKIPPED or monotonic() > self._patient_until_s:
            raise StopProgram(Ending("stopped"))

    def refute(self, kind: str, call: str, message: str, stack: Stack = ()) -> None:
        """Reports a fault of the host's, such as a copy past an allocation. `call` names it."""
        result = replace(
            blank_result(self.options.file, HOST),
            verdict="unknown" if self.is_partial else "refuted",
            message=f"{f'{stack[0]}: ' if stack else ''}{kind}: {call}: {message}",
            witness={"kind": kind, "call": call},
            frames=stack,
            call_site=stack[0] if stack else None,
        )
        self._host.setdefault((kind, call, stack), result)

    def refuse(self, call: str, message: str = "is not modelled", stack: Stack = ()) -> None:
        """Reports a call that was not carried out, so that later results may be wrong."""
        self.is_partial = True
        result = replace(
            blank_result(self.options.file, HOST),
            message=f"{f'{stack[0]}: ' if stack else ''}{call} {message}",
            witness={"kind": "unmodelled", "call": call},
            frames=stack,
            call_site=stack[0] if stack else None,
        )
        self._host.setdefault(("unmodelled", call, ()), result)

    def leave_out(self, text: str) -> None:
        """Lists work that was passed over, such as the rest of a benchmark, as not checked."""
        self._left_out[text] = None

    def findings(self) -> Findings:
        options = self.options
        groups = by_subject(x for x in self._logs.values() if x.launches.total())
        kernels = (judge(options.file, *group, options.max_ways) for group in groups.items())
        host, notes = tuple(self._host.values()), tuple(self._notes)
        return Findings(tuple(kernels), host, self.is_partial, notes, tuple(self._left_out))


def _chevrons(call: LaunchCall) -> str:
    config, variant = call.config, call.function.module.variant
    grid, block = map(_dim3, (config.grid, config.block))
    return f"<<<{grid}, {block}>>>" + f" with {variant}" * bool(variant)


def _dim3(given: int | Sequence[int]) -> str:
    shape = extents(given)
    return f"({', '.join(map(str, shape))})" if shape[1:] else str(shape[0])


def _kernel_tables(options: RunOptions) -> "KernelTables | None":
    if not options.emit_spec:
        return None
    from layoutsmt.programs.tables import KernelTables  # Other runs need not wait for its imports.

    return KernelTables(options.emit_spec, options.max_ways)
