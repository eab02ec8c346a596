"""`trace`: runs a kernel on the CPU. A Triton kernel is read without importing Triton."""

import ctypes
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from layoutsmt.cuda.source import Defines, KernelSource, read_source
from layoutsmt.errors import LayoutError, blame, located, require
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ir.kernel import block_numbers
from layoutsmt.layout.dtype import dtype
from layoutsmt.numpy_types import numpy_dtype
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
    scratch,
    usual_box,
)

# Triton's launcher appends a pointer for each, in this order. Older releases have fewer.
_SCRATCH_SIZES = ("global_scratch_size", "profile_scratch_size")
_TRITON_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64"}

_Choice = int | range | Sequence[int | range]


@runtime_checkable
class TritonKernel(Protocol):
    """What `triton.compile` and a kernel's `warmup` return."""

    asm: Mapping[str, Any]
    metadata: Any


@runtime_checkable
class TritonDescriptor(Protocol):
    """`triton.tools.tensor_descriptor.TensorDescriptor`, whose `base` is a torch tensor."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]


def trace(
    source: str | os.PathLike[str] | TritonKernel,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    args: Sequence[Argument | TritonDescriptor] = (),
    kernel: str | None = None,
    arch: str | None = None,
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Defines = (),
    variables: Mapping[str, Array] | None = None,
    blocks: int | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    cluster: int | Sequence[int] | None = None,
    only_blocks: Iterable[_Choice] | None = None,
    nvcc_flags: Sequence[str] = (),
    compile_commands: str | os.PathLike[str] | None = None,
) -> Trace:
    """Runs a kernel, and updates the arrays among `args` in place.

    `source` is the text of PTX or CUDA, a `Path` to either, or a kernel that Triton has compiled.
    `arch` is sm_90 by default, or else what Triton compiled for.
    A tuple among `args` is a struct by value.
    `only_blocks` names the blocks to run, each by its number or by a tuple of its coordinates. Any
    of those may be a `range`, and -1 is the last.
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
            chosen = _chosen_blocks(_extents(grid), only_blocks)
    default = DEFAULT_ARCH
    if isinstance(source, str):
        text = source.removeprefix("\ufeff")
        given = KernelSource(text, None, include, defines, nvcc_flags, database)
        values = list(_mapped(args, {}, text))
    elif isinstance(source, os.PathLike):
        given = read_source(Path(source), include, defines, nvcc_flags, database)
        metadata = cached_metadata(given)
        values = list(_mapped(args, metadata, given.text))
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
    options = {**shape, "variables": variables, "max_steps": max_steps}
    return launch(given, target, kernel, block, shared_bytes, values, **options).trace


def _extents(grid: int | Sequence[int]) -> list[int]:
    extents = grid if isinstance(grid, list | tuple) else [grid]
    return [checked_count("an extent of grid", x, 1) for x in extents]


def _chosen_blocks(grid: list[int], chosen: Iterable[_Choice]) -> frozenset[int]:
    def spans(choice: _Choice) -> Iterator[range]:
        places = choice if isinstance(choice, list | tuple) else [choice]
        require(1 <= len(places) <= 3, f"a block has one to three coordinates, not {len(places)}")
        extents = (*grid, 1, 1, 1) if len(places) > 1 else (math.prod(grid),)
        for place, extent in zip(places, extents, strict=False):
            if isinstance(place, int | np.integer):
                at = int(place) + extent if -extent <= place < 0 else int(place)
                place = range(at, at + 1)
            if not isinstance(place, range):
                raise LayoutError(f"expected an integer or a range, not {quote(place)}")
            yield place

    # A bare tuple could be one block's coordinates, or the numbers of several.
    if not isinstance(chosen, list | Set | range | np.ndarray):
        raise LayoutError(f"expected a list of blocks, such as [0, (2, 1)], not {quote(chosen)}")
    return block_numbers(grid, (list(spans(choice)) for choice in chosen))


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

    def lowered(name: str, kind: Any, value: Any) -> Iterator[Argument]:
        if isinstance(kind, tuple):
            is_alike = isinstance(value, tuple | list) and len(value) == len(kind)
            require(is_alike, f"{name} must be a tuple of {len(kind)}")
            for at, pair in enumerate(zip(kind, value, strict=True)):
                yield from lowered(f"{name}[{at}]", *pair)
        elif isinstance(value, TensorMap | TritonDescriptor) and str(kind).startswith("tensordesc"):
            parts = descriptor_arguments(_tensor_map(name, value, descriptors), bool(built))
            yield from (Named(name, part) for part in parts)
        elif isinstance(value, int | float) and kind in _TRITON_FLOATS:
            yield Named(name, numpy_dtype(_TRITON_FLOATS[kind]).type(value))
        elif kind != "constexpr":
            yield Named(name, value)

    kinds = (passed if len(args) == len(passed) else signature).values()
    for at, pair in enumerate(zip(kinds, args, strict=True)):
        yield from lowered(f"args[{at}]", *pair)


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


def _tensor_map(name: str, value: TensorMap | TritonDescriptor, built: Descriptors) -> TensorMap:
    """Gives a descriptor the box and the swizzle that the kernel was compiled for."""
    with located(name):
        if isinstance(value, TensorMap):
            element_bytes = value.at(0).element_bytes
            return _refitted(value, *built.fit(value.box, value.swizzle_bytes, element_bytes))
        require(not getattr(value, "round_f32_to_tf32", 0), "round_f32_to_tf32 is not modelled")
        array = _storage_from(value.base)
        return TensorMap(
            array,
            *built.fit(tuple(value.block_shape), None, array.itemsize),
            shape=tuple(value.shape),
            strides=tuple(value.strides),
            nan_fill=getattr(value, "padding", "") == "nan",
        )


def _refitted(mapped: TensorMap, box: tuple[int, ...], swizzle_bytes: int) -> TensorMap:
    # A strided view states its own geometry, and takes no other.
    is_view = isinstance(mapped.array, np.ndarray) and not mapped.array.flags.c_contiguous
    shape, strides = ((), ()) if is_view else (mapped.shape, mapped.strides)
    return replace(mapped, box=box, swizzle_bytes=swizzle_bytes, shape=shape, strides=strides)


def _storage_from(tensor: Any) -> Array:
    """Views a torch tensor's storage, from the tensor's first element to the end."""
    is_on_cpu = str(getattr(tensor, "device", "")) == "cpu" and hasattr(tensor, "untyped_storage")
    require(is_on_cpu, "a descriptor's base must be a torch tensor on the CPU")
    storage = tensor.untyped_storage()
    size_bytes = storage.data_ptr() + storage.nbytes() - tensor.data_ptr()
    memory = (ctypes.c_char * size_bytes).from_address(tensor.data_ptr())
    kind = numpy_dtype(dtype(str(tensor.dtype)).name)
    return np.frombuffer(memory, kind, size_bytes // kind.itemsize)


def _triton_scratch(kernel: TritonKernel, blocks: int) -> Iterator[Argument]:
    for key in _SCRATCH_SIZES:
        if (size_bytes := getattr(kernel.metadata, key, None)) is not None:
            yield scratch(size_bytes * blocks)
