"""TMA's im2col mode, which loads a convolution's input as a matrix (PTX ISA, "im2col mode").

The tensor is N images of (D, H,) W pixels of C channels. A filter's first tap slides over a box in
each image, and then goes on to the next image. A copy takes one tap at consecutive positions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layoutsmt.errors import require
from layoutsmt.ptx.errors import UnsupportedPtxError
from layoutsmt.ptx.types import Array
from layoutsmt.sim.faults import FatalFaultError

MAX_PIXELS = 1024
# The width of a corner's coordinate and of a tap's offset, by the number of spatial axes.
_BITS = {1: 16, 2: 8, 3: 5}


class PixelBox(NamedTuple):
    """On each spatial axis, the box goes from `lower` up to the image's extent plus `upper`."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]

    def check(self, image: Sequence[int]) -> None:
        """Refuses what cuTensorMapEncodeIm2col would."""
        require(len(image) in _BITS, "an im2col map has 3 to 5 dimensions, such as N, H, W and C")
        limit = 2 ** (_BITS[len(image)] - 1)
        require(
            all(len(x) == len(image) and -limit <= min(x) <= max(x) < limit for x in self),
            f"lower_corner and upper_corner each need {len(image)} offsets, "
            f"from {-limit} to {limit - 1}",
        )
        is_empty = any(low >= n + high for low, high, n in zip(*self, image, strict=True))
        require(not is_empty, "no pixel lies between lower_corner and upper_corner")

    def pixels(
        self,
        image: Sequence[int],
        steps: Sequence[int],
        start: Sequence[int],
        tap: Sequence[int],
        count: int,
    ) -> list[Array]:
        """Returns the coordinates (N, D, H, W) of `count` pixels, as a column for each axis."""
        axes = [range(a, n + b, step) for a, b, n, step in zip(*self, image, steps, strict=True)]
        if max(tap) >> (bits := _BITS[len(image)]):
            message = f"the im2col offsets are {list(tap)}; each must be below {2**bits}"
            raise FatalFaultError("out-of-bounds", message)
        # Positions are numbered through the whole batch, which a copy may run past.
        first = start[0]
        for at, axis in zip(start[1:], axes, strict=True):
            if not axis.start <= at < axis.stop:
                message = f"the filter starts at {list(start[1:])}, outside the map's corners"
                raise FatalFaultError("out-of-bounds", message)
            if at not in axis:
                raise UnsupportedPtxError("an im2col start between two strides is not modelled")
            first = first * len(axis) + axis.index(at)
        counts = list(map(len, axes))
        batch, within = np.divmod(first + np.arange(count)[:, None], math.prod(counts))
        places = zip(np.unravel_index(within, counts), axes, tap, strict=True)
        return [batch, *(axis.start + at * axis.step + offset for at, axis, offset in places)]
