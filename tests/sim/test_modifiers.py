"""Modifiers in any order, left out or repeated. ptxas says which of these are legal."""

import random
import re
import shutil
import subprocess

import numpy as np
import pytest

from layoutsmt.ptx.errors import PtxError, UnsupportedPtxError
from layoutsmt.ptx.opcode import parse_opcode
from layoutsmt.sim.isa import find_decoder
from tests.sim.kernels import evaluate, results, run_body

# Each is in the manual's order.
INSTRUCTIONS = """\
ld.acquire.gpu.global.L1::evict_last.L2::128B.v2.u32 {r,r}, [d]
ld.global.ca.nc.u32 r, [d]
st.volatile.shared.u32 [r], r
atom.relaxed.gpu.global.add.noftz.v2.f16 {h,h}, [d], {h,h}
cp.async.cg.shared.global.L2::128B [r], [d], 16
cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [d, {r,r}], [r]
cp.async.bulk.prefetch.L2.global [d], 16
cp.async.bulk.prefetch.tensor.3d.L2.global.im2col [d, {r,r,r}], {h}
cp.async.bulk.tensor.3d.global.shared::cta.im2col_no_offs.bulk_group [d, {r,r,r}], [r]
mbarrier.arrive.expect_tx.release.cta.shared.b64 _, [r], 1
mbarrier.try_wait.parity.acquire.cta.shared.b64 p, [r], 1
cp.async.bulk.prefetch.tensor.2d.L2.global.tile [d, {r,r}]
cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group [d, {r,r}], [r]
cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.f16 [d], [r], 16
st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [r], {r,r}, [r]
red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [r], r, [r]
tensormap.replace.tile.global_address.global.b1024.b64 [d], d
fence.proxy.tensormap::generic.release.gpu
fence.sc.gpu
barrier.cta.sync.aligned 0
barrier.cta.red.popc.aligned.u32 r, 0, p
barrier.cluster.arrive.release.aligned
setmaxnreg.dec.sync.aligned.u32 40
ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {r,r}, [r]
movmatrix.sync.aligned.m8n8.trans.b16 r, r
mma.sync.aligned.m8n8k16.row.col.satfinite.s32.s8.u8.s32 {r,r}, {r}, {r}, {r,r}
wmma.load.a.sync.aligned.row.m16n16k16.global.s8 {r,r}, [d]
wmma.mma.sync.aligned.row.col.m8n8k4.rz.f64.f64.f64.f64 {d,d}, {d}, {d}, {d,d}
wgmma.mma_async.sync.aligned.m64n8k32.satfinite.s32.s8.u8 {r,r,r,r}, d, d, p
wgmma.wait_group.sync.aligned 0
shfl.sync.bfly.b32 r, r, 1, 31, -1
vote.sync.ballot.b32 r, p, -1
match.any.sync.b32 r, r, -1
redux.sync.add.s32 r, r, -1
fma.rn.ftz.sat.f32 r, r, r, r
fma.rn.ftz.relu.f16 h, h, h, h
madc.lo.cc.u32 r, r, r, r
div.full.ftz.f32 r, r, r
ex2.approx.ftz.bf16 h, h
min.ftz.NaN.xorsign.abs.f32 r, r, r
max.relu.s32 r, r, r
setp.lt.and.ftz.f32 p, r, r, p
set.lo.or.u32.u16 r, h, h, p
cvt.rzi.ftz.sat.s32.f32 r, r
cvt.rn.satfinite.relu.e4m3x2.f32 h, r, r
cvt.pack.sat.u8.s32.b32 r, r, r, r
cvta.to.shared.u64 d, d
shf.l.wrap.b32 r, r, r, r
prmt.b32.f4e r, r, r, r
bfind.shiftamt.u32 r, r
vabsdiff4.u32.s32.u32.add r, r, r, r
vshr.u32.s32.u32.sat.clamp.add r, r, r, r
vset4.u32.s32.lt.add r, r, r, r
lop3.or.b32 r|p, r, r, r, 1, p
mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc {r,r}, {r}, {r}, {r,r}
wgmma.mma_async.sp.sync.aligned.m64n8k64.s32.s8.u8 {r,r,r,r}, d, d, r, 0, p
prefetch.global.L2::evict_last [d]
createpolicy.cvt.L2.b64 d, d""".splitlines()
HEAD = """.version 8.8 .target sm_90a .address_size 64
.entry k() { .reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 d;
"""
# Within each of these kinds, the order has a meaning.
KINDS = (r"[bsuf]\d+|bf16|e4m3x2", "row|col", "global|shared.*", "xor|popc")


