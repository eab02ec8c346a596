"""Takes a problem's candidates through the steps of a search, from the cheapest to the dearest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Protocol, TypeVar

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.nvrtc import compile_cuda, compile_ptx, nvrtc_version
from layoutsmt.errors import InternalError
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.devices import Device, device, has_kernels
from layoutsmt.prove.inquiry import Setting
from layoutsmt.prove.prover import Prover
from layoutsmt.search.cost import estimate_us
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.measure import DEFAULT_EFFORT, Effort, measure
from layoutsmt.search.results import Baseline, Finalist, Funnel, Result
from layoutsmt.search.screen import layout_flaw, screen
from layoutsmt.search.simulation import simulate

DEFAULT_WINNERS = 3
DEFAULT_FINALISTS = 24
# If this many fail after the screen, something is wrong with them all.
_MAX_FAILURES = 32
# The estimate is rough, so timing is spent on different tilings before more variants of one.
_VARIANTS_PER_ROUND = 2

_T = TypeVar("_T")


class Progress(Protocol):
    def __call__(self, items: Iterable[_T], doing: str, total: int) -> Iterable[_T]:
        """The same items. It may show how many have been taken."""


def _quietly(items: Iterable[_T], doing: str, total: int) -> Iterable[_T]:
    return items


class Tuner:
    """Searches for one architecture, and keeps its proofs from one problem to the next.

    The target defaults to the GPU's, if that has kernels. A GPU of any other is not used.
    """

    def __init__(
        self, target: Device | None, gpu: Gpu | None, progress: Progress = _quietly
    ) -> None:
        nvrtc_version()  # Without the compiler, fail before any work is done or folder made.
        default = gpu.arch if gpu and has_kernels(gpu.arch) else DEFAULT_ARCH.name
        self._device = target or device(default)
        self.arch = self._device.arch
        self.gpu = gpu if gpu and gpu.arch == self.arch.name else None
        if self.gpu:
            self._device = replace(self._device, multiprocessors=self.gpu.multiprocessors)
        self._prover = Prover(Setting(self.arch))
        self._progress = progress

    def search(
        self,
        problem: Problem,
        winners: int = DEFAULT_WINNERS,
        finalists: int = DEFAULT_FINALISTS,
        effort: Effort = DEFAULT_EFFORT,
    ) -> Result:
        """Finds up to `winners` kernels. On a GPU, they are the fastest of `finalists`."""
        kernels = list(FAMILIES[problem.family].candidates(problem, self._device))
        funnel = Funnel(len(kernels))
        survivors = screen(self._progress(kernels, f"{problem}: screening", len(kernels)), funnel)
        # On a tie, what shared memory leaves free serves as L1 cache.
        survivors.sort(key=lambda x: (self._estimate_us(x), x.least_shared_bytes))
        queue = iter(_varied(survivors) if self.gpu else survivors)

        wanted = min(max(winners, finalists) if self.gpu else winners, len(survivors))
        built = self._build(islice(queue, wanted + _MAX_FAILURES), funnel)
        baseline: Baseline | None = None
        doing = f"{problem}: proving, compiling and checking"
        if self.gpu:
            entrants = self._progress(islice(built, wanted), doing, wanted)
            best, baseline = measure(self.gpu, problem, entrants, funnel, effort)
            funnel.drop("time", "slower than the winners", len(best[winners:]))
        else:
            checked = islice(_simulated(built, funnel), wanted)
            best = list(self._progress(checked, doing, wanted))
        funnel.drop("estimate", "estimated to be slower", sum(1 for _ in queue))

        rows = funnel.rows(timed=self.gpu is not None)
        # Every problem that is valid has kernels, so the user is not at fault.
        if not best:
            last = next(row for row in reversed(rows) if row.dropped)
            reasons = ", ".join(f"{reason} ({count})" for reason, count in last.dropped.items())
            raise InternalError(
                f"no kernel is left for {problem}; at the step {last.step}: {reasons}"
            )
        gpu_name = self.gpu.name if self.gpu else None
        return Result(problem, self._device, gpu_name, rows, tuple(best[:winners]), baseline)

    def _build(self, kernels: Iterable[Kernel], funnel: Funnel) -> Iterator[Finalist]:
        """Proves and compiles each kernel only once it is asked for."""
        for kernel in kernels:
            if reason := layout_flaw(kernel):
                funnel.drop("banks", reason)
                continue
            findings = [x for subject in kernel.subjects for x in self._prover.findings(subject)]
            if failed := next((x for x in findings if not x.is_proved), None):
                funnel.drop("prove", f"{failed.claim} is {failed.verdict}")
                continue
            build = compile_cuda(kernel.source(), self.arch.name)
            if build.spill_bytes or build.stack_bytes:
                funnel.drop("compile", "registers spill")
            elif build.registers < kernel.least_registers:
                funnel.drop("compile", "too few registers to trade")
            elif build.warnings:
                funnel.drop("compile", f"the assembler warns {build.warnings[0]}")
            else:
                model = self._device
                per_sm = model.blocks_per_sm(kernel.threads, build.registers, kernel.shared_bytes)
                plan = kernel.plan(per_sm * model.multiprocessors)
                yield Finalist(kernel, build, len(findings), plan, self._estimate_us(kernel))

    def _estimate_us(self, kernel: Kernel) -> float:
        return estimate_us(kernel, self._device, FAMILIES[kernel.problem.family].cycles)


def _simulated(finalists: Iterable[Finalist], funnel: Funnel) -> Iterator[Finalist]:
    for finalist in finalists:
        small, ptx = finalist.kernel.reduced(), finalist.build.ptx
        if small.has_fixed_sizes:
            ptx = compile_ptx(small.source(), small.arch.name)
        if reason := simulate(small, ptx):
            funnel.drop("check", reason)
        else:
            yield finalist


def _varied(ranked: Sequence[Kernel]) -> list[Kernel]:
    """The best few of each tiling, then the next few of each, and so on."""
    seen: Counter[tuple[int, ...]] = Counter()
    rounds = []
    for kernel in ranked:
        rounds.append(seen[kernel.tiling] // _VARIANTS_PER_ROUND)
        seen[kernel.tiling] += 1
    return [ranked[place] for place in sorted(range(len(ranked)), key=rounds.__getitem__)]
