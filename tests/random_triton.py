"""Seeded Triton attributes, each with a shape that it can take."""

import random
from typing import NamedTuple


class Sample(NamedTuple):
    attribute: str
    shape: list[int]
    bits: int = 16
    warps: int = 4

    @property
    def type(self):
        sized = "x".join([*map(str, self.shape), f"i{self.bits}"])
        if "shared" in self.attribute:
            return f"!ttg.memdesc<{sized}, {self.attribute}, #smem, mutable>"
        return f"tensor<{sized}, {self.attribute}>"


def spread(rng, bits, rank):
    """Returns powers of two whose product is 2^bits."""
    dims = [rng.randrange(rank) for _ in range(bits)]
    return [1 << dims.count(dim) for dim in range(rank)]


def shuffled(rng, items):
    return rng.sample(list(items), len(items))


def any_shape(rng, rank):
    return [1 << rng.randint(0, {1: 10, 2: 8}.get(rank, 4)) for _ in range(rank)]


def unit_bases(shape):
    bits = [(dim, bit) for dim, n in enumerate(shape) for bit in range(n.bit_length() - 1)]
    return [[(dim == d) << bit for d in range(len(shape))] for dim, bit in bits]


def blocked(rng, rank=None, warp_bits=None):
    rank = rank or rng.randint(1, 4)
    warp_bits = rng.randint(0, 3) if warp_bits is None else warp_bits
    sizes, lanes, warps = (spread(rng, n, rank) for n in (rng.randint(0, 4), 5, warp_bits))
    text = (
        f"#ttg.blocked<{{sizePerThread = {sizes}, threadsPerWarp = {lanes}, "
        f"warpsPerCTA = {warps}, order = {shuffled(rng, range(rank))}}}>"
    )
    return Sample(text, any_shape(rng, rank), warps=1 << warp_bits)


def linear(rng):
    rank, warp_bits = rng.randint(1, 3), rng.randint(0, 3)
    shape = spread(rng, rng.randint(3, 11), rank)
    bases = unit_bases(shape)
    bases += [[0] * rank] * max(5 + warp_bits - len(bases), rng.randint(0, 2))
    bases = shuffled(rng, bases)
    lanes, warps, registers = bases[:5], bases[5 : 5 + warp_bits], bases[5 + warp_bits :]
    text = f"#ttg.linear<{{register = {registers}, lane = {lanes}, warp = {warps}, block = []}}>"
    return Sample(text, rng.choice([shape, any_shape(rng, rank)]), warps=1 << warp_bits)


def mma(rng, version, rank=2, warp_bits=None):
    warp_bits = rng.randint(2 * (version == 3), 4) if warp_bits is None else warp_bits
    if version == 2:
        warps = spread(rng, warp_bits, rank)
        tile = [1] * (rank - 2) + [rng.choice([16, 16, 16, 8]), 8]
    else:
        rows, columns = spread(rng, warp_bits - 2, 2)
        warps, tile = [4 * rows, columns], [16, 8 << rng.randint(0, 5), 16]
    text = (
        f"#ttg.nvidia_mma<{{versionMajor = {version}, versionMinor = 0, warpsPerCTA = {warps}, "
        f"instrShape = {tile}}}>"
    )
    return Sample(text, any_shape(rng, 1)[: rank - 2] + any_shape(rng, 2), warps=1 << warp_bits)


def mma_v2(rng):
    return mma(rng, 2, rng.choice([2, 2, 3]))


def mma_v3(rng):
    return mma(rng, 3)


def dot_op(rng, parent=None):
    parent = parent or rng.choice([mma_v2, mma_v2, mma_v3, lambda r: blocked(r, 2)])(rng)
    operand = 0 if "versionMajor = 3" in parent.attribute else rng.randint(0, 1)
    run = "" if "blocked" in parent.attribute else f", kWidth = {1 << rng.randint(0, 3)}"
    text = f"#ttg.dot_op<{{opIdx = {operand}, parent = {parent.attribute}{run}}}>"
    return parent._replace(attribute=text)


