"""Keeps every shared access of a run, as tables of addresses by step and thread."""

from collections import defaultdict

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.expr.arrays import Array
from layoutsmt.hardware.banks import BANK_BYTES, WARP_LANES
from layoutsmt.ptx import Location, SharedAccess, Site
from layoutsmt.ptx.figures import Dim3

MAX_RECORDED = 1 << 20
IDLE = -1
# Each step is compared with every other.
_MAX_COMPARED = 512


class Recording:
    """An observer. A warp's steps are its successive executions of one instruction."""

    def __init__(self) -> None:
        self.locations: dict[Site, Location | None] = {}
        self._rows: dict[Site, dict[Dim3, dict[int, bytearray]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(bytearray))
        )
        self._count = 0

    def __call__(self, access: SharedAccess) -> None:
        self._count += 1
        if self._count > MAX_RECORDED:
            raise LayoutError(
                f"a spec is recovered from at most {MAX_RECORDED} shared accesses; "
                "run fewer blocks, or a smaller problem"
            )
        row = np.full(WARP_LANES, IDLE, np.int32)
        row[access.lanes] = access.addresses
        self.locations[access.site] = access.location
        self._rows[access.site][access.block][access.warp] += row.tobytes()

    def table(self, site: Site, threads: int) -> Array:
        """Byte addresses by step and thread, over all blocks. No step repeats another."""
        steps: dict[bytes, Array] = {}
        for warps in self._rows[site].values():
            rows = {warp: np.frombuffer(data, np.int32) for warp, data in warps.items()}
            count = max(map(len, rows.values())) // WARP_LANES
            table = np.full((count, -(-threads // WARP_LANES), WARP_LANES), IDLE, np.int32)
            for warp, data in rows.items():
                table[: len(data) // WARP_LANES, warp] = data.reshape(-1, WARP_LANES)
            steps |= {step.tobytes(): step for step in table.reshape(count, -1)[:, :threads]}
        whole = np.array(list(steps.values()), np.int64)
        # Wider accesses are served in phases that depend on which lanes take part.
        return _without_parts(whole) if site.width_bytes <= BANK_BYTES else whole


def _without_parts(table: Array) -> Array:
    """Drops each step that is another with fewer lanes, as at a ragged edge: it costs no more."""
    if len(table) > _MAX_COMPARED:
        return table
    kept = [np.count_nonzero(((table == x) | (x == IDLE)).all(axis=1)) == 1 for x in table]
    return table[kept]
