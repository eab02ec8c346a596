"""`trace`: runs a kernel on the CPU. A Triton kernel is read without importing Triton."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from layoutsmt.cuda.source import Defines, KernelSource, read_source
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ir.kernel import MAX_ARRAY_BYTES
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.types import Array
from layoutsmt.sim import DEFAULT_MAX_STEPS, TensorMap, Trace
from layoutsmt.sim.arguments import Argument
from layoutsmt.sim.launch import checked_count
from layoutsmt.text import quote
from layoutsmt.tracing.launch import launch
from layoutsmt.tracing.target import stated_target

# Triton's launcher appends a pointer for each, in this order. Older releases have fewer.
_SCRATCH_SIZES = ("global_scratch_size", "profile_scratch_size")
_TRITON_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64"}


@runtime_checkable
class TritonKernel(Protocol):
    """What `triton.compile` and a kernel's `warmup` return."""

    asm: Mapping[str, Any]
    metadata: Any


def trace(
    source: str | os.PathLike[str] | TritonKernel,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    args: Sequence[Argument] = (),
    kernel: str | None = None,
    arch: str | None = None,
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Defines = (),
    variables: Mapping[str, Array] | None = None,
    blocks: int | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    cluster: int | Sequence[int] | None = None,
    nvcc_flags: Sequence[str] = (),
    compile_commands: str | os.PathLike[str] | None = None,
) -> Trace:
    """Runs a kernel, and updates the arrays among `args` in place.

    `source` is the text of PTX or CUDA, a `Path` to either, or a kernel that Triton has compiled.
    `arch` is sm_90 by default, or else what Triton compiled for.
    `variables` gives arrays to be the memory of `__constant__` and `__device__` variables.
    `cluster` is the shape that the host gives at launch, if the kernel does not state it.
    `nvcc_flags` and `compile_commands`, a compile_commands.json, give the flags of your own build.
    What the kernel does wrong is returned in `faults`. Bad input raises `LayoutError`.
    """
    if not isinstance(args, list | tuple):
        raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
    if shared_bytes is not None:
        shared_bytes = checked_count("shared_bytes", shared_bytes, 0)
    if not isinstance(nvcc_flags, list | tuple) or not all(isinstance(x, str) for x in nvcc_flags):
        raise LayoutError(f"nvcc_flags must be a list of strings, not {quote(nvcc_flags)}")
    if not isinstance(compile_commands, str | os.PathLike | None):
        raise LayoutError(f"compile_commands must be a path, not {quote(compile_commands)}")
    database = None if compile_commands is None else Path(compile_commands)
    default = DEFAULT_ARCH
    if isinstance(source, str):
        given = KernelSource(
            source.removeprefix("\ufeff"), None, include, defines, nvcc_flags, database
        )
    elif isinstance(source, os.PathLike):
        given = read_source(Path(source), include, defines, nvcc_flags, database)
    elif isinstance(source, TritonKernel):
        if not isinstance(ptx := source.asm.get("ptx"), str):
            raise LayoutError("the Triton kernel has no PTX; compile it for a CUDA target")
        given, default = KernelSource(ptx), stated_target(ptx) or default
        grid = _triton_grid(source, grid)
        args = [*_triton_arguments(source, args), *_triton_scratch(source, math.prod(grid))]
        shared_bytes = source.metadata.shared if shared_bytes is None else shared_bytes
        # With specialised warps, only the PTX counts them all.
        if block is None and ".reqntid" not in ptx:
            block = WARP_LANES * int(source.metadata.num_warps)
    else:
        expected = "the text of a kernel, a Path or a compiled Triton kernel"
        raise LayoutError(f"expected {expected}, not {quote(source)}")
    target = default if arch is None else find_arch(str(arch))
    options = {"grid": grid, "variables": variables, "blocks": blocks, "max_steps": max_steps}
    return launch(
        given, target, kernel, block, shared_bytes, args, cluster=cluster, **options
    ).trace


def _triton_grid(kernel: TritonKernel, grid: int | Sequence[int]) -> list[int]:
    """Converts a grid of programs to one of CTAs, of which each program may have several."""
    extents = grid if isinstance(grid, list | tuple) else [grid]
    programs = [checked_count("an extent of grid", x, 1) for x in extents]
    return [x * getattr(kernel.metadata, "num_ctas", 1) for x in programs[:1]] + programs[1:]


def _triton_arguments(kernel: TritonKernel, args: Sequence[Argument]) -> Iterator[Argument]:
    """Lowers the Python function's arguments, with or without its constants, to the PTX's."""
    signature = getattr(getattr(kernel, "src", None), "signature", None)
    if not isinstance(signature, Mapping):
        yield from args
        return
    passed = {name: kind for name, kind in signature.items() if kind != "constexpr"}
    if len(args) not in (len(passed), len(signature)):
        names = ", ".join(map(str, passed))
        raise LayoutError(f"the kernel takes {len(passed)} arguments ({names}), not {len(args)}")
    kinds = (passed if len(args) == len(passed) else signature).values()
    for kind, value in zip(kinds, args, strict=True):
        if isinstance(value, TensorMap) and str(kind).startswith("tensordesc"):
            array = value.array
            yield from (value, *array.shape, *(step // array.itemsize for step in array.strides))
        elif isinstance(value, int | float) and kind in _TRITON_FLOATS:
            yield numpy_dtype(_TRITON_FLOATS[kind]).type(value)
        elif kind != "constexpr":
            yield value


def _triton_scratch(kernel: TritonKernel, blocks: int) -> Iterator[Argument]:
    for key in _SCRATCH_SIZES:
        if (size_bytes := getattr(kernel.metadata, key, None)) is not None:
            if size_bytes * blocks > MAX_ARRAY_BYTES:
                raise LayoutError("the grid needs more than 1 GiB of scratch; use a smaller one")
            yield np.zeros(size_bytes * blocks, np.uint8) if size_bytes else 0
