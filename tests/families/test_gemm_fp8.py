"""The sm_90 gemm in fp8 with block scales compiles cleanly, is proved, and equals numpy."""

import tomllib
from dataclasses import asdict, replace

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.autotune.build import prove, simulate
from layoutsmt.autotune.results import Failure
from layoutsmt.cuda.compile import compile_ptx
from layoutsmt.families import FAMILIES
from layoutsmt.families.gemm.mainloop_sm90_fp8 import PromotedGemm
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.devices import device
from tests.codegen.running import build, run_plan
from tests.families.gemms import wgmma
from tests.manual import ROOT, blocks

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def promoted(tile, warps, shape, dtype="e4m3", problem=(), **config):
    plain = wgmma((*tile, 128), warps, 2, **config)
    own = Gemm.of(*shape, dtype, scales="block128", **dict(problem))
    return PromotedGemm(own, plain.config, plain.arch)


SMALL = promoted((64, 64), (4, 1), (70, 136, 400))
KERNELS = (
    SMALL,
    # Two fragments, and a cluster whose second block has no rows.
    promoted((256, 128), (8, 1), (200, 136, 272), producers=4, cluster=2),
    # The second tile has one segment in B's second block, and two in its third.
    promoted((128, 192), (8, 1), (77, 328, 144), "e5m2", {"bias": True}, producers=4),
    promoted(
        (64, 256),
        (4, 2),
        (3, 259, 528),
        problem={"out_dtype": "f32"},
        producers=4,
        splits=2,
        store=1,
    ),
)
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)


def drawn(m, n, k, kind):
    """Inputs and their product in f64, which shares nothing with the search's own check."""
    rng, blocks = np.random.default_rng(2), -(-k // 128)
    a, b = rng.integers(-3, 4, (m, k)), rng.integers(-3, 4, (n, k))
    scale_a, scale_b = (rng.integers(1, 17, (x, blocks)) / 8 for x in (m, -(-n // 128)))
    wide_a, wide_b = np.kron(scale_a, np.ones((1, 128))), np.kron(scale_b, np.ones((128, 128)))
    exact = (a * wide_a[:, :k]) @ (b * wide_b[:n, :k]).T
    inputs = a.astype(kind), b.astype(kind), np.float32(scale_a), np.float32(scale_b)
    return dict(zip(("a", "b", "scale_a", "scale_b"), inputs, strict=True)), exact


@each_kernel
def test_has_no_spill_is_proved_and_is_right_on_ragged_sizes(kernel):
    assert (kernel.broken_limit(), kernel.size_mismatch()) == (None, None)
    built, problem = build(kernel), kernel.problem
    assert (built.spill_bytes, built.stack_bytes, built.warnings) == (0, 0, ())
    assert not isinstance(proved := prove(kernel), Failure)
    wanted = {(f"access.read_scale_{x}", y) for x in "ab" for y in ("in-bounds", "covers")}
    assert wanted <= {proof[:2] for proof in proved}

    inputs, exact = drawn(*problem.shape, TYPES[problem.dtype.name])
    kind = np.float32 if problem.out_dtype.name == "f32" else ml_dtypes.bfloat16
    out, bias = np.full(exact.shape, np.nan, kind), np.arange(problem.n) % 9
    values = inputs | {"out": out, "bias": bias.astype(kind)}
    assert run_plan(built.ptx, kernel.plan(2), values) == kernel.wavefronts()
    assert np.array_equal(out, (exact + problem.bias * bias).astype(kind))


def test_a_scale_load_that_is_not_predicated_is_refuted():
    spec = tomllib.loads(SMALL.spec())
    assert ls.verify(spec).ok
    del spec["access"]["read_scale_a"]["when"]
    refuted = [(x.subject, x.claim) for x in ls.verify(spec).results if x.verdict == "refuted"]
    assert refuted == [("access.read_scale_a", "in-bounds")]


WRONG = "a wrong result"
FAULTS = {
    "a-row": ("[j / 2 % 2]", "[j % 2]", WRONG),
    "b-row": ("u32(work.column) / BLOCK_N;", "0;", WRONG),
    "k-block": ("work, k_tile + 1,", "work, k_tile,", WRONG),
    "stale-scratch": ("k), k > 0)", "k), true)", WRONG),
    "wgmma-wait": ("wait_group.sync.aligned 0", "wait_group.sync.aligned 1", "a fault: wgmma"),
    "full-wait": ("mbarrier_wait(full_barrier(", "(void)((", "a fault"),
}


@pytest.mark.parametrize(("old", "new", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_fails_the_check(old, new, reason):
    assert SMALL.source().count(old) == 1
    ptx = compile_ptx(SMALL.source().replace(old, new), "sm_90")
    assert str(simulate(SMALL.reduced(), ptx)).startswith(reason)


def test_the_manuals_example_runs_on_the_cpu_with_buckets(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    limits = {x: y for x, y in asdict(SMALL.config).items() if x.startswith(("block", "stages"))}
    keys = {"m": [4, 64], "n": 128, "k": 256, "dtype": "e4m3", "scales": "block128"}
    monkeypatch.chdir(tmp_path)
    ls.search("gemm", **keys, limits=limits, trials=1, winners=1, jobs=1, output="out/fp8")
    (example,) = (text for _, text in blocks(ROOT / "docs/load.md") if 'device="cpu"' in text)
    exec(example, names := {})
    assert (names["d"] == 128).all()
    kernel, (inputs, exact) = names["gemm"], drawn(3, 128, 256, TYPES["e4m3"])
    assert kernel.inputs == tuple(inputs)
    found = kernel(**inputs | {"b": inputs["b"].view(np.uint8)})
    assert np.array_equal(found, exact.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("shape", [(1, 1, 16), (4096, 4097, 4112)])
def test_every_size_has_candidates(shape):
    problem = replace(SMALL.problem, **dict(zip("mnk", shape, strict=True)))
    kernels = list(FAMILIES["gemm"].candidates(problem, device("sm_90")))
    assert {type(x) for x in kernels} == {PromotedGemm}
    assert any(not (x.broken_limit() or x.size_mismatch()) for x in kernels)
