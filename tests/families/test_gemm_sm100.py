"""The sm_100 gemms assemble cleanly, are proved, and compute in the simulator what numpy does."""

import tomllib
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.autotune.build import prove, simulate
from layoutsmt.autotune.candidates import Limits, require_candidates
from layoutsmt.autotune.results import Failure
from layoutsmt.cuda.compile import compile_ptx
from layoutsmt.families import FAMILIES
from layoutsmt.families.gemm import mainloop_sm100_scaled
from layoutsmt.families.gemm.mainloop_sm100 import UmmaConfig, UmmaGemm
from layoutsmt.families.gemm.mainloop_sm100_scaled import ScaledUmmaConfig, ScaledUmmaGemm
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.devices import device
from tests.codegen.running import build, run_plan
from tests.families.test_gemm import assert_right, resized
from tests.manual import ROOT

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

DEFAULTS = {"warps_m": 4, "warps_n": 1, "stages": 2, "accumulator_stages": 2, "cluster_blocks": 1}
DEFAULTS |= {"band_tiles": 2, "splits": 1, "store_elements": 8, "swizzle_bytes": 128}


def umma(tile, dtype="bf16", *, target="sm_100", problem=(), **fields):
    problem = Gemm.of(4000, 14336, 4096, dtype, **dict(problem))
    fields = dict(zip(("block_m", "block_n", "block_k"), tile, strict=True)) | DEFAULTS | fields
    if not problem.scales:
        return UmmaGemm(problem, UmmaConfig(**fields), device(target).arch)
    config = ScaledUmmaConfig(**{"scale_stages": 2, "copy_scale_bytes": 16} | fields)
    return ScaledUmmaGemm(problem, config, device(target).arch)


PLAIN = umma((128, 32, 64))
PAIR = umma((128, 64, 64), "f16", cluster_blocks=2, swizzle_bytes=64, problem={"layout": "tn"})
HALF_LANES = umma(
    (64, 64, 128),
    target="sm_103",
    warps_n=2,
    splits=2,
    store_elements=1,
    problem={"layout": "nn", "out_dtype": "f32", "beta": 2, "epilogue": "x * gain[row]"},
)
MXFP8 = umma((128, 64, 128), "e4m3", copy_scale_bytes=4, problem={"scales": "mx"})
MXFP4 = umma(
    (128, 192, 256), "e2m1", cluster_blocks=2, copy_scale_bytes=1, problem={"scales": "mx"}
)
NVFP4 = umma(
    (128, 128, 256),
    "e2m1",
    accumulator_stages=1,
    problem={"scales": "nvfp4", "scale_order": "interleaved"},
)


def by_name(*kernels):
    return pytest.mark.parametrize("kernel", kernels, ids=lambda kernel: kernel.name)


