"""Generated kernels compile cleanly, are proved, and compute what numpy does."""

import importlib.metadata
import subprocess
import tomllib
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.codegen.problems import Gemm
from layoutsmt.cuda.nvrtc import compile_ptx
from layoutsmt.search.simulation import simulate
from tests.codegen.samples import KERNELS, MMA, REDUCE, WGMMA, build

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)


def assert_exact(kernel):
    """The reference is integer arithmetic, and shares nothing with the search's own check."""
    problem, rng = kernel.problem, np.random.default_rng(1)
    if isinstance(problem, Gemm):
        a, b = (rng.integers(-3, 4, (rows, problem.k)) for rows in (problem.m, problem.n))
        inputs, exact = (a, b), a @ b.T
    else:
        x = rng.integers(-100, 101, problem.shape)
        inputs, exact = (x,), getattr(x, problem.op)(axis=1)
    kind = TYPES[problem.dtype.name]
    output = np.full(exact.shape, np.nan, kind)
    run = ls.trace(
        build(kernel).ptx,
        grid=kernel.grid(3),
        block=kernel.threads,
        shared_bytes=kernel.shared_bytes,
        args=kernel.arguments([x.astype(kind) for x in inputs], output),
    )
    assert run.faults == []
    assert output.tobytes() == exact.astype(kind).tobytes()
    assert run.wavefronts == run.ideal == kernel.wavefronts()


@each_kernel
def test_compiles_with_no_spills(kernel):
    assert (kernel.broken_limit(), kernel.size_mismatch()) == (None, None)
    built = build(kernel)
    assert (built.spill_bytes, built.stack_bytes, built.warnings) == (0, 0, ())


@each_kernel
def test_its_spec_is_proved(kernel):
    report = ls.verify(tomllib.loads(kernel.spec()))
    assert report.ok
    claims = {(result.subject, result.claim) for result in report.results}
    assert {(f"access.{x.name}", "conflict-free") for x in kernel.shared_accesses} <= claims
    for subject, _ in claims:
        if subject.startswith("access."):
            assert f"// Proved as {subject}." in kernel.source()


@each_kernel
def test_is_bit_exact_with_the_provers_wavefronts(kernel):
    assert_exact(kernel.reduced())


@each_kernel
def test_the_source_does_not_depend_on_the_sizes(kernel):
    assert kernel.reduced().source() == kernel.source()


@pytest.mark.parametrize("kernel", [WGMMA, MMA], ids=["wgmma", "mma"])
@pytest.mark.parametrize("shape", [(64, 64, 64), (192, 128, 128)], ids=["one-step", "short-band"])
def test_gemms_with_fewer_steps_than_stages(kernel, shape):
    assert_exact(replace(kernel, problem=Gemm.of(*shape, "bf16")))


@pytest.mark.parametrize(
    ("kernel", "opcodes"),
    [
        (WGMMA, ["HGMMA", "UTMALDG", "UTMASTG", "STSM"]),
        (MMA, ["HMMA", "LDGSTS", "LDSM"]),
        (REDUCE, ["LDG.E.128", "SHFL"]),
    ],
    ids=["wgmma", "mma", "reduce"],
)
def test_sass(kernel, opcodes, tmp_path):
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("nvdisasm, of the dev extra, is not installed")
    (nvdisasm,) = (file.locate() for file in files if file.stem == "nvdisasm")
    cubin = tmp_path / "kernel.cubin"
    cubin.write_bytes(build(kernel).cubin)
    sass = subprocess.check_output([nvdisasm, cubin], text=True).replace(".LTC128B", "")
    assert [opcode for opcode in opcodes if opcode not in sass] == []


WRONG = "a wrong result"
# Each replaces the first occurrence after the anchor.
FAULTS = {
    "reader-swizzle": (MMA, "void load_a", "^ (16 * (lane & 7))", "^ (16 * (lane & 3))", WRONG),
    "writer-swizzle": (MMA, "void copy_b", ") & 7)", ") & 3)", WRONG),
    "stmatrix-swizzle": (WGMMA, "void stage_d", "(lane & 7)", "(lane & 3)", WRONG),
    "descriptor-swizzle": (WGMMA, "u64 describe_a", "0x40000040", "0x80000040", WRONG),
    "descriptor-stride": (WGMMA, "u64 describe_a", "0x40000040", "0x40000020", WRONG),
    "stage-barrier": (MMA, "void await_stage", "__syncthreads();", "", "a fault"),
    "epilogue-barrier": (MMA, "// The slabs reuse", "__syncthreads();", "", WRONG),
    "loose-wait": (MMA, "void await_stage", "STAGES - 2", "STAGES - 1", "a fault: in-flight"),
    "full-wait": (WGMMA, "void consume", "await(full_barrier(", "(void)((", "a fault"),
    "empty-wait": (WGMMA, "void produce", "await(empty_barrier(", "(void)((", "a fault"),
    "proxy-fence": (WGMMA, "void consume", "fence_proxy();", "", "a fault: unfenced"),
    "partials-barrier": (REDUCE, "__global__", "__syncthreads();", "", "a fault: unwritten"),
    "extra-load": (
        REDUCE,
        "__global__",
        "load_partial(",
        "load_partial(partial, warp, lane), load_partial(",
        "other wavefronts",
    ),
}


@pytest.mark.parametrize(("kernel", "anchor", "old", "new", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_fails_the_check(kernel, anchor, old, new, reason):
    head, anchor, tail = kernel.source().partition(anchor)
    assert old in tail
    ptx = compile_ptx(head + anchor + tail.replace(old, new, 1), kernel.arch.name)
    assert str(simulate(kernel.reduced(), ptx)).startswith(reason)


@pytest.mark.parametrize("kernel", [WGMMA, MMA, REDUCE], ids=["wgmma", "mma", "reduce"])
def test_the_same_kernels_pass_it_with_no_fault(kernel):
    assert simulate(kernel.reduced(), build(kernel).ptx) is None


def test_an_unswizzled_ring_is_refuted():
    kernel = replace(MMA, config=replace(MMA.config, swizzle_bytes=0))
    results = ls.verify(tomllib.loads(kernel.spec())).results
    assert {(x.subject, x.claim, x.ways) for x in results if x.verdict != "proved"} == {
        ("access.load_a", "conflict-free", 8),
        ("access.load_b", "conflict-free", 8),
    }
