"""Checks a kernel on the CPU."""

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.ptx import run_ptx
from layoutsmt.search.cases import exact_case

# Fewer than a reduced problem has tiles, so that a persistent block takes a second one.
_RESIDENT_BLOCKS = 3


def simulate(kernel: Kernel, ptx: str) -> str | None:
    """Runs the PTX on the kernel's own problem, and says what is wrong with it, if anything."""
    case = exact_case(kernel.problem)
    output = case.poisoned_output()
    trace = run_ptx(
        ptx,
        grid=kernel.grid(_RESIDENT_BLOCKS),
        block=kernel.threads,
        shared_bytes=kernel.shared_bytes,
        args=kernel.arguments(case.inputs, output),
    )
    if trace.faults:
        return f"a fault: {trace.faults[0].kind}"
    if not case.accepts(output):
        return "a wrong result"
    if trace.wavefronts != kernel.wavefronts():
        return "other wavefronts than the prover counted"
    return None
