"""Cache hints and policies. No cache is modelled, so an access runs as it would without them."""

import re

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.sim.instruction import Action
from layoutsmt.sim.isa.forms import Forms, no_effect
from layoutsmt.sim.operands import Operands

FORMS = Forms()

# With this modifier, the last operand is a policy.
POLICY = ".L2::cache_hint"

_PRIORITY = "evict_(?:normal|unchanged|first|last)"
_LEVELS = rf"L[12]::{_PRIORITY}|L1::no_allocate|L2::(?:64|128|256)B|L2::cache_hint"
_HINTS = {
    "ld": rf"{_LEVELS}|ca|cg|cs|lu|cv",
    "st": rf"{_LEVELS}|wb|cg|cs|wt",
    "cp": _LEVELS,
    "atom": "L2::cache_hint",
    "red": "L2::cache_hint",
}


def without_hints(opcode: str) -> str:
    hints = _HINTS.get(opcode.partition(".")[0])
    return re.sub(rf"\.(?:{hints})(?=\.|$)", "", opcode) if hints else opcode


@FORMS.add(f"createpolicy.(?:fractional|range(?:.global)?)(?:.L2::{_PRIORITY}){{1,2}}.b64")
@FORMS.add("createpolicy.cvt.L2.b64")
def _create_policy(op: Operands) -> Action:
    write, opaque = op.writer(op.take(1, 2, 4)[0], "b64"), np.zeros(WARP_LANES, np.uint64)
    return lambda warp, lanes: write(warp, lanes, opaque)


@FORMS.add("prefetch(?:.global|.local)?.L[12]|prefetchu.L1")
@FORMS.add("prefetch.global.L2::evict_(?:last|normal)")
@FORMS.add("prefetch(?:.param|.const)?.tensormap")
def _prefetch(op: Operands) -> Action:
    op.address(op.take(1)[0])
    return no_effect


@FORMS.add("griddepcontrol.(?:wait|launch_dependents)")
def _order_launches(op: Operands) -> Action:
    """A trace has one launch, so there is no other to wait for or to let start."""
    op.take(0)
    return no_effect


@FORMS.add("applypriority(?:.global)?.L2::evict_normal")
def _advise_range(op: Operands) -> Action:
    op.address(op.take(2)[0])
    return no_effect
