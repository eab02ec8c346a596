"""Makes the arrays and numbers that a `KernelRun` describes, such as `f16[256,256]=0`."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from layoutsmt.cuda.source import read_source
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import Arch
from layoutsmt.ir.kernel import MAX_ARRAY_BYTES, Described, Generated, KernelRun, Mapped, Typed
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.types import Array
from layoutsmt.sim import DEFAULT_MAX_STEPS, Observer, TensorMap
from layoutsmt.sim.arguments import Argument
from layoutsmt.tracing.launch import Finished, launch

# The default range of random integers. It is small, since a kernel may use them as indices.
_DEFAULT_INTEGERS = range(16)


def launch_described(
    run: KernelRun, arch: Arch, folder: Path, observer: Observer | None
) -> Finished:
    include, database = [folder / x for x in run.include], run.compile_commands
    database = database and folder / database
    source = read_source(folder / run.file, include, run.defines, run.nvcc_flags, database)
    named = {f"args[{at}]": described for at, described in enumerate(run.args)} | run.variables
    values = list(make_arguments(named, folder, run.seed))
    return launch(
        source,
        arch,
        run.kernel,
        run.block,
        run.shared_bytes,
        values[: len(run.args)],
        variables=dict(zip(run.variables, values[len(run.args) :], strict=True)),
        grid=run.grid,
        cluster=run.cluster,
        blocks=run.blocks,
        max_steps=run.max_steps or DEFAULT_MAX_STEPS,
        observer=observer,
    )


def make_arguments(named: Mapping[str, Described], folder: Path, seed: int) -> Iterator[Argument]:
    """Makes the arguments, each from its own random stream, so that one never changes another."""
    for at, (name, described) in enumerate(named.items()):
        try:
            yield _argument(described, folder, np.random.default_rng([seed, at]))
        except LayoutError as error:
            raise type(error)(f"{name}: {error}") from None


def _argument(described: Described, folder: Path, random: np.random.Generator) -> Argument:
    match described:
        case Generated() | Path():
            return _array(described, folder, random)
        case Mapped(array, box, swizzle_bytes):
            # The map checks the box's rank.
            return TensorMap(_array(array, folder, random), cast(Any, box), swizzle_bytes)
        case Typed(kind, value):
            return cast(np.generic, _full((1,), value, kind)[0])
    return described


def _array(described: Generated | Path, folder: Path, random: np.random.Generator) -> Array:
    if isinstance(described, Path):
        return _loaded(folder / described)
    kind, shape, fill = described.dtype, described.shape, described.fill
    stored = numpy_dtype(kind.name)
    if isinstance(fill, int | float):
        return _full(shape, fill, kind)
    with np.errstate(all="ignore"):
        if isinstance(fill, str):
            return np.arange(math.prod(shape)).astype(stored).reshape(shape)
        if fill is None and stored.kind not in "iu":
            return (2 * random.random(shape, np.float32) - 1).astype(stored)
        span = _DEFAULT_INTEGERS if fill is None else fill
        for end in (span[0], span[-1]):
            _full((1,), end, kind)
        return random.integers(span[0], span[-1], shape, endpoint=True).astype(stored)


def _full(shape: tuple[int, ...], value: int | float, kind: DType) -> Array:
    stored = numpy_dtype(kind.name)
    if stored.kind not in "iu":
        with np.errstate(all="ignore"):
            return np.full(shape, float(value), stored)
    if not (isinstance(value, int) and np.iinfo(stored).min <= value <= np.iinfo(stored).max):
        raise LayoutError(f"{kind} cannot hold {value}")
    return np.full(shape, value, stored)


def _loaded(path: Path) -> Array:
    """Returns a copy, so that the kernel never writes to the file."""
    try:
        # Mapping checks the header against the file's size first, and cannot unpickle.
        mapped = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise LayoutError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # numpy has a different error for each way to damage a header.
        raise LayoutError(f"{path} is not an array of numbers from numpy.save") from None
    if mapped.dtype.kind in "SU":
        raise LayoutError(f"{path} holds text, not numbers")
    if mapped.nbytes > MAX_ARRAY_BYTES:
        raise LayoutError(f"{path} is too large: the limit is 1 GiB")
    return np.array(mapped, mapped.dtype.newbyteorder("="), order="C")
