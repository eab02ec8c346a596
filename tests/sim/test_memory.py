"""Bounds, alignment, poison and the count of wavefronts."""

import numpy as np
import pytest

from tests.sim.kernels import LANES, fault_kinds, results, run_body


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("ld.global.u32 result, [slot+4];", "out-of-bounds"),
        ("st.global.u32 [slot+-4], lane;", "out-of-bounds"),
        ("ld.global.u32 result, [0];", "out-of-bounds"),
        ("mov.u64 %rd0, 64; ld.global.u32 result, [%rd0];", "out-of-bounds"),
        ("ld.global.u32 result, [out+2];", "misaligned"),
        ("ld.global.v2.u32 {%r0, %r1}, [out+4];", "misaligned"),
        ("st.shared.u32 [base+4096], lane;", "out-of-bounds"),
        ("st.shared.u32 [0], lane;", "out-of-bounds"),
        ("st.shared.v4.u32 [base+8], {0, 0, 0, 0};", "misaligned"),
        ("ld.shared.u32 result, [own];", "unwritten"),
        ("st.shared.u16 [own], lane; ld.shared.u32 result, [own];", "unwritten"),
        (".local .u32 few[2]; st.local.u32 [few+8], lane;", "out-of-bounds"),
        ("ld.param.u32 result, [out_param+8];", "out-of-bounds"),
    ],
)
def test_bad_access(body, kind):
    assert fault_kinds(body) == {kind}


def test_last_byte_is_in_bounds():
    body = "st.shared.u8 [base+4095], 200; bar.sync 0; ld.shared.s8 result, [smem+4095];"
    assert results(body) == [2**32 - 56] * 32


def test_masked_lanes_may_hold_any_address():
    assert not fault_kinds(
        "setp.lt.u32 %p0, lane, 31; @%p0 ld.global.u32 result, [slot+4]; bar.sync 0;"
    )


def test_a_fault_is_reported_once_per_line():
    run, _ = run_body("ld.shared.u32 %r0, [own]; st.global.u32 [slot], %r0;\n" * 2, block=128)
    first, second = run.faults
    assert second.line == first.line + 1
    assert "warp 0" in first.message


@pytest.mark.parametrize("body", ["mov.b32 result, %r0;", "ld.shared.u32 result, [own];"])
def test_unwritten_values_are_nan(body):
    _, out = run_body(body)
    assert np.isnan(out.view(np.float32)).all()
    assert np.isnan(out.view(np.float16)).all()


def test_dynamic_shared_memory_follows_the_static_at_its_alignment():
    body = """.shared .align 4 .b8 fixed[12]; mov.u32 %r0, fixed; sub.u32 result, base, %r0;
              st.shared.u32 [base+4092], 0;"""
    assert results(body) == [1024] * 32


def test_generic_addresses_reach_each_space():
    body = """.local .u32 mine; st.local.u32 [mine], 3; st.shared.u32 [own], 2;
              st.global.u32 [slot], 1; mov.u64 %rd0, slot; cvt.u64.u32 %rd1, own;
              setp.ge.u32 %p0, lane, 8; @%p0 cvta.shared.u64 %rd0, %rd1;
              setp.ge.u32 %p0, lane, 16; @%p0 cvta.local.u64 %rd0, mine;
              ld.u32 result, [%rd0];"""
    assert results(body) == [1] * 8 + [2] * 8 + [3] * 16


@pytest.mark.parametrize(
    ("stride_bytes", "access", "wavefronts", "ideal"),
    [
        (4, "st.shared.u32 [%r0], 0", 1, 1),
        (128, "st.shared.u32 [%r0], 0", 32, 1),
        (128, "@%p0 st.shared.u32 [%r0], 0", 5, 1),
        (0, "ld.shared.u32 %r1, [%r0]", 1, 1),
        (0, "ld.shared.v4.u32 {%r1, %r2, %r3, %r4}, [%r0]", 2, 2),
        (32, "st.shared.v4.u32 [%r0], {0, 0, 0, 0}", 8, 4),
        (32, "cp.async.cg.shared.global [%r0], [out], 16", 8, 4),
        (16, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r0]", 2, 2),
        (128, "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r0], {lane}", 8, 1),
    ],
)
def test_wavefronts(stride_bytes, access, wavefronts, ideal):
    body = f"mad.lo.u32 %r0, lane, {stride_bytes}, base; setp.lt.u32 %p0, lane, 5; {access};"
    run, _ = run_body(body)
    assert (run.wavefronts, run.ideal) == (wavefronts, ideal)


@pytest.mark.parametrize("transposes", [False, True])
def test_stmatrix(transposes):
    body = f"""mad.lo.u32 %r0, lane, 0x20002, 0x10000; mad.lo.u32 %r1, lane, 16, base;
        stmatrix.sync.aligned.m8n8.x1{".trans" * transposes}.shared.b16 [%r1], {{%r0}};
        ld.shared.u32 result, [own];"""
    matrix = np.array(results(body), np.uint32).view(np.uint16).reshape(8, 8)
    assert np.array_equal(matrix.T if transposes else matrix, np.arange(64).reshape(8, 8))


def test_lanes_may_reach_different_arrays():
    body = """ld.param.u64 %rd0, [other]; setp.lt.u32 %p0, lane, 4; selp.b64 %rd0, %rd0, out, %p0;
              ld.global.u32 result, [%rd0]; bar.sync 0;"""
    got = results(body, params=", .param .u64 other", args=[np.array([9], np.int32)])
    assert got == (9 * (LANES < 4)).tolist()


@pytest.mark.parametrize(("used", "kinds"), [("%r2", set()), ("%r3", {"unwritten"})])
def test_the_spare_element_of_a_vector_is_not_read(used, kinds):
    body = f"""mad.lo.u32 %r4, tid, 16, base;
        st.shared.v2.u32 [%r4], {{tid, tid}}; st.shared.u32 [%r4+8], tid;
        ld.shared.v4.u32 {{%r0, %r1, %r2, %r3}}, [%r4]; add.u32 result, %r0, {used};"""
    assert fault_kinds(body) == kinds


def test_a_bad_constant_address_is_blamed_on_its_lane():
    body = ".const .b32 table[20]; mov.u64 %rd0, table; mad.wide.u32 %rd0, lane, 4, %rd0;"
    (fault,) = run_body(f"{body} ld.const.u32 result, [%rd0];")[0].faults
    assert (fault.kind, fault.threads[0].index) == ("out-of-bounds", 20)


def test_a_constant_load_fetches_no_sectors():
    run, out = run_body(".const .b32 table[2] = {5, 7}; ld.const.u32 result, [table+4];")
    assert (run.faults, set(out.tolist())) == ([], {7})
    assert [each.site.opcode for each in run.instructions] == ["st.global.u32"]


@pytest.mark.parametrize(
    "fence",
    [
        "membar.sys",
        "fence.sc.cluster",
        "fence.acquire.cta",
        "fence.release.sync_restrict::shared::cta.cluster",
        "fence.acquire.sync_restrict::shared::cluster.cluster",
        "fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster",
        "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster",
        "fence.proxy.alias",
        "membar.proxy.alias",
    ],
)
def test_mmio_and_fences_change_no_value(fence):
    body = f"""st.mmio.relaxed.sys.global.u32 [slot], lane; {fence};
        ld.mmio.relaxed.sys.u32 result, [slot];"""
    assert results(body) == LANES.tolist()
