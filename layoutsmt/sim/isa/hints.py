"""Hints on caching and timing. Neither is modelled, so code runs as it would without them."""

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.sim.isa.instruction import Action, no_effect
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.spellings import decodes, no_operands

# With this modifier, the last operand is a policy.
POLICY = "L2::cache_hint"

_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last")
_PRIORITY = f"(?:{'|'.join(_PRIORITIES)})"
_LEVELS = {
    *(f"{level}::{priority}" for level in ("L1", "L2") for priority in _PRIORITIES),
    *("L1::no_allocate", "L2::64B", "L2::128B", "L2::256B", POLICY),
}
_HINTS = {
    "ld": _LEVELS | {"ca", "cg", "cs", "lu", "cv"},
    "st": _LEVELS | {"wb", "cg", "cs", "wt"},
    "cp": _LEVELS,
    "atom": {POLICY},
    "red": {POLICY},
}


def without_hints(opcode: Opcode) -> Opcode:
    """Drops the hints, unless one is repeated, which ptxas refuses."""
    hints = [word for word in opcode.modifiers if word in _HINTS.get(opcode.mnemonic, ())]
    return opcode.without(hints) if len(set(hints)) == len(hints) else opcode


@decodes(f"createpolicy.(?:fractional|range(?:.global)?)(?:.L2::{_PRIORITY}){{1,2}}.b64")
@decodes("createpolicy.cvt.L2.b64")
def _create_policy(op: Operands) -> Action:
    write, opaque = op.writer(op.take(1, 2, 4)[0], "b64"), np.zeros(WARP_LANES, np.uint64)
    return lambda warp, lanes: write(warp, lanes, warp.widened(opaque))


@decodes("prefetch(?:.global|.local)?.L[12]|prefetchu.L1")
@decodes("prefetch(?:.global)?.L2::evict_(?:last|normal)")
@decodes("prefetch(?:.param|.const)?.tensormap")
@decodes("applypriority(?:.global)?.L2::evict_normal|discard(?:.global)?.L2")
def _advise_cache(op: Operands) -> Action:
    op.address(op.take(2 if op.opcode.is_a("applypriority", "discard") else 1)[0])
    return no_effect


# A trace has one launch, so there is no other to wait for or to let start.
no_operands("griddepcontrol.(?:wait|launch_dependents)", no_effect)


@decodes("nanosleep.u32|pmevent(?:.mask)?")
def _sleep_or_count(op: Operands) -> Action:
    op.reader(op.take(1)[0], "u32")
    return no_effect
