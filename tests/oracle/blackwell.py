"""tcgen05's claims, by moving every cell as the hardware does.

A `Tile` is the plain description from which a random spec's text is written. The shapes of ld and
st are CUTLASS's layouts of bits, and not the formulas of the package.
"""

from collections import defaultdict
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from tests.oracle.text import swizzled


class Tile(NamedTuple):
    """Each iter is (extent, lanes, elements along the lane or in memory), the slowest first."""

    shape: tuple
    bits: int
    shard: tuple
    replica: tuple = ()
    lane: int = 0
    offset: int = 0
    swizzle: tuple = (0, 4, 3)

    def places(self):
        """(lane, bit), each by element and then by replica."""
        iters = self.shard + self.replica
        digits = np.indices([x[0] for x in iters]).reshape(len(iters), -1)
        lanes, offsets = (np.array([x[n] for x in iters]) @ digits for n in (1, 2))
        shape = (*self.shape, prod(x[0] for x in self.replica))
        return (self.lane + lanes).reshape(shape), ((self.offset + offsets) * self.bits).reshape(
            shape
        )

    def occupants(self):
        lanes, bits = self.places()
        elements = (at[:-1] for at in np.ndindex(lanes.shape))
        return dict(
            zip(
                zip(lanes.ravel().tolist(), bits.ravel().tolist(), strict=True),
                elements,
                strict=True,
            )
        )

    def addresses(self):
        """In bits, of a tile in shared memory."""
        byte, bit = divmod(self.places()[1][..., 0], 8)
        return 8 * swizzled(byte, *self.swizzle) + bit


def _colex(index, modes):
    total = 0
    for extent, stride in modes:
        index, digit = divmod(index, extent)
        total += digit * stride
    return total


