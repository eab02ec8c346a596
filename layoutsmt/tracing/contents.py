"""The contents of described arrays, as functions that give any run of their elements.

A random array holds what one call of numpy's generator would draw for all of it, since baselines
depend on that. But no element is drawn until it is asked for.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.random import PCG64, Generator

from layoutsmt.errors import LayoutError, require
from layoutsmt.integers import ceil_div
from layoutsmt.ir.kernel import Generated, Span
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.layout.indexing import constant
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.types import Array
from layoutsmt.sim.isa.narrow_floats import encode

# Takes the first element's flat index, and a count.
Fill = Callable[[int, int], Array]
_Draw = Callable[[Generator, int], Array]

# The default range of random integers. It is small, since a kernel may use them as indices.
_DEFAULT_INTEGERS = range(16)
# These have no sign, so their random values lie between 1/4 and 4.
_SCALES = ("e8m0", "ue4m3")
# Drawing all that comes before an element takes seconds at this size.
_MAX_REPLAYED_BYTES = 1 << 30
_CHECKPOINT_ELEMENTS = 1 << 16


def fill_of(array: Generated, seed: list[int]) -> Fill:
    """For a type narrower than a byte, it gives the bytes that the elements are packed in."""
    if array.dtype.bits < 8:
        return _packed(array, seed)
    fill = _plain(array, seed)
    entries = [(at, scalar(value, array.dtype)) for at, value in array.entries]

    def overridden(start: int, count: int) -> Array:
        values = fill(start, count)
        for at, value in entries:
            if start <= at < start + count:
                values[at - start] = value
        return values

    return overridden


def shape_of(array: Generated) -> tuple[int, ...]:
    return tuple(constant(x, "an extent of a traced array") for x in array.shape)


def packed_shape(array: Generated) -> tuple[int, ...]:
    """Returns the shape of the bytes, which have rows if each of the array's is whole bytes."""
    *outer, columns = shape_of(array)
    if columns * array.dtype.bits % 8:
        return (ceil_div(math.prod(outer) * columns * array.dtype.bits, 8),)
    return *outer, columns * array.dtype.bits // 8


def _packed(array: Generated, seed: list[int]) -> Fill:
    """Lays the elements end to end from the lowest bit. By default they take any code alike."""
    kind, bits = array.dtype, array.dtype.bits
    if kind.name[0] in "iu":
        half = 1 << bits - 1
        limits = range(-half, half) if kind.name[0] == "i" else range(2 * half)
        ends = (array.fill[0], array.fill[-1]) if isinstance(array.fill, range) else [array.fill]
        for value in (*ends, *(x for _, x in array.entries)):
            require(not isinstance(value, int) or value in limits, f"{kind} cannot hold {value}")
        given = limits if array.fill is None else array.fill
        codes = fill_of(replace(array, dtype=dtype("i8"), fill=given), seed)
    elif array.fill is None:
        entries = (
            (at, int(encode(kind.name, np.array([x], np.float32))[0])) for at, x in array.entries
        )
        codes = fill_of(Generated(dtype("u8"), array.shape, range(1 << bits), (*entries,)), seed)
    else:
        values = fill_of(replace(array, dtype=dtype("f32")), seed)

        def codes(start: int, count: int) -> Array:
            return encode(kind.name, values(start, count))

    def fill(start: int, count: int) -> Array:
        first, skipped_bits = divmod(8 * start, bits)
        held = codes(first, ceil_div(skipped_bits + 8 * count, bits)).view(np.uint8)
        stream = np.unpackbits(held[:, None], axis=1, count=bits, bitorder="little").ravel()
        return np.packbits(stream[skipped_bits:][: 8 * count], bitorder="little")

    return fill


def _plain(array: Generated, seed: list[int]) -> Fill:
    stored, fill = numpy_dtype(array.dtype.name), array.fill
    if isinstance(fill, Span):
        raise LayoutError("the range of a traced array must be constant")
    if isinstance(fill, int | float):
        value = scalar(fill, array.dtype)
        return lambda _, count: np.full(count, value, stored)
    draw = None if isinstance(fill, str) else _random(array, fill, seed)

    def converted(start: int, count: int) -> Array:
        with np.errstate(all="ignore"):
            return (draw(start, count) if draw else np.arange(start, start + count)).astype(stored)

    return converted


def _random(array: Generated, given: range | None, seed: list[int]) -> Fill:
    stored = numpy_dtype(array.dtype.name)
    if given is None and array.dtype.name in _SCALES:
        return _jumped(lambda random, count: 4 ** _signed(random, count), seed, 2)
    if given is None and stored.kind not in "iu":
        return _jumped(_signed, seed, 2)
    # Bytes that hold narrower floats take every value.
    span = given or (_DEFAULT_INTEGERS if array.dtype.name[0] in "iu" else range(256))
    for end in (span[0], span[-1]):
        scalar(end, array.dtype)

    def draw(random: Generator, count: int) -> Array:
        return random.integers(span[0], span[-1], count, endpoint=True)

    # Unless the values number a power of 2, some draws are rejected, and no jump can count those.
    size = span.stop - span.start
    if size & (size - 1) and math.prod(shape_of(array)) * stored.itemsize <= _MAX_REPLAYED_BYTES:
        return _replayed(draw, seed)
    return _jumped(draw, seed, 2 if size <= 1 << 32 else 1)


def _signed(random: Generator, count: int) -> Array:
    return 2 * random.random(count, np.float32) - 1


def _jumped(draw: _Draw, seed: list[int], elements_per_step: int) -> Fill:
    def fill(start: int, count: int) -> Array:
        steps, skipped = divmod(start, elements_per_step)
        return draw(Generator(PCG64(seed).advance(steps)), skipped + count)[skipped:]

    return fill


def _replayed(draw: _Draw, seed: list[int]) -> Fill:
    checkpoints = [np.random.default_rng(seed)]

    def fill(start: int, count: int) -> Array:
        index, skipped = divmod(start, _CHECKPOINT_ELEMENTS)
        while len(checkpoints) <= index:
            checkpoints.append(copy.deepcopy(checkpoints[-1]))
            draw(checkpoints[-1], _CHECKPOINT_ELEMENTS)
        return draw(copy.deepcopy(checkpoints[index]), skipped + count)[skipped:]

    return fill


def scalar(value: int | float, kind: DType) -> np.generic:
    stored = numpy_dtype(kind.name)
    if stored.kind not in "iu":
        value = float(value)
    elif not (isinstance(value, int) and np.iinfo(stored).min <= value <= np.iinfo(stored).max):
        raise LayoutError(f"{kind} cannot hold {value}")
    with np.errstate(all="ignore"):
        return cast(np.generic, np.full(1, value, stored)[0])


def mapped_file(path: Path) -> Array:
    """Maps a .npy file read-only, so that nothing is read yet and the kernel cannot change it."""
    try:
        # Mapping checks the header against the file's size first, and cannot unpickle.
        mapped: Array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise LayoutError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # numpy has a different error for each way to damage a header.
        raise LayoutError(f"{path} is not an array of numbers from numpy.save") from None
    if mapped.dtype.kind in "SU":
        raise LayoutError(f"{path} holds text, not numbers")
    return mapped
