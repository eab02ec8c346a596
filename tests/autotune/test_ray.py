"""`--ray`, on real clusters that are bound to loopback and report no usage."""

import importlib.util
import sys
import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest

from layoutsmt.autotune.results import GpuModel
from layoutsmt.autotune.workers.discover import _models, _pools
from layoutsmt.autotune.workers.on_ray import CHECKED_VERSION, LOCAL, ray_workers
from layoutsmt.errors import LayoutError
from layoutsmt.processes import Worker
from tests.autotune.commands import SMALL_REDUCE, dropped, read_result
from tests.autotune.processes import run
from tests.cuda import standin

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="ray is not installed")
LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
SEARCH = (*SMALL_REDUCE, "--trials", 2, "--winners", 2, "-o", ".")
# The cluster has two stand-in GPUs. The first build, and the first trial, kill their workers.
CLUSTER = """
import os, pathlib, signal, ray
from layoutsmt.autotune import build, timing
here, names = pathlib.Path.cwd(), {build._compile: "build", timing.trial: "trial"}
def dying_once(function, name):
    def wrapper(*args):
        if not (mark := here / f"killed-{name}").exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args)
    return wrapper
from layoutsmt.autotune.workers import on_ray
for kind in (on_ray._Tasks, on_ray._Actor):
    def call(self, function, *rest, original=kind._call):
        name = names.get(getattr(function, 'func', function))
        return original(self, dying_once(function, name) if name else function, *rest)
    kind._call = call
init = ray.init
size = {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 10**8}
def sized(*args, **keys):
    init(*args, **keys, **size)
    # That process would ask the clouds' metadata addresses where it runs.
    assert "dashboard" not in ray._private.worker._global_node.all_processes
ray.init = sized
"""


@pytest.mark.slow
@needs_ray
def test_lost_workers_work_is_done_again(tmp_path):
    (local := tmp_path / "local").mkdir()
    assert run(local, *SEARCH).returncode == 0
    done = run(tmp_path, *SEARCH, "--ray", setup=CLUSTER, env=standin.environment() | LOOPBACK)
    assert done.returncode == 0, done.stderr
    assert {x.name for x in tmp_path.glob("killed-*")} == {"killed-build", "killed-trial"}
    result = read_result(tmp_path)
    assert (result["device"], dropped(result, "check")) == (standin.NAME, {})
    found, wanted = (
        {x["source_sha256"] for x in y["winners"]} for y in (result, read_result(local))
    )
    assert found == wanted


@pytest.mark.slow
def test_no_extra(tmp_path):
    done = run(tmp_path, *SEARCH, "--ray", setup="sys.modules['ray'] = None")
    assert (done.returncode, "pip install '.[ray]'" in done.stderr) == (2, True)


@pytest.mark.parametrize("version", ["2.40.0", "2.61.1", "3.0.0.dev0"])
def test_another_ray_joins_a_cluster_but_starts_none(version, monkeypatch):
    ray = Mock(__version__=version, cluster_resources=lambda: {"CPU": 2})
    monkeypatch.setitem(sys.modules, "ray", ray)
    with pytest.raises(LayoutError, match=f"needs Ray .*, since Ray {version}"), ray_workers(LOCAL):
        pass
    ray.init.assert_not_called()
    with ray_workers("127.0.0.1:6379") as (cpus, gpus):
        assert (len(cpus), gpus) == (2, [])


def test_the_extra_installs_the_ray_that_was_checked():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["ray"] == [f"ray=={CHECKED_VERSION}"]


def test_only_the_commonest_model_of_gpu_is_used():
    sxm, pcie = GpuModel("H100 SXM", "sm_90", 132, None), GpuModel("H100 PCIe", "sm_90", 114, None)
    newer = GpuModel("GB10", "sm_121", 48, None)
    gpus = {Worker(): model for model in (pcie, sxm, newer, None, sxm, newer, newer)}
    pools = _pools(None, [Worker()], gpus)
    assert (pools.gpu, len(pools.gpus), pools.idle_gpus) == (sxm, 2, (newer, pcie))


def test_a_broken_gpu_is_left_out_unless_no_other_works():
    model = GpuModel("H100 SXM", "sm_90", 132, None)
    working = Mock(run=Mock(return_value=model))
    broken = Mock(run=Mock(side_effect=LayoutError("cannot open GPU 0")))
    assert _models([broken, working]) == {broken: None, working: model}
    with pytest.raises(LayoutError, match="cannot open GPU 0"):
        _models([broken])
