"""cp.async, mbarriers, TMA and wgmma, one rule at a time."""

import numpy as np
import pytest

from layoutsmt.sim import TensorMap, UnsupportedPtxError, run_ptx
from tests.sim.kernels import LANES, fault_kinds, kernel, kinds, results

SOURCE = "st.global.u32 [slot], lane;"
COPY = "cp.async.ca.shared.global [own], [slot], 4;"
COMMIT = "cp.async.commit_group;"
READ = "ld.shared.u32 result, [own];"
MAP = ", .param .align 64 .b8 map[128]"


@pytest.mark.parametrize(
    ("between", "has_landed"),
    [
        (f"{COMMIT} cp.async.wait_group 0;", True),
        (f"{COMMIT} {COMMIT} cp.async.wait_group 1;", True),
        ("cp.async.wait_all;", True),
        (f"{COMMIT} cp.async.wait_group 1;", False),
        ("cp.async.wait_group 0;", False),
        (f"{COMMIT} bar.sync 0;", False),
        (f"{COMMIT} setp.ne.u32 %p0, lane, 7; @%p0 cp.async.wait_group 0;", False),
    ],
)
def test_a_copy_lands_at_its_wait(between, has_landed):
    body = SOURCE + COPY + between + READ
    if has_landed:
        assert results(body) == LANES.tolist()
    else:
        assert fault_kinds(body) == {"in-flight"}


def test_store_into_a_copy():
    assert fault_kinds(COPY + "st.shared.u32 [own], 0;") == {"in-flight"}


def test_short_source_is_padded_with_zeros():
    body = f"""st.global.u32 [slot], -1; rem.u32 %r0, lane, 5;
               cp.async.ca.shared.global [own], [slot], 4, %r0; cp.async.wait_all; {READ}"""
    assert results(body) == [256 ** (lane % 5) - 1 for lane in range(32)]


@pytest.mark.parametrize("negation", ["", "!"])
def test_an_ignored_source_is_not_read(negation):
    body = f"""{SOURCE} setp.{"lt" if negation else "ge"}.u32 %p0, lane, 5;
        setp.lt.u32 %p1, lane, 5; selp.b64 %rd0, slot, 0, %p1;
        cp.async.ca.shared.global [own], [%rd0], 4, {negation}%p0; cp.async.wait_all; {READ}"""
    assert results(body) == [*range(5), *[0] * 27]


INIT = "setp.eq.u32 %p0, tid, 0; @%p0 mbarrier.init.shared.b64 [base], 32; bar.sync 0;"
ARRIVE = "mbarrier.arrive.shared.b64 %rd0, [base];"
EXPECT = "@%p0 mbarrier.expect_tx.shared.b64 [base], 16;"
NO_COMPLETE = "mbarrier.arrive.noComplete.shared.b64 %rd0, [base], 1;"
WAIT = "spin: mbarrier.try_wait.shared.b64 %p1, [base], %rd0; @!%p1 bra spin;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (INIT + ARRIVE + WAIT, set()),
        (ARRIVE, {"mbarrier"}),
        (INIT + "st.shared.u32 [own], 0;" + ARRIVE, {"mbarrier"}),
        (INIT + "@%p0 mbarrier.inval.shared.b64 [base];" + ARRIVE, {"mbarrier"}),
        (INIT.replace(", 32", ", 33") + ARRIVE + WAIT, {"deadlock"}),
        (INIT + EXPECT + ARRIVE + WAIT, {"deadlock"}),
        (INIT + EXPECT + ARRIVE + EXPECT.replace("expect", "complete") + WAIT, set()),
        (INIT + NO_COMPLETE, {"mbarrier"}),
        (INIT.replace(", 32", ", 64") + NO_COMPLETE + "bar.sync 0;" + ARRIVE + WAIT, set()),
        ("mbarrier.init.shared.b64 [base+4], 1;", {"misaligned"}),
    ],
)
def test_mbarrier(body, expected):
    assert fault_kinds(body) == expected


@pytest.mark.parametrize(("leave", "expected"), [("arrive_drop", set()), ("arrive", {"deadlock"})])
def test_a_thread_that_drops_out_is_not_expected_again(leave, expected):
    body = f"{INIT} @%p0 mbarrier.{leave}.shared.b64 _, [base]; @%p0 exit;"
    rounds = ARRIVE + WAIT + ARRIVE + WAIT.replace("spin", "again")
    assert fault_kinds(body + rounds) == expected


