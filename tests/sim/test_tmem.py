"""Tensor memory: the shapes of `tcgen05.ld` and `.st`, allocation, and each check both ways."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.errors import LayoutError
from layoutsmt.sim import run_ptx
from tests.sim.kernels import kernel, kinds, run_body

ALLOC = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [base], {};"
FREE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 {}, {};"
RELINQUISH = "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
LD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {result}, [taddr];"
ST = "tcgen05.st.sync.aligned.32x32b.x1.b32 [taddr], {tid};"
WAIT_LD, WAIT_ST = (f"tcgen05.wait::{x}.sync.aligned;" for x in ("ld", "st"))
BEFORE, AFTER = (f"tcgen05.fence::{x}_thread_sync;" for x in ("before", "after"))
SYNC = "bar.sync 0;"
# D is 128 by 8, and both operands are the zeros at byte 1024.
MMA = "tcgen05.mma.cta_group::1.kind::f16 [tmem], zeros, zeros, 0x08020010, {};"
SET, ADD = MMA.format(0), MMA.format(1)
COPY = "tcgen05.cp.cta_group::1.128x128b [tmem], zeros;"
COMMIT = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [base+8];"
WAIT = "{ again: mbarrier.try_wait.parity.shared.b64 %p0, [base+8], 0; @!%p0 bra again; }"
TMA = (
    "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [base+16], [out], 16, [base+8];"
)
FILL = "st.shared.u32 [own+1024], 0;"


def allocating(body, columns=32):
    """`taddr` is the warp's own quarter of the allocation `tmem`. `w0` and `w4` are true in those
    warps, which share a quarter, and `t0` and `t32` in those threads."""
    return f""".reg .b32 tmem, taddr; .reg .b64 zeros; .reg .pred w0, w4, t0, t32;
    shr.u32 %r0, tid, 5; setp.eq.u32 w0, %r0, 0; setp.eq.u32 w4, %r0, 4;
    setp.eq.u32 t0, tid, 0; setp.eq.u32 t32, tid, 32;
    add.u32 %r1, base, 1024; shr.u32 %r1, %r1, 4; mov.b64 zeros, {{%r1, 0x4000}};
    @t0 mbarrier.init.shared.b64 [base+8], 1; {FILL} fence.proxy.async;
    @w0 {ALLOC.format(columns)} {SYNC} ld.shared.u32 tmem, [base];
    and.b32 %r0, %r0, 3; mad.lo.u32 taddr, %r0, 0x200000, tmem;
    {body}
    {SYNC} @w0 {FREE.format("tmem", columns)}""".replace("; ", ";\n")


def faults(*steps, block=160):
    return kinds(run_body(allocating(" ".join(steps)), block=block)[0])


def by(who, *steps):
    return " ".join(f"@{who} {step}" for step in steps)


# CuTe's (thread, value) layouts for `.x2`, in cells: each bit of the thread and then of the
# register adds this lane and column.
BITS = {
    "32x32b": [(1, 0), (2, 0), (4, 0), (8, 0), (16, 0), (0, 1)],
    "16x64b": [(8, 0), (0, 1), (1, 0), (2, 0), (4, 0), (0, 2)],
    "16x128b": [(0, 1), (0, 2), (1, 0), (2, 0), (4, 0), (8, 0), (0, 4)],
    "16x256b": [(0, 2), (0, 4), (1, 0), (2, 0), (4, 0), (0, 1), (8, 0), (0, 8)],
    "16x32bx2": [(1, 0), (2, 0), (4, 0), (8, 0), (0, 0), (0, 1)],
}


def group(count):
    return "{" + ", ".join(f"v{i}" for i in range(count)) + "}"


@pytest.mark.parametrize("is_store", [False, True])
@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("shape", BITS)
def test_each_register_has_its_cell(shape, packs, is_store):
    count, first_lane = 2 ** (len(BITS[shape]) - 5), 0 if shape == "32x32b" else 16
    split, at = ", 9" * (shape == "16x32bx2"), f"[taddr+{(first_lane << 16) + 3}]"
    whole = "sync.aligned.32x32b.x64.b32 {}"
    numbers = " ".join(
        f"mad.lo.u32 v{i}, tid, 0x1000100, {i * 0x10001 + 0x800000};" for i in range(64)
    )
    body = (
        f".reg .b32 v<64>; {numbers} tcgen05.st.{whole.format(f'[taddr], {group(64)};')} {WAIT_ST}"
    )
    if is_store:
        body += " ".join(f"not.b32 v{i}, v{i};" for i in range(count))
        body += f"tcgen05.st.sync.aligned.{shape}.x2{'.unpack::16b' * packs}.b32 {at}{split}, "
        body += f"{group(count)}; {WAIT_ST} tcgen05.ld.{whole.format(f'{group(64)}, [taddr];')}"
    else:
        body += f"tcgen05.ld.sync.aligned.{shape}.x2{'.pack::16b' * packs}.b32 "
        body += f"{group(count)}, {at}{split};"
    body += "mad.wide.u32 %rd0, tid, 256, out;"
    body += " ".join(f"st.global.u32 [%rd0+{4 * i}], v{i};" for i in range(64))
    out = np.zeros((32, 64), np.uint32)
    ptx = kernel(allocating(body, 64) + "ret;")
    assert run_ptx(ptx, grid=1, block=32, shared_bytes=4096, args=[out]).faults == []

    numbered = (np.arange(32)[:, None] * 0x1000100 + np.arange(64) * 0x10001 + 0x800000).astype(
        "u4"
    )
    cells, registers = numbered.copy(), ~numbered if is_store else numbered.copy()
    for register, thread in np.ndindex(count, 32):
        steps = [x for i, x in enumerate(BITS[shape]) if (32 * register + thread) >> i & 1]
        lane, column = np.sum([(0, 0), *steps], axis=0)
        column = 3 + column * (1 + packs) + 9 * (thread >= 16) * bool(split)
        in_tmem = cells[first_lane + lane, column : column + 1 + packs].view("u2")[:: 1 + packs]
        in_register = registers[thread, register : register + 1].view("u2")
        (in_tmem if is_store else in_register)[:] = in_register if is_store else in_tmem
    assert np.array_equal(out, cells if is_store else registers)


@pytest.mark.parametrize(
    ("modifiers", "dtype", "reference"),
    [
        ("max.f32", np.float32, lambda x: np.nanmax(x, axis=1)),
        ("min.abs.NaN.f32", np.float32, lambda x: np.abs(x).min(axis=1)),
        ("min.s32", np.int32, lambda x: x.min(axis=1)),
        ("u32.max", np.uint32, lambda x: x.max(axis=1)),
    ],
)
def test_a_load_reduces_each_threads_registers(modifiers, dtype, reference):
    values = np.random.default_rng(0).standard_normal((32, 4), np.float32)
    values[5, 2] = np.nan
    body = f""".reg .b32 v<4>; ld.param.u64 %rd0, [values]; mad.wide.u32 %rd0, tid, 16, %rd0;
    ld.global.v4.b32 {group(4)}, [%rd0]; tcgen05.st.sync.aligned.32x32b.x4.b32 [taddr], {group(4)};
    {WAIT_ST}
    tcgen05.ld.red.sync.aligned.32x32b.x4.{modifiers} {group(4)}, result, [taddr+COLUMN];"""
    options = {"params": ", .param .u64 values", "args": [values]}
    run, out = run_body(allocating(body.replace("COLUMN", "0")), **options)
    assert run.faults == []
    assert np.array_equal(out.view(dtype), reference(values.view(dtype)), equal_nan=True)
    assert kinds(run_body(allocating(body.replace("COLUMN", "1")), **options)[0]) == {"unwritten"}


WRITTEN = (ST, WAIT_ST)
USE = "st.global.u32 [slot], result;"


@pytest.mark.parametrize(
    ("steps", "needed", "kind"),
    [
        # A warp's own accesses.
        ([by("w0", ST), WAIT_ST, by("w0", LD)], 1, "in-flight"),
        ([by("w0", *WRITTEN, LD), WAIT_LD, by("w0", ST)], 1, "in-flight"),
        ([by("w0", *WRITTEN, LD), USE, by("w0", ST)], 1, "in-flight"),
        # Two warps of one quarter.
        ([by("w0", ST), WAIT_ST, SYNC, by("w4", LD)], 1, "in-flight"),
        ([by("w0", *WRITTEN), SYNC, by("w4", LD)], 1, "race"),
        ([by("w0", *WRITTEN, LD), WAIT_LD, SYNC, by("w4", ST)], 1, "in-flight"),
        ([by("w0", *WRITTEN), SYNC, by("w4", ST)], 1, "race"),
        # The pipeline.
        ([by("t0", SET, ADD, COMMIT), WAIT, LD], 1, "in-flight"),
        ([by("t0", COPY, COMMIT), WAIT, SYNC, LD], 1, "in-flight"),
        ([by("t0", SET, COMMIT), WAIT, SYNC], 1, "in-flight"),
        ([by("t0", SET, COMMIT), WAIT, by("t0", "st.shared.u32 [base+1024], 1;")], 1, "in-flight"),
        ([by("w0", ST), WAIT_ST, SYNC, by("t32", SET, COMMIT), WAIT], 1, "in-flight"),
        ([by("t0", COPY), SYNC, by("t32", SET, COMMIT), WAIT], 1, "race"),
        ([SYNC, FILL, "fence.proxy.async;", SYNC, by("t0", SET, COMMIT), WAIT], 2, "unfenced"),
    ],
)
def test_an_order_needs_each_of_its_steps(steps, needed, kind):
    assert faults(*steps, WAIT_ST) == set()
    assert kind in faults(*steps[:needed], *steps[needed + 1 :], WAIT_ST)


def test_columns_are_freed_after_their_stores_but_may_have_loads_in_flight():
    assert faults(by("w0", ST)) == {"in-flight"}
    assert faults(by("w0", *WRITTEN, LD)) == set()


def test_an_operand_is_read_until_the_wait_for_its_commit():
    issue, overwrite = by("t0", SET, COMMIT), "@t32 st.shared.u32 [base+1024], 1;"
    assert faults(issue, WAIT, overwrite) == set()
    assert faults(issue, SYNC, overwrite, WAIT) == {"input-changed"}


def test_a_commit_tracks_only_its_own_thread():
    assert faults(by("t0", SET), SYNC, by("t32", COMMIT), WAIT, LD) == {"in-flight"}


def test_other_warps_see_a_phase_before_the_next_mma_ends():
    steps = [by("t0", "mbarrier.arrive.expect_tx.shared.b64 _, [base+8], 16;", TMA), WAIT]
    steps += [by("t0", SET, COMMIT), WAIT.replace("8], 0", "8], 1")]
    assert faults(*steps) == set()


def test_two_warps_may_store_one_value():
    assert faults(ST.replace("tid", "lane"), WAIT_ST) == set()


@pytest.mark.parametrize(
    ("first", "second", "last"),
    [(by("w0", *WRITTEN), by("w4", LD), ""), (by("t0", COPY), by("t32", SET, COMMIT), WAIT)],
)
def test_a_kernel_is_held_to_the_fences_that_it_uses(first, second, last):
    elsewhere = f"{BEFORE} {AFTER}"
    assert faults(first, SYNC, second, last) == set()
    assert faults(elsewhere, first, BEFORE, SYNC, AFTER, second, last) == set()
    assert faults(elsewhere, first, SYNC, AFTER, second, last) == {"unfenced"}
    assert faults(elsewhere, first, BEFORE, SYNC, second, last) == {"unfenced"}


def test_an_unwritten_cell_matters_once_it_is_used():
    assert faults(LD) == {"unwritten"}
    assert faults(LD, WAIT_LD, "mov.u32 result, 0;") == set()
    assert faults(by("t0", ADD, COMMIT), WAIT, LD) == {"unwritten"}


def test_undefined_values_pass_through_tensor_memory():
    stray = "ld.shared.u32 %r5, [own+3072];" + ST.replace("tid", "%r5")
    assert faults(stray, WAIT_ST, block=128) == set()
    assert faults(stray, WAIT_ST, LD, block=128) == {"unwritten"}
    for operation in (SET, COPY):
        unfilled = ("add.u64 zeros, zeros, 128;", by("t0", operation, COMMIT), WAIT)
        assert faults(*unfilled) == set()
        assert faults(*unfilled, LD) == {"unwritten"}


@pytest.mark.parametrize(
    ("offset", "found"),
    [
        (31, set()),
        (32, {"out-of-bounds"}),
        (128 << 16, {"lane-quarter"}),
        (16 << 16, {"misaligned"}),
        (32 << 16, {"lane-quarter"}),
    ],
)
def test_addresses(offset, found):
    assert faults(ST.replace("taddr", f"taddr+{offset}"), WAIT_ST, block=32) == found


def test_lanes_must_agree_on_the_address():
    assert faults("add.u32 taddr, taddr, lane;", ST) == {"divergence"}


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        ([ALLOC.format(512), RELINQUISH, FREE.format(0, 512)], set()),
        ([ALLOC.format(64), ALLOC.format(32), FREE.format(64, 32), FREE.format(0, 64)], set()),
        ([ALLOC.format(32)], {"tmem"}),
        ([ALLOC.format(64), FREE.format(0, 32)], {"tmem"}),
        ([ALLOC.format(32), FREE.format(0, 64)], {"tmem"}),
        ([ALLOC.format(32), FREE.format(0, 32), FREE.format(0, 32)], {"tmem"}),
        ([ALLOC.format(32), FREE.format(0, 32), ST.replace("taddr", "0")], {"tmem"}),
        ([ALLOC.format(96)], {"tmem"}),
        ([RELINQUISH, ALLOC.format(32)], {"tmem"}),
        ([ALLOC.format(32), ALLOC.format(64), FREE.format(64, 64), FREE.format(0, 32)], {"tmem"}),
        ([ALLOC.format(512), ALLOC.format(32)], {"deadlock"}),
    ],
)
def test_allocation(steps, found):
    assert kinds(run_body("\n".join(steps))[0]) == found


def test_a_pair_allocates_together():
    alloc, free = (x.replace("::1", "::2") for x in (ALLOC.format(32), FREE.format(0, 32)))
    cluster_sync = "barrier.cluster.arrive; barrier.cluster.wait;"

    def found(body, cluster=2, grid=4):
        ptx = kernel(f"mov.u32 %r0, %cluster_ctarank; setp.eq.u32 %p0, %r0, 0; {body} ret;")
        return kinds(run_ptx(ptx, grid=grid, block=32, cluster=cluster, shared_bytes=16, args=[0]))

    assert found(f"{alloc} {cluster_sync} {free}") == set()
    assert found(f"{alloc} {free}", cluster=1) == {"cluster"}
    assert found(f"@%p0 {alloc} @%p0 {free}") == {"deadlock"}
    assert found(f"{alloc} @%p0 {free} {cluster_sync} @!%p0 {free}") == {"deadlock"}
    late = "mapa.shared::cluster.u32 %r1, base, 0; @!%p0 st.shared::cluster.u32 [%r1+4], 1;"
    assert found(f"{alloc} {cluster_sync} {late} {cluster_sync} {free}") == set()
    assert found(f"{alloc} {cluster_sync} {late} {free}") == {"cluster"}
    # Whichever block runs first, and in a single cluster.
    for rank in (0, 1):
        start = f"""{alloc} setp.eq.u32 %p1, tid, 0; @%p1 mbarrier.init.shared.b64 [base+8], 32;
        {cluster_sync} mapa.shared::cluster.u32 %r1, base, {rank}; setp.ne.u32 %p0, %r0, {rank};
        @%p0 mbarrier.arrive.shared::cluster.b64 _, [%r1+8];"""
        wait = "@!%p0 mbarrier.try_wait.parity.shared.b64 %p2, [base+8], 0;"
        assert found(f"{start} {wait} {free}", grid=2) == set()
        assert found(f"{start} {free}", grid=2) == {"cluster"}
    with pytest.raises(LayoutError, match="mixes"):
        found(f"{alloc} {FREE.format(0, 32)}")


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from([0, 4]), st.sampled_from("lswb")), max_size=7))
def test_races_between_two_warps_are_those_of_the_definition(program):
    """`l` and `s` load and store one column, `w` waits for both, and `b` is a block barrier."""
    steps, is_wrong = [], False
    for at, (warp, step) in enumerate(program):
        store = f"add.u32 %r5, tid, {1000 * at}; @w{warp} " + ST.replace("tid", "%r5")
        load = f"@w{warp} " + LD.replace("result", f"%r{10 + at}")
        waits = by(f"w{warp}", WAIT_LD, WAIT_ST)
        steps.append({"l": load, "s": store, "w": waits, "b": SYNC}[step])
        for before, (other, earlier) in enumerate(program[:at]):
            if {step, earlier} in ({"s"}, {"s", "l"}):
                between = program[before:at]
                waited = between[between.index((other, "w")) :] if (other, "w") in between else []
                is_wrong |= not (waited if other == warp else "b" in [x for _, x in waited])
    assert bool(faults(*steps, WAIT_LD, WAIT_ST)) == is_wrong


@pytest.mark.parametrize(
    ("steps", "found"),
    [("first fence second", set()), ("first second", {"race"}), ("fence second first", {"race"})],
)
def test_an_mbarrier_may_follow_the_fence_of_others_as_in_cutlass(steps, found):
    texts = {
        "first": "@%p0 mbarrier.init.shared.b64 [base], 1;",
        "second": "@%p0 mbarrier.init.shared.b64 [base+8], 32;",
        "fence": "fence.mbarrier_init.release.cluster;",
    }
    body = f"""setp.eq.u32 %p0, tid, 0; {" ".join(texts[x] for x in steps.split())}
    barrier.cluster.arrive.relaxed; barrier.cluster.wait; mbarrier.arrive.shared.b64 _, [base+8];"""
    assert kinds(run_body(body)[0]) == found
