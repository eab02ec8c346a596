"""Has a candidate proved and compiled, unless the store knows the outcome."""

from base64 import b64decode
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.cuda.nvrtc import nvrtc_version
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.devices import Device
from layoutsmt.runtime.plans import plan_from_json
from layoutsmt.search import steps
from layoutsmt.search.results import Finalist, Loser, Proof
from layoutsmt.search.store import Key, Store, release
from layoutsmt.search.workers.worker import LostError, Pool, T, Worker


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
            key, lambda: self._attempt(kernel, lambda worker: worker.run(steps.check, kernel))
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

        draft = step(steps.draft, (kernel,), _identity(kernel))
        if draft["flaw"]:
            return Loser(kernel, estimate_us, "banks", draft["flaw"])
        proved = step(steps.prove, (kernel,), draft["spec"], release())
        if proved["flaw"]:
            return Loser(kernel, estimate_us, "prove", proved["flaw"])
        unit = draft["source"], kernel.arch.name
        built = step(steps.build, unit, unit, nvrtc_version())
        if built["flaw"] or built["registers"] < kernel.least_registers:
            return Loser(kernel, estimate_us, "compile", built["flaw"] or "too few registers")
        per_sm = self.device.blocks_per_sm(
            kernel.threads, built["registers"], draft["shared_bytes"]
        )
        resident = per_sm * self.device.multiprocessors
        return Finalist(
            kernel,
            estimate_us,
            source=draft["source"],
            spec=draft["spec"],
            proofs=tuple(Proof(*x) for x in proved["proofs"]),
            registers=built["registers"],
            cubin=b64decode(built["cubin"]),
            plan=plan_from_json(step(steps.plan, (kernel, resident), _identity(kernel), resident)),
        )


def _identity(kernel: Kernel) -> object:
    design = type(kernel).__name__
    return release(), kernel.problem.as_json(), kernel.arch.name, design, asdict(kernel.config)