def test_pending_count_is_that_before_the_arrival():
    body = INIT.replace(", 32", ", 40") + NO_COMPLETE + "mbarrier.pending_count.b64 result, %rd0;"
    assert sorted(results(body)) == list(range(9, 41))


def test_a_poll_may_fail_without_deadlock():
    poll = "mbarrier.test_wait.parity.shared.b64 %p1, [base], 0; selp.u32 %r0, 1, 0, %p1;"
    body = f"{INIT} {poll} mov.u32 result, %r0; {ARRIVE} {poll} mad.lo.u32 result, %r0, 2, result;"
    assert results(body) == [2] * 32


def test_lanes_of_one_warp_may_wait_for_each_other():
    body = """setp.eq.u32 %p0, tid, 0; @%p0 mbarrier.init.shared.b64 [base], 31; bar.sync 0;
              @!%p0 bra arrive;
              spin: mbarrier.try_wait.parity.shared.b64 %p1, [base], 0; @!%p1 bra spin;
              arrive: @!%p0 mbarrier.arrive.shared.b64 _, [base];"""
    assert not fault_kinds(body)


def load_box(tensor_map, row, column, offset_bytes=0):
    """The 1024 bytes of shared memory that a box was loaded to."""
    body = f"""setp.eq.u32 %p0, tid, 0; @%p0 mbarrier.init.shared.b64 [base+4088], 1;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [base+4088], 1024;
        @%p0 cp.async.bulk.tensor.2d.shared::cta.global.tile.mbarrier::complete_tx::bytes
            [base+{offset_bytes}], [map, {{{column}, {row}}}], [base+4088];
        bar.sync 0; mbarrier.try_wait.parity.shared.b64 %p1, [base+4088], 0;
        ld.shared.u32 result, [own+{offset_bytes}];"""
    return np.array(results(body, block=256, params=MAP, args=[tensor_map]))


