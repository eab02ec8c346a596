"""Restates an MMA's operand in tensor memory, which CuTe partitions, by its rows and columns.

>>> by_rows_and_columns(Layout(((128, 16), 1, 2), ((65536, 1), 0, 16)), 32).mode_sizes
(128, 32)
"""

from dataclasses import replace

from layoutsmt.hardware.tmem import LANE_PITCH_BITS
from layoutsmt.layout.cute.layout import Layout, make_layout


def by_rows_and_columns(layout: Layout, element_bits: int) -> Layout | None:
    """Turns ((M, N) of one MMA, MMAs along M, along N, stages...) into (stages..., M, N).

    Returns None for any other layout. In (M, N, stages), mode 0 may have two parts as well, but
    then its second is not the one that steps through neighbouring columns.
    """
    if layout.swizzle or len(layout.modes) < 3 or len(layout.modes[0].modes) != 2:
        return None
    tile, down, across, *stages = layout.modes
    (rows, columns), pitch = tile.modes, LANE_PITCH_BITS // element_bits
    steps, lanes, along = (_strides(x) for x in (layout, rows, columns))
    are_lanes = all(x and x % pitch == 0 for x in lanes)
    if not (are_lanes and along and 0 < along[0] == min(steps) < pitch):
        return None
    joined = make_layout(*stages, make_layout(rows, down), make_layout(columns, across))
    return replace(joined, offset=layout.offset)


def _strides(layout: Layout) -> list[int]:
    """Lists the constant strides that are used, the fastest coordinate's first."""
    return [it.stride for it in layout.iters if it.extent != 1 and isinstance(it.stride, int)]
