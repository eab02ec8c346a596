"""Result folders around a small kernel that uses all that a plan can say, with no generator."""

import json

from layoutsmt.cuda.plan import DenseTensor, FreeSize, KernelCall, LaunchPlan, Scalar
from layoutsmt.layout.dtype import dtype
from layoutsmt.runtime.stored import sealed

COLUMNS = 8
# out += a * scale + shift, by way of the workspace. `tag` shows which bucket ran.
SOURCE = """
extern "C" __global__ void first(const float* a, float scale, float* workspace, int m) {
  if (threadIdx.x < 8 * m) workspace[threadIdx.x] = a[threadIdx.x] * scale;
}
extern "C" __global__ void second(const float* workspace, float shift, float* out, int m,
                                  long long tag, int adds) {
  const int i = threadIdx.x;
  if (i < 8 * m) out[i] = workspace[i] + shift + (float)(int)tag + (adds ? out[i] : 0.f);
}
"""


def plan(m, grain=1, tag=0, reads_output=False):
    a, out, workspace = (
        DenseTensor(x, (m, COLUMNS), dtype("f32"), 0) for x in ("a", "out", "workspace")
    )
    size = "m" if grain else m
    calls = (
        KernelCall("first", 1, 128, 0, ("a", "scale", "workspace", size)),
        KernelCall(
            "second", 1, 128, 0, ("workspace", "shift", "out", size, tag, int(reads_output))
        ),
    )
    inputs = (a, Scalar("scale"), Scalar("shift", 0.5))
    return LaunchPlan(
        inputs, out, calls, workspace, reads_output, FreeSize(m, grain) if grain else None
    )


def write(folder, plan, arch="sm_90", checked_on="gpu", source=SOURCE):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.cu").write_text(source)
    winner = {"source": "kernel.cu", "checked_on": checked_on, **sealed(source, plan)}
    problem = {"m": plan.output.shape[0]}
    document = {"version": 1, "problem": problem, "arch": arch, "winners": [winner]}
    (folder / "result.json").write_text(json.dumps(document))
    return folder


def write_buckets(folder, *plans):
    sizes = [x.output.shape[0] for x in plans]
    for m, each in zip(sizes, plans, strict=True):
        write(folder / f"m{m}", each)
    buckets = [{"m": m, "folder": f"m{m}"} for m in sizes]
    document = {"version": 1, "problem": {"m": sizes}, "buckets": buckets}
    (folder / "result.json").write_text(json.dumps(document))
    return folder
