"""Transposes, permutations of axes, and layout transforms with padding.

`mapping` says where each element comes from and goes to. `partition` divides a tile among a
block's threads, and stages it in swizzled shared memory.
"""

from layoutsmt.families.base import Family, Option, SmokeTest, SpeedupTarget
from layoutsmt.families.copy.partition import CopyConfig
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.copy.reference import BASELINES, cases
from layoutsmt.families.copy.space import candidates, cycles
from layoutsmt.hardware.devices import Device

_OPTIONS = (
    Option("shape", "The input's extents.", "ints", "N[,N...]", example="4096,1024"),
    Option("dtype", "Any type of 1, 2, 4 or 8 bytes."),
    Option(
        "axes", "As in numpy.transpose.  [default: reversed]", "ints", "A[,A...]", example="1,0"
    ),
    Option(
        "transform", "An index map, such as 'lambda i, j: (j // 4, i, j % 4)'.", metavar="LAMBDA"
    ),
    Option("pad_value", "For what a transform misses.  [default: 0]", metavar="NUMBER"),
)


def _smoke_tests(device: Device) -> dict[str, SmokeTest]:
    """Returns problems that between them use every option, on sizes that leave partial tiles."""
    padded = Copy.of([99, 70], "f16", transform="lambda i, j: (j // 16, i, j % 16)", pad_value=-1)
    return {
        "copy_tiny": SmokeTest(Copy.of([20, 36], "f16"), is_tiny=True),
        "copy_ragged": SmokeTest(Copy.of([1001, 523], "f32")),
        "copy_axes": SmokeTest(Copy.of([5, 72, 13, 24], "bf16", axes=[0, 2, 3, 1])),
        "copy_bytes": SmokeTest(Copy.of([528, 400], "u8")),
        "copy_rows": SmokeTest(Copy.of([33, 7, 40], "f64", axes=[1, 0, 2])),
        "copy_padded": SmokeTest(padded),
    }


FAMILY = Family(
    name=Copy.family,
    summary="A transpose, a permutation of axes, or a layout transform.",
    problem=Copy.of,
    options=_OPTIONS,
    configs=(CopyConfig,),
    candidates=candidates,
    cycles=cycles,
    cases=cases,
    baselines=BASELINES,
    target=SpeedupTarget(0.97),
    smoke_tests=_smoke_tests,
)
