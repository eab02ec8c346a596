"""Times launches of many blocks: with every check, for their results alone, and in the release.

Run `python benchmarks/many_blocks.py > reports/many_blocks.json` in a clone. It needs the `cuda`
extra. The release is unpacked from git, and runs this file too, with the PTX as its input.
"""

import hashlib
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

IS_RELEASE = sys.argv[1:] == ["-"]
sim = import_module("layoutsmt.ptx" if IS_RELEASE else "layoutsmt.sim")

RELEASE = "a6d5e52"
REPEATS = 3
ELEMENTS = 1 << 19
# Triton's gemms have 64 blocks of 128x128.
SIDE, DEPTH = 1024, 256
# The grid and the block of each launch from memory_bound.cu.
SHAPES = {
    "saxpy": (ELEMENTS // 256, 256),
    "copy": (128, 256),
    "transpose": (ELEMENTS // 1024, 256),
    "softmax": (512, 32),
    "histogram": (ELEMENTS // 256, 256),
    "reverse": (128, 256),
    "reduce": (ELEMENTS // 256, 256),
    "tiled_gemm": (64, 1024),
}
ROOT = Path(__file__).parents[1]
TRITON = ROOT / "tests" / "data" / "ptx"


class Case(NamedTuple):
    ptx: str
    launch: dict[str, Any]
    output: np.ndarray


def cases(cuda_ptx: str) -> Iterator[tuple[str, Case]]:
    random = np.random.default_rng(0)
    for name, (grid, block) in SHAPES.items():
        x, y = random.random(ELEMENTS, np.float32), np.zeros(ELEMENTS, np.float32)
        launch = {"kernel": name, "grid": grid, "block": block, "args": [x, y, ELEMENTS]}
        yield name, Case(cuda_ptx, launch, y)
    for name in ("mma_tn", "wgmma_tn", "tma_128b"):
        facts = json.loads((TRITON / "launches.json").read_text())[name]
        a, b = random.integers(-1, 2, (2, SIDE, DEPTH)).astype(np.float16)
        args: list[Any] = [a, b, c := np.zeros((SIDE, SIDE), np.float16), SIDE]
        if facts["kernel"] == "matmul_tma":
            maps = ((sim.TensorMap(x, (128, 64), swizzle_bytes=128), x) for x in (a, b, c))
            args = [part for own, x in maps for part in (own, *x.shape, x.shape[1], 1)]
        launch = {key: facts[key] for key in ("block", "shared_bytes")}
        launch |= {"grid": (SIDE // 128, SIDE // 128), "args": [*args, DEPTH, 0, 0]}
        yield name, Case((TRITON / f"{name}.ptx").read_text(), launch, c)


def checked(case: Case) -> Any:
    return sim.run_ptx(case.ptx, **case.launch)


def for_results(case: Case) -> Any:
    from layoutsmt.ptx.inline import load_kernel
    from layoutsmt.sim.launch import DEFAULT_MAX_STEPS, Launch, LaunchConfig, LoadedKernel

    given = dict(case.launch)
    loaded = LoadedKernel(load_kernel(case.ptx, given.pop("kernel", None)))
    args = given.pop("args")
    launch = Launch(loaded, LaunchConfig(**given), args)
    return launch.in_batches(None, DEFAULT_MAX_STEPS, is_checked=False)


def timed(run: Callable[[Case], Any], case: Case) -> dict[str, Any]:
    """The digest shows that each way of running gives the same output."""
    cpu_s = []
    for _ in range(REPEATS):
        case.output[:] = 0
        start = time.process_time()
        trace = run(case)
        cpu_s.append(time.process_time() - start)
        assert trace.faults == []
    digest = hashlib.sha256(case.output.tobytes()).hexdigest()
    return {"steps": trace.steps, "cpu_s": statistics.median(cpu_s), "digest": digest}


def in_release(cuda_ptx: str) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "layoutsmt"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        command, environment = [sys.executable, __file__, "-"], os.environ | {"PYTHONPATH": folder}
        output = subprocess.check_output(command, input=cuda_ptx, env=environment, text=True)
    return dict(json.loads(output))


def compared(case: Case, released: dict[str, Any]) -> dict[str, Any]:
    now, results = timed(checked, case), timed(for_results, case)
    assert now["digest"] == results["digest"]
    return {
        "steps": now["steps"],
        "release_cpu_s": round(released["cpu_s"], 2),
        "checked_cpu_s": round(now["cpu_s"], 3),
        "results_cpu_s": round(results["cpu_s"], 3),
        "checked_speedup": round(released["cpu_s"] / now["cpu_s"], 1),
        "results_speedup": round(released["cpu_s"] / results["cpu_s"], 1),
        "has_releases_output": now["digest"] == released["digest"],
    }


def main() -> None:
    from layoutsmt.cuda.compile import compile_ptx

    cuda_ptx = compile_ptx(Path(__file__).with_name("memory_bound.cu").read_text(), "sm_80")
    released = in_release(cuda_ptx)
    launches = {name: compared(case, released[name]) for name, case in cases(cuda_ptx)}
    report = {
        "version": 1,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "load_average": round(os.getloadavg()[0], 1),
        "packages": {"numpy": version("numpy")},
        "python": platform.python_version(),
        "release": RELEASE,
        "launches": launches,
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    if IS_RELEASE:
        print(json.dumps({name: timed(checked, case) for name, case in cases(sys.stdin.read())}))
    else:
        main()
