"""Reductions of rows, columns or a whole array, with a fused prologue and epilogue.

`passes` has the row and column kernels, with their warp and block reductions. `kernel` chains two
passes when the reduced axis is split between blocks.
"""

from layoutsmt.families.base import Family, Option, SmokeTest, SpeedupTarget
from layoutsmt.families.reduce.passes import ReduceConfig
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.families.reduce.reference import BASELINES, cases
from layoutsmt.families.reduce.space import candidates, cycles
from layoutsmt.hardware.devices import Device

_OPTIONS = (
    Option("shape", "The input's extents.", "ints", "[ROWS,]COLUMNS", example="4096,1024"),
    Option(
        "axis",
        "1 or -1 gives a result for each row, 0 or -2 for each column, and all a single one.",
    ),
    Option("op", "sum, max, min or sumsq."),
    Option("dtype", "f32, f16, bf16 or i32."),
    Option("out_dtype", "f32, f16, bf16, i32 or i64.  [default: the dtype; i64 for sums of i32]"),
    Option("accumulate", "Combine the result with the output's old value.", "flag"),
    Option("prologue", "Applied to each element, such as 'x * w[col]'.", metavar="EXPR"),
    Option("epilogue", "Applied to each result, such as 'rsqrt(x / n)'.", metavar="EXPR"),
)


def _smoke_tests(device: Device) -> dict[str, SmokeTest]:
    """Returns problems that between them use every option, on sizes that leave partial tiles."""
    fused = Reduce.of([99, 1032], "bf16", prologue="x * w[col]", epilogue="tanh(x * s)")
    return {
        "reduce_tiny": SmokeTest(Reduce.of([5, 100], "f16"), is_tiny=True),
        "reduce_rows": SmokeTest(Reduce.of([1001, 5003], "bf16", op="max")),
        "reduce_columns": SmokeTest(Reduce.of([3001, 520], "f32", axis=0, op="min")),
        "reduce_all": SmokeTest(Reduce.of([1000003], "i32", axis="all")),
        "reduce_long_rows": SmokeTest(Reduce.of([3, 300008], "f16", op="sumsq", out_dtype="f32")),
        "reduce_accumulated": SmokeTest(Reduce.of([257, 1000], "f32", axis=0, accumulate=True)),
        "reduce_fused": SmokeTest(fused),
    }


FAMILY = Family(
    name=Reduce.family,
    summary="A sum, max, min or sum of squares, along one axis or all.",
    problem=Reduce.of,
    options=_OPTIONS,
    configs=(ReduceConfig,),
    device_dimensions=("splits",),
    candidates=candidates,
    cycles=cycles,
    cases=cases,
    baselines=BASELINES,
    target=SpeedupTarget(0.97),
    smoke_tests=_smoke_tests,
)
