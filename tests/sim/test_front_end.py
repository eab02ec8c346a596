"""The PTX front end on its own: opcodes, the control-flow graph and errors."""

import pickle

import numpy as np
import pytest

from layoutsmt.ptx.cfg import ControlFlowGraph
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.errors import PtxError, UnsupportedPtxError
from layoutsmt.ptx.inline import load_kernel
from layoutsmt.ptx.opcode import parse_opcode
from layoutsmt.sim import run_kernel, run_ptx
from layoutsmt.sim.arguments import ArgumentTypeError
from tests.sim.kernels import kernel, run_body


def statements(*lines):
    """Statement i is on line i + 1, and an `exit` follows the last."""
    head = ".entry k(.param .u64 x) { .reg .pred p; .reg .b32 a, b; .reg .b64 g, s; "
    return load_kernel(head + "\n".join(lines) + " }").statements


@pytest.mark.parametrize(
    ("text", "space", "vector", "types", "is_access"),
    [
        ("ld.u8", "", 1, ("u8",), True),
        ("atom.add.relaxed.shared::cluster.v2.f32", "shared::cluster", 2, ("f32",), True),
        ("ldmatrix.sync.aligned.x4.trans.m8n8.shared::cta.b16", "shared", 4, ("b16",), True),
        ("wmma.store.d.sync.aligned.row.m8n8k4.global.f64", "global", 1, ("f64",), True),
        ("cp.async.cg.shared.global", "shared", 1, (), False),
        ("cvt.rn.satfinite.e4m3x2.bf16x2", "", 1, ("e4m3x2", "bf16x2"), False),
        ("redux.sync.add.s32", "", 1, ("s32",), False),
    ],
)
def test_opcode_fields(text, space, vector, types, is_access):
    opcode = parse_opcode(text)
    assert (opcode.space, opcode.vector, opcode.types) == (space, vector, types)
    assert (opcode.is_access, str(opcode)) == (is_access, text)


def test_opcode_questions_match_whole_words():
    opcode = parse_opcode("cp.async.bulk.prefetch.L2.global")
    assert [opcode.is_a(x) for x in ("cp.async.bulk", "cp.async.b", "async")] == [1, 0, 0]
    assert [opcode.has(x) for x in ("L2", "L", "cp")] == [1, 0, 0]
    assert opcode.without({"L2"}).in_space("local") == parse_opcode("cp.async.bulk.prefetch.local")


def test_nested_loops_and_their_join():
    cfg = ControlFlowGraph(
        statements("A: mov.b32 a, 0;", "B: mov.b32 b, 0;", "@p bra B;", "@p bra A;", "ret;")
    )
    assert [cfg.loops[node] for node in range(5)] == [(0,), (0, 1), (0, 1), (0,), ()]
    assert (cfg.post_dominators[2], cfg.arms(2)) == (3, [{1, 2}, set()])


def test_order_follows_the_paths_and_not_the_text():
    cfg = ControlFlowGraph(statements("@p bra RARE;", "JOIN: ret;", "RARE: bra JOIN;", "trap;"))
    assert list(cfg.positions) == [0, 2, 1, cfg.end]
    assert (cfg.must_reach(0, 1), cfg.must_reach(0, 2)) == (True, False)


def test_a_predicated_exit_is_a_branch_but_skips_nothing():
    cfg = ControlFlowGraph(statements("@p ret;", "mov.b32 a, 0;"))
    assert (cfg.post_dominators[0], cfg.must_reach(0, 1)) == (cfg.end, True)


@pytest.mark.parametrize(
    ("body", "kind", "plain", "located"),
    [
        ("ret 1;", PtxError, "PTX line 4: ret", "k.cu:7, PTX line 4: ret"),
        ("frob;", UnsupportedPtxError, "'frob' (line 4)", "'frob' (k.cu:7, PTX line 4)"),
    ],
)
def test_an_error_carries_its_line(body, kind, plain, located):
    ptx = f'.file 1 "k.cu"\n.entry k() {{\n.loc 1 7 0\n{body} }}'
    with pytest.raises(kind) as caught:
        run_ptx(ptx, grid=1, block=1)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.line, plain in str(error)) == (4, True)
    error.locations = Locations(ptx)
    assert located in str(error)


def test_a_mismatched_argument_carries_its_parameter():
    with pytest.raises(ArgumentTypeError, match=r"is a float, but the parameter 'n' is") as caught:
        run_body("", params=", .param .u32 n", args=[0.5])
    assert pickle.loads(pickle.dumps(caught.value)).param.name == "n"


def test_a_loaded_kernel_runs_again_and_again():
    loaded = load_kernel(kernel("st.shared.u32 [own], tid; ld.shared.u32 result, [own];"))
    for block in (32, 64):
        out = np.zeros(block, np.uint32)
        trace = run_kernel(loaded, grid=1, block=block, shared_bytes=256, args=[out])
        assert (trace.faults, out.tolist()) == ([], list(range(block)))
        assert all(line.figures is line.metrics for line in trace.lines)