def moved_bit(shape, repeats, thread, bit):
    """The lane and the bit along it, as `Copy_Traits<SM100_TMEM_LOAD_...>` has them."""
    unit = {"32x32b": 32, "16x64b": 64, "16x128b": 128, "16x256b": 256, "16x32bx2": 64}[shape]
    row = unit * repeats
    threads, values = {
        "32x32b": ([(32, row)], [(row, 1)]),
        "16x64b": ([(2, 8 * row), (2, 32), (8, row)], [(32, 1), (repeats, 64)]),
        "16x128b": ([(4, 32), (8, row)], [(32, 1), (2, 8 * row), (repeats, 128)]),
        "16x256b": ([(4, 64), (8, row)], [(64, 1), (2, 8 * row), (repeats, 256)]),
        "16x32bx2": ([(16, row), (2, row // 2)], [(row // 2, 1)]),
    }[shape]
    return divmod(_colex(thread, threads) + _colex(bit, values), row)


def access(tile, shape, repeats, packs, is_store, starts, holder=None):
    """`starts` has `at`, by (warp, step). `holder` gives an element's (thread, register)."""
    occupants, (lanes, bits) = tile.occupants(), tile.places()
    if not all(0 <= x < n for at in starts.values() for x, n in zip(at, tile.shape, strict=True)):
        return {"in-bounds": False}
    count = {"16x128b": 2, "16x256b": 4}.get(shape, 1) * repeats * 32 // tile.bits
    claims = dict.fromkeys(("in-bounds", "own-lanes", "aligned", "delivers"), True)
    writers, used, touched = defaultdict(set), defaultdict(bool), set()
    for (warp, step), at in starts.items():
        copies = list(zip(lanes[at].tolist(), bits[at].tolist(), strict=True))
        lane0, bit0 = next((x for x in copies if x[0] // 32 == warp % 4), copies[0])
        claims["aligned"] &= bit0 % 32 == 0
        for thread, value in product(range(32), range(count)):
            lane, bit = moved_bit(shape, repeats, thread, value * tile.bits)
            bit = bit // 16 * 32 + bit % 16 if packs else bit
            place = lane0 + lane, bit0 // 32 * 32 + bit
            cell, element = (place[0], place[1] // 32), occupants.get(place)
            claims["own-lanes"] &= place[0] // 32 == warp % 4
            writers[cell].add((warp, thread))
            used[cell] |= element is not None
            touched.add(place)
            if holder:
                claims["delivers"] &= bool(element) and holder(element) == (
                    32 * (warp % 4) + thread,
                    step * count + value,
                )
    if not all(used.values()):
        return {"in-bounds": False, "own-lanes": claims["own-lanes"]}
    is_touched = np.array(
        [x in touched for x in zip(lanes.ravel().tolist(), bits.ravel().tolist(), strict=True)]
    )
    by_element = is_touched.reshape(-1, lanes.shape[-1])
    claims["covers"] = bool(by_element.all() if is_store else by_element.any(axis=1).all())
    if is_store:
        claims["race-free"] = all(len(x) == 1 for x in writers.values())
    if not holder:
        del claims["delivers"]
    return claims


def disjoint(a, b):
    cells = ({(lane, bit // 32) for lane, bit in x.occupants()} for x in (a, b))
    return set.isdisjoint(*cells)


# For each shape: the bytes of a row, and the lanes that each row goes to.
COPIES = {
    "128x256b": (32, [[r] for r in range(128)]),
    "128x128b": (16, [[r] for r in range(128)]),
    "64x128b.warpx2::02_13": (16, [[r, r + 64] for r in range(64)]),
    "64x128b.warpx2::01_23": (16, [[x + r, x + r + 32] for x in (0, 64) for r in range(32)]),
    "32x128b.warpx4": (16, [[r, r + 32, r + 64, r + 96] for r in range(32)]),
    "4x256b": (32, [[32 * r] for r in range(4)]),
}
_MODES = {0: (0, 4, 3), 32: (1, 4, 3), 64: (2, 4, 3), 128: (3, 4, 3)}


def copy(src, dst, shape, swizzle):
    """Whether some descriptors, with one LBO and one SBO, fill `dst` from `src`.

    None if they do, but only by running over the end of a row of the swizzle.
    """
    (width, targets), left, addresses = COPIES[shape], dst.occupants(), src.addresses()
    pitch, fields, crosses = swizzle or 16, defaultdict(set), False
    while left:
        lane0, bit0 = min(left)
        lane0, bit0, starts = lane0 % 32 * (shape == "4x256b"), bit0 // 32 * 32, defaultdict(set)
        for (row, lanes), bit in product(enumerate(targets), range(0, 8 * width, dst.bits)):
            for lane in lanes:
                if (at := left.pop((lane0 + lane, bit0 + bit), None)) is None:
                    return False
                byte, within = divmod(int(addresses[at]), 8)
                formed = 8 * swizzled(byte, *_MODES[swizzle]) + within
                starts[row // 8, bit // 8 // pitch].add(
                    formed - 8 * (row % 8 * pitch) - bit % (8 * pitch)
                )
        if any(len(x) > 1 for x in starts.values()):
            return False
        start = {key: min(x) for key, x in starts.items()}
        crosses |= bool(swizzle) and any(x // 8 % pitch + width > pitch for x in start.values())
        sbo, lbo = (start.get(key, start[0, 0]) - start[0, 0] for key in ((1, 0), (0, 1)))
        if any(x != start[0, 0] + a * sbo + b * lbo for (a, b), x in start.items()):
            return False
        for name, x in (("start", start[0, 0]), ("sbo", sbo), ("lbo", lbo)):
            fields[name].add(x)
    are_legal = all(x in range(0, 8 << 18, 128) for each in fields.values() for x in each)
    holds = are_legal and len(fields["sbo"]) == len(fields["lbo"]) == 1
    return None if holds and crosses else holds


def scales(tile, per_step, rows, is_folded, ids=None, own_column=None):
    """Whether each MMA reads its scales with some column and id, or with the kernel's own."""
    occupants, (total, count) = tile.occupants(), tile.shape
    if total % rows or count % per_step:
        return False

    def reads(first, step, column, scale_id):
        for row, nth, quarter in product(range(rows), range(per_step), range(4)):
            half, within = divmod(row, rows // 2) if is_folded else (quarter // 2, row)
            place = 32 * quarter + within % 32, 32 * (column + within // 32) + 8 * (scale_id + nth)
            if half == quarter // 2 and occupants.get(place) != (
                first + row,
                step * per_step + nth,
            ):
                return False
        return True

    columns = {bit // 32 for _, bit in occupants}
    return all(
        any(
            reads(first, step, column, scale_id)
            for column, scale_id in product(columns, range(0, 4, per_step))
            if not ids or scale_id == ids(step)
            if not own_column or column == own_column(first // rows, step)
        )
        for first, step in product(range(0, total, rows), range(count // per_step))
    )


def stored_bits(tile, payload):
    """Where each element of a layout of bytes starts, if 16 of `payload` bits share 16 bytes."""
    group, nth = divmod(tile.addresses() // 8, 16)
    return 128 * group + payload * nth


def has_box(tile):
    """Whether TMA can fill a compact tile: only if one dimension has whole runs of 16 bytes."""
    count = 128 // tile.bits
    for dim in (dim for dim, extent in enumerate(tile.shape) if extent % count == 0):
        runs = np.moveaxis(tile.addresses(), dim, -1).reshape(-1, count)
        if (np.diff(runs) == tile.bits).all():
            return True
    return False


def descriptor(tile, major, swizzle, atom):
    """Whether each K step is the PTX ISA's canonical layout, in units of 16 bytes.

    None if it is, but one of its lines lies in two rows of the swizzle.
    """
    (rows, depth), step, per_chunk = tile.shape, 256 // tile.bits, 128 // tile.bits
    if depth % step or rows % (8 if major == "K" else max(8, per_chunk)):
        return False
    byte, bit = divmod(tile.addresses(), 8)
    formed = 8 * swizzled(byte, *((2, 5, 2) if atom == 32 else _MODES[swizzle])) + bit
    steps = formed.reshape(rows, -1, step).transpose(1, 0, 2)
    mn, k = np.indices((rows, step))
    chunks, group = swizzle // 16 or 1, 4 if atom == 32 else 8
    line, along = (mn, k) if major == "K" else (k, mn)
    inside = (
        128 * (line % group * chunks + along // per_chunk % chunks) + along % per_chunk * tile.bits
    )
    rest, walked, fields = steps - steps[:, :1, :1] - inside, 0, list(steps[:, 0, 0])
    counts = line // group, along // per_chunk // chunks
    for count, other in (counts, counts[::-1]):
        fields.append(next(iter(rest[0][(count == 1) & (other == 0)]), 0))
        walked = walked + count * fields[-1]
    holds = bool((rest == walked).all()) and all(int(x) in range(0, 8 << 18, 128) for x in fields)
    if not (holds and swizzle):
        return holds
    lines = (steps if major == "K" else steps.transpose(0, 2, 1)) // (8 * swizzle)
    width = per_chunk * chunks
    runs = (lines[..., at : at + width] for at in range(0, lines.shape[-1], width))
    return all((x == x[..., :1]).all() for x in runs) or None
