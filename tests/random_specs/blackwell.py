"""Specs for tcgen05 that are right or nearly right, each with the oracle's verdicts by claim."""

from itertools import product
from math import prod

from tests.oracle import blackwell as oracle
from tests.oracle.blackwell import Tile

DTYPES = {4: "e2m1", 8: "u8", 16: "f16", 32: "f32"}
QUARTERS = ((4, 32, 0),)


def in_tmem(draft, tile):
    """Writes a tile with TVM's axes or with CuTe's strides, and its place in one of two ways."""
    pitch, has_axes = 65536 * 32 // tile.bits, draft.chance(0.6)

    def amount(lanes, along):
        if not has_axes:
            return str(lanes * pitch + along)
        return f"{lanes}@TLane" if lanes else f"{along}@TCol"

    def iters(each):
        strides = "".join(f"{amount(*x[1:])}," for x in each)
        return f"[({''.join(f'{x[0]},' for x in each)}):({strides})]"

    text = f"S{iters(tile.shard)}" + f" + R{iters(tile.replica)}" * bool(tile.replica)
    keys = {"shape": tile.shape, "dtype": DTYPES[tile.bits], "scope": "tmem"}
    if tile.offset * tile.bits % 8 == 0 and draft.chance(0.5):
        return keys | {"layout": text, "base": (tile.lane * pitch + tile.offset) * tile.bits // 8}
    return keys | {"layout": f"{text} + {amount(tile.lane, 0)} + {amount(0, tile.offset)}"}


def in_shared(tile):
    extents, strides = ("".join(f"{x[n]}," for x in tile.shard) for n in (0, 2))
    width, base, shift = tile.swizzle
    layout = f"TileLayout(S[({extents}):({strides})] + {tile.offset})"
    text = f"ComposeLayout({base + 4 - tile.bits.bit_length()}, {width}, {shift}, {layout})"
    return {"layout": text, "shape": tile.shape, "dtype": DTYPES[tile.bits]}


def _swapped(draft, iters, probability=0.2):
    """Rarely exchanges two iters, which keeps the places and renames the elements."""
    iters, at = list(iters), draft.randrange(len(iters) - 1)
    if draft.chance(probability):
        iters[at : at + 2] = iters[at + 1], iters[at]
    return tuple(iters)


def access_spec(draft):
    shape = draft.choice(["32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"])
    bits, repeats, is_store = draft.choice([32, 32, 16, 8]), draft.choice([1, 2]), draft.chance(0.5)
    packs, height = bits == 16 and draft.chance(0.5), int(shape[:2])
    registers = {"16x128b": 2, "16x256b": 4}.get(shape, 1) * repeats
    width, steps = registers * 32 // height * 32 // bits, draft.choice([1, 2])
    stride = draft.rarely(1 + packs, 1, 2, probability=0.15)
    rows = ((4, 32, 0), (height, 1, 0))
    shard = _swapped(draft, (*rows, (steps, 0, width * stride), (width, 0, stride)), 0.15)
    lane, offset = draft.rarely(0, 16 * (height == 16), probability=0.3), draft.rarely(0, 1, 8)
    tile = Tile((4 * height, steps * width), bits, shard, (), lane, offset)
    first_row = draft.rarely(f"{height} * (warp % 4)", "0", f"{height} * ((warp + 1) % 4)")
    if is_replicated := draft.chance(0.15):
        tile = tile._replace(shape=(height, steps * width), replica=QUARTERS)
        tile, first_row = tile._replace(shard=tuple(x for x in shard if x != rows[0])), "0"
    at = [first_row, f"{width} * j + {draft.rarely(0, 1, 32 // bits)}"]
    first, end = draft.rarely((0, 4), (2, 6), (0, 3), (0, 5), probability=0.4)
    suffix = (".unpack::16b" if is_store else ".pack::16b") * packs
    op = f"tcgen05.{'st' if is_store else 'ld'}.{shape}.x{repeats}{suffix}"
    keys = {"buffer": "t", "op": op, "at": at, "threads": 32 * end, "when": f"warp >= {first}"}
    holder = None
    if not is_replicated and draft.chance(0.6):
        keys["fragment"], count = f"tcgen05.{shape}.x{repeats}", registers * 32 // bits
        slots = {}
        for thread, value in product(range(32), range(count)):
            row, bit = oracle.moved_bit(shape, repeats, thread, value * bits)
            slots[row, bit // bits] = thread, value

        def holder(element):
            (warp, row), (step, column) = divmod(element[0], height), divmod(element[1], width)
            return 32 * warp + slots[row, column][0], step * count + slots[row, column][1]

    draft.add("buffer", "t", in_tmem(draft, tile))
    draft.add("access", "a", keys | {"for": {"j": steps}, "covers": True})
    starts = {
        (warp, j): tuple(eval(x, {"warp": warp, "j": j}) for x in at)
        for warp, j in product(range(first, end), range(steps))
    }
    return oracle.access(tile, shape, repeats, packs, is_store, starts, holder)


def pool_spec(draft):
    tiles = []
    for name in "ab":
        bits, columns, lanes = (
            draft.choice([32, 16, 8]),
            draft.choice([2, 4]),
            draft.choice([16, 32]),
        )
        shard = (4, 32, 0), (lanes, 1, 0), (2, 0, draft.choice([1, 2]) * columns), (columns, 0, 1)
        lane = draft.choice([0, 32 - lanes])
        tiles.append(Tile((4 * lanes, 2 * columns), bits, shard, (), lane, draft.randrange(16)))
        draft.add("buffer", name, in_tmem(draft, tiles[-1]) | {"pool": "p"})
    return {"disjoint": oracle.disjoint(*tiles)}


_COPY_LANES = {
    "128x256b": (((2, 64, 0), (64, 1, 0)), ()),
    "128x128b": (((2, 64, 0), (64, 1, 0)), ()),
    "64x128b.warpx2::02_13": (((64, 1, 0),), ((2, 64, 0),)),
    "64x128b.warpx2::01_23": (((2, 64, 0), (32, 1, 0)), ((2, 32, 0),)),
    "32x128b.warpx4": (((32, 1, 0),), QUARTERS),
    "4x256b": (((4, 32, 0),), ()),
}


def copy_spec(draft):
    shape, bits = draft.choice(list(oracle.COPIES)), draft.choice([32, 32, 16, 8])
    width_bytes, targets = oracle.COPIES[shape]
    mode, count = draft.choice([0, 0, 32, 64, 128]), draft.choice([1, 2])
    rows, columns, chunk = len(targets), count * width_bytes * 8 // bits, 128 // bits
    lanes, replica = _COPY_LANES[shape]
    if rows == 64 and draft.chance(0.2):
        lanes, replica = _COPY_LANES[draft.choice([x for x in oracle.COPIES if "x2:" in x])]
    shard = _swapped(draft, (*lanes, (2, 0, columns // 2), (columns // 2, 0, 1)), 0.1)
    offset = draft.rarely(0, chunk, 32 // bits, 1, probability=0.3)
    dst = Tile((rows, columns), bits, shard, draft.rarely(replica, ()), 0, offset)
    run = min((mode or 16) * 8 // bits, columns)
    pitch = (mode or 16) * 8 // bits + draft.rarely(0, chunk)
    atom = 8 * pitch + draft.rarely(0, chunk, chunk // 2, 64 * chunk, probability=0.2)
    groups, panels = max(rows // 8, 1), columns // run
    down, across = draft.choice([(panels, 1), (1, groups)])
    shard = (
        (groups, 0, down * atom),
        (min(rows, 8), 0, pitch),
        (panels, 0, across * atom),
        (run, 0, 1),
    )
    swizzle = draft.rarely((mode // 16 or 1).bit_length() - 1, 0, 1, 3), 4, 3
    src = Tile(dst.shape, bits, shard, offset=draft.rarely(0, chunk, 1), swizzle=swizzle)
    draft.add("buffer", "s", in_shared(src))
    draft.add("buffer", "t", in_tmem(draft, dst))
    draft.add(
        "permute", "p", {"src": "s", "dst": "t", "op": f"tcgen05.cp.{shape}", "swizzle": mode}
    )
    return {"correct": oracle.copy(src, dst, shape, mode)}


def scales_spec(draft):
    name, per_step = draft.choice([("mxfp8", 1), ("mxfp4", 2), ("nvfp4", 4)])
    operand, (group, m) = draft.choice("ab"), draft.choice([(1, 128), (2, 128), (2, 256)])
    is_folded = (operand, group, m) == ("b", 2, 128)
    total, cells = draft.choice([128, 256] if operand == "a" else [64, 192]), draft.choice([1, 2])
    parts = draft.rarely(1 + is_folded, 1, 2)
    columns = total // parts // 32
    shard = (
        (parts, 64, 0),
        (columns, 0, 4),
        (32, 1, 0),
        (cells, 0, 4 * columns),
        (2, 0, 2),
        (2, 0, 1),
    )
    replica = draft.rarely(((4 // parts, 32, 0),), (), ((2, 32, 0),))
    offset = draft.rarely(0, 64, 1, 2, probability=0.3)
    tile = Tile((total, 4 * cells), 8, _swapped(draft, shard, 0.35), replica, 0, offset)
    keys, ids = {"format": name, "operand": operand, "m": m, "cta_group": group}, None
    if draft.chance(0.5):
        keys["id"] = draft.rarely(f"step * {per_step} % 4", "0", "step % 4", probability=0.4)
        ids = eval(f"lambda step: {keys['id']}")
    draft.add("buffer", "t", in_tmem(draft, tile) | {"scales": keys})
    rows = m // group if operand == "a" else total
    return {"scales": oracle.scales(tile, per_step, rows, is_folded, ids)}


def printed_scales_spec(draft):
    """CUTLASS's partition of B's scales among several MMAs along N, or near it."""
    name, vector, per_step = draft.choice([("mxfp4", 32, 2), ("nvfp4", 16, 4)])
    parts, n, mmas = draft.choice([1, 1, 2]), draft.choice([64, 128]), draft.choice([1, 2, 2])
    columns, in_cell = n // parts // 32, 4 // parts
    steps = 4 // per_step
    down, across = (columns * x for x in draft.choice([(1, mmas), (2, 1)]))
    shard = (
        *((mmas, 0, 4 * down), (parts, 64, 0), (columns, 0, 4), (32, 1, 0)),
        *((2, 0, 4 * across), (4, 0, 1)),
    )
    tile = Tile((mmas * n, 8), 8, shard, ((in_cell, 32, 0),))
    shape = f"((((32,{columns},{parts}),{in_cell}),({vector},{per_step})),{mmas},({steps},2))"
    strides = f"((((262144,4,16777216),8388608),(0,1)),{4 * down},({per_step},{4 * across}))"
    right = f"{across} * (step // {steps})"
    column = draft.rarely(f"{right} + {down} * stage", right, f"{right} + stage", probability=0.5)
    keys = {"format": name, "operand": "b", "cta_group": parts, "column": column}
    layout = f"tmem_[8b](0x0000.0000) o {shape}:{strides}"
    draft.add("buffer", "t", {"layout": layout, "dtype": "u8", "scales": keys})
    own = eval(f"lambda stage, step: {column}")
    return {"scales": oracle.scales(tile, per_step, n, parts == 2, own_column=own)}


def derived_box_spec(draft):
    """A compact tile whose digits are in any order."""
    bits, order = draft.choice([4, 8, 16, 32]), draft.sample(range(4), 4)
    extents = [draft.choice([2, 128 // bits, 128 // bits]) for _ in order[1:]]
    extents.insert(draft.randrange(4), 256 // bits)
    strides = [prod(extents[k] for k in order[: order.index(dim)]) for dim in range(4)]
    shard = tuple((extent, 0, stride) for extent, stride in zip(extents, strides, strict=True))
    tile = Tile((prod(extents[:2]), prod(extents[2:])), bits, shard)
    draft.add("buffer", "t", in_shared(tile) | {"tma": {"swizzle": 0}})
    return {"tma": oracle.has_box(tile)}


def packing_spec(draft):
    """Two forms of narrow floats, in one layout of bytes or in two."""
    forms, starts = {"e2m1_padded": 4, "e2m3_padded": 6, "e3m2_padded": 6, "e2m1_byte": 8}, []
    columns = draft.choice([1, 16, 16])
    for name in "ab":
        form = draft.choice(list(forms))
        tile = Tile((2, columns), 8, ((2, 0, draft.rarely(16, 32)), (columns, 0, 1)))
        starts.append(oracle.stored_bits(tile, forms[form]).tolist())
        draft.add("buffer", name, in_shared(tile) | {"dtype": form})
    draft.add("equal", "e", {"a": "a", "b": "b"})
    return {"equal": starts[0] == starts[1]}


def umma_spec(draft):
    major, mode = draft.choice(["K", "MN"]), draft.choice([0, 32, 64, 128])
    bits = draft.choice([4, 8, 16, 32] if major == "K" else [8, 16, 32])
    mode, atom_bytes = (128, 32) if (major, bits) == ("MN", 32) else (mode, 16)
    run, chunk, group = (mode or 16) * 8 // bits, 128 // bits, 128 // atom_bytes
    pitch = run + draft.rarely(0, chunk)
    atom = group * pitch + draft.rarely(0, chunk, chunk // 2, 64 * chunk, probability=0.2)
    step = 256 // bits
    down = draft.choice([1, 2]) * (step // group if major == "MN" else 1)
    across = draft.choice([1, 2]) * (max(step // run, 1) if major == "K" else 1)
    outer = draft.choice([(across, 1), (1, down)])
    lines = (down, 0, outer[0] * atom), (group, 0, pitch)
    runs = (across, 0, outer[1] * atom), *_swapped(draft, [(run // 2, 0, 2), (2, 0, 1)], 0.1)
    shape = (down * group, across * run)[:: 1 if major == "K" else -1]
    own = (2, 5, 2) if atom_bytes == 32 else ((mode // 16 or 1).bit_length() - 1, 4, 3)
    swizzle = draft.rarely(own, (3, 4, 3), (2, 5, 2), (0, 4, 3), probability=0.15)
    shard = lines + runs if major == "K" else runs + lines
    tile = Tile(shape, bits, shard, offset=draft.rarely(0, 1, 64 * chunk), swizzle=swizzle)
    umma = {"major": major, "swizzle": mode, "atom": atom_bytes}
    padded = {"dtype": "e2m3_padded"} if bits == 8 and draft.chance(0.5) else {}
    draft.add("buffer", "t", in_shared(tile) | padded | {"umma": umma})
    return {"descriptor": oracle.descriptor(tile, major, mode, atom_bytes)}


KINDS = (access_spec, pool_spec, copy_spec, scales_spec, umma_spec)
KINDS += (printed_scales_spec, derived_box_spec, packing_spec)
