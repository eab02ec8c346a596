"""Blackwell's arithmetic, and its loads and stores."""

import ml_dtypes
import numpy as np
import pytest

from layoutsmt.ptx.errors import PtxError
from layoutsmt.sim import run_ptx
from tests.sim.exact import FORMATS, WHOLE
from tests.sim.kernels import LANES, evaluate, fault_kinds, kernel, kinds, results, run_grid
from tests.sim.test_floats import F32, FORMULAS, check, values


@pytest.mark.parametrize("mode", WHOLE)
def test_pairs_of_f32(mode):
    for name in ("add", "sub", "mul", "fma"):
        check(f"{name}.{mode}.f32x2", F32, mode)


@pytest.mark.parametrize(("used", "expected"), [("%r2", set()), ("%r3", {"unwritten"})])
def test_an_undefined_half_leaves_the_other(used, expected):
    body = f"""ld.shared.b32 %r1, [own]; mov.b64 %rd0, {{tid, %r1}}; add.f32x2 %rd0, %rd0, %rd0;
        mov.b64 {{%r2, %r3}}, %rd0; mov.b32 result, {used};"""
    assert fault_kinds(body) == expected


@pytest.mark.parametrize("mode", WHOLE)
@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_mixed_precision(kind, mode):
    for name in ("add", "sub", "fma"):
        count, formula = FORMULAS[name]
        forms = [FORMATS[kind]] * (count - 1) + [F32]
        inputs = [form.samples(seed) for seed, form in enumerate(forms)]
        expected = [F32.bits(x, mode) for x in map(formula, *map(values, forms, inputs))]
        assert evaluate(f"{name}.{mode}.f32.{kind}", np.uint32, *inputs).tolist() == expected


@pytest.mark.parametrize(
    ("modifiers", "expected"),
    [
        ("min", "-3.0 2.0 -0.0"),
        ("max", "2.0 5.0 0.0"),
        ("max.NaN", "2.0 nan 0.0"),
        ("min.abs", "1.0 2.0 0.0"),
        ("max.abs.NaN", "3.0 nan 0.0"),
    ],
)
def test_extremes_of_three_and_of_a_warp(modifiers, expected):
    rows = np.array([[1, 2, -3], [np.nan, 5, 2], [0.0, -0.0, 0.0]], np.float32)
    assert " ".join(map(str, evaluate(f"{modifiers}.f32", np.float32, *rows.T.copy()))) == expected
    by_warp = np.tile(rows, 11)[:, :32].ravel()
    reduced = evaluate(f"redux.sync.{modifiers}.f32", np.float32, by_warp, suffix=", -1")
    assert " ".join(map(str, reduced[5::32])) == expected


def test_extremes_of_two_and_of_three_side_by_side():
    body = "mov.b32 %r0, 9; max.f32 %r1, tid, tid; max.f32 result, tid, tid, %r0;"
    assert results(body) == np.maximum(LANES, 9).tolist()


EIGHT = "{" + ", ".join(f"%r{i}" for i in range(8)) + "}"


@pytest.mark.parametrize("blocks", [1, 4])
def test_256_bits_are_one_sector(blocks):
    body = f"""mad.lo.u32 %r9, %ctaid.x, 32, tid; ld.param.u64 %rd0, [source];
        mad.wide.u32 %rd0, %r9, 64, %rd0; mad.wide.u32 %rd1, %r9, 32, out;
        ld.global.nc.L2::evict_last.v8.b32 {EIGHT}, [%rd0]; st.v8.b32 [%rd1], {EIGHT}; ret;"""
    source, out = np.arange(256 * blocks).reshape(-1, 8), np.zeros((32 * blocks, 4), np.int64)
    ptx = kernel(body, ", .param .u64 source")
    trace = run_ptx(ptx, grid=blocks, block=32, args=[out, source])
    assert (trace.faults, out.tolist()) == ([], source[:, :4].tolist())
    costs = {(x.metrics.sectors, x.metrics.ideal_sectors) for x in trace.instructions}
    assert costs == {(32 * blocks,) * 2}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("@first st.global.v4.b64 [%rd1], {data, data, data, data};", set()),
        ("@first st.global.v4.b64 [%rd1+16], {data, data, data, data};", {"misaligned"}),
        ("@first st.global.v4.b64 [%rd1+7200], {data, data, data, data};", {"out-of-bounds"}),
        (
            "@first st.v4.b64 [%rd1], {data, data, data, data}; @!first st.b32 [%rd1+28], tid;",
            {"race"},
        ),
        (
            f"cvt.u64.u32 %rd2, base; cvta.shared.u64 %rd2, %rd2; ld.v8.b32 {EIGHT}, [%rd2];",
            {"out-of-bounds"},
        ),
    ],
)
def test_256_bits_are_checked(body, expected):
    assert kinds(run_grid(f"mad.wide.u32 %rd1, tid, 32, data; {body}")[0]) == expected


