"""Workers on a Ray cluster: tasks for the CPUs, and an actor for each GPU."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from layoutsmt.autotune.store import release
from layoutsmt.autotune.workers.base import HangError, LostError, T, Worker
from layoutsmt.errors import LayoutError
from layoutsmt.text import quote

LOCAL = "local"
# The one version on which `_start_local` was seen to work. pyproject.toml pins it too. Before
# raising it, run tests/autotune/test_ray.py in a network namespace that has only loopback.
CHECKED_VERSION = "2.61.0"


@contextmanager
def ray_workers(address: str) -> Iterator[tuple[list[Worker], list[Worker]]]:
    """One for each of the cluster's CPUs, and one for each of its GPUs."""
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
    """On loopback, and with no API server.

    Even with the dashboard and usage reporting off, that server asks the clouds' metadata addresses
    where it runs, and Ray has no switch for it. A cluster works as it would had the server failed.
    """
    with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
        ray.init(LOCAL, include_dashboard=False, _node_ip_address="127.0.0.1", **options)


def _serve(expected: str, function: Callable[..., T], args: Sequence[Any]) -> tuple[Any, Any]:
    """An error travels as a value, since Ray would wrap it in one of its own."""
    try:
        if release() != expected:
            raise LayoutError("a Ray node has another version of layoutsmt; install this one there")
        return function(*args), None
    except Exception as error:
        return None, error


class _Server:
    def serve(self, *call: Any) -> tuple[Any, Any]:
        return _serve(*call)


class _RayWorker(Worker):
    def __init__(self, ray: Any) -> None:
        super().__init__()
        self._ray = ray

    def _result(self, future: Any, deadline_s: float | None) -> Any:
        try:
            value, error = self._ray.get(future, timeout=deadline_s)
        except self._ray.exceptions.GetTimeoutError:
            raise HangError from None
        except self._ray.exceptions.RayError:
            raise LostError from None
        if error:
            raise error
        return value


class _Tasks(_RayWorker):
    _future: Any = None

    def reset(self) -> None:
        if future := self._future:
            self._ray.cancel(future, force=True)

    def _call(self, function: Callable[..., T], args: Sequence[Any], deadline_s: float | None) -> T:
        task = self._ray.remote(num_cpus=1, max_retries=0)(_serve)
        self._future = task.remote(release(), function, args)
        value: T = self._result(self._future, deadline_s)
        self._future = None
        return value


class _Actor(_RayWorker):
    _actor: Any = None

    def reset(self) -> None:
        actor, self._actor = self._actor, None
        if actor:
            self._ray.kill(actor)

    def _call(self, function: Callable[..., T], args: Sequence[Any], deadline_s: float | None) -> T:
        actor = self._actor = (
            self._actor or self._ray.remote(num_cpus=0, num_gpus=1)(_Server).remote()
        )
        value: T = self._result(actor.serve.remote(release(), function, args), deadline_s)
        return value
