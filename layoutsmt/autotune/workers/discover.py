"""Finds the workers of a search, and the one model of GPU that it times on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from layoutsmt.autotune.results import GpuModel
from layoutsmt.autotune.timing import describe
from layoutsmt.autotune.workers.on_ray import ray_workers
from layoutsmt.cuda.compile import nvrtc_version
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.devices import Device, device, has_kernels
from layoutsmt.processes import HangError, LostError, Pool, ProcessWorker, Worker, cores

_ACTOR_START_S = 120


class WorkerPools(NamedTuple):
    """The `gpus` are all of the model `gpu`, and other models are idle. Estimates use `device`."""

    device: Device
    cpus: Pool
    gpus: Pool
    gpu: GpuModel | None
    idle_gpus: tuple[GpuModel, ...]

    def close(self) -> None:
        self.cpus.close()
        self.gpus.close()


@contextmanager
def open_workers(
    target: Device | None, jobs: int | None = None, ray: str | None = None
) -> Iterator[WorkerPools]:
    """Yields the workers for a target, which defaults to the GPUs' own if that has kernels."""
    nvrtc_version()  # Without the compiler, fail before any work is done or folder made.
    with ExitStack() as stack:
        if ray is None:
            jobs = jobs or cores()
            cpus = [ProcessWorker() if jobs > 1 else Worker() for _ in range(jobs)]
            gpus: dict[Worker, GpuModel | None] = {ProcessWorker(): describe()}
        else:
            cpus, actors = stack.enter_context(ray_workers(ray))
            cpus, gpus = cpus[:jobs], _models(actors)
        yield stack.enter_context(closing(_pools(target, cpus, gpus)))


def _pools(
    target: Device | None, cpus: Sequence[Worker], gpus: dict[Worker, GpuModel | None]
) -> WorkerPools:
    # The commonest model first; by name on a tie, so that a resumed run picks the same.
    counts = Counter(filter(None, gpus.values()))
    models = sorted(counts, key=lambda x: (-counts[x], x.name, x.multiprocessors))
    usable = (x for x in models if (x.arch == target.arch.name if target else has_kernels(x.arch)))
    gpu = next(usable, None)
    target = target or device(gpu.arch if gpu else DEFAULT_ARCH.name)
    if gpu:
        target = replace(target, multiprocessors=gpu.multiprocessors)
    chosen = [worker for worker, model in gpus.items() if gpu and model == gpu]
    Pool([worker for worker in gpus if worker not in chosen]).close()
    return WorkerPools(target, Pool(cpus), Pool(chosen), gpu, tuple(x for x in models if x != gpu))


def _models(actors: Iterable[Worker]) -> dict[Worker, GpuModel | None]:
    """Asks each actor for its GPU. A busy one has None, and so has a broken one if others work."""
    models: dict[Worker, GpuModel | None] = dict.fromkeys(actors)
    errors = []
    for actor in models:
        try:
            with suppress(HangError, LostError):
                models[actor] = actor.run(describe, deadline_s=_ACTOR_START_S)
        except LayoutError as error:
            errors.append(error)
    if errors and not any(models.values()):
        raise errors[0]
    return models