def test_256_bits_are_for_global_memory():
    with pytest.raises(PtxError, match="more than 16 bytes"):
        results(f"ld.shared.v8.b32 {EIGHT}, [base];")


ZERO = "st.shared.u32 [own], 7; bar.sync 0; setp.eq.u32 %p0, tid, 0; @%p0 st.bulk.shared::cta"
READ = "ld.shared.u32 result, [own];"


def test_a_bulk_store_writes_zeros():
    found = results(f"mov.u32 %r0, 24; {ZERO} [base+8], %r0, 0; bar.sync 0; {READ}", block=64)
    assert found == [7] * 2 + [0] * 6 + [7] * 56


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (f"[base], 256, 0; {READ}", "race"),
        ("[base], 12, 0;", "misaligned"),
        ("[base+8], 4096, 0;", "out-of-bounds"),
        ("[base], -8, 0;", "out-of-bounds"),
    ],
)
def test_a_bulk_store_is_checked(body, kind):
    assert fault_kinds(f"{ZERO} {body}", block=64) == {kind}


def moved(instruction, given):
    """Each lane has 16 bytes in shared memory and in registers. Returns both after one move."""
    body = f"""mad.lo.u32 own, tid, 16, base; mad.wide.u32 slot, tid, 16, out;
        ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [slot];
        st.shared.v4.b32 [own], {{%r0, %r1, %r2, %r3}}; bar.sync 0; {instruction}; bar.sync 0;
        st.global.v4.b32 [slot], {{%r0, %r1, %r2, %r3}};
        ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [own];
        st.global.v4.b32 [slot+512], {{%r0, %r1, %r2, %r3}}; ret;"""
    memory = np.stack([given, given])
    assert run_ptx(kernel(body), grid=1, block=32, shared_bytes=512, args=[memory]).faults == []
    return memory


def padded(codes, bits):
    """Rows of 16 codes as 16 bytes each, whose padding is not zero."""
    numbers = (sum(int(x) << bits * at for at, x in enumerate(row)) for row in codes)
    rows = [x.to_bytes(2 * bits, "little").ljust(16, b"\xa5") for x in numbers]
    return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, 16)


FORMS = {"b8": 8, "b8x16.b6x16_p32": 6, "b8x16.b4x16_p64": 4}


