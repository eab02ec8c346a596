"""The contents of described arrays, as functions that give any run of their elements.

A random array holds what one call of numpy's generator would draw for all of it, since baselines
depend on that. But no element is drawn until it is asked for.
"""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np
from numpy.random import PCG64, Generator

from layoutsmt.errors import LayoutError
from layoutsmt.ir.kernel import Generated, Span
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import constant
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.types import Array

# Takes the first element's flat index, and a count.
Fill = Callable[[int, int], Array]
_Draw = Callable[[Generator, int], Array]

# The default range of random integers. It is small, since a kernel may use them as indices.
_DEFAULT_INTEGERS = range(16)
# Drawing all that comes before an element takes seconds at this size.
_MAX_REPLAYED_BYTES = 1 << 30
_CHECKPOINT_ELEMENTS = 1 << 16


def fill_of(array: Generated, seed: list[int]) -> Fill:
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
    if given is None and stored.kind not in "iu":
        return _jumped(lambda random, count: 2 * random.random(count, np.float32) - 1, seed, 2)
    span = given or _DEFAULT_INTEGERS
    for end in (span[0], span[-1]):
        scalar(end, array.dtype)

    def draw(random: Generator, count: int) -> Array:
        return random.integers(span[0], span[-1], count, endpoint=True)

    # Unless the values number a power of 2, some draws are rejected, and no jump can count those.
    size = span.stop - span.start
    if size & (size - 1) and math.prod(shape_of(array)) * stored.itemsize <= _MAX_REPLAYED_BYTES:
        return _replayed(draw, seed)
    return _jumped(draw, seed, 2 if size <= 1 << 32 else 1)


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
