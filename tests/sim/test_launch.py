"""Arguments, launch shapes, and bad input, which must always be a LayoutError."""

import contextlib
import random
import re

import ml_dtypes
import numpy as np
import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.sim import TensorMap, UnsupportedPtxError, run_ptx
from tests.sim.kernels import DATA, kernel, results, run_body

EMPTY = ".entry empty() { ret; }"
HALVES = np.zeros((64, 64), np.float16)


def test_three_dimensional_launch():
    axes = [f"%{name}.{axis}" for name in ("ctaid", "tid") for axis in "zyx"]
    digits = "".join(f"mad.lo.u32 %r0, %r0, %n{axis[1:]}, {axis};" for axis in axes)
    ptx = kernel(f"mov.u32 %r0, 0; {digits} mad.wide.u32 slot, %r0, 4, out; mov.u32 result, %r0;")
    out = np.zeros(2 * 3 * 2 * 5 * 3 * 4, np.uint32)
    assert not run_ptx(ptx, grid=(2, 3, 2), block=(5, 3, 4), args=[out]).faults
    assert out.tolist() == list(range(len(out)))


@pytest.mark.parametrize(
    ("declaration", "value", "load", "expected"),
    [
        (".u32 x", -1, "u32 result, [x]", 2**32 - 1),
        (".u64 x", np.int64(5 << 32), "u32 result, [x+4]", 5),
        (".f32 x", 1, "b32 result, [x]", 0x3F800000),
        (".f32 x", np.float64(-2), "b32 result, [x]", 0xC0000000),
        (".u16 x", ml_dtypes.bfloat16(1), "u16 result, [x]", 0x3F80),
        (".u8 x", True, "u8 result, [x]", 1),
    ],
)
def test_scalar_argument(declaration, value, load, expected):
    got = results(f"ld.param.{load};", params=f", .param {declaration}", args=[value])
    assert got == [expected] * 32


