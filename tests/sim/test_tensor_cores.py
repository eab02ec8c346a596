"""`mma.sync`, with its fragments filled from the manual's formulas for each element."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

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
    **dict.fromkeys(("u8", "u4"), np.uint8),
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
    return held.view(np.uint8)


def multiply(shape, sums, kinds, a, b, c, modifier=""):
    bits = 4 if kinds[0] in ("s4", "u4") else 8 * np.dtype(DTYPES[kinds[0]]).itemsize
    run, size = max(32 // bits, 1), 8 if sums == "f64" else 4
    parts = [fragment(c, sums, 2), fragment(a, kinds[0], run), fragment(b.T, kinds[1], run)]
    memory = np.hstack(parts)
    registers = [f"%v{i}" for i in range(memory.shape[1] // size)]
    ends = np.cumsum([0] + [part.shape[1] // size for part in parts])
    d, left, right = ("{" + ", ".join(registers[ends[i] : ends[i + 1]]) + "}" for i in range(3))
    ptx = f""".entry test(.param .u64 memory) {{
      .reg .b{8 * size} %v<32>; .reg .b64 %at; .reg .b32 %lane; mov.u32 %lane, %laneid;
      ld.param.u64 %at, [memory]; mad.wide.u32 %at, %lane, {memory.shape[1]}, %at;
      {"".join(f"ld.b{8 * size} {x}, [%at+{i * size}];" for i, x in enumerate(registers))}
      mma.sync.aligned.m{shape[0]}n8k{shape[1]}.row.col{modifier}.{sums}.{".".join(kinds)}.{sums}
        {d}, {left}, {right}, {d};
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
