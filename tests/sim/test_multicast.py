"""A two-block multicast gemm: right as written, and caught once a bug is planted."""

from pathlib import Path

import numpy as np
import pytest

from layoutsmt.sim import TensorMap, run_ptx
from tests.sim.kernels import kinds

pytest.importorskip("cuda.bindings.nvrtc")

from layoutsmt.cuda.compile import compile_cuda, compile_ptx

SOURCE = Path(__file__).with_name("gemm_multicast.cu").read_text()
RELEASE = "if (thread < 2) release(empty + 8 * stage, thread);"
WAIT = 'asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");'
LOCAL_RELEASE = {
    "RELEASING_BLOCKS = 2": "RELEASING_BLOCKS = 1",
    RELEASE: "if (thread == 0) release(empty + 8 * stage, rank);",
}


def gemm(edits, blocks):
    source = SOURCE
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, (rows, 112)).astype(np.float16) for rows in (64 * blocks, 16))
    c = np.zeros((64 * blocks, 16), np.float32)
    args = [TensorMap(a, (64, 16), 32), TensorMap(b, (8, 16), 32), c, 112]
    run = run_ptx(
        compile_ptx(source, "sm_90"), grid=blocks, block=256, shared_bytes=5120, args=args
    )
    return run, np.array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_the_assembler_accepts_it():
    assert compile_cuda(SOURCE, "sm_90").registers == 128


def test_gemm():
    run, is_right = gemm({}, blocks=4)
    assert run.faults == []
    assert is_right


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edits", "kind", "words"),
    [
        ({"sync_cluster();  // start": "__syncthreads();"}, "cluster", "has not started"),
        ({"sync_cluster();  // end": "__syncthreads();"}, "cluster", "has exited"),
        (LOCAL_RELEASE, "in-flight", "has not been waited for"),
        ({RELEASE: "", WAIT: RELEASE + WAIT}, "input-changed", "wgmma"),
        ({"mask = 3": "mask = 1 << rank"}, "deadlock", "expects 256 bytes more"),
        ({"mask = 3": "mask = 1"}, "deadlock", "of block (1, 0, 0) waits"),
        ({"mask = 3": "mask = 3 << rank"}, "cluster", "mask is 0b110"),
        ({"u32 216": "u32 224"}, "deadlock", "more registers"),
    ],
)
def test_bug(edits, kind, words):
    run, _ = gemm(edits, blocks=2)
    assert any(fault.kind == kind and words in fault.message for fault in run.faults), run.faults


@pytest.mark.parametrize("rank", [0, 1])
def test_either_rank_may_lag(rank):
    early = f"if (rank == {rank}) {{ {RELEASE} }}"
    run, _ = gemm({RELEASE: early.replace("==", "!="), WAIT: early + WAIT}, blocks=4)
    assert "input-changed" in kinds(run)
