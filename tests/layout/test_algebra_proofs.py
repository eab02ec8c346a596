"""The laws again, proved by z3 on instances that are too large to list, or that have symbols.

The formulas are written here from the layouts' fields, and go to z3 directly.
"""

import random
import subprocess
import sys
from math import prod

import pytest
import sympy
import z3

import layoutsmt as ls
from layoutsmt import S, TileLayout, cute

SEEDS = range(6)


def sample(seed, count=3):
    """A padded tile whose iters are in a random order."""
    rng = random.Random(seed)
    sizes = [rng.choice([6, 16, 64, 100, 256]) for _ in range(count)]
    strides, room = {}, 2
    for k in rng.sample(range(count), count):
        strides[k], room = room, room * sizes[k] + rng.choice([0, 0, 8])
    return TileLayout(S[tuple(sizes) : tuple(strides[k] for k in range(count))] + 4), sizes, rng


def offset(tile, *at, shape=None):
    """Joins coordinates only as the iters need them, which spares z3 most divisions."""
    pending = list(zip(at, shape or [tile.size()], strict=True))
    total, rest, room = z3.IntVal(sum(tile.offset.values())), 0, 1
    for it in reversed(tile.shard):
        while room % it.extent:
            x, extent = pending.pop()
            rest, room = x * room + rest, room * extent
        room //= it.extent
        total += (rest % it.extent if room > 1 else rest) * it.stride
        rest = rest / it.extent if room > 1 else 0
    return total


def holds(shape, law):
    at = z3.Ints(" ".join(f"x{dim}" for dim in range(len(shape))))
    solver = z3.Solver()
    solver.set(rlimit=20_000_000)
    solver.add(*(z3.And(x >= 0, x < e) for x, e in zip(at, shape, strict=True)), z3.Not(law(*at)))
    answer = solver.check()
    assert answer != z3.unknown
    return answer == z3.unsat


