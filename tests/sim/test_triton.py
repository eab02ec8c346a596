"""Triton's kernels are known to work on hardware, so they check the simulator from outside."""

import json

import numpy as np
import pytest

from layoutsmt.sim import TensorMap, run_ptx
from tests.sim.kernels import DATA, kinds

LAUNCHES = json.loads((DATA / "launches.json").read_text())
MATMULS = ["mma_tn", "mma_nn", "wgmma_tn", "wgmma_nn", "tma_128b", "tma_64b"]


def launch(name, grid, args, edit=lambda text: text, **overrides):
    options = {key: LAUNCHES[name][key] for key in ("block", "shared_bytes")} | overrides
    ptx = edit((DATA / f"{name}.ptx").read_text())
    return run_ptx(ptx, grid=grid, args=[*args, 0, 0], **options)


def matmul(name, m=128, n=128, k=320, **options):
    """The trace, and whether the product is right."""
    config = LAUNCHES[name]
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, (rows, k)).astype(np.float16) for rows in (m, n))
    c = np.full((m, n), np.nan, np.float16)
    if config["kernel"] == "matmul":
        args = [a, b if config["TB"] else b.T.copy(), c, n, k]
    else:
        args = []
        for array, columns in ((a, config["BK"]), (b, config["BK"]), (c, 64)):
            tensor_map = TensorMap(array, box=(128, columns), swizzle_bytes=2 * columns)
            args += [tensor_map, *array.shape, array.shape[1], 1]
        args.append(k)
    run = launch(name, (-(-m // 128), -(-n // 128)), args, **options)
    return run, np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


@pytest.mark.slow
@pytest.mark.parametrize("name", MATMULS)
def test_matmul(name):
    run, is_right = matmul(name, 256, 128)
    assert run.faults == []
    assert is_right
    assert run.wavefronts == run.ideal > 0


def test_tma_fills_and_clips_ragged_edges():
    run, is_right = matmul("tma_128b", m=100, n=136, k=200)
    assert run.faults == []
    assert is_right


def test_transpose():
    a = np.random.default_rng(0).standard_normal((128, 128)).astype(np.float16)
    b = np.zeros_like(a)
    run = launch("transpose", (2, 2), [a, b, 128])
    assert run.faults == []
    assert np.array_equal(b, a.T)
    # Each byte is stored once and loaded once, 128 bytes to a wavefront.
    assert run.wavefronts == run.ideal == 2 * a.nbytes // 128


@pytest.mark.parametrize("columns", [16, 528, 1024])
def test_softmax(columns):
    a = np.random.default_rng(0).standard_normal((3, columns)).astype(np.float32)
    b = np.zeros_like(a)
    assert launch("softmax", 3, [a, b, columns]).faults == []
    np.testing.assert_allclose(b, np.exp(a) / np.exp(a).sum(axis=1, keepdims=True), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new", "kind"),
    [
        ("mma_tn", "bar.sync \t0;", "", "race"),
        ("mma_nn", "cp.async.wait_group \t2", "cp.async.wait_group 3", "in-flight"),
        ("wgmma_nn", "cp.async.wait_group \t2", "cp.async.wait_group 3", "in-flight"),
        ("wgmma_tn", "wait_group.sync.aligned 1", "wait_group.sync.aligned 2", "input-changed"),
        ("tma_64b", "wait_group.sync.aligned 1", "wait_group.sync.aligned 2", "input-changed"),
        ("tma_64b", "], 16384;", "], 16400;", "deadlock"),
        ("tma_64b", "], 16384;", "], 16368;", "deadlock"),
        ("tma_64b", "], 16384;", "], 8192;", "in-flight"),
        ("tma_64b", "fence.proxy.async.shared::cta;", "", "unfenced"),
        ("tma_64b", "%r10, %r9, 24576", "%r10, %r9, 24592", "misaligned"),
    ],
)
def test_planted_fault(name, old, new, kind):
    run, _ = matmul(name, edit=lambda text: text.replace(old, new))
    assert kind in kinds(run)


def test_accumulators_are_poison_until_the_wait():
    _, is_right = matmul(
        "wgmma_tn", edit=lambda text: text.replace("wgmma.wait_group.sync.aligned 0;", "")
    )
    assert not is_right


@pytest.mark.parametrize("name", ["mma_nn", "wgmma_tn", "tma_64b"])
def test_too_little_shared_memory(name):
    run, _ = matmul(name, shared_bytes=LAUNCHES[name]["shared_bytes"] - 1)
    assert kinds(run) == {"out-of-bounds"}