@pytest.mark.parametrize("form", FORMS)
def test_loading_matrices_of_bytes(form):
    codes = np.random.default_rng(0).integers(1 << FORMS[form], size=(32, 16))
    load = f"ldmatrix.sync.aligned.{{}}.shared.{form} {{{{%r0, %r1, %r2, %r3}}}}, [own]"
    lane, register, byte = np.indices((32, 4, 4)).reshape(3, 32, 16)
    quad, along = lane // 4, 4 * (lane % 4) + byte
    found, _ = moved(load.format("m16n16.x2.trans"), padded(codes, FORMS[form]))
    assert np.array_equal(found, codes[16 * (register // 2) + along, quad + 8 * (register % 2)])
    if form != "b8":
        found, _ = moved(load.format("m8n16.x4"), padded(codes, FORMS[form]))
        assert np.array_equal(found, codes[8 * register + quad, along])


def test_storing_matrices_of_bytes():
    held = np.random.default_rng(0).integers(256, size=(32, 16), dtype=np.uint8)
    _, rows = moved("stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [own], {%r0,%r1,%r2,%r3}", held)
    lane, register, byte = np.indices((32, 4, 4)).reshape(3, 32, 16)
    places = 8 * register + 2 * (lane % 4) + byte % 2, lane // 4 + 8 * (byte // 2)
    assert np.array_equal(rows[places], held)


@pytest.mark.parametrize(("form", "expected"), [("b4x16_p64", set()), ("b6x16_p32", {"unwritten"})])
def test_padding_may_be_unwritten(form, expected):
    body = f"""mad.lo.u32 own, tid, 16, base; st.shared.v2.b32 [own], {{tid, tid}}; bar.sync 0;
        ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.{form} {{result}}, [own];"""
    assert fault_kinds(body) == expected


ELEMENTS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
    "ue4m3": ml_dtypes.float8_e4m3fn,
}


def fragment(matrix, kind):
    """Each lane's bytes, by the manual's formulas. Rows of 64 hold two fp4 to a byte."""
    codes = matrix.astype(ELEMENTS[kind]).view(np.uint8)
    if kind == "e2m1":
        codes = codes[:, ::2] | codes[:, 1::2] << 4 if codes.shape[1] == 64 else codes << 2
    lane, register, byte = np.indices((32, len(matrix) // 4, 4))
    across, down = np.divmod(register, len(matrix) // 8)
    return codes[lane // 4 + 8 * down, 16 * across + 4 * (lane % 4) + byte].reshape(32, -1)


def scaled_mma(kind, types, count, selectors=((0, 0), (0, 0)), blocks=1):
    """Returns the trace, and whether each block's product is right."""
    rng, depth, (a_kind, b_kind, *scale) = np.random.default_rng(0), 32, types.split()
    depth *= 1 + kind.startswith("mxf4")
    memory, expected = np.zeros((blocks, 32, 48), np.uint8), []
    for held in memory:
        a, b = (rng.choice([-3, -1, 0, 0.5, 1.5, 4], (rows, depth)) for rows in (16, 8))
        held[:, :16], held[:, 16:24] = fragment(a, a_kind), fragment(b, b_kind)
        for at, matrix, (byte, thread) in zip((24, 28), (a, b), selectors, strict=True):
            factors = 2.0 ** rng.integers(-2, 3, (32, 4)) if scale else np.ones((32, 4))
            held[:, at : at + 4] = factors.astype(ELEMENTS[(*scale, "ue8m0")[0]]).view(np.uint8)
            for row, column in np.ndindex(matrix.shape):
                lane = 4 * (row % 8) + thread * len(matrix) // 8 + row // 8
                matrix[row, column] *= factors[lane % 32, (byte + column * count // depth) % 4]
        lane, register = np.indices((32, 4))
        expected.append((a @ b.T)[lane // 4 + 8 * (register // 2), 2 * (lane % 4) + register % 2])
    scales = "".join(f", {{%r{6 + at}}}, {{{x}, {y}}}" for at, (x, y) in enumerate(selectors))
    body = f"""mad.lo.u32 %r9, %ctaid.x, 32, tid; mad.wide.u32 slot, %r9, 48, out; mov.u32 %r8, 0;
        ld.v4.b32 {{%r0, %r1, %r2, %r3}}, [slot]; ld.v4.b32 {{%r4, %r5, %r6, %r7}}, [slot+16];
        mma.sync.aligned.kind::{kind}.m16n8k{depth}.row.col.f32.{a_kind}.{b_kind}.f32
          {{%r0, %r1, %r2, %r3}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r8, %r8, %r8, %r8}}
          {scales * bool(scale)}; st.v4.b32 [slot+32], {{%r0, %r1, %r2, %r3}}; ret;"""
    body = body.replace(f".{b_kind}.f32\n", ".".join(("", b_kind, "f32", *scale)))
    trace = run_ptx(kernel(body), grid=blocks, block=32, args=[memory])
    return trace, np.array_equal(memory[..., 32:].view(np.float32), expected)


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize(
    "case",
    [
        ("f8f6f4", "e2m1 e4m3", 1),
        ("f8f6f4", "e2m3 e3m2", 1),
        ("mxf8f6f4.block_scale", "e5m2 e2m1 ue8m0", 1, ((3, 1), (1, 2))),
        ("mxf4.block_scale", "e2m1 e2m1 ue8m0", 2, ((2, 0), (0, 3))),
        ("mxf4nvf4.block_scale.scale_vec::2X", "e2m1 e2m1 ue8m0", 2, ((0, 1), (2, 1))),
        ("mxf4nvf4.block_scale.scale_vec::4X", "e2m1 e2m1 ue4m3", 4, ((0, 1), (0, 2))),
    ],
)
def test_narrow_and_scaled_mma(case, blocks):
    trace, is_right = scaled_mma(*case, blocks=blocks)
    assert (trace.faults, is_right) == ([], True)


@pytest.mark.parametrize("selectors", [((1, 0), (0, 0)), ((0, 2), (0, 0)), ((0, 0), (0, 4))])
def test_a_selector_out_of_range(selectors):
    trace, _ = scaled_mma("mxf4.block_scale", "e2m1 e2m1 ue8m0", 2, selectors)
    assert kinds(trace) == {"out-of-bounds"}
