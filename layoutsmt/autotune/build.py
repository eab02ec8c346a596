"""Has a candidate proved and compiled, unless the store knows the outcome.

The steps of a search that need no GPU. Each runs in a worker, and returns what is stored.

Checks a kernel on the CPU.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from layoutsmt.autotune.candidates import layout_flaw
from layoutsmt.autotune.results import Finalist, Loser, Proof
from layoutsmt.autotune.store import Key, Store, release
from layoutsmt.autotune.workers.base import LostError, Pool, T, Worker
from layoutsmt.claims.context import Setting
from layoutsmt.claims.prover import Prover
from layoutsmt.codegen.global_access import MAX_BLOCKS
from layoutsmt.codegen.kernel import LAST_RESULTS, Kernel
from layoutsmt.cuda.compile import compile_cuda, compile_ptx, nvrtc_version
from layoutsmt.cuda.plan import Json, plan_from_json, plan_to_json
from layoutsmt.errors import LayoutError
from layoutsmt.families import FAMILIES
from layoutsmt.families.reference import Case
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.devices import Device
from layoutsmt.ir.subjects import label
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.sim import run_ptx

# Fewer than a reduced problem has tiles, so that a persistent block takes a second one.
_RESIDENT_BLOCKS = 3


def check_on_cpu(kernel: Kernel, to_ptx: Callable[[str, str], str] = compile_ptx) -> str | None:
    """Says what is wrong with it, if anything. `to_ptx` takes a source and an architecture."""
    arch = kernel.arch.name
    own = None if kernel.has_fixed_sizes else to_ptx(kernel.source(), arch)
    compiled = cache(to_ptx)

    def flaws() -> Iterator[str | None]:
        for is_whole, resize in ((True, kernel.small_problems), (False, kernel.stretched)):
            for x in resize():
                yield simulate(x, own or compiled(x.source(), arch), is_whole=is_whole)

    return next(filter(None, flaws()), None)


def simulate(kernel: Kernel, ptx: str, *, is_whole: bool = True) -> str | None:
    """Runs the PTX on the kernel's own problem, and says what is wrong with it, if anything.

    Unless the run `is_whole`, only the last blocks run, and only the last results are checked.
    """
    cases = FAMILIES[kernel.problem.family].cases(kernel.problem)
    flaws = (_flaw(kernel, ptx, case.allowing(kernel.roundings), is_whole) for case in cases)
    return next(filter(None, flaws), None)


def _flaw(kernel: Kernel, ptx: str, case: Case, is_whole: bool) -> str | None:
    plan = kernel.plan(_RESIDENT_BLOCKS if is_whole else MAX_BLOCKS)
    output, wavefronts = case.blank_output(), 0
    values = case.values(plan, output)
    for call in plan.calls:
        trace = run_ptx(
            ptx,
            kernel=call.entry,
            grid=call.grid,
            block=call.block,
            shared_bytes=call.shared_bytes,
            args=plan.arguments(call, values),
            blocks=None if is_whole else kernel.last_blocks(call),
        )
        if trace.faults:
            return f"a fault: {trace.faults[0].kind}"
        wavefronts += trace.wavefronts
    if not (case.accepts(output) if is_whole else case.accepts_last(output, LAST_RESULTS)):
        return "a wrong result"
    if is_whole and wavefronts != kernel.wavefronts():
        return "other wavefronts than the prover counted"
    return None


def draft(kernel: Kernel) -> Json:
    if flaw := layout_flaw(kernel):
        return {"flaw": flaw}
    texts = {"source": kernel.source(), "spec": kernel.spec()}
    return {"flaw": None, "shared_bytes": kernel.shared_bytes, **texts}


def prove(kernel: Kernel) -> Json:
    findings = [(label(x), y) for x in kernel.subjects for y in _prover(kernel.arch).findings(x)]
    if failed := next((x for _, x in findings if not x.is_proved), None):
        return {"flaw": f"{failed.claim} is {failed.verdict}"}
    return {"flaw": None, "proofs": [(subject, x.claim, x.message) for subject, x in findings]}


def build(source: str, arch: str) -> Json:
    built = compile_cuda(source, arch)
    if built.spill_bytes or built.stack_bytes:
        return {"flaw": "registers spill"}
    if built.warnings:
        return {"flaw": f"the assembler warns {built.warnings[0]}"}
    return {"flaw": None, "registers": built.registers, "cubin": b64encode(built.cubin).decode()}


def plan(kernel: Kernel, resident_blocks: int) -> Json:
    return plan_to_json(kernel.plan(resident_blocks))


def check(kernel: Kernel) -> Json:
    try:
        return {"flaw": check_on_cpu(kernel)}
    except UnsupportedPtxError as error:
        return {"flaw": str(error)}


# Candidates share most of their subjects, and a prover proves each once.
@cache
def _prover(arch: Arch) -> Prover:
    return Prover(Setting(arch))


@dataclass(frozen=True)
class Preparer:
    store: Store
    cpus: Pool
    device: Device

    def prepare(self, kernel: Kernel, estimate_us: float) -> Finalist | Loser:
        # One worker takes all the steps, since each needs the layouts that the first has found.
        return self._attempt(kernel, lambda worker: self._prepare(worker, kernel, estimate_us))

    def check(self, finalist: Finalist) -> Finalist | Loser:
        """On the CPU, on a reduced shape."""
        kernel = finalist.kernel
        key = Key.of("check", kernel.name, _identity(kernel), nvrtc_version())
        checked = self.store.remember(
            key, lambda: self._attempt(kernel, lambda worker: worker.run(check, kernel))
        )
        return finalist.fallen("check", checked["flaw"]) if checked["flaw"] else finalist

    def _attempt(self, kernel: Kernel, work: Callable[[Worker], T]) -> T:
        try:
            return self.cpus.attempt(work)
        except LostError:
            raise LayoutError(
                f"workers keep dying on {kernel.name}; if memory is short, use a smaller --jobs"
            ) from None

    def _prepare(self, worker: Worker, kernel: Kernel, estimate_us: float) -> Finalist | Loser:
        def step(function: Callable[..., Any], args: tuple[Any, ...], *depends_on: object) -> Any:
            key = Key.of(function.__name__, kernel.name, *depends_on)
            return self.store.remember(key, lambda: worker.run(function, *args))

        drafted = step(draft, (kernel,), _identity(kernel))
        if drafted["flaw"]:
            return Loser(kernel, estimate_us, "banks", drafted["flaw"])
        # The subjects are what is proved, so the printed spec must not stand for them in the key.
        proved = step(prove, (kernel,), _identity(kernel))
        if proved["flaw"]:
            return Loser(kernel, estimate_us, "prove", proved["flaw"])
        unit = drafted["source"], kernel.arch.name
        built = step(build, unit, unit, nvrtc_version())
        if built["flaw"] or built["registers"] < kernel.least_registers:
            return Loser(kernel, estimate_us, "compile", built["flaw"] or "too few registers")
        per_sm = self.device.blocks_per_sm(
            kernel.threads, built["registers"], drafted["shared_bytes"]
        )
        resident = per_sm * self.device.multiprocessors
        return Finalist(
            kernel,
            estimate_us,
            source=drafted["source"],
            spec=drafted["spec"],
            proofs=tuple(Proof(*x) for x in proved["proofs"]),
            registers=built["registers"],
            cubin=b64decode(built["cubin"]),
            plan=plan_from_json(step(plan, (kernel, resident), _identity(kernel), resident)),
        )


def _identity(kernel: Kernel) -> object:
    design = type(kernel).__name__
    return release(), kernel.problem.as_json(), kernel.arch.name, design, asdict(kernel.config)
