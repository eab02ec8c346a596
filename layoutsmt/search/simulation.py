"""Checks a kernel on the CPU."""

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.ptx import run_ptx
from layoutsmt.search.cases import Case
from layoutsmt.search.families import FAMILIES

# Fewer than a reduced problem has tiles, so that a persistent block takes a second one.
_RESIDENT_BLOCKS = 3


def simulate(kernel: Kernel, ptx: str) -> str | None:
    """Runs the PTX on the kernel's own problem, and says what is wrong with it, if anything."""
    cases = FAMILIES[kernel.problem.family].cases(kernel.problem)
    flaws = (_flaw(kernel, ptx, case.allowing(kernel.roundings)) for case in cases)
    return next(filter(None, flaws), None)


def _flaw(kernel: Kernel, ptx: str, case: Case) -> str | None:
    plan = kernel.plan(_RESIDENT_BLOCKS)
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
        )
        if trace.faults:
            return f"a fault: {trace.faults[0].kind}"
        wavefronts += trace.wavefronts
    if not case.accepts(output):
        return "a wrong result"
    if wavefronts != kernel.wavefronts():
        return "other wavefronts than the prover counted"
    return None