def shuffled(words, rng):
    """Shuffles some last words, and then puts those of each kind back in their order."""
    first = rng.randrange(1, len(words))
    mixed = words[:first] + rng.sample(words[first:], len(words) - first)
    for kind in KINDS:
        in_order = (word for word in words if re.fullmatch(kind, word))
        mixed = [next(in_order) if re.fullmatch(kind, word) else word for word in mixed]
    return mixed


@pytest.fixture
def judged(tmp_path):
    """Varies every instruction, and yields its opcode, the variant, and whether ptxas takes it."""
    if not shutil.which("ptxas"):
        pytest.skip("needs ptxas")

    def judge(vary):
        cases = [
            (opcode, ".".join(words), operands)
            for opcode, _, operands in (line.partition(" ") for line in INSTRUCTIONS)
            for words in vary(opcode.split("."))
        ]
        # The last line is wrong, so that nothing is assembled, and its error shows all were read.
        lines = [*(f"{variant} {operands};" for _, variant, operands in cases), "frob; }"]
        refused, source = set(), tmp_path / "k.ptx"
        while len(cases) not in refused:
            kept = ("" if at in refused else line for at, line in enumerate(lines))
            source.write_text(HEAD + "\n".join(kept))
            done = subprocess.run(
                ["ptxas", "-arch=sm_90a", source], capture_output=True, text=True, check=False
            )
            found = {int(n) - 3 for n in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
            assert found - refused, done.stderr
            refused |= found
        return [(*case[:2], at not in refused) for at, case in enumerate(cases)]

    return judge


def is_known(text):
    return find_decoder(parse_opcode(text)) is not None


def test_every_order_that_ptxas_takes_is_the_same_instruction(judged):
    rng = random.Random(0)
    cases = judged(lambda words: [words, *(shuffled(words, rng) for _ in range(30))])
    legal = {(opcode, variant) for opcode, variant, is_legal in cases if is_legal}
    assert len(legal) > 300
    assert len({opcode for opcode, _ in legal}) == len(INSTRUCTIONS)
    assert [
        x for opcode, x in legal if parse_opcode(x).canonical != opcode or not is_known(x)
    ] == []


def test_what_ptxas_lets_be_left_out_may_be(judged):
    cases = judged(lambda words: [words[:at] + words[at + 1 :] for at in range(1, len(words))])
    legal = [variant for _, variant, is_legal in cases if is_legal]
    assert (len(legal) > 40, [x for x in legal if not is_known(x)]) == (True, [])


def test_a_modifier_may_be_repeated_only_where_ptxas_lets_it(judged):
    cases = judged(lambda words: [[*words, word] for word in [*words[1:], "frob"]])
    assert [x for _, x, is_legal in cases if is_known(x) != is_legal] == []


def test_the_order_of_types_is_kept():
    values = np.array([3], np.uint32)
    assert evaluate("cvt.f32.u32.rn", np.float32, values).tolist() == [3.0]
    assert evaluate("cvt.u32.f32.rzi", np.uint32, np.array([3.5], np.float32)).tolist() == [3]


def test_lanes_meet_in_one_vote_that_is_spelled_in_two_ways():
    body = """setp.lt.u32 %p0, lane, 4; @%p0 bra LOW;
              vote.ballot.sync.b32 result, %p0, -1; bra DONE;
              LOW: vote.sync.b32.ballot result, %p0, -1; DONE:"""
    assert results(body) == [15] * 32


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("ld.u32.shared result;", PtxError),
        ("ld.u32.frob.shared result, [own];", UnsupportedPtxError),
    ],
)
def test_a_message_has_the_opcode_as_written(body, kind):
    with pytest.raises(kind, match=re.escape(body.split()[0])):
        run_body(body)
