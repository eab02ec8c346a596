"""Generated gemms compile cleanly, are proved, and compute what numpy does."""

import tomllib
from dataclasses import asdict, replace

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.autotune.build import prove, simulate
from layoutsmt.autotune.candidates import layout_error
from layoutsmt.autotune.results import Failure
from layoutsmt.cuda.compile import compile_ptx
from layoutsmt.families import FAMILIES
from layoutsmt.families.gemm.mainloop_sm80 import MMA_SPACE
from layoutsmt.families.gemm.mainloop_sm90 import WGMMA_SPACE
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.devices import device
from tests.codegen.running import build, run_plan, sass
from tests.families.gemms import CLUSTER, GEMMS, MMA, SILU, WGMMA

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
each_gemm = pytest.mark.parametrize("kernel", GEMMS, ids=lambda kernel: kernel.name)


def assert_right(kernel, plan=None):
    """The reference is written out in f64, and shares nothing with the search's own check."""
    p, rng = kernel.problem, np.random.default_rng(1)
    kind, out_kind = TYPES[p.dtype.name], TYPES[p.out_dtype.name]
    a, b, c = (rng.integers(-3, 4, shape) for shape in [(p.m, p.k), (p.k, p.n), (p.m, p.n)])
    bias, gain = rng.integers(-9, 10, p.n), rng.integers(-9, 10, p.m)
    exact = p.alpha * (a @ b) + p.beta * c + p.bias * bias
    is_silu = str(p.epilogue) == str(Gemm.of(1, 1, 1, "f16", epilogue=SILU).epilogue)
    if is_silu:
        exact = exact / 16 + bias
        exact = exact / (1 + np.exp(-exact))
    elif p.epilogue:
        exact = exact * gain[:, None]
    output = np.full(exact.shape, np.nan, out_kind)
    values = {
        "a": np.ascontiguousarray(a.T if p.layout[0] == "t" else a, kind),
        "b": np.ascontiguousarray(b.T if p.layout[1] == "t" else b, kind),
        **{name: x.astype(out_kind) for name, x in {"c": c, "bias": bias, "gain": gain}.items()},
        "alpha": p.alpha,
        "beta": p.beta,
        "scale": 1 / 16,
        "out": output,
    }
    plan = plan or kernel.plan(4)
    assert run_plan(build(kernel).ptx, plan, values) == kernel.wavefronts(plan.calls[0].grid)
    if is_silu:
        np.testing.assert_allclose(output.astype(float), exact, rtol=2**-8, atol=1e-30)
    else:
        assert np.array_equal(output.astype(float), exact.astype(out_kind).astype(float))


def resized(kernel, m, n, k):
    return replace(kernel, problem=replace(kernel.problem, m=m, n=n, k=k))


@pytest.mark.parametrize("space", [MMA_SPACE, WGMMA_SPACE], ids=["mma", "wgmma"])
def test_the_samples_take_every_value_of_every_dimension(space):
    configs = [
        asdict(x.config) for x in GEMMS if ("is_padded" in space) == (x.template == "mainloop_sm80")
    ]
    for key, choices in space.items():
        for place, name in enumerate([key] if isinstance(key, str) else key):
            values = {x if isinstance(key, str) else x[place] for x in choices}
            if name == "splits":
                assert values <= {x.config.splits for x in GEMMS}
            elif name == "copy_bytes":
                assert {2, 4, *values} <= {x["copy_a_bytes"] for x in configs}
            elif name == "band_rows":
                assert {1, 2} <= {x["band_tiles"] for x in configs}
            else:
                assert values <= {x[name] for x in configs}, name


@each_gemm
def test_compiles_with_no_spills(kernel):
    assert (kernel.broken_limit(), kernel.size_mismatch(), layout_error(kernel)) == (None,) * 3
    built = build(kernel)
    assert (built.spill_bytes, built.stack_bytes, built.warnings) == (0, 0, ())
    assert built.registers >= kernel.least_registers
    assert kernel.least_shared_bytes <= kernel.shared_bytes


@each_gemm
def test_its_spec_is_proved_for_the_real_sizes(kernel):
    """As a search proves it, which shares the proofs of the accesses that kernels share."""
    proved = prove(kernel)
    assert not isinstance(proved, Failure)
    claims = {(subject, claim) for subject, claim, _ in proved}
    assert {(f"access.{x.name}", "conflict-free") for x in kernel.shared_accesses} <= claims
    for subject, _ in claims:
        if subject.startswith("access."):
            assert f"// Proved as {subject}." in kernel.source()


@each_gemm
def test_is_right_on_ragged_sizes_with_the_provers_wavefronts(kernel):
    assert kernel.reduced().source() == kernel.source()
    assert_right(kernel.reduced())


@pytest.mark.parametrize("kernel", [WGMMA, CLUSTER, MMA], ids=["wgmma", "cluster", "mma"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (520, 72, 64)], ids=["tiny", "short-group"])
def test_fewer_steps_than_stages(kernel, shape):
    assert_right(resized(kernel, *shape))


@pytest.mark.parametrize("kernel", [CLUSTER, MMA, GEMMS[7]], ids=["cluster", "mma", "split"])
def test_a_buckets_grid_serves_fewer_rows(kernel):
    small, bucket = resized(kernel, 3, 72, 200), resized(kernel, 300, 72, 200).plan(4)
    assert_right(small, replace(small.plan(4), calls=bucket.calls))


