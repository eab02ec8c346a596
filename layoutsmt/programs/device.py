"""The simulated GPU that a program talks to: it runs launches, and keeps what they show."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from layoutsmt import sim
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import DEFAULT_ARCH, Arch
from layoutsmt.programs.findings import Findings, KernelLog, blank_result, by_subject, judge
from layoutsmt.programs.module import Function, LaunchCall
from layoutsmt.ptx.debug_info import Locations, Stack
from layoutsmt.ptx.errors import PtxError
from layoutsmt.report.records import Result
from layoutsmt.sim.launch import Launch
from layoutsmt.tracing.target import require_fit

DEFAULT_BUDGET_S = 60.0
HOST = "host"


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
    """Takes a program's calls in order. `progress` is told what is running, every so often."""

    def __init__(self, options: RunOptions, progress: Callable[[str], None] | None = None) -> None:
        self.options = options
        self._progress = progress or (lambda text: None)
        self._logs: dict[Function, KernelLog] = {}
        self._host: dict[tuple[str, str, Stack], Result] = {}
        # Whether memory may be other than a GPU would have left it.
        self.is_partial = False

    def launch(self, call: LaunchCall) -> Outcome:
        """Runs a kernel. What is wrong with it, or with the launch, goes into the findings."""
        function = call.function
        log = self._logs.setdefault(function, KernelLog(function))
        try:
            return self._run(call, log)
        except PtxError as error:
            error.locations = Locations(function.module.ptx)
            log.refusal, self.is_partial = f"the kernel cannot be run: {error}", True
            log.launches["partial"] += 1
            return Outcome()
        except LayoutError as error:
            self.refute("launch", f"the launch of {function.entry.name}", str(error))
            return Outcome(rejection=str(error))

    def _run(self, call: LaunchCall, log: KernelLog) -> Outcome:
        loaded, config = call.function.loaded, call.config
        static_bytes = loaded.symbols.footprint().static_shared_bytes
        require_fit(loaded.kernel, call.function.module.target, static_bytes, config.shared_bytes)
        trace = Launch(loaded, config, call.args, call.others).by_warps(None, 10**7)
        log.add(trace, f"<<<{config.grid}, {config.block}>>>", is_doubtful=self.is_partial)
        log.launches["checked"] += 1
        return Outcome(trace.printed, next((x.kind for x in trace.faults if x.ends_run), None))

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

    def findings(self) -> Findings:
        options, groups = self.options, by_subject(self._logs.values())
        kernels = (judge(options.file, *group, options.max_ways) for group in groups.items())
        return Findings(tuple(kernels), tuple(self._host.values()), self.is_partial)
