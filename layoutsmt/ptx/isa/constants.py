"""`ld.const`. It has a cache of its own, so it is counted neither in sectors nor in wavefronts."""

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.instruction import Action
from layoutsmt.ptx.isa.forms import Forms
from layoutsmt.ptx.lanes import Lanes
from layoutsmt.ptx.machine import Warp
from layoutsmt.ptx.operands import Operands
from layoutsmt.ptx.scalars import DTYPES

FORMS = Forms()


@FORMS.add("ld.const(?:.v([24]))?.([bsu](?:8|16|32|64)|f32|f64)")
def _load(op: Operands, length: str, kind: str) -> Action:
    targets, source = op.take(2)
    writes = [op.writer(target, kind, loose=True) for target in op.items(targets, int(length or 1))]
    address, width_bytes = op.address(source), len(writes) * DTYPES[kind].itemsize

    def execute(warp: Warp, lanes: Lanes) -> None:
        by_lane = np.zeros((WARP_LANES, width_bytes), np.uint8)
        by_lane[lanes.ids] = warp.launch.memory.load(address(warp)[lanes.ids], width_bytes)
        for write, values in zip(writes, by_lane.view(DTYPES[kind]).T, strict=True):
            write(warp, lanes, values)

    return execute
