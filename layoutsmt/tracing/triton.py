"""Lowers a Triton kernel's arguments to the parameters of its PTX, as Triton's launcher does."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from layoutsmt.cuda.source import KernelSource
from layoutsmt.errors import KeyedError, LayoutError, require
from layoutsmt.files import read_json
from layoutsmt.hardware.descriptors import TMA_MAX_BOX_EXTENT
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.syntax import Kernel, Variable, names_in
from layoutsmt.sim import MAX_ARRAY_BYTES, LazyArray, Named, TensorMap
from layoutsmt.sim.arguments import Argument
from layoutsmt.sim.machine.memory import Segment
from layoutsmt.sim.machine.structs import unwrap

# Triton compiles a kernel anew for the integer arguments that are multiples of this.
TRITON_DIVISOR = 16
# Triton appends this many pointers to scratch memory, which few kernels use.
_HIDDEN_PARAMS = 2
_FLOATS: dict[str, type[np.generic]] = {"b32": np.float32, "b64": np.float64}
_TRITON_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64"}
# By their codes in `CUtensorMapSwizzle`.
SWIZZLE_BYTES = (0, 32, 64, 128)
_SWIZZLE_ROWS = 8
# The end of Triton's list of parameters: a pointer to scratch memory, and the block's size.
_SIGNATURE_END = re.compile(r"\.ptr\s+\.global\s+\.align\s+1\s+\w+\s*\)\s*\.reqntid\b")
_GUESS_REMEDY = "keep Triton's NAME.json beside the PTX, or give the exact box and swizzle"

_Box = tuple[int, ...]


class TensorSegment(Segment):
    """A tensor's storage. `element` names the type of the pointers into it, if that is known."""

    element: str | None = None


def cached_metadata(source: KernelSource) -> Mapping[str, Any]:
    """Reads the NAME.json that Triton's cache keeps beside NAME.ptx. Other PTX has none."""
    if not (source.path and source.is_ptx):
        return {}
    try:
        found = read_json(source.path.with_suffix(".json"))
    except LayoutError:
        return {}
    match found:
        case {"name": str(name), "num_warps": _, "shared": int()} if f" {name}(" in source.text:
            return dict(found)
    return {}


class Descriptors:
    """Gives each descriptor of a kernel, in order, the box and the swizzle that it was built for.

    Triton's `metadata` has those. Without it, they are derived if `ptx` is Triton's, and stated in
    `assumptions`. The maps of any other kernel stay as they are.
    """

    def __init__(self, metadata: Mapping[str, Any], ptx: str = "") -> None:
        known = metadata.get("tensordesc_meta")
        self._known = iter(known if isinstance(known, list | tuple) else ())
        self._derives = not metadata and has_descriptors(ptx)
        self._has_clusters = ".reqnctapercluster" in ptx
        self._guesses: list[str] = []

    @property
    def assumptions(self) -> list[str]:
        guesses = " and ".join(dict.fromkeys(self._guesses))
        return [f"that Triton chose {guesses} (a guess: {_GUESS_REMEDY})"] if guesses else []

    def fit(self, block: _Box, swizzle_bytes: int | None, element_bytes: int) -> dict[str, Any]:
        """Takes the source's block shape or the box itself, and None for a swizzle left out.

        Returns the keywords of a `TensorMap` that follow.
        """
        if (known := next(self._known, None)) is not None:
            return _as_built(known, block, swizzle_bytes, element_bytes)
        if not (self._derives and block):
            return {"box": block, "swizzle_bytes": swizzle_bytes or 0}
        if (usual := usual_box(block, swizzle_bytes, element_bytes)) != (block, swizzle_bytes):
            require(not self._has_clusters, f"num_ctas splits the block; {_GUESS_REMEDY}")
            self._guesses.append(f"{_map_text(*usual)} for the block {list(block)}")
        return {"box": usual[0], "swizzle_bytes": usual[1]}


def is_from_triton(ptx: str) -> bool:
    return bool(_SIGNATURE_END.search(ptx))


def has_descriptors(ptx: str) -> bool:
    """Says whether Triton wrote this PTX, and it uses TMA."""
    return ".bulk.tensor" in ptx and is_from_triton(ptx)


