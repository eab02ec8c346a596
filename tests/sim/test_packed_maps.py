"""Blackwell's tensor maps: fp4 and fp6, wider swizzle atoms, and gathers and scatters of rows."""

import numpy as np
import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.sim import TensorMap, run_ptx
from tests.sim.kernels import kernel, kinds
from tests.sim.test_blackwell import padded

PARAMS = ", .param .align 64 .b8 map[128]"
START = """cvta.param.u64 %rd0, map; setp.eq.u32 %p0, tid, 0; mad.lo.u32 own, tid, 16, base;
    mad.wide.u32 slot, tid, 16, out;"""
FOUR = "{%r0, %r1, %r2, %r3}"
RNG = np.random.default_rng(0)


def load(mapped, corner, counted_bytes, mode="tile", blocks=1):
    """The trace, and the 512 bytes of the tile in chunks."""
    body = f"""{START} @%p0 mbarrier.init.shared.b64 [base+512], 1; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [base+512], {counted_bytes};
        @%p0 cp.async.bulk.tensor.2d.{mode}.shared::cta.global.mbarrier::complete_tx::bytes
            [base], [%rd0, {{{corner}}}], [base+512];
        spin: mbarrier.try_wait.parity.shared.b64 %p1, [base+512], 0; @!%p1 bra spin;
        ld.shared.v4.b32 {FOUR}, [own]; mad.wide.u32 slot, %ctaid.x, 512, slot;
        st.global.v4.b32 [slot], {FOUR}; ret;"""
    tiles = np.zeros((blocks, 32, 16), np.uint8)
    launch = {"grid": blocks, "block": 32, "shared_bytes": 520, "args": [tiles, mapped]}
    return run_ptx(kernel(body, PARAMS), **launch), tiles[-1]


def store(tile, mapped, corner, mode="tile"):
    body = f"""{START} ld.global.v4.b32 {FOUR}, [slot]; st.shared.v4.b32 [own], {FOUR};
        fence.proxy.async; bar.sync 0;
        @%p0 cp.async.bulk.tensor.2d.{mode}.global.shared::cta.bulk_group
            [%rd0, {{{corner}}}], [base];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; ret;"""
    return run_ptx(kernel(body, PARAMS), grid=1, block=32, shared_bytes=512, args=[tile, mapped])


def packed(codes, bits):
    return padded(codes.reshape(-1, 16), bits)[:, : 2 * bits].reshape(len(codes), -1).copy()


@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize(
    ("packing", "bits", "columns"),
    [("16U4_ALIGN8B", 4, 256), ("16U4_ALIGN16B", 4, 128), ("16u6_align16b", 6, 128)],
)
def test_a_load_counts_no_padding(packing, bits, columns, blocks):
    codes = RNG.integers(1 << bits, size=(5, 256))
    mapped = TensorMap(packed(codes, bits), (4, columns), packing=packing)
    trace, tile = load(mapped, "128, 2", 4 * columns * bits // 8, blocks=blocks)
    expected = packed(np.pad(codes, (0, 128))[2:6, 128 : 128 + columns], bits).reshape(32, -1)
    assert trace.faults == []
    assert np.array_equal(tile[:, : expected.shape[1]], expected)


def test_a_store_of_fp6_takes_a_byte_for_each():
    codes, array = RNG.integers(64, size=(4, 128), dtype=np.uint8), np.zeros((3, 192), np.uint8)
    assert store(codes, TensorMap(array, (4, 128), packing="16U6_ALIGN16B"), "128, 0").faults == []
    assert np.array_equal(array, packed(np.pad(codes[:3], ((0, 0), (128, 0))), 6))


def test_what_a_padded_map_cannot_do():
    mapped = TensorMap(np.zeros((4, 128), np.uint8), (4, 128), packing="16U4_ALIGN16B")
    assert kinds(load(mapped, "64, 0", 256)[0]) == {"misaligned"}
    assert kinds(load(mapped, "0, 0", 512)[0]) == {"deadlock"}
    assert kinds(store(np.zeros(512, np.uint8), mapped, "0, 0")) == {"out-of-bounds"}


@pytest.mark.parametrize(
    ("shape", "box", "keywords", "words"),
    [
        ((4, 96), (4, 128), {"packing": "16U4_ALIGN16B"}, "multiple of 128"),
        ((4, 128), (4, 256), {"packing": "16U4_ALIGN16B"}, "needs 128"),
        ((4, 64), (4, 16), {"packing": "16U4_ALIGN8B"}, "has 8 bytes"),
        ((4, 64), (4, 128), {"packing": "16U6_ALIGN16B"}, "whole count of fp6"),
        ((4, 64), (4, 64), {"packing": "fp4"}, "unknown packing"),
        ((4, 64), (4, 64), {"swizzle_bytes": 64, "swizzle_atom_bytes": 32}, "128-byte swizzle"),
    ],
)
def test_what_the_driver_refuses(shape, box, keywords, words):
    with pytest.raises(LayoutError, match=words):
        TensorMap(np.zeros(shape, np.uint8), box, **keywords)


@pytest.mark.parametrize(
    ("atom_bytes", "pattern"),
    [(32, "01234567 23016745 45670123 67452301"), (64, "01234567 45670123 01234567 45670123")],
)
def test_wider_atoms_follow_the_manuals_tables(atom_bytes, pattern):
    chunks = np.tile(np.arange(8, dtype=np.uint8).repeat(16), (4, 1))
    _, tile = load(TensorMap(chunks, (4, 128), 128, swizzle_atom_bytes=atom_bytes), "0, 0", 512)
    assert " ".join("".join(map(str, x)) for x in tile[:, 0].reshape(4, 8)) == pattern


@pytest.mark.parametrize("blocks", [1, 2])
def test_gather(blocks):
    rows = RNG.integers(1, 99, (9, 40), np.int32)
    trace, tile = load(TensorMap(rows, (1, 32)), "16, 7, 0, 9, 7", 512, "tile::gather4", blocks)
    assert trace.faults == []
    assert np.array_equal(
        tile.view(np.int32).reshape(4, 32), np.pad(rows, (0, 8))[[7, 0, 9, 7], 16:]
    )


def test_scatter():
    tile, rows = RNG.integers(1, 99, (4, 32), np.int32), np.zeros((5, 32), np.int32)
    assert store(tile, TensorMap(rows, (1, 32)), "0, 3, 8, 0, 1", "tile::scatter4").faults == []
    assert np.array_equal(rows, np.pad(tile, ((0, 1), (0, 0)))[[2, 3, 4, 0, 4]])
    for box, corner in (((1, 32), "0, 3, -1, 0, 1"), ((4, 32), "0, 0, 1, 2, 3")):
        trace = store(tile, TensorMap(rows, box), corner, "tile::scatter4")
        assert kinds(trace) == {"out-of-bounds"}
