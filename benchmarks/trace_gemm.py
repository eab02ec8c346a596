"""Times traces of one block of a 128x128 gemm, and measures their memory as K grows.

Run `python benchmarks/trace_gemm.py > reports/trace_gemm.json`. It needs the `cuda` extra.
"""

import json
import os
import platform
import statistics
import time
import tracemalloc
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.cuda.compile import compile_ptx
from layoutsmt.sim import TensorMap, Trace, run_ptx

REPEATS = 5
TILE = 128
DEPTH = 320
MEMORY_DEPTHS = (320, 5120, 10240, 20480)

TRITON = Path(__file__).parents[1] / "tests" / "data" / "ptx"
LAUNCHES = json.loads((TRITON / "launches.json").read_text())
# 256 threads, each with 8x8 sums in four quadrants.
SGEMM = """extern "C" __global__ void sgemm(const float* a, const float* b, float* c, int k) {
  __shared__ __align__(16) float left[8][132], right[8][132];
  int t = threadIdx.x, row = t / 16 * 4, column = t % 16 * 4;
  float sums[8][8] = {};
  for (int start = 0; start < k; start += 8) {
    float4 x = *(const float4*)&a[t / 2 * k + start + t % 2 * 4];
    float4 y = *(const float4*)&b[t / 2 * k + start + t % 2 * 4];
    for (int i = 0; i < 4; ++i) {
      left[t % 2 * 4 + i][t / 2] = (&x.x)[i];
      right[t % 2 * 4 + i][t / 2] = (&y.x)[i];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      float4 p[] = {*(float4*)&left[step][row], *(float4*)&left[step][64 + row]};
      float4 q[] = {*(float4*)&right[step][column], *(float4*)&right[step][64 + column]};
      for (int i = 0; i < 8; ++i)
        for (int j = 0; j < 8; ++j) sums[i][j] += ((float*)p)[i] * ((float*)q)[j];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 8; ++i)
    for (int j = 0; j < 8; ++j)
      c[(row + i / 4 * 64 + i % 4) * 128 + column + j / 4 * 64 + j % 4] = sums[i][j];
}"""

Matrix = NDArray[Any]
# Given A, B transposed and C, the call to time.
Gemm = Callable[[Matrix, Matrix, Matrix], Callable[[], Trace]]


def triton(name: str) -> Gemm:
    ptx, launch = (TRITON / f"{name}.ptx").read_text(), LAUNCHES[name]

    def bind(a: Matrix, b: Matrix, c: Matrix) -> Callable[[], Trace]:
        args: list[Any] = [a, b, c, TILE]
        if launch["kernel"] == "matmul_tma":
            args = []
            for x in (a, b, c):
                args += [TensorMap(x, (TILE, 64), swizzle_bytes=128), *x.shape, x.shape[1], 1]
        args += [a.shape[1], 0, 0]
        block, shared_bytes = launch["block"], launch["shared_bytes"]
        return lambda: run_ptx(ptx, grid=1, block=block, shared_bytes=shared_bytes, args=args)

    return bind


def sgemm(a: Matrix, b: Matrix, c: Matrix) -> Callable[[], Trace]:
    ptx = compile_ptx(SGEMM, "sm_80")
    return lambda: run_ptx(ptx, grid=1, block=256, args=[a, b, c, a.shape[1]])


def matrices(depth: int, dtype: type[np.floating[Any]]) -> tuple[Matrix, Matrix, Matrix]:
    a, b = np.random.default_rng(0).integers(-1, 2, (2, TILE, depth)).astype(dtype)
    return a, b, np.zeros((TILE, TILE), dtype)


def check(trace: Trace, a: Matrix, b: Matrix, c: Matrix) -> None:
    assert trace.faults == []
    assert np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def timed_gemm(gemm: Gemm, dtype: type[np.floating[Any]]) -> dict[str, float]:
    arrays = matrices(DEPTH, dtype)
    run = gemm(*arrays)
    check(run(), *arrays)
    return timed(run)


def timed(run: Callable[[], Trace]) -> dict[str, float]:
    wall_s, cpu_s = [], []
    for _ in range(REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        trace = run()
        wall_s.append(time.perf_counter() - wall)
        cpu_s.append(time.process_time() - cpu)
        assert trace.faults == []
    return {
        "steps": trace.steps,
        "median_cpu_s": round(statistics.median(cpu_s), 2),
        "median_wall_s": round(statistics.median(wall_s), 2),
    }


def peak_memory(gemm: Gemm, depth: int) -> dict[str, float]:
    arrays = matrices(depth, np.float16)
    run = gemm(*arrays)
    tracemalloc.start()
    trace = run()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    check(trace, *arrays)
    return {"k": depth, "steps": trace.steps, "peak_mib": round(peak_bytes / 2**20, 1)}


def main() -> None:
    gemms = {name: triton(name) for name in ("mma_tn", "wgmma_tn", "tma_128b")}
    times = {name: timed_gemm(gemm, np.float16) for name, gemm in gemms.items()}
    times["sgemm"] = timed_gemm(sgemm, np.float32)
    report = {
        "version": 1,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "load_average": round(os.getloadavg()[0], 1),
        "packages": {"numpy": version("numpy")},
        "python": platform.python_version(),
        "k": DEPTH,
        "times": times,
        "memory": {
            name: [peak_memory(gemms[name], depth) for depth in MEMORY_DEPTHS]
            for name in ("mma_tn", "tma_128b")
        },
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
