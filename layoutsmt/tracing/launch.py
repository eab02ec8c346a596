"""Builds and runs what a `[kernel.NAME]` table, or the flags of `trace`, describe.

What a kernel's PTX says about its own launch.

Makes the arrays and numbers that a spec or a flag describes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutsmt.cuda.names import KernelEntry
from layoutsmt.cuda.source import KernelSource, build, read_source
from layoutsmt.errors import LayoutError
from layoutsmt.frontends.toml.kernels import (
    MAX_ARRAY_BYTES,
    Described,
    Generated,
    KernelRun,
    Mapped,
    Typed,
)
from layoutsmt.hardware.arch import Arch
from layoutsmt.layout.dtype import DType
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.debug_info import Locations
from layoutsmt.ptx.errors import PtxError
from layoutsmt.ptx.inline import load_kernel
from layoutsmt.ptx.syntax import Address, Kernel, Name, Variable
from layoutsmt.sim import DEFAULT_MAX_STEPS, Observer, TensorMap, Trace, run_kernel
from layoutsmt.sim.addresses import SHARED_BASE
from layoutsmt.sim.arguments import Argument, ArgumentTypeError
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.tracing.target import require_fit, target_of

# Triton appends this many pointers to scratch memory, which few kernels use.
_HIDDEN_PARAMS = 2
_FLOATS: dict[str, type[np.generic]] = {"b32": np.float32, "b64": np.float64}


def required_block(kernel: Kernel) -> tuple[int, ...]:
    # `.maxntid` is only a bound, and says nothing of the block's shape.
    if not (block := kernel.directives.get(".reqntid")):
        raise LayoutError("the kernel does not state its block; give block, such as 256 or 32,8")
    return block


def shared_variables(kernel: Kernel) -> dict[Variable, int]:
    """Those that the kernel uses, each with its first byte in the block's shared memory."""
    placed = Symbols(kernel).addresses.items()
    return {item: address - SHARED_BASE for item, address in placed if item.space == "shared"}


def completed(kernel: Kernel, args: Sequence[Argument]) -> list[Argument]:
    """For PTX, whose parameters may be bare bits, and may end with some that are never read."""
    values: list[Argument] = list(args)
    for at, (value, param) in enumerate(zip(args, kernel.params, strict=False)):
        if isinstance(value, float) and param.type_name in _FLOATS and param.count is None:
            with np.errstate(over="ignore"):
                values[at] = _FLOATS[param.type_name](value)
    operands = (x for statement in kernel.statements for x in statement.operands)
    names = (x.base if isinstance(x, Address) else x for x in operands)
    read = {name.text for name in names if isinstance(name, Name)}
    rest = kernel.params[len(args) :]
    if len(rest) <= _HIDDEN_PARAMS and all(x.size_bytes == 8 and x.name not in read for x in rest):
        values += [0] * len(rest)
    return values


# Small, since a kernel may take them for indices.
_DEFAULT_INTEGERS = range(16)


def make_argument(described: Described, folder: Path, random: np.random.Generator) -> Argument:
    match described:
        case Generated() | Path():
            return _array(described, folder, random)
        case Mapped(array, box, swizzle_bytes):
            extents: Any = box  # The map checks its rank.
            return TensorMap(_array(array, folder, random), extents, swizzle_bytes)
        case Typed(kind, value):
            scalar: np.generic = _full((1,), value, kind)[0]
            return scalar
    return described


def _array(described: Generated | Path, folder: Path, random: np.random.Generator) -> NDArray[Any]:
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


def _full(shape: tuple[int, ...], value: int | float, kind: DType) -> NDArray[Any]:
    stored = numpy_dtype(kind.name)
    if stored.kind not in "iu":
        with np.errstate(all="ignore"):
            return np.full(shape, float(value), stored)
    if not (isinstance(value, int) and np.iinfo(stored).min <= value <= np.iinfo(stored).max):
        raise LayoutError(f"{kind} cannot hold {value}")
    return np.full(shape, value, stored)


def _loaded(path: Path) -> NDArray[Any]:
    """A copy, so that the kernel never writes to the file."""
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


@dataclass(frozen=True, slots=True)
class Finished:
    """A run that has ended. `kernel` has the device functions that it calls inlined."""

    source: KernelSource
    target: Arch
    entry: KernelEntry
    kernel: Kernel = field(repr=False)
    block: tuple[int, ...]
    trace: Trace


def execute(run: KernelRun, arch: Arch, folder: Path, observer: Observer | None = None) -> Finished:
    """Paths are taken from `folder`. What is not modelled raises `UnsupportedPtxError`."""
    source = read_source(folder / run.file, [folder / x for x in run.include], run.defines)
    ptx, entry = build(source, run.kernel, arch.target)
    target = target_of(ptx, arch) if source.is_ptx else arch
    # A user who gave CUDA has never seen the PTX's lines and mangled names.
    try:
        return _launched(run, folder, observer, source, target, ptx, entry)
    except PtxError as error:
        error.locations = Locations(ptx)
        raise
    except ArgumentTypeError as error:
        if entry.signature == entry.symbol or not error.param.name.startswith("_Z"):
            raise
        raise LayoutError(error.describe(f"that parameter of {entry.signature[:200]}")) from None


def _launched(
    run: KernelRun,
    folder: Path,
    observer: Observer | None,
    source: KernelSource,
    target: Arch,
    ptx: str,
    entry: KernelEntry,
) -> Finished:
    kernel = load_kernel(ptx, entry.symbol)
    block = run.block or required_block(kernel)
    # With none, the first access would be reported as the kernel's fault.
    if run.shared_bytes is None and any(x.count == 0 for x in shared_variables(kernel)):
        raise LayoutError("the kernel uses dynamic shared memory; give shared, its size in bytes")
    require_fit(kernel, target, run.shared_bytes or 0)
    named = {f"args[{at}]": described for at, described in enumerate(run.args)} | run.variables
    values = list(_made(named, folder, run.seed))
    args, arrays = values[: len(run.args)], values[len(run.args) :]
    args = completed(kernel, args) if source.is_ptx else args
    if len(args) != len(kernel.params):
        declared = ", ".join(x.type_name + f"[{x.count}]" * bool(x.count) for x in kernel.params)
        name = entry.signature[:200] if "(" in entry.signature else f"{entry.name}({declared})"
        raise LayoutError(f"{name} takes {len(kernel.params)} arguments, not {len(args)}")
    trace = run_kernel(
        kernel,
        grid=run.grid,
        block=block,
        shared_bytes=run.shared_bytes or 0,
        args=args,
        max_steps=run.max_steps or DEFAULT_MAX_STEPS,
        blocks=run.blocks,
        observer=observer,
        variables=dict(zip(run.variables, arrays, strict=True)),
    )
    return Finished(source, target, entry, kernel, block, trace)


def _made(named: Mapping[str, Described], folder: Path, seed: int) -> Iterator[Any]:
    for at, (name, described) in enumerate(named.items()):
        try:
            # A stream for each, so that changing one argument leaves the others as they were.
            yield make_argument(described, folder, np.random.default_rng([seed, at]))
        except LayoutError as error:
            raise type(error)(f"{name}: {error}") from None