@pytest.mark.parametrize("seed", SEEDS)
def test_canonicalize_and_group(seed):
    tile, (a, b, c), _ = sample(seed)
    for same in (tile.canonicalize(), tile.group([a * 2, b // 2 * c])[0]):
        assert holds([a * b * c], lambda x, same=same: offset(same, x) == offset(tile, x))
    other = tile.permute_dims([1, 0, 2])
    assert not holds([a * b * c], lambda x: offset(other, x) == offset(tile, x))


@pytest.mark.parametrize("seed", SEEDS)
def test_permute(seed):
    tile, (a, b, c), _ = sample(seed)
    for turned in (tile.permute_dims([2, 0, 1]), tile.permute_by_groups([0, 2, 3], [1, 0])):
        assert holds(
            [a, b, c],
            lambda i, j, k, turned=turned: (
                offset(turned, k, i, j, shape=[c, a, b]) == offset(tile, i, j, k, shape=[a, b, c])
            ),
        )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operation", ["tile", "direct_sum"])
def test_tile_and_direct_sum_and_their_recognisers(seed, operation):
    (inner, (a, b), _), (outer, (c, d), _) = sample(seed, 2), sample(seed + 100, 2)
    whole = getattr(inner, operation)(outer, [c, d], [a, b])
    if operation == "tile":
        scale, args = inner.span(), (whole, [c * a, d * b])
        found = inner.is_tile_inner(*args, [a, b]), outer.is_tile_outer(*args, [c, d])
    else:
        scale, args = 1, (whole, [c, a, d, b])
        found = inner.is_direct_sum_right(*args, [a, b]), outer.is_direct_sum_left(*args, [c, d])
    for big, small in ((outer, inner), found):

        def law(i, p, j, q, big=big, small=small):
            steps = scale * (offset(big, i, j, shape=[c, d]) - 4) + 4
            expected = steps + offset(small, p, q, shape=[a, b])
            return offset(whole, i, p, j, q, shape=[c, a, d, b]) == expected

        assert holds([c, a, d, b], law)


@pytest.mark.parametrize("seed", SEEDS)
def test_slice(seed):
    tile, (a, b, c), rng = sample(seed)
    row, half = b * rng.randrange(1, a), rng.randrange(1, b)
    # The rows straddle a carry from one iter into the next.
    box = tile.slice([a * b, c], [(row - half, row + half), (1, c - 1)])
    shape = [2 * half, c - 2]
    assert holds(
        shape,
        lambda i, j: (
            offset(box, i, j, shape=shape) == offset(tile, row - half + i, 1 + j, shape=[a * b, c])
        ),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_unpack_pack_and_storage(seed):
    tile, sizes, _ = sample(seed)
    narrow, size = tile.unpack(4), prod(sizes)
    assert holds(
        [size, 4], lambda x, k: offset(narrow, x, k, shape=[size, 4]) == 4 * offset(tile, x) + k
    )
    assert holds([size], lambda x: offset(narrow.pack(4), x) == offset(tile, x))
    spread = TileLayout.from_iters([ls.Iter(32, 1, "laneid"), *tile.shard], offset=tile.offset)
    assert holds([size], lambda x: offset(spread.storage(), x) == offset(tile, x))


def index(layout, x):
    total = 0
    *others, last = layout.iters
    for it in others:
        total, x = total + x % it.extent * it.stride, x / it.extent
    return total + x * last.stride


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_cutes_laws(seed):
    rng = random.Random(seed)
    a, b, c = (rng.choice([8, 64, 256]) for _ in range(3))
    dense, size = cute.Layout((a, b, c), (b * c, 1, b)), a * b * c
    sparse = cute.Layout((4, b), (2 * b, 2))
    for inverse in (cute.left_inverse(dense), cute.right_inverse(dense)):
        assert holds([size], lambda x, inverse=inverse: index(inverse, index(dense, x)) == x)
    assert holds([size], lambda x: index(cute.coalesce(dense), x) == index(dense, x))
    composed = cute.composition(dense, sparse)
    assert holds([4 * b], lambda x: index(composed, x) == index(dense, index(sparse, x)))
    tiles = cute.make_layout(sparse, cute.complement(sparse, size))
    divided = cute.logical_divide(dense, sparse)
    assert holds([size], lambda x: index(divided, x) == index(dense, index(tiles, x)))
    for whole in (tiles, cute.logical_product(sparse, 6), cute.tile_to_shape(sparse, (8, 2 * b))):
        undo = cute.left_inverse(whole)
        assert holds([whole.size()], lambda x, w=whole, u=undo: index(u, index(w, x)) == x)


N, M, LD = ls.symbol("n"), ls.symbol("m"), ls.symbol("ld")


def test_symbolic_extents_and_strides():
    padded = TileLayout(S[(N, M) : (LD, 1)])
    n, m, ld = sympy.symbols("n m ld", integer=True, positive=True)
    assert sympy.expand(sympy.sympify(padded.span()) - ((n - 1) * ld + m)) == 0
    assert padded.span().subs(n=4, m=8, ld=9) == 35
    assert TileLayout(S[(n, m) : (m, 1)]).canonicalize() == TileLayout(S[padded.size()])
    assert padded.canonicalize() == padded
    grouped, seps = TileLayout(S[4 * N * M]).group([2 * N, 2 * M])
    assert (grouped, seps) == (TileLayout(S[(2 * N, 2 * M) : (2 * M, 1)]), (0, 1, 2))
    with pytest.raises(ls.InexactError):
        padded.group([M, N])
    with pytest.raises(ls.LayoutError, match="cannot be 0"):
        padded.size().subs(n=0)


def test_symbolic_well_formedness_and_slices():
    assert not TileLayout(S[(N, M) : (LD, 1)]).verify_well_formed()
    assert TileLayout(S[(N, M) : (M + LD, 1)]).verify_well_formed()
    k = ls.symbol("k", 0)
    box = TileLayout(S[(N, 4, 64) : (LD, 1, 4)]).slice(
        [4 * N, 64], [(0, 4 * N), (16 * k, 16 * k + 16)]
    )
    assert box == TileLayout(S[(N, 4, 16) : (LD, 1, 4)] + 64 * k)
    assert TileLayout(S[(4, 4) : (1, 4)]).slice([16], [(k, k + 3)]) is None


@pytest.mark.slow
def test_sympy_is_imported_only_for_symbols():
    code = (
        "import sys, layoutsmt as ls; t = ls.parse('S[8,4]'); t.span(); t.group([2, 16]);"
        "t.slice([8, 4], [(1, 3), (0, 2)]); ls.Buffer([8, 4], 'f16').view('f32').flip();"
        "before = 'sympy' in sys.modules; ls.TileLayout(ls.S[ls.symbol('n'), 4]).canonicalize();"
        "print(before, 'sympy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False True\n"