@pytest.mark.parametrize("kernel", [CLUSTER, GEMMS[10]], ids=["wgmma", "split-mma"])
def test_its_spec_verifies_from_the_text(kernel):
    assert ls.verify(tomllib.loads(kernel.spec())).ok


def test_a_vector_that_would_cross_the_edge_is_refuted():
    results = ls.verify(tomllib.loads(resized(MMA, 64, 64, 68).spec())).results
    failed = {(x.subject, x.claim) for x in results if x.verdict != "proved"}
    assert failed == {(f"access.read_{x}", y) for x in "ab" for y in ("aligned", "contiguous")}


def test_an_unswizzled_stage_is_refuted(monkeypatch):
    monkeypatch.setattr("layoutsmt.families.gemm.mainloop_sm80.remap_for", lambda *_, **__: None)
    kernel = replace(MMA)
    assert layout_error(kernel) == "bank conflicts in ldmatrix.x4"
    results = ls.verify(tomllib.loads(kernel.spec())).results
    assert {(x.subject, x.claim, x.ways) for x in results if x.verdict != "proved"} == {
        ("access.load_a", "conflict-free", 8),
        ("access.load_b", "conflict-free", 8),
        ("access.stage_d", "conflict-free", 4),
    }


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1, "nt"), (7, 2**31 - 2**16, 3, "tn"), (2**20, 6, 2**20, "tt"), (8, 8, 8, "nn")],
)
def test_every_size_has_candidates(sizes, target):
    problem = Gemm.of(*sizes[:3], "f16", sizes[3])
    kernels = FAMILIES["gemm"].candidates(problem, device(target))
    assert any(not (x.broken_limit() or x.size_mismatch()) for x in kernels)


@pytest.mark.parametrize(
    ("kernel", "opcodes"),
    [
        (CLUSTER, ["HGMMA", "UTMALDG.2D.MULTICAST", "UTMASTG", "STSM", "USETMAXREG"]),
        (MMA, ["HMMA", "LDGSTS", "LDSM"]),
    ],
    ids=["wgmma", "mma"],
)
def test_sass(kernel, opcodes, tmp_path):
    text = sass(build(kernel).cubin, tmp_path)
    assert [opcode for opcode in opcodes if opcode not in text] == []


WRONG = "a wrong result"
FUSED = GEMMS[14]
# Each replaces the first occurrence after the anchor.
FAULTS = {
    "reader-swizzle": (MMA, "void load_a", " & 7)", " & 3)", WRONG),
    "writer-swizzle": (MMA, "void copy_b", ") & 7)", ") & 3)", WRONG),
    "no-zero-fill": (MMA, "void copy_b", "16 : 0", "16 : 16", "a fault: out-of-bounds"),
    "unmasked-store": (MMA, "void store_d", "!subtile.contains(row, column)", "false", "a fault"),
    "stmatrix-swizzle": (WGMMA, "void stage_d", "(lane & 7)", "(lane & 3)", WRONG),
    "descriptor-swizzle": (WGMMA, "u64 descriptor_a", "0x40000040", "0x80000040", WRONG),
    "descriptor-stride": (WGMMA, "u64 descriptor_a", "0x40000040", "0x40000020", WRONG),
    "stage-barrier": (MMA, "void wait_stage", "__syncthreads();", "", "a fault"),
    "epilogue-barrier": (MMA, "// The epilogue reuses", "__syncthreads();", "", "a fault: race"),
    "loose-wait": (MMA, "void wait_stage", "STAGES - 2", "STAGES - 1", "a fault: in-flight"),
    "full-wait": (
        WGMMA,
        "void consumer_mainloop",
        "mbarrier_wait(full_barrier(",
        "(void)((",
        "a fault",
    ),
    "empty-wait": (
        WGMMA,
        "void producer_mainloop",
        "mbarrier_wait(empty_barrier(",
        "(void)((",
        "a fault",
    ),
    "proxy-fence": (WGMMA, "struct Epilogue", "fence_proxy_async();", "", "a fault: unfenced"),
    "cluster-exit": (CLUSTER, "must not exit while", "cluster_sync();", "", "a fault: cluster"),
    "cluster-share": (CLUSTER, "void producer_mainloop", "box + rank", "box", "a"),
    "bias-by-row": (FUSED, "float epilogue_op", "[col]", "[row]", WRONG),
    "coarse-silu": (FUSED, "float fused_silu", "1 + ", "1.02f + ", WRONG),
}


@pytest.mark.parametrize(("kernel", "anchor", "old", "new", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_fails_the_check(kernel, anchor, old, new, reason):
    head, anchor, tail = kernel.source().partition(anchor)
    assert old in tail
    ptx = compile_ptx(head + anchor + tail.replace(old, new, 1), kernel.arch.name)
    assert str(simulate(kernel.reduced(), ptx)).startswith(reason)


@pytest.mark.parametrize("kernel", [WGMMA, CLUSTER, MMA, FUSED], ids=lambda kernel: kernel.name)
def test_the_same_kernels_pass_it_with_no_fault(kernel):
    assert simulate(kernel.reduced(), build(kernel).ptx) is None
