"""Seeded specs that are right or nearly right, each with the oracle's verdicts."""

import random
from collections import defaultdict
from itertools import product
from math import prod

import layoutsmt as ls
from tests import oracle


def tile(rng, shape, dtype, is_tidy=False):
    """`is_tidy` leaves out the oddities that would spoil nearly every access."""
    bits = oracle.BITS[dtype]
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
    strides, pitch = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = pitch
        pitch = pitch * shape[dim] + rng.choice([0, 0, 0, 8, 16] + [1, 2, 4, -1] * (not is_tidy))
    if not is_tidy and rng.random() < 0.1:
        strides[rng.randrange(len(shape))] *= rng.choice([0, -1, 2])
    reach = sum(
        (extent - 1) * min(stride, 0) for extent, stride in zip(shape, strides, strict=True)
    )
    offset = -reach + rng.choice([0] * 9 + [32] + [1, -1] * (not is_tidy))
    width, base, shift = rng.randint(0, 3), rng.randint(0, 4), rng.choice([3, 3, 3, 4, 5, -3])
    keys = {"dtype": dtype, "base": rng.choice([0] * 6 + [128, 1024] + [2, 16] * (not is_tidy))}

    extents, steps = (",".join(map(str, values)) for values in (shape, strides))
    notation = rng.choice(["cute", "tirx", "lambda", "bytes"])
    if notation == "lambda":
        linear = " + ".join(f"c{dim} * {stride}" for dim, stride in enumerate(strides))
        linear, mask = f"({linear} + {offset})", (1 << width) - 1 << base
        moved = f"({linear} >> {shift} & {mask})" if shift > 0 else f"(({linear} & {mask}) << 3)"
        names = ", ".join(f"c{dim}" for dim in range(len(shape)))
        keys |= {"layout": f"lambda {names}: {linear} ^ {moved}", "shape": list(shape)}
    elif notation == "tirx":
        inner = f"TileLayout(S[({extents},):({steps},)] + {offset})"
        keys["layout"] = f"ComposeLayout({base}, {width}, {abs(shift)}, {inner}, {shift > 0})"
    else:
        base = 4 if notation == "bytes" else base
        flag = f"smem_ptr[{bits}b](unset) o " * (notation == "bytes")
        keys["layout"] = f"Sw<{width},{base},{shift}> o {flag}{offset} o ({extents}):({steps})"

    def bit_address(at):
        linear = offset + sum(x * stride for x, stride in zip(at, strides, strict=True))
        if notation != "bytes":
            return 8 * keys["base"] + bits * oracle.swizzled(linear, width, base, shift)
        byte, bit = divmod(8 * keys["base"] + bits * linear, 8)
        return 8 * oracle.swizzled(byte, width, base, shift) + bit

    addresses = {at: bit_address(at) for at in product(*map(range, shape))}
    if rng.random() < 0.3:
        keys["capacity"] = prod(shape) + rng.choice([0, 0, 8, 64, 512])
    if rng.random() < 0.1:
        keys["overlap"] = True
    return oracle.Tile(keys, shape, addresses)


def access_case(seed):
    rng = random.Random(seed)
    op = rng.choice(["ld", "ld", "ld", "st", "st", "cp.async", "ldmatrix.x4", "stmatrix.x2"])
    dtype = rng.choice(list(oracle.BITS))
    widths = [16] if "matrix" in op else [4, 8, 16, 16] + [1, 2] * (op != "cp.async")
    width = rng.choice([w for w in widths if 8 * w >= oracle.BITS[dtype]])
    vector = 8 * width // oracle.BITS[dtype]
    threads = rng.choice([32, 32, 64] + [48, 8] * ("matrix" not in op))
    across, repeats = rng.choice([1, 2, 3, 4, 8]), rng.randint(1, 3)
    who = rng.choice(["tid"] * 4 + ["(tid // 2)", "(tid ^ 5)", "lane", "(tid & 61)", "(tid // 4)"])
    down = -(-threads // across)
    row, column = f"{who} // {across}", f"{who} % {across}"
    if rng.random() < 0.4:
        row, column = f"{who} % {down}", f"{who} // {down}"
    slip = rng.choice([""] * 8 + [" + 1", " + (i == 1 and lane == 3)"])
    shape = (down * repeats - (down > 1 and rng.random() < 0.1), across * vector)
    keys = {"op": op, "threads": threads, "for": {"i": repeats}, "covers": rng.random() < 0.5}
    keys["at"] = [f"{down} * i + {row}", f"{vector} * ({column}){slip}"]
    if "matrix" not in op:
        keys["bytes"] = width
        masks = ["1"] * 5 + ["lane % 4 < 2", "(lane & 1) == 0", "tid != 5 or i > 0", "lane < 7"]
        keys["when"] = rng.choice([*masks, f"{keys['at'][0]} < {shape[0]}"])
    if rng.random() < 0.25:
        keys["max_ways"] = rng.randint(1, 4)
    buffer = tile(rng, shape, dtype, is_tidy=rng.random() < 0.6)
    claims, figures = oracle.access_claims(buffer, keys)
    spec = {"buffer": {"t": buffer.keys}, "access": {"a": {"buffer": "t", **keys}}}
    return (
        spec,
        {"buffer.t": {"well-formed": oracle.well_formed(buffer)}, "access.a": claims},
        figures,
    )


def permute_case(seed):
    rng = random.Random(seed)
    dtype, rows = rng.choice(["i8", "f16", "f32", "f64"]), rng.choice([2, 4, 6, 8])
    src, dst = (tile(rng, (rows, 32), dtype, is_tidy=rng.random() < 0.8) for _ in range(2))
    dst = src if rng.random() < 0.2 else dst
    size = oracle.BITS[dtype] // 8
    by_rows = ["i", f"(i + lane // 8) % {rows}", "i ^ lane >> 4", "i // 2 * 2", f"{rows - 1} - i"]
    flat = f"(lane * {rows} + i)"
    schedules = [[row, "lane"] for row in by_rows] + [[f"{flat} // 32", f"{flat} % 32"]] * 4
    keys = {"at": rng.choice(schedules), "for": {"i": rows}}
    keys |= {key: size * rng.choice([1, 1, 1, 2]) for key in ("load_bytes", "store_bytes")}
    keys |= {"in_place": rng.random() < 0.5, "barrier": rng.random() < 0.6}
    if rng.random() < 0.15:
        keys["store_at"] = rng.choice(schedules)
    if rng.random() < 0.1:
        keys["when"] = rng.choice(["lane != 9 or i != 1", "lane < 32"])
    claims, figures = oracle.permute_claims(src, dst, keys)
    spec = {
        "buffer": {"a": src.keys, "b": dst.keys},
        "permute": {"p": {"src": "a", "dst": "b", **keys}},
        "equal": {"e": {"a": "a", "b": "b"}},
    }
    expected = {"permute.p": claims, "equal.e": {"equal": src.bit_address == dst.bit_address}}
    for name, buffer in (("a", src), ("b", dst)):
        expected[f"buffer.{name}"] = {"well-formed": oracle.well_formed(buffer)}
    return spec, expected, figures


def disagreement(spec, expected, figures):
    found, found_figures = defaultdict(dict), None
    for result in ls.verify(spec).results:
        found[result.subject][result.claim] = {"proved": True, "refuted": False}.get(result.verdict)
        if result.ways is not None:
            found_figures = result.ways, result.wavefronts, result.ideal
    if (found, found_figures) != (expected, figures):
        return f"{spec}: expected {expected, figures}, found {dict(found), found_figures}"
    return None