def usual_box(block: _Box, swizzle_bytes: int | None, element_bytes: int) -> tuple[_Box, int]:
    """A block's rows get the widest swizzle that divides them, and a box is one swizzle wide.

    >>> usual_box((128, 128), None, 2), usual_box((4, 512), None, 2)
    (((128, 64), 128), ((4, 256), 0))
    """
    if swizzle_bytes is None:
        widths = (x for x in SWIZZLE_BYTES[1:] if block[-1] * element_bytes % x == 0)
        swizzle_bytes = max(widths, default=0) if math.prod(block[:-1]) >= _SWIZZLE_ROWS else 0
    columns = min(block[-1], swizzle_bytes // element_bytes or block[-1])
    box = tuple(min(extent, TMA_MAX_BOX_EXTENT) for extent in (*block[:-1], columns))
    return box, swizzle_bytes


def _as_built(
    known: object, block: _Box, swizzle_bytes: int | None, element_bytes: int
) -> dict[str, Any]:
    match known:
        case {"is_im2col": True}:
            raise LayoutError("Triton's im2col descriptors are not modelled")
        case {"block_size": [*box], "swizzle": 0 | 1 | 2 | 3 as mode, "elem_size": built_bytes} if (
            all(isinstance(extent, int) and extent > 0 for extent in box)
        ):
            built = tuple(box), SWIZZLE_BYTES[int(mode)]
        case _:
            raise LayoutError("Triton's tensordesc_meta is not as in Triton 3.9")
    cause = f"the kernel was compiled for elements of {built_bytes} bytes, not {element_bytes}"
    require(built_bytes == element_bytes, cause)
    # The source's block counts bytes, and the box of a padded map counts the two fp4 in each.
    is_padded = isinstance(known, Mapping) and known.get("fp4_padded")
    elements = (*block[:-1], 2 * block[-1]) if is_padded and block else block
    is_tiled = len(block) == len(box) and not any(np.remainder(elements, box))
    cause = f"the kernel was compiled for {_map_text(*built)}"
    require(is_tiled, f"{cause}, which does not tile the block {list(block)}")
    require(swizzle_bytes in (None, 0, built[1]), f"{cause}, not for swizzle={swizzle_bytes}")
    packing = {"packing": "16U4_ALIGN16B"} if is_padded else {}
    return {"box": built[0], "swizzle_bytes": built[1], **packing}


def _map_text(box: _Box, swizzle_bytes: int) -> str:
    return f"box={list(box)}, swizzle={swizzle_bytes}"


def leaves(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    """Opens an argument's tuples, and drops its constants. `kind` is its type in the signature."""
    if isinstance(kind, tuple):
        is_alike = isinstance(value, tuple | list) and len(value) == len(kind)
        require(is_alike, f"{name} must be a tuple of {len(kind)}")
        for at, pair in enumerate(zip(kind, value, strict=True)):
            yield from leaves(f"{name}[{at}]", *pair)
    elif kind != "constexpr":
        yield name, str(kind), value


def is_descriptor(kind: str) -> bool:
    return kind.startswith("tensordesc")


def scalar(kind: str, value: Any) -> Any:
    """Gives a number the type of a float parameter, which the PTX may declare only as bits."""
    if isinstance(value, int | float) and kind in _TRITON_FLOATS:
        with np.errstate(over="ignore"):
            return numpy_dtype(_TRITON_FLOATS[kind]).type(value)
    return value


def descriptor_arguments(mapped: TensorMap, has_tma: bool) -> list[Argument]:
    """Returns all that is passed for one descriptor. Before sm_90, it has no tensor map."""
    geometry: list[Argument] = [*mapped.shape, *mapped.strides]
    if has_tma:
        return [mapped, *geometry]
    base = mapped.array
    if isinstance(base, np.ndarray) and not base.flags.c_contiguous:
        span = 1 + int(np.dot(np.subtract(mapped.shape, 1), mapped.strides))
        base = np.lib.stride_tricks.as_strided(base, (span,), (base.itemsize,))
    rounds_to_tf32 = False
    return [base, *geometry, mapped.nan_fill, rounds_to_tf32, *geometry]


def scratch(size_bytes: int) -> Argument:
    return LazyArray(np.uint8, size_bytes, lambda start, count: 0) if size_bytes else 0


def ptx_arguments(kernel: Kernel, args: Sequence[Argument]) -> list[Argument]:
    """Spreads descriptors, gives floats their parameters' widths, and adds scratch pointers."""
    values = list(_spread(kernel.params, args)) if ".reqntid" in kernel.directives else list(args)
    for at, (argument, param) in enumerate(zip(values, kernel.params, strict=False)):
        name, value = unwrap(f"args[{at}]", argument)
        if isinstance(value, float) and param.type_name in _FLOATS and param.count is None:
            with np.errstate(over="ignore"):
                values[at] = Named(name, _FLOATS[param.type_name](value))
    read = {name.text for x in kernel.statements for name in names_in(x.operands)}
    rest = list(kernel.params[len(values) :])
    makes_maps = any(x.opcode.mnemonic == "tensormap" for x in kernel.statements)
    if len(rest) == _HIDDEN_PARAMS and makes_maps and ".reqntid" in kernel.directives:
        # `tl.make_tensor_descriptor` builds its maps there. Only the compiler indexes it.
        values.append(Named("Triton's global scratch", scratch(MAX_ARRAY_BYTES)))
        del rest[0]
    if len(rest) <= _HIDDEN_PARAMS and all(x.size_bytes == 8 and x.name not in read for x in rest):
        values += [0] * len(rest)
    elif len(values) > len(args) and len(rest) > _HIDDEN_PARAMS:
        wanted = len(args) + len(rest) - _HIDDEN_PARAMS
        cause = f"the kernel takes {wanted} arguments if a descriptor counts once, not {len(args)}"
        raise KeyedError(("args",), cause)
    return values


def _spread(params: Sequence[Variable], args: Sequence[Argument]) -> Iterator[Argument]:
    """Adds the extents and strides of each tensor map, if they are missing and have parameters."""
    sizes, done = [param.size_bytes for param in params], 0
    named = [unwrap(f"args[{at}]", argument) for at, argument in enumerate(args)]
    for at, (name, value) in enumerate(named):
        parts = [value]
        if isinstance(value, TensorMap) and done < len(params):
            rank, has_tma = len(value.shape), params[done].count is not None
            spread = descriptor_arguments(value, has_tma)
            wanted = [*([] if has_tma else [8] * 2 * rank + [1, 1]), *[4] * rank, *[8] * rank]
            following = [x for _, x in named[at + 1 : at + len(spread)] if isinstance(x, int)]
            has_room = done + len(spread) + len(args) - at - 1 <= len(params)
            is_missing = has_room and following != spread[1:]
            if is_missing and sizes[done + 1 : done + len(spread)] == wanted:
                parts = [*spread]
        done += len(parts)
        yield from (Named(name, part) for part in parts)
