"""Tensor maps of every rank, from the host and from the device, against numpy's own slicing."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.cuda import parameters
from layoutsmt.errors import LayoutError
from layoutsmt.sim import LazyArray, Pointer, TensorMap, UnsupportedPtxError
from tests.sim.kernels import fault_kinds, kinds, run_body

MAP = ", .param .align 64 .b8 map[128]"
TILE = ", .param .u64 tile"
BARRIER = "[base+8184]"
TRACKED = "mbarrier::complete_tx::bytes"
STORED = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def tensor(corner, at="map"):
    return f"[{at}, {{{', '.join(map(str, reversed(corner)))}}}]"


def tracked(copy, size_bytes):
    return f"""mbarrier.init.shared.b64 {BARRIER}, 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, {BARRIER}, {size_bytes}; {copy}, {BARRIER};
        mbarrier.try_wait.parity.shared.b64 %p1, {BARRIER}, 0;"""


def load(corner, size_bytes, at="map"):
    """Loads a box, and copies the tile to the parameter `tile`."""
    opcode = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.{TRACKED}"
    return f"""{tracked(f"{opcode} [base], {tensor(corner, at)}", size_bytes)}
        ld.param.u64 %rd0, [tile];
        cp.async.bulk.global.shared::cta.bulk_group [%rd0], [base], {size_bytes}; {STORED}"""


def store(corner, size_bytes, reduction=""):
    """Stores the parameter `tile` as a box."""
    fetch = f"cp.async.bulk.shared::cta.global.{TRACKED} [base], [%rd0], {size_bytes}"
    opcode = f"cp{'.reduce' * bool(reduction)}.async.bulk.tensor.{len(corner)}d.global.shared::cta"
    return f"""ld.param.u64 %rd0, [tile]; {tracked(fetch, size_bytes)}
        {opcode}{reduction}.tile.bulk_group {tensor(corner)}, [base]; {STORED}"""


def run(body, *args, params=MAP + TILE):
    return run_body(body, block=1, shared_bytes=8192, params=params, args=args)[0]


def swizzle(box, swizzle_bytes):
    """Converts between a box in row-major order and its tile, in either direction."""
    offsets = np.arange(box.nbytes)
    moved = offsets ^ offsets >> 3 & max(swizzle_bytes - 16, 0)
    return np.ascontiguousarray(box).reshape(-1).view(np.uint8)[moved].view(box.dtype)


@st.composite
def boxes(draw, lowest):
    """A map over a permuted, padded view, its whole array, and a corner."""
    dtype = np.dtype(draw(st.sampled_from(["u1", "u2", "i4", "u8"])))
    outer, chunk = draw(st.integers(0, 4)), 16 // dtype.itemsize
    swizzle_bytes = draw(st.sampled_from([0, 32, 64, 128]))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(outer)]

    width, most = draw(st.integers(1, 9 * chunk)), 6 if outer < 3 else 2
    shape = [*each(1, 4), 10 * chunk]
    whole = (np.arange(math.prod(shape)) % 251 + 1).astype(dtype).reshape(shape)
    view = whole[..., chunk : chunk + width].transpose(*draw(st.permutations(range(outer))), outer)
    box = *each(1, most), (swizzle_bytes or 16 * draw(st.integers(1, 3))) // dtype.itemsize
    corner = *each(lowest, 2), chunk * draw(st.integers(lowest, 3))
    return TensorMap(view, box, swizzle_bytes, element_strides=(*each(1, 2), 1)), whole, corner


def window(tensor_map, corner):
    """The array with zeros around it, the slices of the box, and those of the array."""
    margins = [(2, 8)] * (len(corner) - 1) + [(32, 256)]
    axes = list(zip(margins, corner, tensor_map.box, tensor_map.element_strides, strict=True))
    box = tuple(slice(low + at, low + at + n, step) for (low, _), at, n, step in axes)
    return np.pad(tensor_map.array, margins), box, tuple(slice(a, -b) for a, b in margins)


@pytest.mark.slow
@settings(max_examples=40)
@given(boxes(lowest=-2))
def test_a_load_is_a_slice_of_the_padded_array(case):
    tensor_map, _, corner = case
    padded, box, _ = window(tensor_map, corner)
    tile = np.full(padded[box].size, 77, padded.dtype)
    assert not run(load(corner, tile.nbytes), tensor_map, tile).faults
    assert np.array_equal(tile, swizzle(padded[box], tensor_map.swizzle_bytes))


@pytest.mark.slow
@settings(max_examples=40)
@given(boxes(lowest=0))
def test_a_store_is_clipped_to_the_array(case):
    tensor_map, whole, corner = case
    padded, box, inside = window(tensor_map, corner)
    padded[box] = np.random.default_rng(0).integers(0, 256, padded[box].shape)
    tile, before = swizzle(padded[box], tensor_map.swizzle_bytes), whole.copy()
    changes = np.count_nonzero(padded[inside] != tensor_map.array)
    assert not run(store(corner, tile.nbytes), tensor_map, tile).faults
    assert np.array_equal(tensor_map.array, padded[inside])
    assert np.count_nonzero(whole != before) == changes


def test_a_map_of_its_own_shape_over_a_lazy_array():
    array = LazyArray(np.int64, 2**37, lambda start, count: np.arange(start, start + count))
    tensor_map = TensorMap(Pointer(array, 32), (2, 2), shape=(2**10, 6), strides=(2**27, 1))
    tile = np.zeros(4, np.int64)
    assert not run(load((1023, 4), 32), tensor_map, tile).faults
    assert tile.tolist() == [1023 * 2**27 + 8, 1023 * 2**27 + 9, 0, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_nan_fill(dtype):
    tile = np.zeros(16, dtype)
    tensor_map = TensorMap(np.ones(3, dtype), (16,), nan_fill=True)
    assert not run(load((0,), tile.nbytes), tensor_map, tile).faults
    assert np.isnan(tile).tolist() == [False] * 3 + [True] * 13


WORDS = np.arange(64, dtype=np.uint32).reshape(8, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (9, 8)}, "spans bytes 0 to 288, and its array has 256"),
        ({"strides": (8,)}, "2 extents, and 1 strides"),
        ({"element_strides": (9, 1)}, "from 1 to 8"),
        ({"nan_fill": True}, "u32 cannot be filled with NaN"),
        ({"array": Pointer(WORDS, 4), "shape": (4, 8)}, "starts 4 bytes past"),
        ({"array": WORDS[:, :4], "shape": (4, 4)}, "needs a C-contiguous"),
        ({"array": Pointer((1, 2))}, "needs an array"),
    ],
)
def test_bad_geometry(options, message):
    with pytest.raises(LayoutError, match=message):
        TensorMap(**{"array": WORDS, "box": (1, 4)} | options)


def box_through(prologue, *args, params=MAP, corner=(2, 4), at="%rd7"):
    """The kinds of fault, and the 2 by 4 words that a map at `at` gives."""
    tile = np.zeros((2, 4), np.uint32)
    trace = run(prologue + load(corner, 32, at), *args, tile, params=params + TILE)
    return kinds(trace), tile.tolist()


BOX = TensorMap(WORDS, (2, 4))
FOUND = set(), WORDS[2:4, 4:].tolist()
SCRATCH = ", .param .u64 scratch"
AT_SCRATCH = "ld.param.u64 %rd7, [scratch];"
TO_SHARED = "".join(
    f"ld.param.v2.u64 {{%rd0, %rd1}}, [map+{at}];"
    f"st.shared.v2.u64 [base+{1024 + at}], {{%rd0, %rd1}};"
    for at in range(0, 128, 16)
)


def test_a_map_is_read_from_wherever_it_lies():
    in_struct = ", .param .align 64 .b8 s[192]"
    assert box_through("", (1, BOX), params=in_struct, at="s+64") == FOUND
    assert box_through(AT_SCRATCH, Pointer((BOX, BOX), 128), params=SCRATCH) == FOUND
    copy = AT_SCRATCH + TO_SHARED.replace("shared", "global").replace("base", "%rd7")
    copied = box_through(copy, BOX, np.zeros(2048, np.uint8), params=MAP + SCRATCH, at="%rd7+1024")
    assert copied == FOUND
    assert box_through("", (1, BOX), params=in_struct, at="s")[0] == {"out-of-bounds"}
    assert box_through("", (1, BOX), params=in_struct, at="s+16")[0] == {"misaligned"}
    assert box_through("", BOX, at="map", corner=(0, 2, 4))[0] == {"out-of-bounds"}
    in_shared = f"{TO_SHARED} cvt.u64.u32 %rd7, base; cvta.shared.u64 %rd7, %rd7;"
    assert box_through(in_shared, BOX, at="%rd7+1024")[0] == {"out-of-bounds"}


FIELDS = {
    "global_address": ["%rd6"],
    "rank": ["1"],
    "box_dim": ["0, 4", "1, 2"],
    "global_dim": ["0, 8", "1, 8"],
    "global_stride": ["0, 32"],
    "element_stride": ["0, 1", "1, 1"],
    **{name: ["0"] for name in ("interleave_layout", "swizzle_mode", "fill_mode")},
    "elemtype": ["2"],
}
RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%rd7], 128;"
PUBLISH = f"""tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
    [%rd7], [base+1024], 128; {ACQUIRE}"""


def built(fields, space=".shared::cta", start="", without="no text"):
    """Has lane 0 build a map. Returns the kinds of fault, and the box that the map gives."""
    at = "[base+1024]" if "shared" in space else "[%rd7]"
    steps = "".join(
        f"@%p0 tensormap.replace.tile.{name}{space}.b1024"
        f".b{64 if name in ('global_address', 'global_stride') else 32} {at}, {value};"
        for name, values in fields.items()
        for value in values
    )
    finish = PUBLISH if "shared" in space else RELEASE
    body = f"""{AT_SCRATCH} ld.param.u64 %rd6, [words]; setp.eq.u32 %p0, tid, 0; {start}
        bar.sync 0; {steps} {finish} @!%p0 exit; {ACQUIRE} {load((2, 4), 32, "%rd7")}"""
    body = body.replace(without, "")
    tile, params = np.zeros((2, 4), np.uint32), f"{MAP}{SCRATCH}, .param .u64 words{TILE}"
    args = TensorMap(0 * WORDS, (2, 4)), np.zeros(128, np.uint8), WORDS, tile
    return fault_kinds(body, shared_bytes=8192, params=params, args=args), tile.tolist()


@pytest.mark.parametrize("space", [".shared::cta", ".global", ""])
def test_a_map_built_on_the_device(space):
    assert built(FIELDS, space) == FOUND


@pytest.mark.parametrize(
    ("space", "fence"), [(".shared::cta", ACQUIRE), (".global", ACQUIRE), (".global", RELEASE)]
)
def test_a_map_built_on_the_device_needs_both_fences(space, fence):
    assert built(FIELDS, space, without=fence)[0] == {"unfenced"}


@pytest.mark.parametrize(("fences", "found"), [(RELEASE + ACQUIRE, set()), (RELEASE, {"unfenced"})])
def test_each_change_needs_its_own_acquire(fences, found):
    change = "tensormap.replace.tile.global_dim.global.b1024.b32 [%rd7], 1, {};".format
    prologue = f"{AT_SCRATCH} {change(6)} {RELEASE} {ACQUIRE} {change(7)} {fences}"
    assert box_through(prologue, BOX, params=SCRATCH) == (found, FOUND[1])


def test_another_warp_may_release_a_map():
    body = f"""{AT_SCRATCH} setp.eq.u32 %p0, tid, 0; setp.eq.u32 %p1, tid, 32;
        @%p0 tensormap.replace.tile.global_dim.global.b1024.b32 [%rd7], 1, 6;
        bar.sync 0; @%p1 {RELEASE} bar.sync 0; {ACQUIRE}"""
    assert not fault_kinds(body, block=64, params=SCRATCH, args=[BOX])


def test_a_copy_of_a_map_is_pointed_at_another_array():
    assert built({"global_address": ["%rd6"]}, start=TO_SHARED) == FOUND


@pytest.mark.parametrize(
    "change",
    [
        *({name: []} for name in FIELDS),
        {"global_stride": ["0, 36"]},
        {"global_stride": ["0, 256"]},
        {"box_dim": ["0, 4", "1, 65538"]},
    ],
    ids=str,
)
def test_a_map_that_is_incomplete_or_wrong_is_a_fault(change):
    assert built(FIELDS | change)[0] == {"out-of-bounds"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"interleave_layout": ["1"]}, "interleave_layout is 1"),
        ({"elemtype": ["11"]}, "elemtype is 11"),
        ({"swizzle_mode": ["3"]}, "narrower"),
        ({"element_stride": ["0, 2", "1, 1"]}, "innermost element stride"),
    ],
)
def test_a_map_that_is_not_modelled_is_refused(change, message):
    with pytest.raises(UnsupportedPtxError, match=f"line .*{message}"):
        built(FIELDS | change)


def test_a_prefetch_needs_a_map():
    prefetch = "cp.async.bulk.prefetch.tensor.2d.L2.global [map, {0, 0}];"
    assert not fault_kinds(prefetch, params=MAP, args=[BOX])
    assert fault_kinds(prefetch, params=MAP, args=[np.void(128)]) == {"out-of-bounds"}


@pytest.mark.parametrize(
    ("name", "dtype", "oracle"),
    [
        ("add", np.float32, np.add),
        ("add", ml_dtypes.bfloat16, np.add),
        ("min", np.int32, np.minimum),
        ("max", np.uint64, np.maximum),
        ("max", np.float16, np.maximum),
        ("xor", np.int64, np.bitwise_xor),
    ],
)
def test_a_reduction_has_the_maps_type(name, dtype, oracle):
    whole, tile = np.random.default_rng(0).integers(-9, 9, (2, 2, 8)).astype(dtype)
    expected = whole.copy()
    expected[:, :5] = oracle(whole, tile)[:, :5]
    body = store((0, 0), tile.nbytes, f".{name}")
    assert not run(body, TensorMap(whole[:, :5], (2, 8)), tile).faults
    assert np.array_equal(whole, expected)


def test_a_reduction_that_the_manual_does_not_list_is_refused():
    with pytest.raises(UnsupportedPtxError, match=r"\.add on a map of u8"):
        run(store((0,), 16, ".add"), TensorMap(np.zeros(16, np.uint8), (16,)), WORDS)


@pytest.mark.parametrize("columns", [5, 6])
def test_unwritten_bytes_matter_only_where_the_box_is_stored(columns):
    body = f"""and.b32 %r0, tid, 7; setp.lt.u32 %p0, %r0, 5; setp.lt.and.u32 %p0, tid, 24, %p0;
        @%p0 st.shared.u32 [own], tid; fence.proxy.async; bar.sync 0; setp.eq.u32 %p0, tid, 0;
        @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {{0, 0}}], [base];
        {STORED}"""
    array = np.zeros((3, 8), np.uint32)[:, :columns]
    found = fault_kinds(body, params=MAP, args=[TensorMap(array, (4, 8))])
    assert found == (set() if columns == 5 else {"unwritten"})
    assert np.array_equal(array[:, :5], WORDS[:3, :5])


def test_the_driver_is_given_axes_innermost_first(monkeypatch):
    calls = []
    monkeypatch.setattr(parameters, "_encoder", lambda: lambda *args: calls.append(args) or 0)
    monkeypatch.setattr(parameters, "_option", lambda _, name: name)
    monkeypatch.setattr(parameters, "check", lambda *_: None)
    view = np.zeros((3, 5, 16), np.float32)[..., :12].transpose(1, 0, 2)
    tensor_map = TensorMap(view, (4, 2, 8), 32, element_strides=(2, 1, 1), nan_fill=True)
    parameters.ParameterBlock([tensor_map], [128], lambda array: 4096)
    ((_, data_type, rank, address, shape, strides, box, steps, *options),) = calls
    assert (data_type, rank, address) == ("DATA_TYPE_FLOAT32", 3, 4096)
    assert (shape[:], strides[:2], box[:], steps[:]) == (
        [12, 3, 5],
        [320, 64],
        [8, 2, 4],
        [1, 1, 2],
    )
    assert options[-1] == "FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA"
