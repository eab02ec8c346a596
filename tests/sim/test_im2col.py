"""TMA's im2col mode, against the windows of a padded numpy array."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from layoutsmt.errors import LayoutError
from layoutsmt.sim import TensorMap, UnsupportedPtxError
from tests.sim.kernels import kinds
from tests.sim.test_tensor_maps import BARRIER, load, run, store, swizzle

IMAGES = np.arange(1, 129, dtype=np.uint32).reshape(2, 4, 4, 4)
SAME = {"lower_corner": (-1, -1), "upper_corner": (-1, -1)}


def load_tap(tensor_map, corner, tap):
    """The kinds of fault, and the tile."""
    tile = np.zeros(tensor_map.box, np.uint32)
    offsets = ", ".join(map(str, reversed(tap)))
    body = load(corner, tile.nbytes).replace(".global.mbarrier", ".global.im2col.mbarrier")
    body = body.replace(f"}}], {BARRIER}", f"}}], {BARRIER}, {{{offsets}}}")
    return kinds(run(body, tensor_map, tile)), tile


@pytest.mark.slow
@settings(max_examples=40)
@given(st.data())
def test_a_load_is_one_tap_of_consecutive_windows(data):
    spatial = data.draw(st.integers(1, 3))

    def each(low, high):
        return np.array([data.draw(st.integers(low, high)) for _ in range(spatial)])

    image, taps, before, after, steps = each(3, 5), each(1, 3), each(0, 2), each(0, 2), each(1, 3)
    array = np.arange(1, 1 + 24 * image.prod(), dtype=np.uint32).reshape(2, *image, 12)
    padded = np.pad(array, [(0, 20), *zip(before, after, strict=True), (0, 4)])
    windows = sliding_window_view(padded, taps, range(1, spatial + 1))
    tap, channel = each(0, 2) % taps, data.draw(st.sampled_from([0, 8]))
    pixels = windows[:, *(slice(None, None, step) for step in steps), channel : channel + 8, *tap]
    first = data.draw(st.integers(0, 2 * pixels[0, ..., 0].size))
    batch, *position = np.unravel_index(first, pixels.shape[:-1])

    corners = {"lower_corner": -before, "upper_corner": after - (taps - 1)}
    tensor_map = TensorMap(array, (16, 8), 32, element_strides=(1, *steps, 1), **corners)
    faults, tile = load_tap(tensor_map, (batch, *(position * steps - before), channel), tap)
    assert not faults
    assert np.array_equal(tile.ravel(), swizzle(pixels.reshape(-1, 8)[first : first + 16], 32))


@pytest.mark.parametrize(("reduction", "kept"), [("", 0), (".add", 1)])
def test_a_store_stops_at_the_end_of_the_batch(reduction, kept):
    array, tile = IMAGES.copy(), np.arange(128, dtype=np.uint32).reshape(32, 4)
    tensor_map = TensorMap(array, (32, 4), lower_corner=(0, 0), upper_corner=(0, 0))
    body = store((0, 3, 1, 0), tile.nbytes, reduction).replace(".tile.", ".im2col_no_offs.")
    assert not run(body, tensor_map, tile).faults
    expected = IMAGES.reshape(32, 4).copy()
    expected[13:] = kept * expected[13:] + tile[:19]
    assert np.array_equal(array.reshape(32, 4), expected)


@pytest.mark.parametrize(
    ("corner", "tap"), [((0, -2, 0, 0), (0, 0)), ((0, 0, 3, 0), (0, 0)), ((0, 0, 0, 0), (256, 0))]
)
def test_a_start_or_an_offset_out_of_range_is_a_fault(corner, tap):
    assert load_tap(TensorMap(IMAGES, (4, 4), **SAME), corner, tap)[0] == {"out-of-bounds"}


def test_the_map_must_have_the_instructions_mode():
    assert load_tap(TensorMap(IMAGES, (1, 1, 4, 4)), (0,) * 4, (0, 0))[0] == {"out-of-bounds"}
    tiled = run(load((0,) * 4, 64), TensorMap(IMAGES, (4, 4), **SAME), IMAGES.copy())
    assert "needs a tiled map of rank 4 here, and is given an im2col" in tiled.faults[0].message


def test_a_start_between_two_strides_is_refused():
    tensor_map = TensorMap(IMAGES, (4, 4), element_strides=(1, 2, 2, 1), **SAME)
    with pytest.raises(UnsupportedPtxError, match=r"line .*between two strides"):
        load_tap(tensor_map, (0, -1, 0, 0), (0, 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"array": IMAGES[0, 0]}, "3 to 5 dimensions"),
        ({"upper_corner": ()}, "each need 2 offsets"),
        ({"lower_corner": (0, -129)}, "from -128 to 127"),
        ({"lower_corner": (3, 0)}, "no pixel"),
        ({"box": (1025, 4)}, "1 to 1024 pixels"),
        ({"box": (1, 1, 4, 4)}, "1 to 1024 pixels"),
    ],
)
def test_bad_geometry(options, message):
    with pytest.raises(LayoutError, match=message):
        TensorMap(**{"array": IMAGES, "box": (4, 4)} | SAME | options)
