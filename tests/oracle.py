"""Decides claims by listing every element, thread and step. It imports nothing of layoutsmt's."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import product

BITS = {"i4": 4, "i8": 8, "f16": 16, "f32": 32, "f64": 64}


def swizzled(offset, width, base, shift):
    """CuTe's Swizzle<B, M, S>."""
    mask = (1 << width) - 1 << base
    return offset ^ (offset >> shift & mask if shift >= 0 else (offset & mask) << -shift)


@dataclass
class Tile:
    """`keys` is its table in a spec, and `bit_address` the same thing as a dict of coordinates."""

    keys: dict
    shape: tuple
    bit_address: dict = field(repr=False)

    @property
    def bits(self):
        return BITS[self.keys["dtype"]]


def well_formed(tile):
    start = 8 * tile.keys.get("base", 0)
    addresses = list(tile.bit_address.values())
    end = start + tile.keys["capacity"] * tile.bits if "capacity" in tile.keys else 8 * 227 * 1024
    is_injective = tile.keys.get("overlap") or len(set(addresses)) == len(addresses)
    return bool(is_injective and start <= min(addresses) and max(addresses) + tile.bits <= end)


def moves(keys, lanes=32):
    """(step, tid, names) for everything that takes part."""
    loops = keys.get("for", {})
    when = compile(keys.get("when", "1"), "when", "eval")
    for step, values in enumerate(product(*map(range, loops.values()))):
        for tid in range(keys.get("threads", 32)):
            names = dict(zip(loops, values, strict=True), tid=tid, lane=tid % 32, warp=tid // 32)
            if tid % 32 < lanes and eval(when, {}, names):
                yield step, tid, names


def coordinates(texts):
    code = compile(f"({', '.join(texts)},)", "at", "eval")
    return lambda names: eval(code, {}, names)


def instruction_cost(addresses, width, is_plain_load):
    """(ways, wavefronts, ideal) of one instruction, given as a dict from lane to byte address."""
    lanes = 128 // max(width, 4)
    if is_plain_load and width > 4:
        for mask in (1, 2):
            if all(addresses.get(lane ^ mask, at) == at for lane, at in addresses.items()):
                lanes *= 2
                break
    words = defaultdict(set)
    for lane, address in addresses.items():
        words[lane // lanes] |= {(address + byte) // 4 for byte in range(width)}
    ways = [max(Counter(word % 32 for word in phase).values()) for phase in words.values()]
    return max(ways), sum(ways), len(ways)


def costs(starts, width, is_plain_load):
    """`starts` lists (step, tid, bit address)."""
    instructions = defaultdict(dict)
    for step, tid, address in starts:
        instructions[step, tid // 32][tid % 32] = address // 8
    return [instruction_cost(lanes, width, is_plain_load) for lanes in instructions.values()]


def figures(all_costs):
    wavefronts = max(cost[1] for cost in all_costs)
    ideal = min(cost[2] for cost in all_costs if cost[1] == wavefronts)
    return max(cost[0] for cost in all_costs), wavefronts, ideal


def access_claims(tile, keys):
    """Whether each claim holds, and the bank figures."""
    op, at_of = keys["op"], coordinates(keys["at"])
    lanes = 8 * int(op[-1]) if "matrix" in op else 32
    width = keys.get("bytes", 16)
    places = [(step, tid, at_of(names)) for step, tid, names in moves(keys, lanes)]
    if any(at not in tile.bit_address for _, _, at in places):
        return {"in-bounds": False}, None
    starts = [(step, tid, tile.bit_address[at]) for step, tid, at in places]
    claims = {"in-bounds": True, "aligned": all(a % (8 * width) == 0 for _, _, a in starts)}
    if (count := 8 * width // tile.bits) > 1:
        claims["contiguous"] = any(
            all(
                tile.bit_address.get((*at[:dim], at[dim] + k, *at[dim + 1 :]))
                == tile.bit_address[at] + k * tile.bits
                for _, _, at in places
                for k in range(count)
            )
            for dim in range(len(tile.shape))
        )
    writers = defaultdict(set)
    for _, tid, address in starts:
        for nibble in range(address // 4, address // 4 + 2 * width):
            writers[nibble].add(tid)
    if not op.startswith("ld"):
        # Memory is written in whole bytes, so the writers of a byte's two halves race.
        claims["race-free"] = all(
            len(tids | writers.get(x ^ 1, tids)) == 1 for x, tids in writers.items()
        )
    if keys.get("covers"):
        claims["covers"] = all(
            address // 4 + k in writers
            for address in tile.bit_address.values()
            for k in range(tile.bits // 4)
        )
    if not claims["aligned"]:
        return claims, None
    found = figures(costs(starts, width, op == "ld"))
    claims["max-ways" if "max_ways" in keys else "conflict-free"] = found[0] <= keys.get(
        "max_ways", 1
    )
    return claims, found


def permute_claims(src, dst, keys):
    load_at, store_at = coordinates(keys["at"]), coordinates(keys.get("store_at", keys["at"]))
    places = {(step, tid): (load_at(n), store_at(n)) for step, tid, n in moves(keys)}
    if any(a not in src.bit_address or b not in dst.bit_address for a, b in places.values()):
        return {"correct": False}, None
    loads = {key: src.bit_address[a] for key, (a, _) in places.items()}
    stores = {key: dst.bit_address[b] for key, (_, b) in places.items()}
    all_costs = []
    for side, width in ((loads, keys["load_bytes"]), (stores, keys["store_bytes"])):
        count = 8 * width // src.bits
        for (step, tid), address in side.items():
            first, start = step - step % count, address - step % count * src.bits
            vector = [side.get((first + k, tid)) for k in range(count)]
            if start % (8 * width) or vector != [start + k * src.bits for k in range(count)]:
                return {"correct": False}, None
        starts = [(step, tid, a) for (step, tid), a in side.items() if step % count == 0]
        all_costs += costs(starts, width, side is loads)
    if not _always_right(src, dst, keys, loads, stores):
        return {"correct": False}, None
    found = figures(all_costs)
    return {"correct": True, "conflict-free": found[0] == 1}, found


def _always_right(src, dst, keys, loads, stores):
    """Tracks every value that a location could hold. A value is named by its source address."""
    is_racing = keys.get("in_place") and not keys.get("barrier", True)
    load_count, store_count = (8 * keys[key] // src.bits for key in ("load_bytes", "store_bytes"))
    stores_to = defaultdict(list)
    for key, address in stores.items():
        stores_to[address].append(key)
    loaded = {key: {address} for key, address in loads.items()}
    for (step, tid), address in loads.items() if is_racing else ():
        for other_step, other in stores_to[address]:
            stored_at = other_step - other_step % store_count + store_count - 1
            if other != tid or stored_at < step - step % load_count:
                loaded[step, tid].add(loads[other_step, other])
    for at, address in dst.bit_address.items():
        last = {tid: (step, tid) for step, tid in stores_to[address]}
        if set().union(*(loaded[key] for key in last.values())) != {src.bit_address[at]}:
            return False
    return True