@pytest.mark.parametrize("offset_bytes", [0, 128])
@pytest.mark.parametrize(("swizzle", "mask"), [(0, 0), (32, 0x10), (64, 0x30), (128, 0x70)])
def test_tma_swizzles_absolute_addresses(swizzle, mask, offset_bytes):
    array = np.arange(256, dtype=np.uint32).reshape(-1, max(swizzle, 16) // 4)
    words = load_box(TensorMap(array, array.shape, swizzle), 0, 0, offset_bytes)
    addresses = offset_bytes + 4 * np.arange(256)
    assert np.array_equal(words, ((addresses ^ addresses >> 3 & mask) - offset_bytes) // 4)


@pytest.mark.parametrize(("row", "column"), [(-3, -4), (5, 8), (20, 0), (-20, 0)])
def test_tma_loads_zeros_outside_the_array(row, column):
    array = np.arange(1, 161, dtype=np.uint32).reshape(10, 16)[:, :12]
    words = load_box(TensorMap(array, (16, 16)), row, column)
    assert np.array_equal(words, np.pad(array, 32)[32 + row :, 32 + column :][:16, :16].ravel())


def test_tma_store_needs_its_tile_until_the_wait():
    store = """st.shared.u32 [own], lane; fence.proxy.async; bar.sync 0; setp.eq.u32 %p0, tid, 0;
        @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 0}], [base];
        cp.async.bulk.commit_group;"""
    wait, reuse = "cp.async.bulk.wait_group.read 0; bar.sync 0;", "st.shared.u32 [own], 0;"
    array = np.zeros((4, 8), np.int32)
    options = {"params": MAP, "args": [TensorMap(array, (4, 8))]}
    assert not fault_kinds(store + wait + reuse, **options)
    assert np.array_equal(array.ravel(), LANES)
    assert fault_kinds(store + wait.replace("bar.sync 0;", "") + reuse, **options) == {"race"}
    assert fault_kinds(store + reuse + wait, **options) == {"input-changed"}
    assert fault_kinds(store.replace(".async;", ".async.global;") + wait, **options) == {"unfenced"}
    assert fault_kinds(store.replace("[map,", "[out,"), **options) == {"out-of-bounds"}


def place(rows, major, swizzle, leading, stride):
    """The element offset of each (row, k), written from the manual's canonical layouts."""
    row, k = np.indices((rows, 16))
    span, leading, stride = swizzle // 2, leading // 2, stride // 2
    if major == "K" and swizzle:
        offsets = row % 8 * span + row // 8 * stride + k
    elif major == "K":
        offsets = row % 8 * 8 + row // 8 * stride + k % 8 + k // 8 * leading
    elif swizzle:
        offsets = row % span + row // span * leading + k % 8 * span + k // 8 * stride
    else:
        offsets = row % 8 + row // 8 * stride + k % 8 * 8 + k // 8 * leading
    return offsets ^ offsets >> 3 & max(span - 8, 0)


def wgmma(n, major="K", swizzle=0, after="WAIT MOVES", scale=1, extra_bits=0, faults=()):
    """Whether one wgmma gives A * B^T. The results are stored from the registers `e`."""
    leading, stride = (4096, 128) if not swizzle else (2048, 1024)
    if major == "MN" and swizzle:
        leading, stride = 16 * swizzle, 8 * swizzle
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (64, 16)), rng.integers(-3, 4, (n, 16))
    image = np.zeros(4096 + 16384, np.float16)
    image[place(64, major, swizzle, leading, stride)] = a
    image[4096 + place(n, major, swizzle, leading, stride)] = b
    fields = leading << 12 | stride << 28 | {0: 0, 128: 1, 64: 2, 32: 3}[swizzle] << 62
    count, transposed = n // 2, int(major == "MN")
    moves = "".join(f"mov.b32 e{i}, d{i};" for i in range(count))
    after = after.replace("MOVES", moves).replace("WAIT", "wgmma.wait_group.sync.aligned 0;")
    copy = "cp.async.cg.shared.global [%r0+{0}], [%rd0+{0}], 16;"
    body = f""".reg .f32 d<{count}>, e<{count}>;
        ld.param.u64 %rd0, [image]; mad.wide.u32 %rd0, tid, 16, %rd0; mad.lo.u32 %r0, tid, 16, base;
        {"".join(map(copy.format, range(0, image.nbytes, 2048)))}
        cp.async.wait_all; fence.proxy.async; bar.sync 0;
        cvt.u64.u32 %rd1, base; shr.u64 %rd1, %rd1, 4; or.b64 %rd1, %rd1, {fields | extra_bits};
        add.u64 %rd2, %rd1, 512; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16
            {{{", ".join(f"d{i}" for i in range(count))}}}, %rd1, %rd2, 0, {scale}, 1,
            {transposed}, {transposed};
        wgmma.commit_group.sync.aligned;
        {after}
        {"".join(f"st.global.f32 [slot+{512 * i}], e{i};" for i in range(count))}
        ret;"""
    out = np.zeros((count, 128), np.float32)
    ptx = kernel(body, ", .param .u64 image")
    run = run_ptx(ptx, grid=1, block=128, shared_bytes=40960, args=[out, image])
    assert kinds(run) == set(faults)
    value, thread = np.indices(out.shape)
    rows = thread // 32 * 16 + thread % 32 // 4 + value // 2 % 2 * 8
    columns = value // 4 * 8 + thread % 4 * 2 + value % 2
    return np.array_equal(out, scale * (a @ b.T)[rows, columns])


@pytest.mark.slow
@pytest.mark.parametrize("n", [8, 72, 256])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("major", ["K", "MN"])
def test_wgmma_layouts(major, swizzle, n):
    assert wgmma(n, major, swizzle)


def test_wgmma_negates():
    assert wgmma(8, scale=-1)


@pytest.mark.parametrize(
    "after",
    [
        "MOVES WAIT",
        "setp.eq.u32 %p0, lane, 0; @%p0 bra other; MOVES bra join; other: MOVES join: WAIT",
    ],
    ids=["whole warp", "diverged"],
)
def test_accumulators_may_be_moved_in_flight(after):
    assert wgmma(16, after=after)


def test_accumulators_may_not_be_used_in_flight():
    assert wgmma(16, after="WAIT MOVES add.f32 e0, d0, 0f00000000;")
    assert not wgmma(16, after="MOVES add.f32 e0, d0, 0f00000000; WAIT", faults=["wgmma"])


def test_base_offset_is_refused():
    with pytest.raises(UnsupportedPtxError, match="base offset"):
        wgmma(8, swizzle=128, extra_bits=1 << 49)
