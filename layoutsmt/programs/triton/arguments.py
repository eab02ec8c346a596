"""Lowers the arguments of a Triton launch to its PTX's parameters, as Triton's launcher does."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from layoutsmt.errors import LayoutError, require
from layoutsmt.programs.triton.storages import address_for_kernel
from layoutsmt.sim import Named
from layoutsmt.sim.arguments import Argument
from layoutsmt.sim.machine.im2col import PixelBox
from layoutsmt.sim.machine.tma import TmaDescriptor, element_type
from layoutsmt.tracing.triton import SWIZZLE_BYTES, is_descriptor, leaves, scalar


class Parameters:
    """One launch's `values`, and the `tensors` that they point into, by their names in the kernel.

    `descriptors` is Triton's `tensordesc_meta`. What is not modelled raises `LayoutError`.
    """

    def __init__(
        self, signature: Mapping[str, Any], args: Sequence[Any], descriptors: Sequence[Any] | None
    ) -> None:
        self.values: list[Argument] = []
        self.tensors: dict[str, Any] = {}
        built = iter(descriptors or ())
        for (argument, kinds), given in zip(signature.items(), args, strict=True):
            for name, kind, value in leaves(argument, kinds, given):
                if is_descriptor(kind):
                    self.values += self._descriptor(name, value, next(built, None))
                elif kind.startswith("*"):
                    self.add_pointer(name, value)
                else:
                    self.values.append(Named(name, scalar(kind, value)))

    def add_pointer(self, name: str, value: Any) -> None:
        self.values.append(Named(name, self._address(name, value)))

    def _address(self, name: str, value: Any) -> int:
        if value is None or isinstance(value, int):
            return value or 0
        # `triton.reinterpret` wraps a tensor.
        tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
        cause = f"{name} is a {type(value).__name__}, and only PyTorch's tensors are modelled"
        require(isinstance(tensor, torch.Tensor) and not tensor.is_meta, cause)
        self.tensors[name] = tensor
        return address_for_kernel(tensor)

    def _descriptor(self, name: str, given: Any, built: Any) -> Iterator[Argument]:
        """Before sm_90 nothing is `built`, and the kernel computes addresses itself."""
        address = self._address(name, given.base)
        geometry = [Named(f"{name}.shape[{at}]", x) for at, x in enumerate(given.shape)]
        geometry += [Named(f"{name}.strides[{at}]", x) for at, x in enumerate(given.strides)]
        nan_fill = given.padding == "nan"
        # Triton 3.6 has no such option.
        rounding = [given.round_f32_to_tf32] if hasattr(given, "round_f32_to_tf32") else []
        if built is None:
            yield from (Named(name, address), *geometry, nan_fill, *rounding, *geometry)
            return
        if any(rounding):
            raise LayoutError(f"{name} rounds to tf32, which is not modelled")
        pixel_box, steps = None, (1,) * len(given.shape)
        if built.get("is_im2col"):
            corners = given.pixel_box_lower_corner, given.pixel_box_upper_corner
            pixel_box, steps = PixelBox(*map(tuple, corners)), tuple(given.element_strides or steps)
        mapped = TmaDescriptor(
            address,
            element_type(built["elem_type"]),
            (*given.shape[:-1], given.shape[-1] * (2 if built["fp4_padded"] else 1)),
            tuple(stride * built["elem_size"] for stride in given.strides[:-1]),
            tuple(built["block_size"]),
            steps,
            SWIZZLE_BYTES[built["swizzle"]],
            nan_fill,
            pixel_box,
        )
        yield from (Named(name, np.void(mapped.encode())), *geometry)
