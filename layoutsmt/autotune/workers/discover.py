"""Finds the workers of a search, and the one model of GPU that it times on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from layoutsmt.autotune.measure import GpuModel, describe
from layoutsmt.autotune.workers.base import HangError, InlineWorker, LostError, Pool, Worker
from layoutsmt.autotune.workers.local import ProcessWorker
from layoutsmt.autotune.workers.on_ray import ray_workers
from layoutsmt.cuda.compile import nvrtc_version
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.devices import Device, device, has_kernels
from layoutsmt.processes import cores

_ACTOR_START_S = 120


class WorkerPools(NamedTuple):
    """`device` is the cost model's. `unused` are the GPUs of other models than `gpu`."""

    device: Device
    cpus: Pool
    gpus: Pool
    gpu: GpuModel | None
    unused: tuple[GpuModel, ...]

    def close(self) -> None:
        self.cpus.close()
        self.gpus.close()


@contextmanager
def open_site(
    target: Device | None, jobs: int | None = None, ray: str | None = None
) -> Iterator[WorkerPools]:
    """The target defaults to the GPUs' architecture, if that has kernels."""
    nvrtc_version()  # Without the compiler, fail before any work is done or folder made.
    with ExitStack() as stack:
        if ray is None:
            jobs = jobs or cores()
            cpus: Sequence[Worker] = (
                [InlineWorker()] if jobs == 1 else [ProcessWorker() for _ in range(jobs)]
            )
            gpus: dict[Worker, GpuModel | None] = {ProcessWorker(): describe()}
        else:
            cpus, actors = stack.enter_context(ray_workers(ray))
            cpus, gpus = cpus[:jobs], _models(actors)
        site = _site(target, cpus, gpus)
        stack.callback(site.close)
        yield site


def _site(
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
    """A GPU that another job holds is left out. So is a broken one, unless no other works."""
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
