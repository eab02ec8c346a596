"""Checks that a library's baselines compute the problems that they claim to, on any device."""

from layoutsmt.families import FAMILIES
from layoutsmt.families.baselines import ready_baselines

_GEMM = {"m": 20, "n": 24, "k": 40, "dtype": "f16"}
_REDUCE = {"shape": [12, 12], "dtype": "bf16"}
# Each problem, and the libraries that must leave it out.
PROBLEMS = [
    ("gemm", _GEMM | {"layout": "nt"}, ""),
    ("gemm", _GEMM | {"layout": "nn", "bias": True, "alpha": 0.5}, ""),
    ("gemm", _GEMM | {"layout": "tn", "alpha": -2}, ""),
    ("gemm", _GEMM | {"layout": "tt", "beta": 3}, ""),
    ("gemm", _GEMM | {"beta": 3, "bias": True}, "torch"),
    ("gemm", _GEMM | {"out_dtype": "f32"}, "torch"),
    ("gemm", _GEMM | {"epilogue": "tanh(x)"}, "torch Triton numpy"),
    ("reduce", _REDUCE, ""),
    ("reduce", _REDUCE | {"axis": 0, "op": "max"}, ""),
    ("reduce", _REDUCE | {"axis": "all", "op": "min", "dtype": "f32"}, ""),
    ("reduce", _REDUCE | {"dtype": "f16", "out_dtype": "f32"}, ""),
    ("reduce", {"shape": [99], "dtype": "i32"}, ""),
    ("reduce", _REDUCE | {"op": "max", "out_dtype": "f32"}, "torch CuPy numpy"),
    ("reduce", _REDUCE | {"op": "sumsq"}, "torch CuPy numpy"),
    ("reduce", _REDUCE | {"accumulate": True}, "torch CuPy numpy"),
    ("reduce", _REDUCE | {"prologue": "x * x"}, "torch CuPy numpy"),
    ("copy", {"shape": [4, 4, 4], "dtype": "i16", "axes": [1, 2, 0]}, ""),
    ("copy", {"shape": [9, 5], "dtype": "u8"}, ""),
    (
        "copy",
        {"shape": [6], "dtype": "i32", "transform": "lambda i: (i // 4, i % 4)"},
        "torch CuPy numpy",
    ),
]
_FP8 = {"m": 130, "n": 144, "k": 416, "dtype": "e4m3", "scales": "block128"}
# Real torch computes these only on a GPU.
SCALED_PROBLEMS = [
    ("gemm", _FP8, ""),
    ("gemm", _FP8 | {"scales": "mx", "bias": True}, ""),
    ("gemm", _FP8 | {"scales": "mx", "dtype": "e2m1"}, ""),
    ("gemm", _FP8 | {"scales": "nvfp4", "dtype": "e2m1", "scale_order": "interleaved"}, ""),
    *(("gemm", _FP8 | x, "torch") for x in ({"k": 384}, {"n": 8}, {"dtype": "e5m2"}, {"beta": 1})),
]


def check_library(library, problems=(*PROBLEMS, *SCALED_PROBLEMS)):
    for family, keys, unable in problems:
        if not (build := FAMILIES[family].baselines.get(library)):
            continue
        problem = FAMILIES[family].problem(**keys)
        case = FAMILIES[family].cases(problem)[0]
        with ready_baselines({library: build}, problem, case.inputs, case.low) as (
            baselines,
            skipped,
        ):
            assert len(baselines) == (library not in unable), (keys, skipped)
            # Being left out for an error, or for a wrong result, would hide a mistake.
            assert all(reason.startswith("it ") for reason in skipped.values()), (keys, skipped)


def check_fakes():
    from tests.cuda import standin_arrays

    standin_arrays.install()
    check_library("torch")
    check_library("CuPy")
