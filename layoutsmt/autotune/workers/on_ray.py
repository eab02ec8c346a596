"""Workers on a Ray cluster: tasks for the CPUs, and an actor for each GPU."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from layoutsmt.autotune.store import release
from layoutsmt.errors import LayoutError
from layoutsmt.processes import HangError, LostError, Reply, T, Worker, reply
from layoutsmt.text import quote

LOCAL = "local"
# The one version on which `_start_local` was seen to work. pyproject.toml pins it too. Before
# raising it, run tests/autotune/test_ray.py in a network namespace that has only loopback.
CHECKED_VERSION = "2.61.0"


@contextmanager
def ray_workers(address: str) -> Iterator[tuple[list[Worker], list[Worker]]]:
    """Yields a worker for each of the cluster's CPUs, and one for each of its GPUs."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray = importlib.import_module("ray")
    except ImportError:
        raise LayoutError("--ray needs Ray; install the extra: pip install '.[ray]'") from None
    if address == LOCAL and ray.__version__ != CHECKED_VERSION:
        raise LayoutError(
            f"a local cluster needs Ray {CHECKED_VERSION}, since Ray {ray.__version__} may query "
            f"the clouds' metadata addresses as it starts; pip install ray=={CHECKED_VERSION}, "
            "give the address of a running cluster, or use --jobs in place of --ray"
        )
    options = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == LOCAL:
            _start_local(ray, options)
        else:
            ray.init(address, **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise LayoutError(f"cannot reach Ray at {quote(address)}: {error}") from None
    try:
        resources = ray.cluster_resources()
        if not (cpus := int(resources.get("CPU", 0))):
            raise LayoutError("the Ray cluster has no CPU; start a node with --num-cpus")
        gpus = int(resources.get("GPU", 0))
        yield [_Tasks(ray) for _ in range(cpus)], [_Actor(ray) for _ in range(gpus)]
    finally:
        ray.shutdown()


def _start_local(ray: Any, options: Mapping[str, object]) -> None:
    """Starts a cluster on loopback, with no API server.

    Even with the dashboard and usage reporting off, that server asks the clouds' metadata addresses
    where it runs, and Ray has no switch for it. A cluster works as it would had the server failed.
    """
    with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
        ray.init(LOCAL, include_dashboard=False, _node_ip_address="127.0.0.1", **options)


def _serve(expected: str, function: Callable[..., T], args: Sequence[Any]) -> Reply:
    """Runs a call on a node. An error is returned, since Ray would wrap it in one of its own."""
    if release() == expected:
        return reply(function, args)
    return None, LayoutError("a Ray node has another version of layoutsmt; install this one there")


class _Server:
    def serve(self, *call: Any) -> Reply:
        return _serve(*call)


class _RayWorker(Worker):
    def __init__(self, ray: Any) -> None:
        self._ray = ray

    def _await(self, future: Any, deadline_s: float | None) -> Reply:
        try:
            received: Reply = self._ray.get(future, timeout=deadline_s)
        except self._ray.exceptions.GetTimeoutError:
            raise HangError from None
        except self._ray.exceptions.RayError:
            raise LostError from None
        return received


class _Tasks(_RayWorker):
    _future: Any = None

    def reset(self) -> None:
        if future := self._future:
            self._ray.cancel(future, force=True)

    def _call(self, function: Callable[..., T], args: Any, deadline_s: float | None) -> Reply:
        task = self._ray.remote(num_cpus=1, max_retries=0)(_serve)
        self._future = task.remote(release(), function, args)
        received, self._future = self._await(self._future, deadline_s), None
        return received


class _Actor(_RayWorker):
    _actor: Any = None

    def reset(self) -> None:
        actor, self._actor = self._actor, None
        if actor:
            self._ray.kill(actor)

    def _call(self, function: Callable[..., T], args: Any, deadline_s: float | None) -> Reply:
        actor = self._actor or self._ray.remote(num_cpus=0, num_gpus=1)(_Server).remote()
        self._actor = actor
        return self._await(actor.serve.remote(release(), function, args), deadline_s)
