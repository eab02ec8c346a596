"""Tensor cores, with their fragments filled from the manual's formulas for each element."""

from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

from layoutsmt.ptx.errors import PtxError, UnsupportedPtxError
from layoutsmt.sim import run_ptx
from tests.sim.kernels import results

DTYPES = {
    "f16": np.float16,
    "bf16": bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": float8_e4m3fn,
    "e5m2": float8_e5m2,
    "s32": np.int32,
    **dict.fromkeys(("s8", "s4"), np.int8),
    **dict.fromkeys(("u8", "u4", "b1"), np.uint8),
}


def fragment(matrix, kind, run):
    """Bytes by lane. `run` is the number of neighbours in a row that one lane holds."""
    held = np.zeros((32, matrix.size // 32), DTYPES[kind])
    for lane, i in np.ndindex(held.shape):
        (group, member), (part, offset) = divmod(lane, 4), divmod(i, run)
        across, down = divmod(part, len(matrix) // 8)
        held[lane, i] = matrix[group + 8 * down, (4 * across + member) * run + offset]
    if kind in ("s4", "u4"):
        held = held[:, ::2] & 15 | held[:, 1::2] << 4
    return np.packbits(held, 1, "little") if kind == "b1" else held.view(np.uint8)


def multiply(shape, sums, kinds, a, b, c, modifier="", metadata=None, selector=0):
    bits = {"s4": 4, "u4": 4, "b1": 1}.get(kinds[0], 8 * np.dtype(DTYPES[kinds[0]]).itemsize)
    run, size = max(32 // bits, 1), 8 if sums == "f64" else 4
    parts = [fragment(c, sums, 2), fragment(a, kinds[0], run), fragment(b.T, kinds[1], run)]
    memory = np.hstack(parts if metadata is None else [*parts, metadata.view(np.uint8)])
    registers = [f"%v{i}" for i in range(memory.shape[1] // size)]
    ends = np.cumsum([0] + [part.shape[1] // size for part in parts])
    d, left, right = ("{" + ", ".join(registers[ends[i] : ends[i + 1]]) + "}" for i in range(3))
    sparsity = "" if metadata is None else f", {registers[-1]}, {selector}"
    ptx = f""".entry test(.param .u64 memory) {{
      .reg .b{8 * size} %v<32>; .reg .b64 %at; .reg .b32 %lane; mov.u32 %lane, %laneid;
      ld.param.u64 %at, [memory]; mad.wide.u32 %at, %lane, {memory.shape[1]}, %at;
      {"".join(f"ld.b{8 * size} {x}, [%at+{i * size}];" for i, x in enumerate(registers))}
      mma.sync.aligned.m{shape[0]}n8k{shape[1]}.row.col{modifier}.{sums}.{".".join(kinds)}.{sums}
        {d}, {left}, {right}, {d}{sparsity};
      {"".join(f"st.b{8 * size} [%at+{i * size}], {x};" for i, x in enumerate(registers))}
    }}"""
    assert run_ptx(ptx, grid=1, block=32, args=[memory]).faults == []
    return memory[:, : parts[0].shape[1]].copy().view(DTYPES[sums])


@pytest.mark.parametrize(
    ("shape", "sums", "kinds"),
    [
        ((16, 8), "f32", "bf16 bf16"),
        ((16, 16), "f16", "f16 f16"),
        ((16, 4), "f32", "tf32 tf32"),
        ((16, 8), "f32", "tf32 tf32"),
        ((16, 32), "f32", "e4m3 e5m2"),
        ((16, 16), "f16", "e5m2 e4m3"),
        ((8, 4), "f64", "f64 f64"),
        ((16, 16), "f64", "f64 f64"),
        ((8, 16), "s32", "u8 s8"),
        ((16, 32), "s32", "s8 u8"),
        ((8, 32), "s32", "s4 u4"),
        ((16, 64), "s32", "u4 s4"),
    ],
)
def test_product(shape, sums, kinds):
    rng, kinds = np.random.default_rng(0), kinds.split()
    a, b, c = (
        rng.integers(-4, 5, size) % 16 if kind[0] == "u" else rng.integers(-4, 5, size)
        for kind, size in zip([*kinds, sums], [shape, (shape[1], 8), (shape[0], 8)], strict=True)
    )
    expected = fragment(a @ b + c, sums, 2).view(DTYPES[sums])
    assert np.array_equal(multiply(shape, sums, kinds, a, b, c), expected)


@pytest.mark.parametrize("shape", [(8, 128), (16, 128), (16, 256)])
@pytest.mark.parametrize(("name", "join"), [("and", np.bitwise_and), ("xor", np.bitwise_xor)])
def test_single_bits(shape, name, join):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(0, 2, size) for size in (shape, (shape[1], 8), (shape[0], 8)))
    expected = fragment(join(a[:, :, None], b).sum(axis=1) + c, "s32", 2).view(np.int32)
    assert np.array_equal(multiply(shape, "s32", ["b1"] * 2, a, b, c, f".{name}.popc"), expected)


def sparse_matrix(rng, rows, depth, kind, selector):
    """Returns A, its stored half, and each thread's metadata, by the strides of CuTe's ELayouts."""
    unit = {"tf32": 2, "s4": 8}.get(kind, 4)
    dense, stored = np.zeros((rows, depth), int), rng.integers(1, 5, (rows, depth // 2))
    metadata = rng.integers(0, 2**32, (2 * rows, 1)).astype(np.uint32)
    for row, chunk in np.ndindex(rows, depth // unit):
        first, second = sorted(rng.choice(4, 2, replace=False).tolist())
        if kind == "tf32":
            first, second, columns = first % 2 * 2, first % 2 * 2 + 1, [first % 2]
        else:
            columns = [x * unit // 4 + y for x in (first, second) for y in range(unit // 4)]
        dense[row, chunk * unit + np.array(columns)] = stored[row].reshape(-1, unit // 2)[chunk]
        thread, is_lower = row // 16 * 32 + row % 8 * 4, row // 8 % 2
        if depth // unit == 8:
            thread, at = thread + 2 * selector + chunk // 4, 16 * is_lower + chunk % 4 * 4
        else:
            thread, at = thread + is_lower + chunk // 8 * 2, chunk % 8 * 4
        metadata[thread] = int(metadata[thread, 0]) & ~(15 << at) | (first | second << 2) << at
    return dense, stored, metadata


@pytest.mark.parametrize(
    ("depth", "sums", "kind", "selector"),
    [
        (32, "f32", "bf16", 0),
        (32, "f16", "f16", 1),
        (16, "f32", "tf32", 1),
        (64, "f32", "e4m3", 0),
        (64, "s32", "s8", 0),
        (128, "s32", "s4", 0),
    ],
)
@pytest.mark.parametrize("name", [".sp", ".sp::ordered_metadata"])
def test_sparse_product(depth, sums, kind, selector, name):
    rng = np.random.default_rng(0)
    a, stored, metadata = sparse_matrix(rng, 16, depth, kind, selector)
    b, c = rng.integers(-4, 5, (depth, 8)), rng.integers(-4, 5, (16, 8))
    got = multiply((16, depth), sums, [kind] * 2, stored, b, c, name, metadata, selector)
    assert np.array_equal(got, fragment(a @ b + c, sums, 2).view(DTYPES[sums]))


def in_cores(matrix, kind, is_transposed=False):
    """Lays out a matrix with no swizzle, in cores of 8 lines of 16 bytes: down its rows first."""
    held = matrix.astype(DTYPES[kind])
    if is_transposed:
        cores = held.reshape(-1, 8, held.shape[1] // 8, 8).transpose(2, 0, 3, 1)
        return cores.copy().view(np.uint8).ravel()
    lines = np.packbits(held, 1, "little") if kind == "b1" else held.copy().view(np.uint8)
    return lines.reshape(len(lines), -1, 16).transpose(1, 0, 2).ravel()


def multiply_in_warpgroup(opcode, a_bytes, b_bytes, metadata, operands, swizzle=0):
    """Runs a wgmma with 8 columns on operands in shared memory, and returns its sums by thread."""
    memory = np.zeros((2, 512), np.uint32)
    memory[0], memory[1, : len(b_bytes) // 4] = a_bytes.view(np.uint32), b_bytes.view(np.uint32)
    memory[1, 384:] = metadata.ravel()
    copies = (
        f"ld.global.u32 %r4, [%rd0+{at}]; st.shared.u32 [own+{at}], %r4;"
        for at in range(0, 4096, 512)
    )
    body = f"""ld.param.u64 %rd0, [x]; mad.wide.u32 %rd1, tid, 16, %rd0;
      mad.wide.u32 %rd0, tid, 4, %rd0; {"".join(copies)} fence.proxy.async; bar.sync 0;
      cvt.u64.u32 %rd2, base; shr.u64 %rd2, %rd2, 4;
      add.u64 %rd3, %rd2, {128 | 8 << 16 | 8 << 32 | swizzle << 62};
      add.u64 %rd2, %rd2, {64 << 16 | 8 << 32}; wgmma.fence.sync.aligned;
      wgmma.mma_async.{opcode} {{%r0, %r1, %r2, %r3}}, %rd2, %rd3, {operands};
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
      st.global.v4.b32 [%rd1], {{%r0, %r1, %r2, %r3}};"""
    results(body, block=128, params=", .param .u64 x", args=[memory])
    return memory[0].reshape(128, 4)


def by_thread(matrix, sums):
    return np.vstack([fragment(rows, sums, 2) for rows in np.split(matrix, 4)]).view(np.uint32)


@pytest.mark.parametrize(
    ("depth", "sums", "kind", "selector", "last"),
    [
        (32, "f32", "f16", 1, ", 1, 1, 0, 0"),
        (32, "f32", "bf16", 0, ", 1, 1, 0, 1"),
        (16, "f32", "tf32", 0, ", 1, 1"),
        (64, "f32", "e5m2", 0, ", 1, 1"),
        (64, "s32", "s8", 0, ""),
    ],
)
def test_sparse_wgmma(depth, sums, kind, selector, last):
    rng = np.random.default_rng(0)
    a, stored, metadata = sparse_matrix(rng, 64, depth, kind, selector)
    b, opcode = rng.integers(-4, 5, (8, depth)), f"sp.sync.aligned.m64n8k{depth}.{sums}"
    inputs = in_cores(stored, kind), in_cores(b, kind, last.endswith("0, 1")), metadata
    run = partial(multiply_in_warpgroup, f"{opcode}.{kind}.{kind}", *inputs)
    assert np.array_equal(run(f"%r4, {selector}, 0{last}"), by_thread(a @ b.T, sums))
    with pytest.raises(PtxError, match="must be a constant"):
        run(f"%r4, 2, 0{last}")
    if not last.endswith("0, 1"):
        with pytest.raises(UnsupportedPtxError, match="32-byte swizzle"):
            run(f"%r4, 0, 0{last}", swizzle=3)


def test_wgmma_on_single_bits():
    a, b = (np.random.default_rng(rows).integers(0, 2, (rows, 256)) for rows in (64, 8))
    inputs = in_cores(a, "b1"), in_cores(b, "b1"), np.zeros(128)
    got = multiply_in_warpgroup("sync.aligned.m64n8k256.s32.b1.b1.and.popc", *inputs, "0")
    assert np.array_equal(got, by_thread(a @ b.T, "s32"))


@pytest.mark.parametrize(
    ("kind", "depth", "name"), [("s4", 32, ""), ("b1", 128, ".xor.popc"), ("b1", 128, ".and.popc")]
)
@pytest.mark.parametrize("pitch", [1, 2])
def test_wmma_below_a_byte(kind, depth, name, pitch):
    low, high = (-8, 8) if kind == "s4" else (0, 2)
    values = np.random.default_rng(0).integers(low, high, (16, depth * pitch)).astype(np.int8)
    nibbles = values[:, ::2] & 15 | values[:, 1::2] << 4
    memory = nibbles if kind == "s4" else np.packbits(values, 1, "little")
    shape, stride = f"sync.aligned.m8n8k{depth}", f", {depth * pitch}" * (pitch > 1)
    body = f"""ld.param.u64 %rd0, [x]; ld.param.u64 %rd1, [y];
      wmma.load.a.{shape}.row.{kind} {{%r0}}, [%rd0]{stride};
      wmma.load.b.{shape}.col.{kind} {{%r1}}, [%rd0+{128 * pitch}]{stride};
      wmma.load.c.{shape}.col.s32 {{%r2, %r3}}, [%rd1];
      wmma.mma{name}.{shape}.row.col.s32.{kind}.{kind}.s32
        {{%r2, %r3}}, {{%r0}}, {{%r1}}, {{%r2, %r3}};
      wmma.store.d.{shape}.row.s32 [%rd1], {{%r2, %r3}};"""
    sums = np.arange(64, dtype=np.int32).reshape(8, 8)
    a, b = values[:8, None, :depth].astype(int), values[8:, :depth]
    expected = (a ^ b if "xor" in name else a * b).sum(axis=2) + sums.T
    results(body, params=", .param .u64 x, .param .u64 y", args=[memory, sums])
    assert np.array_equal(sums, expected)


def test_tf32_drops_13_bits_of_each_input():
    a, b = np.full((16, 4), 1 + 2**-10 + 2**-11 + 2**-12), np.ones((4, 8))
    assert (multiply((16, 4), "f32", ["tf32"] * 2, a, b, np.zeros((16, 8))) == 4 + 2**-8).all()


@pytest.mark.parametrize(("modifier", "expected"), [("", 15 - 2**31), (".satfinite", 2**31 - 1)])
def test_integer_overflow(modifier, expected):
    a, c = np.ones((8, 16), int), np.full((8, 8), 2**31 - 1)
    assert (multiply((8, 16), "s32", ["s8"] * 2, a, a.T, c, modifier) == expected).all()


def test_movmatrix():
    body = """mad.lo.u32 %r0, lane, 0x00020002, 0x00010000;
              movmatrix.sync.aligned.m8n8.trans.b16 result, %r0;"""
    transposed = np.arange(64, dtype=np.uint16).reshape(8, 8).T.ravel()
    assert results(body) == transposed.view(np.uint32).tolist()
