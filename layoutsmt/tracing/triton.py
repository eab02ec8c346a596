"""Reads a kernel that Triton has compiled, by its attributes, so that Triton is never imported."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.frontends.toml.kernels import MAX_ARRAY_BYTES
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.sim import TensorMap
from layoutsmt.sim.arguments import Argument

# Triton's launcher appends a pointer for each, in this order. Older releases have fewer.
_SCRATCH_SIZES = ("global_scratch_size", "profile_scratch_size")
_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64"}


@runtime_checkable
class TritonKernel(Protocol):
    """What `triton.compile` and a kernel's `warmup` return."""

    asm: Mapping[str, Any]
    metadata: Any


def triton_ptx(kernel: TritonKernel) -> str:
    if not isinstance(ptx := kernel.asm.get("ptx"), str):
        raise LayoutError("the Triton kernel has no PTX; compile it for a CUDA target")
    return ptx


def triton_block(kernel: TritonKernel) -> int:
    return WARP_LANES * int(kernel.metadata.num_warps)


def triton_grid(kernel: TritonKernel, grid: int | Sequence[int]) -> int | Sequence[int]:
    """In blocks, of which each of Triton's programs may have several."""
    extents = grid if isinstance(grid, list | tuple) else (grid,)
    if (blocks := getattr(kernel.metadata, "num_ctas", 1)) == 1 or not extents:
        return grid
    return (extents[0] * blocks, *extents[1:])


def triton_arguments(kernel: TritonKernel, args: Sequence[Argument], blocks: int) -> list[Argument]:
    """What the PTX takes, given what the Python function does, with or without its constants."""
    signature = getattr(getattr(kernel, "src", None), "signature", None)
    values = _lowered(signature, args) if isinstance(signature, Mapping) else list(args)
    for key in _SCRATCH_SIZES:
        if (size_bytes := getattr(kernel.metadata, key, None)) is not None:
            if size_bytes * blocks > MAX_ARRAY_BYTES:
                raise LayoutError("the grid needs more than 1 GiB of scratch; use a smaller one")
            values.append(np.zeros(size_bytes * blocks, np.uint8) if size_bytes else 0)
    return values


def _lowered(signature: Mapping[str, Any], args: Sequence[Argument]) -> list[Argument]:
    passed = {name: kind for name, kind in signature.items() if kind != "constexpr"}
    if len(args) not in (len(passed), len(signature)):
        names = ", ".join(map(str, passed))
        raise LayoutError(f"the kernel takes {len(passed)} arguments ({names}), not {len(args)}")
    values: list[Argument] = []
    for kind, value in zip(
        (passed if len(args) == len(passed) else signature).values(), args, strict=True
    ):
        if isinstance(value, TensorMap) and str(kind).startswith("tensordesc"):
            array = value.array
            values += [value, *array.shape, *(step // array.itemsize for step in array.strides)]
        elif isinstance(value, int | float) and kind in _FLOATS:
            values.append(numpy_dtype(_FLOATS[kind]).type(value))
        elif kind != "constexpr":
            values.append(value)
    return values