def assert_scaled_right(kernel):
    """Draws the bytes, and decodes them apart from the search's reference. Padding is NaN."""
    p, rng = kernel.problem, np.random.default_rng(2)
    block = 16 if p.scales.name == "nvfp4" else 32
    scale_type = ml_dtypes.float8_e4m3fn if block == 16 else ml_dtypes.float8_e8m0fnu
    count, values, matrices = -(-p.k // block), {}, []
    for name, rows in (("a", p.m), ("b", p.n)):
        if p.dtype.name == "e2m1":
            codes = rng.integers(16, size=(rows, p.k), dtype=np.uint8)
            elements = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * (-1.0) ** (codes >> 3)
            values[name] = codes[:, ::2] | codes[:, 1::2] << 4
        else:
            elements = rng.integers(-4, 5, (rows, p.k))
            values[name] = elements.astype(ml_dtypes.float8_e4m3fn)
        scales = 2.0 ** rng.integers(-1, 2, (rows, count))
        matrices.append(elements * scales.repeat(block, axis=1)[:, : p.k])
        stored = scales.astype(scale_type)
        if p.scale_order == "interleaved":
            m, s = np.indices(scales.shape)
            chunks = np.full((-(-rows // 128), -(-count // 4), 512), np.nan, scale_type)
            chunks[m // 128, s // 4, 16 * (m % 32) + 4 * (m // 32 % 4) + s % 4] = stored
            stored = chunks
        values[f"scale_{name}"] = stored
    values["out"] = np.full((p.m, p.n), np.nan, ml_dtypes.bfloat16)
    plan = kernel.plan(2)
    assert run_plan(build(kernel).ptx, plan, values) == kernel.wavefronts(plan.calls[0].grid)
    assert np.array_equal(values["out"], (matrices[0] @ matrices[1].T).astype(ml_dtypes.bfloat16))


@by_name(PLAIN, PAIR, HALF_LANES, MXFP8, MXFP4, NVFP4)
def test_assembles_with_no_spill_and_is_proved(kernel):
    assert (kernel.broken_limit(), kernel.size_mismatch()) == (None, None)
    built = build(kernel)
    assert (built.spill_bytes, built.stack_bytes, built.warnings) == (0, 0, ())
    proved = prove(kernel)
    assert not isinstance(proved, Failure)
    claims = {(subject, claim) for subject, claim, _ in proved}
    wanted = {("access.load_accumulators", "own-lanes"), ("buffer.b", "descriptor")}
    if kernel.problem.scales:
        wanted |= {("permute.copy_chunk_a", "correct"), ("buffer.tmem_scale_b", "scales")}
        wanted |= {("buffer.accumulators", "disjoint")}
    if kernel in (MXFP8, MXFP4):
        wanted |= {("permute.scales", "correct"), ("permute.scales", "conflict-free")}
    assert wanted <= claims
    # A second block on the SM would wait for the first one's tensor memory.
    assert device("sm_100").blocks_per_sm(kernel.threads, 32, kernel.shared_bytes) == 1


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [(PLAIN, (131, 168, 136)), (PAIR, (136, 264, 72)), (HALF_LANES, (67, 88, 392))],
    ids=["plain", "pair", "half-lanes"],
)
def test_is_right_on_ragged_sizes(kernel, shape):
    assert_right(resized(kernel, *shape))


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [(MXFP8, (131, 72, 640)), (MXFP4, (133, 200, 544)), (NVFP4, (130, 136, 288))],
    ids=["mxfp8", "mxfp4", "nvfp4"],
)
def test_block_scales_are_right_on_ragged_sizes(kernel, shape):
    assert_scaled_right(resized(kernel, *shape))


def test_the_most_threads_have_registers_for_a_fused_epilogue():
    problem = {"scales": "mx", "beta": 1, "bias": True, "epilogue": "x * gain[row]"}
    fields = {"warps_n": 2, "accumulator_stages": 1, "scale_stages": 4, "copy_scale_bytes": 4}
    assert build(umma((128, 256, 256), "e2m1", problem=problem, **fields)).spill_bytes == 0


def test_the_example_computes_what_numpy_does():
    rng, shapes = np.random.default_rng(3), ((128, 256), (128, 8))
    a, b = (rng.integers(-4, 5, shapes[0]).astype(ml_dtypes.float8_e4m3fn) for _ in "ab")
    scales = [rng.integers(125, 130, shapes[1], dtype=np.uint8) for _ in "ab"]
    d = np.zeros((128, 128), np.float32)
    ptx = compile_ptx((ROOT / "examples" / "mxfp8_gemm.cu").read_text("utf-8"), "sm_100a")
    assert ls.trace(ptx, grid=1, block=128, args=[d, a, b, *scales, 128, 256]).faults == []
    x, y = (
        values.astype(float) * 2.0 ** (exponents.repeat(32, axis=1) - 127.0)
        for values, exponents in zip((a, b), scales, strict=True)
    )
    assert np.array_equal(d, x @ y.T)


def test_a_buckets_grid_serves_fewer_rows():
    small, bucket = resized(PAIR, 8, 72, 72), resized(PAIR, 600, 72, 72).plan(8)
    assert_right(small, replace(small.plan(8), calls=bucket.calls))


def test_unmasked_padding_would_bring_nan_in(monkeypatch):
    kernel = resized(NVFP4, 8, 8, 32)
    source = kernel.source().replace("words[i] &= ", "words[i] |= 0 * ")
    monkeypatch.setattr(ScaledUmmaGemm, "source", lambda _: source)
    with pytest.raises(AssertionError, match="nan"):
        assert_scaled_right(kernel)


def test_scales_that_are_not_interleaved_are_refuted(monkeypatch):
    def by_row(blocks):
        return ls.TileLayout(ls.S[128 * blocks, 16])

    monkeypatch.setattr(mainloop_sm100_scaled, "_in_chunks", by_row)
    tables = tomllib.loads(replace(MXFP8).spec())
    tables["permute"] = {"copy_chunk_a": tables["permute"]["copy_chunk_a"]}
    del tables["access"]
    failed = {(x.subject, x.claim, x.verdict) for x in ls.verify(tables).results}
    assert {x for x in failed if x[2] != "proved"} == {
        ("permute.copy_chunk_a", "correct", "refuted")
    }


@pytest.mark.parametrize(
    "problem",
    [
        Gemm.of(1, 1, 16, "e5m2", scales="mx"),
        Gemm.of(300, 77, 112, "e4m3", scales="mx", scale_order="interleaved"),
        Gemm.of(2**20, 6, 2**20, "e2m1", scales="nvfp4"),
        Gemm.of(300, 77, 201, "f16"),
    ],
    ids=str,
)
def test_every_size_has_candidates(problem):
    kernels = FAMILIES["gemm"].candidates(problem, device("sm_100"))
    assert any(not (x.broken_limit() or x.size_mismatch()) for x in kernels)


def test_each_smoke_test_of_tcgen05_has_a_candidate_within_its_limits():
    tests = FAMILIES["gemm"].smoke_tests(device("sm_100"))
    limited = [x for name, x in tests.items() if name.startswith("umma")]
    assert limited
    for problem, limits, _ in limited:
        allowed = Limits({key: (value,) for key, value in limits.items()})
        require_candidates(problem, allowed, device("sm_100"))


WRONG = "a wrong result"
# One block takes three tiles of these, and so comes back to its first accumulator.
SHAPES = {PLAIN: (8, 200, 72), PAIR: (8, 136, 72), MXFP8: (40, 40, 128)}
# Each replaces the first occurrence after the anchor.
FAULTS = {
    "descriptor": (PLAIN, "u64 descriptor_a", "0x40004040", "0x80004040", WRONG),
    "lane-quarter": (PLAIN, "void load_accumulators", "* warp", "* (warp ^ 1)", "a fault"),
    "load-wait": (PLAIN, "void load_accumulators", "tcgen05.wait::ld.sync.aligned;", "", "a fault"),
    "accumulator-wait": (PLAIN, "void mma_mainloop", "wait_for_warps(", "(void)(", "a fault"),
    "pair-exit": (PAIR, "// Nothing may be using", "sync_all();", "", "a fault"),
    "scale-id": (MXFP8, "void mma(", "sfb.id << 4", "(sfb.id ^ 1) << 4", WRONG),
    "scale-position": (MXFP8, "void fill_scales", "permute_scales(rows, rows, lane);", "", WRONG),
    "scale-proxy": (MXFP8, "void scale_mainloop", "fence_proxy_async();", "", "a fault: unfenced"),
}


@pytest.mark.parametrize(("kernel", "anchor", "old", "new", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_fails_the_check(kernel, anchor, old, new, reason):
    head, anchor, tail = kernel.source().partition(anchor)
    assert old in tail
    ptx = compile_ptx(head + anchor + tail.replace(old, new, 1), kernel.arch.target)
    assert str(simulate(resized(kernel, *SHAPES[kernel]), ptx)).startswith(reason)


@by_name(*SHAPES)
def test_the_same_kernels_pass_it_with_no_fault(kernel):
    assert simulate(resized(kernel, *SHAPES[kernel]), build(kernel).ptx) is None