def sliced(rng):
    while len((parent := rng.choice([blocked, linear, mma_v2, mma_v3, dot_op])(rng)).shape) < 2:
        pass
    for _ in range(rng.randint(1, len(parent.shape) - 1)):
        dim = rng.randrange(len(parent.shape))
        text = f"#ttg.slice<{{dim = {dim}, parent = {parent.attribute}}}>"
        parent = parent._replace(attribute=text, shape=parent.shape[:dim] + parent.shape[dim + 1 :])
    return parent


def swizzled_shared(rng, shape=None):
    shape = shape or spread(rng, rng.randint(1, 14), rng.randint(1, 4))
    vec, per_phase, max_phase = (1 << rng.randint(0, top) for top in (4, 2, 4))
    return Sample(swizzled_text(vec, per_phase, max_phase, shuffled(rng, range(len(shape)))), shape)


def swizzled_text(vec, per_phase, max_phase, order=(1, 0)):
    return (
        f"#ttg.swizzled_shared<{{vec = {vec}, perPhase = {per_phase}, maxPhase = {max_phase}, "
        f"order = {list(order)}}}>"
    )


def nvmma_shared(rng):
    width, bits = rng.choice([0, 32, 64, 128]), rng.choice([8, 16, 32, 64])
    rank = rng.choice([2, 2, 3, 4])
    transposed = rng.random() < 0.5 and (rank == 2 or width > 0)
    shape = [1 << rng.randint(0, 2) for _ in range(rank)]
    inner, outer = (0, -1) if transposed else (-1, -2)
    shape[inner] = 8 * max(width, 16) // bits << rng.randint(0, 5)
    shape[outer] = 8 << rng.randint(0, 7)
    return Sample(nvmma_text(width, transposed, bits, rank), shape, bits)


def nvmma_text(width, transposed=False, bits=16, rank=2):
    return (
        f"#ttg.nvmma_shared<{{swizzlingByteWidth = {width}, transposed = {str(transposed).lower()},"
        f" elementBitWidth = {bits}{f', rank = {rank}' * (rank != 2)}}}>"
    )


def shared_linear(rng, shape=None):
    shape = shape or spread(rng, rng.randint(2, 10), rng.randint(1, 3))
    bases = shuffled(rng, unit_bases(shape))
    for _ in range(rng.randint(0, 4)):
        i, j = rng.sample(range(len(bases)), 2)
        bases[i] = [x ^ y for x, y in zip(bases[i], bases[j], strict=True)]
    return Sample(f"#ttg.shared_linear<{{offset = {bases}}}, alignment = 16>", shape)


def padded_shared(rng, shape=None):
    shape = shape or spread(rng, rng.randint(4, 10), rng.randint(1, 3))
    intervals = rng.sample(range(2, 9), rng.randint(1, 2))
    pads = ", ".join(f"{1 << bit}:+{1 << rng.randint(0, 4)}" for bit in intervals)
    keys = f"order = {shuffled(rng, range(len(shape)))}, shape = {shape}"
    if rng.random() < 0.3:
        keys = f"offset = {shuffled(rng, unit_bases(shape))}, block = []"
    return Sample(f"#ttg.padded_shared<[{pads}] {{{keys}}}>", shape)


LINEAR_KINDS = [blocked, linear, mma_v2, mma_v3, dot_op, sliced]
LINEAR_KINDS += [swizzled_shared, nvmma_shared, shared_linear]


def samples(kind, count):
    rng = random.Random(kind.__name__)
    return [kind(rng) for _ in range(count)]


