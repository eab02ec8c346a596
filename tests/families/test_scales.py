"""The block-scaled gemm's problem: its operands, its errors, and the cases that check kernels."""

import ml_dtypes
import numpy as np
import pytest

from layoutsmt.cuda.plan import KernelCall, LaunchPlan, MapOf, plan_from_json, plan_to_json
from layoutsmt.errors import LayoutError
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.reference import cases
from layoutsmt.families.reference import noise
from layoutsmt.hardware.devices import device

FORMS = [
    ("e4m3", "block128", "row-major"),
    ("e5m2", "mx", "row-major"),
    ("e2m1", "mx", "interleaved"),
    ("e2m1", "nvfp4", "row-major"),
    ("e2m1", "nvfp4", "interleaved"),
]


def scaled(dtype="e4m3", scales="block128", order="row-major", shape=(130, 140, 288), **keys):
    return Gemm.of(*shape, dtype, scales=scales, scale_order=order, **keys)


def product(problem, inputs):
    """The definition, which reads each scale where the manual says that it lies."""
    block = {"block128": 128, "mx": 32, "nvfp4": 16}[problem.scales.name]
    sides = []
    for name, rows in (("a", problem.m), ("b", problem.n)):
        x, scales = inputs[name], inputs[f"scale_{name}"].astype(np.float64)
        if problem.dtype.name == "e2m1":
            x = np.dstack([x % 16, x // 16]).reshape(rows, -1).view(ml_dtypes.float4_e2m1fn)
        m, s = np.mgrid[:rows, : problem.k]
        m, s = m // (128 if (name, block) == ("b", 128) else 1), s // block
        if problem.scale_order == "interleaved":
            at = m // 128, s // 4, 16 * (m % 32) + 4 * (m // 32 % 4) + s % 4
        else:
            at = m, s
        sides.append(x.astype(np.float64) * scales[at])
    return sides[0] @ sides[1].T


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (FORMS[0], "e4m3[130, 288] e4m3[140, 288] f32[130, 3] f32[2, 3]"),
        (FORMS[1], "e5m2[130, 288] e5m2[140, 288] e8m0[130, 9] e8m0[140, 9]"),
        (FORMS[2], "u8[130, 144] u8[140, 144] e8m0[2, 3, 512] e8m0[2, 3, 512]"),
        (FORMS[3], "u8[130, 144] u8[140, 144] ue4m3[130, 18] ue4m3[140, 18]"),
    ],
)
def test_the_operands(form, expected):
    problem = scaled(*form, bias=True)
    assert [x.name for x in problem.inputs] == ["a", "b", "scale_a", "scale_b", "bias"]
    stored = [x.as_stored for x in problem.inputs[:4]]
    assert " ".join(f"{x.dtype}{list(x.shape)}" for x in stored) == expected
    assert problem.out_dtype.name == "bf16"
    assert Gemm.of(**problem.options()) == problem


def test_names_are_read_as_people_type_them():
    assert scaled("torch.float8_e4m3fn", " Block-128", "ROW_MAJOR") == scaled()
    assert scaled("float4_e2m1fn_x2", "MXFP4") == scaled("e2m1", "mx")


def test_a_problem_with_no_scales_is_stored_as_the_release_stored_it():
    problem = Gemm.of(8, 8, 8, "f16")
    keys = "m n k dtype layout out_dtype alpha beta bias epilogue"
    assert list(problem.options()) == keys.split()
    stored = plan_to_json(LaunchPlan(problem.inputs, problem.output, ()))
    assert list(stored["output"]) == ["name", "shape", "dtype", "free_axis"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scales": None}, "needs block scales; set scales to block128 or mx"),
        ({"dtype": "bf16"}, "do not go with bf16"),
        ({"scales": "nvfp4"}, "set the dtype to e2m1"),
        ({"scales": "blok128"}, "did you mean 'block128'"),
        ({"scales": 3}, "unknown scales"),
        ({"order": "interleaved"}, "only the scales mx and nvfp4"),
        ({"layout": "nn"}, "use nt"),
        ({"shape": (8, 8, 200)}, "pad K with zeros to 208"),
        ({"dtype": "e2m1", "scales": "mx", "shape": (8, 8, 48)}, "pad K with zeros to 64"),
        ({"out_dtype": "e4m3"}, "no kernel for the out_dtype"),
        ({"epilogue": "x * scale_a"}, "scale_a is taken"),
    ],
)
def test_bad_problems(keys, message):
    with pytest.raises(LayoutError, match=message):
        scaled(**keys)


@pytest.mark.parametrize(
    ("scales", "arch", "remedy"),
    [
        ("block128", "sm_100", "sm_90"),
        ("block128", "sm_89", "sm_90"),
        ("mx", "sm_120", "sm_100 or sm_103"),
    ],
)
def test_an_architecture_with_no_kernel_is_refused(scales, arch, remedy):
    with pytest.raises(LayoutError, match=f"on {arch}; set the arch to {remedy}$"):
        scaled(scales=scales).require_kernels(device(arch).arch)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("epilogue", [None, "exp(x)"])
def test_a_case_takes_the_definition_and_no_moved_scale(form, epilogue):
    problem = scaled(*form, epilogue=epilogue)
    (case,) = cases(problem)

    def is_accepted(inputs):
        x = product(problem, inputs)
        with np.errstate(over="ignore"):
            return case.accepts((np.exp(x) if epilogue else x).astype(case.low.dtype))

    assert is_accepted(case.inputs)
    for name in ("scale_a", "scale_b"):
        for axis in range(case.inputs[name].ndim):
            assert not is_accepted(case.inputs | {name: np.roll(case.inputs[name], 1, axis)})


@pytest.mark.parametrize("form", FORMS)
def test_noise_gives_a_finite_product(form):
    problem = scaled(*form)
    assert np.isfinite(product(problem, {x.name: noise(x) for x in problem.inputs})).all()


def test_a_plan_maps_packed_elements_as_bytes_and_resizes_interleaved_scales():
    problem = scaled(*FORMS[4])
    call = KernelCall("gemm", 1, 32, 0, (MapOf("a", (128, 256), 128),))
    plan = LaunchPlan(problem.inputs, problem.output, (call,))
    assert plan_from_json(plan_to_json(plan)) == plan
    (tensor_map,) = plan.arguments(call, cases(problem)[0].inputs)
    assert (tensor_map.shape, tensor_map.box) == ((130, 144), (128, 128))
    assert [plan.inputs[2].resized(m).shape[0] for m in (1, 128, 129)] == [1, 1, 2]


@pytest.mark.parametrize(
    ("name", "dtype", "scales"),
    [("mxfp8", "e4m3", "mx"), ("MXFP4", "e2m1", "mx"), (" nvfp4", "e2m1", "nvfp4")],
)
def test_a_format_may_stand_for_its_dtype_and_its_scales(name, dtype, scales):
    assert Gemm.of(8, 8, 64, name) == Gemm.of(8, 8, 64, dtype, scales=scales)


def test_a_row_of_interleaved_chunks_must_fit_an_int():
    Gemm.of(8, 8, 2**28 - 32, "nvfp4")
    with pytest.raises(LayoutError, match="too large for interleaved scales"):
        Gemm.of(8, 8, 2**28 - 32, "nvfp4", scale_order="interleaved")
