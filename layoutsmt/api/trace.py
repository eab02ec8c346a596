"""`trace`: runs a kernel on the CPU. A Triton kernel is read without importing Triton."""

import math
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from layoutsmt.cuda.source import Defines, KernelSource, read_source
from layoutsmt.errors import LayoutError, blame, located, require
from layoutsmt.frontends.toml.kernels import read_blocks
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.types import Array
from layoutsmt.sim import DEFAULT_MAX_STEPS, Named, TensorMap, Trace
from layoutsmt.sim.arguments import Argument
from layoutsmt.sim.launch import checked_count
from layoutsmt.text import quote
from layoutsmt.tracing.launch import launch
from layoutsmt.tracing.target import stated_target
from layoutsmt.tracing.triton import (
    Descriptors,
    cached_metadata,
    descriptor_arguments,
    has_descriptors,
    is_descriptor,
    leaves,
    scalar,
    scratch,
    usual_box,
)

# Triton's launcher appends a pointer for each, in this order. Older releases have fewer.
_SCRATCH_SIZES = ("global_scratch_size", "profile_scratch_size")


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
    only_blocks: Collection[int | str | Sequence[int | str]] | None = None,
    nvcc_flags: Sequence[str] = (),
    compile_commands: str | os.PathLike[str] | None = None,
) -> Trace:
    """Runs a kernel, and updates the arrays among `args` in place.

    `source` is the text of PTX or CUDA, a `Path` to either, or a kernel that Triton has compiled.
    `arch` is sm_90 by default, or else what Triton compiled for.
    A tuple among `args` is a struct by value.
    `only_blocks` lists the blocks to run, by number or coordinates: `[0, "last", (2, "0..3")]`.
    `variables` gives arrays to be the memory of `__constant__` and `__device__` variables.
    `cluster` is the shape that the host gives at launch, if the kernel does not state it.
    `nvcc_flags` and `compile_commands`, a compile_commands.json, give the flags of your own build.
    What the kernel does wrong is returned in `faults`. Bad input raises `LayoutError`.
    """
    if not isinstance(args, list | tuple):
        raise LayoutError(f"args must be a list or a tuple, not {type(args).__name__}")
    if shared_bytes is not None:
        shared_bytes = checked_count("shared_bytes", shared_bytes, 0)
    if not isinstance(compile_commands, str | os.PathLike | None):
        raise LayoutError(f"compile_commands must be a path, not {quote(compile_commands)}")
    database = None if compile_commands is None else Path(compile_commands)
    chosen = None
    if only_blocks is not None:
        with blame("only_blocks"):
            require(blocks is None, "give either a count of blocks or the blocks themselves")
            # A bare tuple could be one block's coordinates, or the numbers of several.
            is_list = isinstance(only_blocks, list | set | frozenset | range | np.ndarray)
            require(is_list, f"expected a list, such as [0, (2, 1)], not {quote(only_blocks)}")
            chosen = read_blocks(only_blocks, _extents(grid), {})
    default = DEFAULT_ARCH
    if isinstance(source, str | os.PathLike):
        path = None if isinstance(source, str) else Path(source)
        text = read_source(path) if path else str(source).removeprefix("\ufeff")
        given = KernelSource(text, path, include, defines, nvcc_flags, database)
        metadata = cached_metadata(given)
        values = list(_mapped(args, metadata, text))
        shared_bytes = metadata.get("shared") if shared_bytes is None else shared_bytes
    elif isinstance(source, TritonKernel):
        if not isinstance(ptx := source.asm.get("ptx"), str):
            raise LayoutError("the Triton kernel has no PTX; compile it for a CUDA target")
        given, default = KernelSource(ptx), stated_target(ptx) or default
        # Triton's grid is of programs, each of which may have several CTAs along x.
        ctas, programs = getattr(source.metadata, "num_ctas", 1), _extents(grid)
        grid = [x * ctas for x in programs[:1]] + programs[1:]
        chosen = chosen and frozenset(number * ctas for number in chosen)
        values = [*_triton_arguments(source, args), *_triton_scratch(source, math.prod(grid))]
        shared_bytes = source.metadata.shared if shared_bytes is None else shared_bytes
        # With specialised warps, only the PTX counts them all.
        if block is None and ".reqntid" not in ptx:
            block = WARP_LANES * int(source.metadata.num_warps)
    else:
        expected = "the text of a kernel, a Path or a compiled Triton kernel"
        raise LayoutError(f"expected {expected}, not {quote(source)}")
    target = default if arch is None else find_arch(str(arch))
    shape = {"grid": grid, "cluster": cluster, "blocks": chosen or blocks}
    options: dict[str, Any] = {**shape, "variables": variables, "max_steps": max_steps}
    return launch(given, target, kernel, block, shared_bytes, values, **options).trace


