"""Random integer programs: each lifted value is what the simulator computes, in every lane."""

import random
from pathlib import Path

import numpy as np
import pytest

from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.sizes import Sizes
from layoutsmt.lift.walk import lift
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.sim import run_ptx
from layoutsmt.solver.model import Model
from layoutsmt.solver.polynomial import PolynomialSolver
from layoutsmt.tracing.arguments import launch_described

STEPS = 12
EDGES = (0, 1, 2, 3, 5, 8, 31, 32, 33, 255, 65535, 2**31 - 1, -1, -2, -8, -33, -(2**31))
# D is the result, X and Y are registers, C is a constant, V is either, and S is a count of bits.
FORMS = (
    *(f"{x}.s32 D, X, V" for x in ("add", "sub", "mul.lo", "mul.hi", "min", "max")),
    *(f"{x}.u32 D, X, V" for x in ("mul.hi", "min", "max")),
    *(f"{x}.b32 D, X, V" for x in ("and", "or", "xor") * 2),
    *(f"{x} D, X, {y}" for x in ("shl.b32", "shr.u32", "shr.s32") for y in "SY"),
    *(f"{x}.{y}32 D, X, {z}" for x in ("div", "rem") for y in "su" for z in "VN"),
    *("mad.lo.s32 D, X, V, Y", "neg.s32 D, X", "abs.s32 D, X", "not.b32 D, X", "cnot.b32 D, X"),
    *(f"bfe.{x}32 D, X, S, 5" for x in "su"),
    *("bfi.b32 D, X, Y, S, 4", "lop3.b32 D, X, Y, V, T", "prmt.b32 D, X, Y, 0x5140"),
    *(f"shf.{x}.b32 D, X, Y, S" for x in ("l.wrap", "r.wrap", "l.clamp", "r.clamp")),
    *(f"cvt.{x} D, X" for x in ("s32.s8", "u32.u8", "s32.s16", "u32.u16", "s8.s32", "u16.s32")),
    *(
        f"setp.{x} %p1, X, V; selp.b32 D, Y, C, %p1"
        for x in ("lt.s32", "ge.u32", "eq.b32", "hi.u32")
    ),
    "setp.gt.s32 %p1, X, V; setp.ne.xor.s32 %p0|%p1, Y, C, !%p1; selp.b32 D, X, Y, %p1",
    "setp.le.s32 %p1, X, V; mov.b32 D, Y; @!%p1 add.s32 D, D, C",
    "set.le.u32.s32 D, X, V",
    *(f"mul.wide.{x}32 %rd2, X, V; shr.{x}64 %rd2, %rd2, S; cvt.u32.u64 D, %rd2" for x in "su"),
    "mov.b64 %rd2, {X, Y}; add.s64 %rd2, %rd2, C; mov.b64 {_, D}, %rd2",
    "cvt.s64.s32 %rd2, X; cvt.u64.u32 %rd3, Y; min.s64 %rd2, %rd2, %rd3; cvt.u32.u64 D, %rd2",
    *(f"shfl.sync.{x}.b32 D, X, S, {y}, -1" for x, y in (("up", 0), ("down", 31), ("idx", 0x181F))),
    "shfl.sync.bfly.b32 D, X, S, 31, -1",
    "mov.b32 D, X; mov.b32 %r0, 0; L: add.s32 D, D, V; add.s32 %r0, %r0, 2;"
    " setp.lt.s32 %p1, %r0, %r1; @%p1 bra L",
)


def program(rng):
    body = []
    for step in range(STEPS):
        registers, constant = [f"%r{at}" for at in range(1, step + 4)], str(rng.choice(EDGES))
        words = {
            **{name: rng.choice(registers[-5:]) for name in "XY"},
            "D": f"%r{step + 4}",
            "C": constant,
            "V": rng.choice([*registers, *[constant] * 9]),
            "S": rng.choice("012347") + rng.choice(["", "", "1"]),
            "N": rng.choice(["3", "-7"]),
            "T": str(rng.randrange(256)),
            "L": f"L{step}",
        }
        text = rng.choice(FORMS).translate(str.maketrans(words)).replace(", 01", ", 1")
        # The prefetch makes the value lead to an address, so that it is followed.
        body.append(
            f"{text}; st.global.u32 [%rd1+{128 * step}], {words['D']};"
            f" cvt.u64.u32 %rd2, {words['D']}; prefetch.global.L2 [%rd2];"
        )
    return "\n".join(
        [
            ".version 8.0\n.target sm_90\n.address_size 64",
            ".entry k(.param .u64 out, .param .u32 a, .param .u32 b) {",
            f".reg .b32 %r<{STEPS + 4}>; .reg .b64 %rd<4>; .reg .pred %p<2>;",
            "mov.u32 %r1, %tid.x; ld.param.u32 %r2, [a]; ld.param.u32 %r3, [b];",
            "ld.param.u64 %rd1, [out]; mad.wide.u32 %rd1, %r1, 4, %rd1;",
            *body,
            "ret; }",
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_lifted_value_is_the_simulated_one(seed, tmp_path):
    rng = random.Random(seed)
    (tmp_path / "k.ptx").write_text(ptx := program(rng))
    limits = {"min": -(2**31), "max": 2**31 - 1}
    table = {"file": str(tmp_path / "k.ptx"), "block": 32, "args": [f"u32[{STEPS},32]", "a", "b"]}
    (spec,) = read_specs({"params": {"a": limits, "b": limits}, "kernel": {"k": table}})
    (run,), sizes = spec.kernels, Sizes(spec.setting)
    sample = launch_described(run.at(Model({})), spec.setting.arch, Path(), None)
    launch = SymbolicLaunch(run, sizes, sample, Path())
    stores = [x for x in lift(launch, [], PolynomialSolver()).records.accesses if x.values]
    compared = 0
    for _ in range(4):
        values = [rng.choice([*EDGES, rng.randrange(-(2**31), 2**31)]) for _ in "ab"]
        run_ptx(ptx, grid=1, block=32, args=[out := np.zeros((STEPS, 32), np.uint32), *values])
        for lane in rng.sample(range(32), 4):
            bits = {x: lane >> at & 1 for at, x in enumerate(launch.thread_bits)}
            here = Substitution({**dict(zip(sizes.symbols, values, strict=True)), **bits})
            for store, simulated in zip(stores, out[:, lane].tolist(), strict=True):
                # What is not modelled, such as a division by 0, is an unknown.
                if (value := here(store.values[0])).is_constant:
                    assert value.constant % 2**32 == simulated, ptx.split("\n")[store.line - 1]
                    compared += 1
    assert compared >= 2 * 16
