"""Blocks that wait for each other, cooperative groups, and the registers that describe a launch."""

import numpy as np
import pytest

from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.sim import run_ptx
from layoutsmt.sim.machine import hierarchy
from tests.sim.kernels import kinds, results, run_grid


def wait_for(value, each_try=""):
    load = "ld.acquire.gpu.global.u32 %r0, [flag]"
    return f"again: {each_try} {load}; setp.lt.u32 %p0, %r0, {value}; @%p0 bra again;"


BARRIER = "@!leader bra done; red.release.gpu.add.u32 [flag], 1;" + wait_for("%nctaid.x") + "done:"
COUNTING = "add.u32 %r5, %r5, 1;"


def test_blocks_may_take_turns_from_the_last_to_the_first():
    body = f"""sub.u32 %r1, 11, block; {wait_for("%r1")} mad.wide.u32 %rd0, %r1, 4, data;
        st.global.u32 [%rd0], block; red.release.gpu.add.u32 [flag], 1;"""
    run, data = run_grid(body, grid=12, block=1)
    assert (run.faults, data[:12].tolist()) == ([], list(reversed(range(12))))


@pytest.mark.parametrize("cluster", [1, 2])
def test_a_barrier_of_the_grid_costs_each_block_a_few_polls(cluster):
    run, _ = run_grid(BARRIER + "bar.sync 0;", grid=32, cluster=cluster)
    assert run.faults == []
    assert run.steps < 100 * run.blocks_run


@pytest.mark.parametrize(
    "body",
    [
        wait_for(1),
        "mov.u32 %r5, 1;" + wait_for(1, "shl.b32 %r5, %r5, 1; min.u32 %r5, %r5, 256;"),
        "again: atom.global.cas.b32 %r0, [flag], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;",
        """mov.u32 %r0, 0; again: @leader ld.volatile.global.u32 %r0, [flag];
            setp.eq.u32 %p0, %r0, 0; bar.red.and.pred %p1, 0, %p0; @%p1 bra again;""",
        """st.shared.u32 [own], 0; again: ld.volatile.shared.u32 %r0, [own];
            setp.eq.u32 %p0, %r0, 0; @%p0 bra again;""",
    ],
)
def test_spinning_for_ever_is_soon_a_deadlock(body):
    run, _ = run_grid(body, block=64)
    assert kinds(run) == {"deadlock"}
    assert "a flag or lock in memory" in run.faults[0].message
    assert run.steps < 3000


def test_a_wait_that_gives_up_is_no_deadlock():
    gives_up = COUNTING + "setp.eq.u32 %p1, %r5, 200; @%p1 ret;"
    assert run_grid("mov.u32 %r5, 0;" + wait_for(1, gives_up), grid=1)[0].faults == []


@pytest.mark.parametrize("body", [BARRIER, wait_for(1, COUNTING)])
def test_waiting_for_a_block_that_was_left_out_is_no_fault_of_the_kernel(body):
    run, _ = run_grid(body, grid=8, blocks=1)
    assert kinds(run) == {"step-limit"}
    assert "left out: only 1 of 8 ran" in run.faults[0].message


def test_a_barrier_of_more_blocks_than_fit_is_a_deadlock(monkeypatch):
    monkeypatch.setattr(hierarchy, "SM_COUNT", 1)
    assert run_grid(BARRIER, grid=32)[0].faults == []
    (fault,) = run_grid(BARRIER, grid=33)[0].faults
    assert (fault.kind, "32 blocks fill" in fault.message) == ("deadlock", True)


@pytest.mark.parametrize("lanes", ["leader", "!leader"])
def test_lanes_may_poll_for_a_lane_of_their_own_warp(lanes):
    body = f"@{lanes} bra send; {wait_for(1)} ret; send: st.volatile.global.u32 [flag], 1;"
    run, _ = run_grid(body, grid=1)
    assert run.faults == []
    assert run.steps < 100


@pytest.mark.parametrize(
    ("register", "value"),
    [
        ("smid", 0),
        ("nsmid", 132),
        ("nwarpid", 64),
        ("total_smem_size", 1024),
        ("aggr_smem_size", 2048),
    ],
)
def test_special_registers(register, value):
    assert results(f"mov.u32 result, %{register};", shared_bytes=1000) == [value] * 32


@pytest.mark.parametrize("cluster", [None, 2])
def test_special_registers_that_are_not_words(cluster):
    body = """mov.u64 %rd0, %gridid; st.global.u64 [data], %rd0;
        mov.pred %p0, %is_explicit_cluster; @%p0 st.global.u32 [data+8], 5;"""
    assert run_grid(body, cluster=cluster)[1][:3].tolist() == [1, 0, 5 if cluster else 0]


GROUPS = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;

extern "C" __global__ void groups(int* sums, int* scans, int* moved, int skipped) {
  __shared__ int staged[128];
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  auto grid = cg::this_grid();
  int t = threadIdx.x, i = grid.thread_rank();
  sums[i] = cg::reduce(tile, i, cg::plus<int>());
  staged[t] = cg::inclusive_scan(tile, t);
  if (skipped != 1) tile.sync();
  scans[i] = staged[t ^ 32];
  if (skipped != 2) grid.sync();
  moved[i] = sums[(i + 128) % grid.size()];
}"""


@pytest.fixture(scope="module")
def groups():
    pytest.importorskip("cuda.bindings.nvrtc")
    return build(KernelSource(GROUPS), None, "sm_90")[0]


@pytest.mark.slow
@pytest.mark.parametrize(("skipped", "memory"), [(0, None), (1, "shared memory"), (2, "args[0]")])
def test_cooperative_groups(groups, skipped, memory):
    sums, scans, moved = (np.zeros(384, np.int32) for _ in range(3))
    run = run_ptx(groups, grid=3, block=128, args=[sums, scans, moved, skipped])
    if memory:
        assert kinds(run) == {"race"}
        assert all(memory in fault.message for fault in run.faults)
        return
    assert run.faults == []
    assert (sums == np.arange(384).reshape(-1, 64).sum(axis=1).repeat(64)).all()
    assert (
        scans[:128] == np.arange(128).reshape(2, 64).cumsum(1).ravel()[np.arange(128) ^ 32]
    ).all()
    assert (moved == np.roll(sums, -128)).all()
