"""Says which instructions can run on a batch of warps. One that cannot keeps its kernel out."""

from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Name, Statement
from layoutsmt.sim.isa.fragments import is_sparse

_ARITHMETIC = """
abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 fma fns
isspacep lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp
set setp shf shl shr sin slct sqrt sub subc szext tanh testp xor vabsdiff vabsdiff2 vabsdiff4 vadd
vadd2 vadd4 vavrg2 vavrg4 vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2
vsub4
"""
_OTHERS = """
bra brx brkpt call exit ret trap ld ldu st atom red ldmatrix stmatrix movmatrix mma wmma activemask
elect match redux shfl vote bar barrier fence membar applypriority createpolicy discard
griddepcontrol nanosleep pmevent prefetch prefetchu wgmma mbarrier
"""
_MNEMONICS = {*_ARITHMETIC.split(), *_OTHERS.split()}
# These forms leave warps out of step, or belong with clusters.
_EXCEPTIONS = (
    "st.async",
    "st.bulk",
    "red.async",
    "barrier.cluster",
    "mbarrier.expect_tx",
    "mbarrier.complete_tx",
)
_CLOCKS = ("%clock", "%globaltimer")


def is_batched(statement: Statement) -> bool:
    reads_clock = statement.opcode.mnemonic == "mov" and any(
        isinstance(x, Name) and x.text.startswith(_CLOCKS) for x in statement.operands
    )
    return _takes_batches(statement.opcode) and not reads_clock


def _takes_batches(opcode: Opcode) -> bool:
    if opcode.is_a("cp.async.bulk"):
        is_between_blocks = opcode.has("shared::cluster") and opcode.has("shared::cta")
        return not (is_between_blocks or opcode.has("multicast::cluster", "cta_group::2"))
    if opcode.is_a("cp.async"):
        return not opcode.has("mbarrier")
    only_arrives = opcode.mnemonic != "mbarrier" and opcode.has("arrive")
    is_exception = opcode.is_a(*_EXCEPTIONS) or opcode.has("tensormap::generic") or only_arrives
    return opcode.mnemonic in _MNEMONICS and not (is_exception or is_sparse(opcode))
