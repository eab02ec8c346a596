"""Has kernels checked and timed in GPU workers, and blames those that hang, fault or are wrong."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from layoutsmt.cuda.nvrtc import nvrtc_version
from layoutsmt.cuda.timing import Timing
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.runtime.plans import Json, plan_to_json
from layoutsmt.search import bench
from layoutsmt.search.bench import GpuModel
from layoutsmt.search.peers.peer import Library
from layoutsmt.search.results import Baseline, Finalist, Loser
from layoutsmt.search.store import Key, Store, release
from layoutsmt.search.trials import Entrant, KernelFaultError, Rounds
from layoutsmt.search.workers.worker import HangError, LostError, Pool, T, Worker

_SHORT = Rounds(warmup=2, timed=5)
# Importing torch, and Triton's tuning of its own kernel.
_PEERS_S = 300


class Comparison(NamedTuple):
    """All are fastest first. `skipped` says why each other library has no time."""

    timed: Sequence[Finalist]
    losers: Sequence[Loser] = ()
    peers: Sequence[Baseline] = ()
    skipped: Mapping[str, str] = {}


@dataclass(frozen=True)
class Measurer:
    """Every worker of `gpus` has a GPU of one `model`. `deadline_s` is for one kernel."""

    store: Store
    gpus: Pool
    model: GpuModel
    deadline_s: float

    def trial(self, finalist: Finalist, rounds: Rounds) -> Finalist | Loser:
        """Checks it at full size, and times it briefly."""
        rounds = min(rounds, _SHORT)
        found = self._outcome(
            "trial", [finalist], bench.trial, _entrant(finalist), rounds, on=rounds
        )
        if found["flaw"]:
            return finalist.fallen("check", found["flaw"])
        return replace(finalist, timing=Timing(*found["timing"]))

    def compare(
        self, finalists: Sequence[Finalist], libraries: Sequence[Library], rounds: Rounds
    ) -> Comparison:
        """Times them in turns. If that fails, each has a round alone, to find the culprit."""
        found = self._final(finalists, libraries, rounds)
        if not found["flaw"]:
            return _comparison(finalists, found)
        flaws = [(x, self._final([x], (), rounds)["flaw"]) for x in finalists]
        losers = [x.fallen("check", flaw) for x, flaw in flaws if flaw]
        if not (rest := [x for x, flaw in flaws if not flaw]):
            return Comparison((), losers)
        if losers:
            others = self.compare(rest, libraries, rounds)
            return others._replace(losers=[*losers, *others.losers])
        if libraries:
            skipped = {
                x.name: f"timing beside the peers ended in {found['flaw']}" for x in libraries
            }
            return self.compare(rest, (), rounds)._replace(skipped=skipped)
        return Comparison((), [x.fallen("check", found["flaw"]) for x in rest])

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Other work for a GPU, in a worker that is ended if the work fails."""
        with self.gpus.borrowed() as worker:
            try:
                return worker.run(function, *args, deadline_s=self.deadline_s + _PEERS_S)
            except HangError:
                raise InternalError("it hung") from None
            except LostError:
                raise InternalError("it crashed") from None
            except Exception:
                worker.reset()
                raise

    def _final(
        self, finalists: Sequence[Finalist], libraries: Sequence[Library], rounds: Rounds
    ) -> Json:
        args = list(map(_entrant, finalists)), libraries, rounds
        on = rounds, [x.name for x in libraries], self.model.torch
        return self._outcome(
            "final", finalists, bench.final, *args, on=on, extra_s=_PEERS_S * bool(libraries)
        )

    def _outcome(
        self,
        kind: str,
        finalists: Sequence[Finalist],
        step: Callable[..., Json],
        *args: Any,
        on: object,
        extra_s: float = 0,
    ) -> Json:
        first, deadline_s = finalists[0], self.deadline_s * len(finalists) + extra_s
        problem = first.kernel.problem

        def run(worker: Worker) -> Json:
            try:
                worker.run(bench.set_up, problem, first.plan)
            except LostError:
                raise _SetUpLostError from None
            try:
                return worker.run(step, *args, deadline_s=deadline_s)
            except KernelFaultError as error:
                # After a fault, every call in that process fails.
                worker.reset()
                return {"flaw": f"a fault: {error.code}"}

        # The cubin stands for the source, and for a compiler on another machine.
        kernels = [(hashlib.sha256(x.cubin).hexdigest(), plan_to_json(x.plan)) for x in finalists]
        # A verdict is only as good as the check that gave it.
        inputs = kernels, problem.as_json(), release(), nvrtc_version(), self.model[:3], on
        key = Key.of(kind, first.kernel.name, *inputs)
        # A hang is only a hang within this deadline.
        hang = Key.of("hang", first.kernel.name, key, deadline_s)
        if known := self.store.get(key) or self.store.get(hang):
            return dict(known)
        try:
            found = self.gpus.attempt(run)
        except HangError:
            key, found = hang, {"flaw": "a hang"}
        except _SetUpLostError:
            raise LayoutError(
                f"workers keep dying while they set up {problem}; it may not fit in host memory"
            ) from None
        except LostError:
            found = {"flaw": "a crash"}
        return dict(self.store.put(key, found))


class _SetUpLostError(LostError):
    """No kernel was running, so none is to blame."""


def _entrant(finalist: Finalist) -> Entrant:
    return Entrant(finalist.cubin, finalist.plan, finalist.kernel.roundings)


def _comparison(finalists: Sequence[Finalist], found: Json) -> Comparison:
    timed = (
        replace(x, timing=Timing(*y)) for x, y in zip(finalists, found["timings"], strict=True)
    )
    peers = (Baseline(name, Timing(*timing)) for name, timing in found["peers"])
    return Comparison(
        sorted(timed, key=lambda x: x.rank_us),
        peers=sorted(peers, key=lambda x: x.timing.median_us),
        skipped=found["skipped"],
    )