@pytest.mark.parametrize(
    ("declaration", "value", "message"),
    [
        (".u32 x", HALVES, "is an array, but"),
        (".u32 x", 1.5, "is a float, but"),
        (".u32 x", np.float32(1), "is a float32, but"),
        (".u32 x", 2**32, "more than 32 bits"),
        (".f32 x", 10**400, "too large"),
        (".u64 x", [1, 2], "is a list, but"),
        (".u32 x", None, "is a pointer, but"),
        (".u64 x", HALVES.T, "not C-contiguous"),
        (".u64 x", np.array([None]), "dtype object"),
        (".b8 x[128]", HALVES, "is an array, but"),
        (".u32 x", TensorMap(HALVES, (8, 8)), "is a tensor map, but"),
        (".b8 x[128]", TensorMap(HALVES, (8, 8), 128), "narrower"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_argument(declaration, value, message):
    with pytest.raises(LayoutError, match=message):
        run_body("", params=f", .param {declaration}", args=[value])


def test_read_only_array():
    out = np.zeros(32, np.uint32)
    out.flags.writeable = False
    with pytest.raises(LayoutError, match="read-only"):
        run_ptx(kernel(""), grid=1, block=32, args=[out])


@pytest.mark.parametrize(
    ("ptx", "options", "message"),
    [
        (EMPTY, {"grid": 0}, "at least 1"),
        (EMPTY, {"grid": (1, 1, 1, 1)}, "one to three"),
        (EMPTY, {"grid": (1, 70000)}, "exceeds"),
        (EMPTY, {"block": "32"}, "must be an integer"),
        (EMPTY, {"block": (64, 32)}, "at most 1024"),
        (EMPTY, {"shared_bytes": -1}, "at least 0"),
        (EMPTY, {"shared_bytes": 2**40}, "exceed"),
        (EMPTY, {"args": [1]}, "takes 0 arguments, not 1"),
        (EMPTY, {"args": HALVES}, "list or a tuple"),
        (EMPTY, {"kernel": "empt"}, "did you mean 'empty'"),
        (EMPTY + EMPTY.replace("empty", "other"), {}, "choose a kernel"),
        (EMPTY.replace("{", ".reqntid 64 {"), {}, "reqntid"),
        (EMPTY.replace("{", ".maxntid 4, 4, 1 {"), {}, "maxntid"),
        (EMPTY.replace("{", ".reqnctapercluster 2 {"), {"grid": (3, 2)}, "not a multiple"),
        (EMPTY.replace("{", ".reqnctapercluster 4, 4 {"), {"grid": (4, 4)}, "at most 8"),
        (EMPTY.replace("{", ".reqnctapercluster 0 {"), {}, "cannot have the values"),
        (EMPTY.replace("{", ".explicitcluster {"), {}, "cluster: .* shape open"),
        (EMPTY.replace("{", ".blocksareclusters {"), {}, "not supported"),
        (EMPTY.encode(), {}, "must be a str"),
        ("", {}, "no kernel"),
        ("__global__ void f() {}", {}, "line 1: expected a PTX directive"),
        (EMPTY[:-1], {}, "end of the text"),
    ],
)
def test_bad_launch(ptx, options, message):
    with pytest.raises(LayoutError, match=message):
        run_ptx(ptx, **{"grid": 1, "block": 32} | options)


def test_only_the_chosen_kernel_is_decoded():
    ptx = EMPTY + ".func helper() { ret; } .entry other() { brkpt; }"
    assert run_ptx(ptx, grid=1, block=1, kernel="empty").faults == []


def test_debug_information_is_skipped():
    body = '.loc 1 3 33, function_name $L0, inlined_at 1 10 2\n.pragma "nounroll"; /* ; */'
    ptx = kernel(body) + '\n.file 1 "a;b.cu"\n.section .debug_str { $L0: .b8 95,0 }'
    assert run_ptx(ptx, grid=1, block=1, args=[np.zeros(1, np.uint32)]).faults == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("add.u32 %r0, %r1;", "takes 3 operands, not 2"),
        ("add.u32 %r0, %r1, %r99;", "'%r99' is not declared"),
        ("add.u32 %r0, %r1, %rd0;", "needs a .u32"),
        ("add.u32 1, 2, 3;", "needs a register"),
        ("bra nowhere;", "not declared"),
        ("ld.global.v4.u32 {%r0, %r1}, [out];", "vector of 4"),
        ("cp.async.cg.shared.global [base], [out], 8;", "constant"),
        ("mov.u32 %r0, %pm0;", "special register '%pm0' is not supported"),
        ("{ .reg .b32 inner; } mov.u32 inner, 0;", "not declared"),
    ],
)
def test_bad_operands(body, message):
    with pytest.raises(LayoutError, match=f"PTX line 11: .*{message}"):
        run_body(body)


@pytest.mark.parametrize(
    "opcode",
    [
        "add.sat.u32",
        "add.u32.extra",
        "add.sat.f64",
        "atom.global.mul.u32",
        "cvt.rs.satfinite.e2m1x4.f32",
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32",
        "wgmma.mma_async.sync.aligned.m64n12k16.f32.f16.f16",
        "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes.multicast::cluster",
        "mbarrier.try_wait.parity.shared::cluster.b64",
    ],
)
def test_unlisted_spelling_is_refused_before_anything_runs(opcode):
    out = np.zeros(32, np.uint32)
    ptx = kernel(f"st.global.u32 [slot], 1; ret; {opcode} %r0;")
    with pytest.raises(UnsupportedPtxError, match=re.escape(opcode)):
        run_ptx(ptx, grid=1, block=32, args=[out])
    assert not out.any()


@pytest.mark.parametrize(
    ("array", "box", "swizzle_bytes", "message"),
    [
        (HALVES, (257, 8), 0, "from 1 to 256"),
        (HALVES, 8, 0, "rows, columns"),
        (HALVES, (8, 4), 0, "multiple of 16"),
        (HALVES, (8, 64), 64, "wider"),
        (HALVES, (8, 8), 16, "use 0, 32, 64 or 128"),
        (HALVES[0], (8, 8), 0, "each of 1 dimensions"),
        (HALVES.reshape(2, 2, 2, 2, 4, 64), (1,) * 5 + (8,), 0, "1 to 5 dimensions"),
        (HALVES[::-1], (8, 8), 0, "-128 bytes apart"),
        (HALVES.T, (8, 8), 0, "contiguous"),
        (np.zeros((8, 12), np.float16), (8, 8), 0, "24 bytes apart"),
    ],
)
def test_bad_tensor_map(array, box, swizzle_bytes, message):
    with pytest.raises(LayoutError, match=message):
        TensorMap(array, box, swizzle_bytes)


@pytest.mark.slow
def test_damaged_ptx_raises_nothing_but_layout_errors():
    pieces = re.split(r"([\s,;\[\]{}]+)", (DATA / "transpose.ptx").read_text())
    rng = random.Random(0)
    for _ in range(100):
        damaged = pieces.copy()
        damaged[rng.randrange(len(pieces))] = rng.choice([*pieces, *["", "-1", "_", "1.5"] * 50])
        args = [HALVES.copy(), HALVES.copy(), 64, 0, 0]
        with contextlib.suppress(LayoutError):
            run_ptx("".join(damaged), grid=1, block=128, shared_bytes=8192, args=args)


def test_a_set_of_blocks_runs_their_clusters():
    ptx = """.version 8.0
    .target sm_90
    .address_size 64
    .entry k(.param .u64 out) .reqnctapercluster 1, 2 {
      .reg .b32 x, y; .reg .b64 at;
      mov.u32 x, %ctaid.x; mov.u32 y, %ctaid.y; mad.lo.u32 x, y, 3, x;
      ld.param.u64 at, [out]; mad.wide.u32 at, x, 4, at; st.global.u32 [at], 1;
    }"""
    out = np.zeros(12, np.int32)
    assert run_ptx(ptx, grid=(3, 4), block=1, args=[out], blocks={1, 4, 11}).blocks_run == 4
    assert np.flatnonzero(out).tolist() == [1, 4, 8, 11]
    with pytest.raises(LayoutError, match="some of the grid's 12"):
        run_ptx(ptx, grid=(3, 4), block=1, args=[out], blocks={12})