def _extents(grid: int | Sequence[int]) -> list[int]:
    extents = grid if isinstance(grid, list | tuple) else [grid]
    return [checked_count("an extent of grid", x, 1) for x in extents]


def _triton_arguments(kernel: TritonKernel, args: Sequence[Any]) -> Iterator[Argument]:
    """Lowers the Python function's arguments, with or without its constants, to the PTX's."""
    # It is empty before sm_90, where descriptors are lowered to plain pointers.
    built = getattr(kernel.metadata, "tensordesc_meta", True)
    descriptors = Descriptors({"tensordesc_meta": built})
    signature = getattr(getattr(kernel, "src", None), "signature", None)
    if not isinstance(signature, Mapping):
        yield from _mapped(args, {"tensordesc_meta": built}, "")
        return
    passed = {name: kind for name, kind in signature.items() if kind != "constexpr"}
    if len(args) not in (len(passed), len(signature)):
        names = ", ".join(map(str, passed))
        raise LayoutError(f"the kernel takes {len(passed)} arguments ({names}), not {len(args)}")

    kinds = (passed if len(args) == len(passed) else signature).values()
    for at, pair in enumerate(zip(kinds, args, strict=True)):
        for name, kind, value in leaves(f"args[{at}]", *pair):
            if is_descriptor(kind):
                require(isinstance(value, TensorMap), f"{name} is a descriptor; give a TensorMap")
                parts = descriptor_arguments(_tensor_map(name, value, descriptors), bool(built))
                yield from (Named(name, part) for part in parts)
            else:
                yield Named(name, scalar(kind, value))


def _mapped(args: Sequence[Any], metadata: Mapping[str, Any], ptx: str) -> Iterator[Argument]:
    descriptors, is_unsure = Descriptors(metadata), not metadata and has_descriptors(ptx)
    for at, value in enumerate(args):
        if isinstance(value, TensorMap):
            # A `TensorMap` cannot leave its swizzle open, so it is taken at its word.
            usual = usual_box(value.box, None, value.at(0).element_bytes)
            if is_unsure and not value.swizzle_bytes and usual[1]:
                cause = f"args[{at}] has no swizzle, but Triton's usual box and swizzle are {usual}"
                warnings.warn(f"{cause}; give those, or the compiled kernel", stacklevel=3)
            value = _tensor_map(f"args[{at}]", value, descriptors)
        yield value


def _tensor_map(name: str, given: TensorMap, built: Descriptors) -> TensorMap:
    """Gives a descriptor the box and the swizzle that the kernel was compiled for."""
    with located(name):
        fitted = built.fit(given.box, given.swizzle_bytes, given.at(0).element_bytes)
        # A strided view states its own geometry, and takes no other.
        is_view = isinstance(given.array, np.ndarray) and not given.array.flags.c_contiguous
        shape, strides = ((), ()) if is_view else (given.shape, given.strides)
        return replace(given, **fitted, shape=shape, strides=strides)


def _triton_scratch(kernel: TritonKernel, blocks: int) -> Iterator[Argument]:
    for key in _SCRATCH_SIZES:
        if (size_bytes := getattr(kernel.metadata, key, None)) is not None:
            yield scratch(size_bytes * blocks)
