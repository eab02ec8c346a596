"""Arithmetic on the registers of many warps at once, which may be broadcast, strided or garbage."""

import numpy as np
import pytest

from layoutsmt.ptx.types import bit_width, storage
from tests.sim.registers import Instruction

LANES = 32 * 33
BY_SOURCES = {
    "a": """popc.b32 clz.b64 brev.b32 brev.b64 bfind.shiftamt.s64 sqrt.rm.f64 rcp.rz.f64 abs.bf16x2
        testp.subnormal.f32 cvt.rz.f64.s64 cvt.rn.bf16.u64 cvt.rp.f16.f32 cvt.rzi.s32.f32
        cvt.rni.u64.f64 cvt.ftz.sat.f32.f32 cvt.rna.tf32.f32 cvt.rn.f16x2.e4m3x2 cvt.sat.u8.s32""",
    "a, b": """mul.hi.s64 mul.wide.s32 div.s32 rem.u64 shr.s16 shl.b64 add.cc.u64 subc.cc.u32
        min.s16x2 add.rm.f32 add.ftz.f32 mul.rz.f64 div.rp.f64 min.f32 max.NaN.xorsign.abs.f16x2
        mul.ftz.sat.f16x2 sub.bf16 setp.ne.s32 setp.gtu.ftz.f32 set.lt.f16x2.f16x2
        cvt.rz.relu.bf16x2.f32 cvt.pack.sat.s16.s32 bmsk.clamp.b32""",
    "a, b, c": """fma.rn.f32 fma.rz.ftz.f32 fma.rn.f64 fma.rn.relu.bf16x2 fma.rn.f16 madc.hi.cc.s64
        prmt.b32 prmt.b32.rc16 fns.b32 bfe.s64 shf.l.wrap.b32 selp.f64 selp.b16 slct.ftz.b32.f32
        dp4a.s32.u32 vabsdiff4.u32.u32.u32.add vadd2.s32.s32.s32.sat""",
    "a, b, c, e": "bfi.b32",
    "a, b, 0x9731": "prmt.b32",
    "a, b, c, 0xE8": "lop3.b32",
}
STATEMENTS = [f"{x} d, {sources}" for sources, text in BY_SOURCES.items() for x in text.split()]


def garbage(rng, type_name, lanes=LANES):
    """Bits of every length, so that there are zeros, subnormals, NaNs and short shifts."""
    if type_name == "pred":
        return rng.random(lanes) < 0.5
    width_bits, held = bit_width(type_name), storage(type_name)
    bits = rng.integers(0, 2**width_bits, lanes, held)
    shortened = bits >> rng.integers(0, width_bits + 1, lanes).astype(held)
    return np.choose(rng.integers(0, 3, lanes), [bits, shortened, ~shortened])


def comparable(text, results):
    """Which NaN a float operation gives depends on the loop that numpy picks."""
    kind = text.split()[0].rpartition(".")[2]
    if kind in ("f32", "f64") and text.startswith(("add", "mul", "fma", "min")):
        floats = results["d"].view(f"f{results['d'].itemsize}")
        return np.where(np.isnan(floats), 1, results["d"]).tolist()
    return {name: values.tolist() for name, values in results.items()}


@pytest.mark.parametrize("text", STATEMENTS)
def test_a_lane_does_not_depend_on_its_neighbours_or_on_strides(text):
    instruction, rng = Instruction(text), np.random.default_rng(0)
    strided = {
        x: garbage(rng, kind, 2 * LANES)[::2] for x, kind in instruction.source_types.items()
    }
    for values in strided.values():
        values.flags.writeable = False
    last = list(strided)[-1]
    for sources in (strided, {**strided, last: np.broadcast_to(strided[last][5], LANES)}):
        warps = [
            instruction(**{name: values[at : at + 32].copy() for name, values in sources.items()})
            for at in range(0, LANES, 32)
        ]
        joined = {name: np.concatenate([warp[name] for warp in warps]) for name in warps[0]}
        assert comparable(text, instruction(**sources)) == comparable(text, joined)


@pytest.mark.parametrize(
    ("start", "literals"),
    [
        ("shl.b16 d, a", 1),
        ("shl.b64 d, a", 1),
        ("shr.s32 d, a", 1),
        ("shf.r.clamp.b32 d, a, b", 1),
        ("prmt.b32 d, a, b", 1),
        ("prmt.b32.b4e d, a, b", 1),
        ("bfe.u32 d, a", 2),
        ("bfe.s64 d, a", 2),
        ("bfi.b32 d, a, b", 2),
    ],
)
def test_a_literal_acts_as_a_register_that_holds_it(start, literals):
    rng, names = np.random.default_rng(1), ["m", "n"][:literals]
    general = Instruction(", ".join([start, *names]))
    sources = {x: garbage(rng, kind, 32) for x, kind in general.source_types.items()}
    for values in garbage(rng, "s32", 100 * literals).view(np.int32).reshape(-1, literals):
        held = {name: np.full(32, value) for name, value in zip(names, values, strict=True)}
        got = Instruction(", ".join([start, *map(str, values)]))(**sources)
        assert got["d"].tolist() == general(**sources | held)["d"].tolist()


def test_every_truth_table():
    """These three operands list all eight rows, so the result is the table itself."""
    a, b, c = np.array([[0xF0F0F0F0], [0xCCCCCCCC], [0xAAAAAAAA]], np.uint32)
    for table in range(256):
        got = Instruction(f"lop3.b32 d, a, b, c, {table}")(a=a, b=b, c=c)
        assert got["d"].tolist() == [table * 0x01010101]


@pytest.mark.parametrize("kind", ["s32", "u32", "s64", "u64"])
def test_products_quotients_and_counts_against_python(kind):
    rng, width_bits = np.random.default_rng(2), bit_width(kind)
    a, b = garbage(rng, kind), garbage(rng, kind)
    a[0], b[0] = 2 ** (width_bits - 1), 2**width_bits - 1

    def quotient(x, y):
        return abs(x) // abs(y) * (-1 if x * y < 0 else 1)

    oracles = {
        f"mul.hi.{kind} d, a, b": lambda x, y: x * y >> width_bits,
        f"div.{kind} d, a, b": lambda x, y: quotient(x, y) if y else -1,
        f"rem.{kind} d, a, b": lambda x, y: x - quotient(x, y) * y if y else -1,
        f"bfind.{kind} d, a": lambda x, y: max(x, ~x).bit_length() - 1,
        f"clz.b{width_bits} d, a": lambda x, y: (width_bits - x.bit_length()) * (x >= 0),
        f"popc.b{width_bits} d, a": lambda x, y: (x % 2**width_bits).bit_count(),
    }
    numbers = [x.view(f"{'iu'[kind[0] == 'u']}{x.itemsize}").tolist() for x in (a, b)]
    for text, oracle in oracles.items():
        got = Instruction(text)(a=a, b=b)["d"]
        assert got.tolist() == [x % 256**got.itemsize for x in map(oracle, *numbers)], text