def round_trip(rng):
    """Returns a module that stores a tensor to shared memory, and loads it in another layout."""
    bits, capability = rng.choice([8, 16, 16, 16, 32, 64]), rng.choice([80, 90])
    shape = [1 << rng.randint(3, 6) for _ in range(2)]
    hopper = nvmma_text(rng.choice([32, 64, 128]), rng.random() < 0.5, bits)
    choices = [
        kind(rng, shape).attribute for kind in (swizzled_shared, shared_linear, padded_shared)
    ]
    choices += choices[:1] + [hopper] * 2 * (min(shape) * bits >= 8 * 128)
    order = shuffled(rng, range(2))
    choices += [swizzled_text(128 // bits, 1 << rng.randint(0, 1), 8, order)] * 2

    pad = f"[{shape[order[0]]}:+{128 // bits}]"
    choices += [f"#ttg.padded_shared<{pad} {{order = {order}, shape = {shape}}}>"] * 2

    def registers():
        accumulator = mma(rng, 2, warp_bits=1)
        return rng.choice([blocked(rng, 2, 1), accumulator, dot_op(rng, accumulator)]).attribute

    if rng.random() < 0.8:
        return module(shape, bits, registers(), rng.choice(choices), registers(), capability, 2)
    run = (32 << rng.randint(0, 2)) // min(bits, 32)
    source = (
        f"#ttg.blocked<{{sizePerThread = [1, {run}], threadsPerWarp = {spread(rng, 5, 2)}, "
        "warpsPerCTA = [2, 1], order = [1, 0]}>"
    )
    shared = swizzled_text(max(run, 8), 1, 1 << rng.randint(0, 3))
    return module(shape, bits, source, shared, registers(), capability, 2, 1 << rng.randint(2, 3))


def module(shape, bits, source, shared, target, capability=80, warps=4, contiguity=None):
    """With a `contiguity`, the tile is filled by an asynchronous copy."""
    extents = "x".join(map(str, shape))
    first, second = (f"tensor<{extents}xi{bits}, #{name}>" for name in ("source", "target"))
    reads, writes = (x.replace(f"xi{bits}", f"x!tt.ptr<i{bits}>") for x in (first, second))
    tile = f"!ttg.memdesc<{extents}xi{bits}, #shared, #smem, mutable>"
    fill = [f"%x = tt.load %in {{isVolatile = true}} : {reads}"]
    fill += [f"%tile = ttg.local_alloc %x : ({first}) -> {tile}"]
    if contiguity:
        copy = f"ttg.async_copy_global_to_local %in, %tile {{contiguity = {contiguity} : i32}}"
        fill = [f"%tile = ttg.local_alloc : () -> {tile}", f"%t = {copy} : {reads} -> {tile}"]
        fill += ["%g = ttg.async_commit_group tokens %t", "%w = ttg.async_wait %g {num = 0 : i32}"]
    statements = "\n    ".join(fill)
    return f"""#source = {source}
#shared = {shared}
#target = {target}
#smem = #ttg.shared_memory
module attributes {{"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = {warps} : i32, \
ttg.target = "cuda:{capability}", "ttg.threads-per-warp" = 32 : i32}} {{
  tt.func public @f(%p: !tt.ptr<i{bits}>) {{
    %in = tt.splat %p : !tt.ptr<i{bits}> -> {reads}
    {statements}
    %y = ttg.local_load %tile : {tile} -> {second}
    %out = tt.splat %p : !tt.ptr<i{bits}> -> {writes}
    tt.store %out, %y : {writes}
    tt.return
  }}
}}
"""


def scratch_user(rng):
    """Returns a module with one conversion, reduction or scan, which may need shared memory."""
    shape = [1 << rng.randint(2, 6) for _ in range(2)]
    extents = "x".join(map(str, shape))
    bases = shuffled(rng, unit_bases(shape))
    bases = shuffled(rng, bases + [[0, 0]] * max(7 - len(bases), 0))
    moved = list(bases)
    for _ in range(rng.randint(1, 3)):
        i, j = rng.sample(range(rng.choice([0, 2, 2, 2]), len(moved)), 2)
        moved[i], moved[j] = moved[j], moved[i]
    source, target = (
        f"#ttg.linear<{{register = {x[7:]}, lane = {x[2:7]}, warp = {x[:2]}, block = []}}>"
        for x in (bases, moved)
    )
    kind, axis = rng.choice(["convert", "convert", "reduce", "scan"]), rng.randrange(2)
    if kind != "convert":
        source = blocked(rng, 2, 2).attribute
        target = f"#ttg.slice<{{dim = {axis}, parent = {source}}}>" if kind == "reduce" else source
    first = f"tensor<{extents}xi32, #source>"
    second = f"tensor<{shape[1 - axis] if kind == 'reduce' else extents}xi32, #target>"
    operation = f"ttg.convert_layout %x : {first} -> {second}"
    if kind != "convert":
        keys = f"axis = {axis} : i32" + ", reverse = false" * (kind == "scan")
        operation = f""""tt.{kind}"(%x) <{{{keys}}}> ({{
    ^bb0(%a: i32, %b: i32):
      %sum = arith.addi %a, %b : i32
      tt.{kind}.return %sum : i32
    }}) : ({first}) -> {second}"""
    reads, writes = (x.replace("xi32", "x!tt.ptr<i32>") for x in (first, second))
    return f"""#source = {source}
#target = {target}
{MODULE_HEAD}
    %in = tt.splat %p : !tt.ptr<i32> -> {reads}
    %x = tt.load %in {{isVolatile = true}} : {reads}
    %y = {operation}
    %out = tt.splat %p : !tt.ptr<i32> -> {writes}
    tt.store %out, %y : {writes}
    tt.return
  }}
}}
"""


MODULE_HEAD = """module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, \
ttg.target = "cuda:80", "ttg.threads-per-warp" = 32 : i32} {
  tt.func public @f(%p: !tt.ptr<i32>, %first: i32, %n: i32, %step: i32, %c: i1) {"""


def tiles_module(body, rows=128):
    """`!tile` is `rows` / 2 KiB of shared memory, and `%x` is a `!values` that fills it."""
    return f"""#blocked = #ttg.blocked<{{sizePerThread = [1, 4], threadsPerWarp = [1, 32], \
warpsPerCTA = [4, 1], order = [1, 0]}}>
#shared = {swizzled_text(1, 1, 1)}
#smem = #ttg.shared_memory
!tile = !ttg.memdesc<{rows}x128xi32, #shared, #smem, mutable>
!values = tensor<{rows}x128xi32, #blocked>
{MODULE_HEAD}
    %x = tt.splat %n : i32 -> !values
{body}
    tt.return
  }}
}}
"""


def tile_statements(rng, names, depth=0):
    """Returns allocations and uses, in loops and branches. `names` has the tiles in scope."""
    names, lines = list(names), []
    for _ in range(rng.randint(2, 5 - depth)):
        new = f"%t{rng.getrandbits(40)}"
        kinds = ["alloc", "alloc", "store", "store", "select"] + ["for", "if"] * (depth < 2)
        kind = rng.choice(kinds) if names else "alloc"
        old = [rng.choice(names or [None]) for _ in range(2)]
        if kind == "alloc":
            lines += [f"{new} = ttg.local_alloc : () -> !tile"]
        elif kind == "store":
            lines += [f"ttg.local_store %x, {old[0]} : !values -> !tile"]
            continue
        elif kind == "select":
            lines += [f"{new} = arith.select %c, {old[0]}, {old[1]} : !tile"]
        elif kind == "for":
            inner, last = tile_statements(rng, [*names, f"{new}a"], depth + 1)
            head = f"scf.for {new}i = %first to %n step %step "
            head += f"iter_args({new}a = {old[0]}, {new}b = %n)"
            lines += [f"{new}:2 = {head} -> (!tile, i32) : i32 {{", *inner]
            lines += [f"scf.yield {last}, {new}b : !tile, i32", "}"]
            new += "#0"
        else:
            inner, last = tile_statements(rng, names, depth + 1)
            lines += [f"{new} = scf.if %c -> (!tile) {{", *inner, f"scf.yield {last} : !tile"]
            lines += ["} else {", f"scf.yield {old[0]} : !tile", "}"]
        names.append(new)
    return lines, rng.choice(names)
