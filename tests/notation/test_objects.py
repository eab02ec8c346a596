"""Stand-ins with other libraries' fields. tests/upstream has the real objects."""

from types import SimpleNamespace as Fields

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt import cute

ROWS = Fields(shape=(8, 64), stride=(64, 1))
SWIZZLE = Fields(bits=3, base=2, shift=-4)
SHARD = [Fields(extent=e, stride=s, axis=Fields(name="m")) for e, s in [(8, 64), (64, 1)]]
TILE = Fields(shard=SHARD, replica=[], offset={"m": 4})
TIRX_SWIZZLE = {"per_element": 2, "swizzle_len": 3, "atom_len": 4, "swizzle_inner": False}
TEXT = "Sw<3,2,-4> o 4 o (8,64):(64,1)"


@pytest.mark.parametrize(
    "obj",
    [
        Fields(layoutB=SWIZZLE, offset=4, layoutA=ROWS),
        Fields(outer=SWIZZLE, offset=4, inner=ROWS),
        Fields(tile_layout=TILE, **TIRX_SWIZZLE),
        Fields(tile_layout=TILE, swizzle=Fields(**TIRX_SWIZZLE)),
        ls.parse(TEXT),
        cute.parse(TEXT),
    ],
)
def test_objects_of_one_layout(obj):
    assert ls.parse(obj) == ls.parse(repr(ls.parse(obj))) == ls.parse(TEXT)


def test_a_tensor_keeps_its_offset():
    assert str(cute.parse(Fields(layout=ROWS, offset=3, **vars(ROWS)))) == "3 o (8,64):(64,1)"


def test_a_foreign_expression_names_the_params():
    class Pitch:
        def __str__(self):
            return "n + T.int64(1)"

    n = ls.symbol("n")
    tile = Fields(
        shard=[Fields(extent=Fields(value=8), stride=Pitch(), axis="m")], replica=[], offset={}
    )
    assert ls.parse(tile, params={"n": n}) == ls.TileLayout(ls.S[8 : n + 1])
    with pytest.raises(ls.LayoutError, match="unknown name 'n'"):
        ls.parse(tile)


def test_our_own_layouts_keep_their_symbols_and_axes():
    layout = ls.TileLayout(ls.S[ls.symbol("n") : 1 @ ls.Axis("slot")])
    assert ls.parse(layout) == layout


def test_an_unknown_wrapper_is_not_taken_for_the_layout_inside():
    with pytest.raises(ls.LayoutError, match="expected the text of a layout"):
        ls.parse(Fields(outer=SWIZZLE, preoffset=4, inner=ROWS, **vars(ROWS)))


@pytest.mark.parametrize(
    "obj", [3, None, b"8:1", np.zeros(3), Fields(shard=1, replica=2, offset=3)]
)
def test_other_objects_are_refused(obj):
    with pytest.raises(ls.LayoutError, match="expected the text of a layout"):
        ls.parse(obj)
