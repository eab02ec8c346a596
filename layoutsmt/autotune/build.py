"""The steps of a search that need no GPU: generate, prove, compile, and check in the simulator.

Each step runs in a worker, unless the store has its outcome.
"""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

from layoutsmt.autotune.candidates import layout_error
from layoutsmt.autotune.results import (
    Binary,
    Candidate,
    CompiledKernel,
    Failure,
    GeneratedCode,
    Proof,
    Rejected,
)
from layoutsmt.autotune.store import BUILD, CHECK, DRAFT, PLAN, PROVE, RecordKind, Store, release
from layoutsmt.autotune.workers.discover import WorkerPools
from layoutsmt.claims.prover import Prover
from layoutsmt.codegen.global_access import MAX_BLOCKS
from layoutsmt.codegen.kernel import LAST_RESULTS, SIMULATED_WAVE, GeneratedKernel
from layoutsmt.cuda.compile import compile_cuda, compile_ptx, nvrtc_version
from layoutsmt.errors import KeyedError, LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.hardware.arch import Arch
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.subjects import label
from layoutsmt.ir.validate import validate
from layoutsmt.processes import LostError, T, Worker
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.runtime.simulated import traces


def build(candidate: Candidate, workers: WorkerPools, store: Store) -> CompiledKernel | Rejected:
    """Generates, proves and compiles a candidate, and plans its launch."""
    kernel, device, identity = candidate.kernel, workers.device, _identity(candidate.kernel)

    # One worker takes all the steps, since each needs the layouts that the first has found.
    def work(worker: Worker) -> CompiledKernel | Rejected:
        def step(kind: RecordKind[T], inputs: Any, function: Callable[..., T], *args: Any) -> T:
            return store.remember(kind, kernel.name, inputs, lambda: worker.run(function, *args))

        if isinstance(code := step(DRAFT, [identity], _generate, kernel), Failure):
            return candidate.reject("banks", code.reason)
        # The subjects are what is proved, so the printed spec must not stand for them in the key.
        if isinstance(proofs := step(PROVE, [identity], prove, kernel), Failure):
            return candidate.reject("prove", proofs.reason)
        unit = code.source, kernel.arch.target
        if isinstance(binary := step(BUILD, [unit, nvrtc_version()], _compile, *unit), Failure):
            return candidate.reject("compile", binary.reason)
        if binary.registers < kernel.least_registers:
            return candidate.reject("compile", "too few registers")
        occupancy = device.blocks_per_sm(kernel.threads, binary.registers, code.shared_bytes)
        resident = occupancy * device.multiprocessors
        plan = step(PLAN, [identity, resident], kernel.plan, resident)
        return CompiledKernel(
            kernel, candidate.estimate_us, *binary, code.source, code.spec, proofs, plan
        )

    return _on_cpu(workers, kernel, work)


def check(compiled: CompiledKernel, workers: WorkerPools, store: Store) -> Failure | None:
    """Checks a kernel's results in the simulator, on small problems."""
    kernel = compiled.kernel
    return store.remember(
        CHECK,
        kernel.name,
        [_identity(kernel), nvrtc_version()],
        lambda: _on_cpu(workers, kernel, lambda worker: worker.run(check_on_cpu, kernel)),
    )


def _on_cpu(workers: WorkerPools, kernel: GeneratedKernel, work: Callable[[Worker], T]) -> T:
    try:
        return workers.cpus.attempt(work)
    except LostError:
        raise LayoutError(
            f"workers keep dying on {kernel.name}; if memory is short, use a smaller --jobs"
        ) from None


def _identity(kernel: GeneratedKernel) -> object:
    design = type(kernel).__name__
    return release(), kernel.problem.as_json(), kernel.arch.name, design, asdict(kernel.config)


def _generate(kernel: GeneratedKernel) -> GeneratedCode | Failure:
    if reason := layout_error(kernel):
        return Failure(reason)
    return GeneratedCode(kernel.shared_bytes, kernel.source(), kernel.spec())


def prove(kernel: GeneratedKernel) -> tuple[Proof, ...] | Failure:
    try:
        validate(Spec(Setting(kernel.arch), kernel.subjects))
    except KeyedError as error:  # Such as a predicate that no thread meets, which proves anything.
        return Failure(f"an invalid subject: {error.cause}")
    findings = [(label(x), y) for x in kernel.subjects for y in _prover(kernel.arch).findings(x)]
    if failed := next((x for _, x in findings if not x.is_proved), None):
        return Failure(f"{failed.claim} is {failed.verdict}")
    return tuple(Proof(subject, x.claim, x.message) for subject, x in findings)


# Candidates share most of their subjects, and a prover proves each once.
@cache
def _prover(arch: Arch) -> Prover:
    return Prover(Setting(arch))


def _compile(source: str, arch: str) -> Binary | Failure:
    built = compile_cuda(source, arch)
    if built.spill_bytes or built.stack_bytes:
        return Failure("registers spill")
    if built.warnings:
        return Failure(f"the assembler warns {built.warnings[0]}")
    return Binary(built.registers, built.cubin)


def check_on_cpu(
    kernel: GeneratedKernel, to_ptx: Callable[[str, str], str] = compile_ptx
) -> Failure | None:
    """Simulates the kernel's small and stretched problems. `to_ptx` takes a source and an arch."""
    arch, compiled = kernel.arch.target, cache(to_ptx)
    try:
        own = None if kernel.has_fixed_sizes else to_ptx(kernel.source(), arch)
        for is_whole, resize in ((True, kernel.small_problems), (False, kernel.stretched)):
            for x in resize():
                if reason := simulate(x, own or compiled(x.source(), arch), is_whole=is_whole):
                    return Failure(reason)
    except UnsupportedPtxError as error:
        return Failure(str(error))
    return None


def simulate(kernel: GeneratedKernel, ptx: str, *, is_whole: bool = True) -> str | None:
    """Runs the PTX on the kernel's own problem, and says what is wrong with it, if anything.

    Unless the run `is_whole`, only the last blocks run, and only the last results are checked.
    """
    plan = kernel.plan(SIMULATED_WAVE if is_whole else MAX_BLOCKS)
    for exact in FAMILIES[kernel.problem.family].cases(kernel.problem):
        case = exact.allowing(kernel.roundings)
        output, wavefronts = case.blank_output(), 0
        values = case.values(plan, output)
        for trace in traces(ptx, plan, values, None if is_whole else kernel.last_blocks):
            if trace.faults:
                return f"a fault: {trace.faults[0].kind}"
            wavefronts += trace.wavefronts
        if not (case.accepts(output) if is_whole else case.accepts_last(output, LAST_RESULTS)):
            return "a wrong result"
        if is_whole and wavefronts != kernel.wavefronts(plan.calls[0].grid):
            return "simulated wavefronts differ from the proved count"
    return None
