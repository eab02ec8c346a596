"""Where each tensor is said to be: on the host, or at an address of the GPU's. All are the CPU's.

A storage is the GPU's unless it is marked, since autograd makes gradients out of our sight.
"""

import itertools
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch

from layoutsmt.errors import LayoutError
from layoutsmt.layout.dtype import dtype
from layoutsmt.sim.addresses import WINDOW_BITS
from layoutsmt.sim.machine.memory import GlobalMemory, Segment
from layoutsmt.tracing.triton import TensorSegment

# The CPU's allocations are neighbours, so at their own addresses an overrun of one would pass for
# an access to the next. These are further apart than a 32-bit index of 8-byte elements can reach.
_SPACING_BITS = 36
# Below the first are the variables of modules.
_SLOTS = range(1 << 48 - _SPACING_BITS, 1 << WINDOW_BITS - _SPACING_BITS)

# A storage's Python object lives as long as its memory does.
_is_host: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
_slot_of: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_in_slot: WeakValueDictionary[int, Any] = WeakValueDictionary()
# A slot is not soon used again, so a pointer to a tensor that was freed is out of bounds.
_free_slots = (slot for _ in itertools.count() for slot in _SLOTS if slot not in _in_slot)
_cpu_address = torch.UntypedStorage.data_ptr


def storage_of(tensor: Any) -> Any:
    """Returns None for a tensor that has no memory of its own, such as a sparse one."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        return None


def is_on_host(tensor: Any) -> bool:
    storage = storage_of(tensor)
    return storage is not None and storage in _is_host


def put_on_host(tensor: Any) -> Any:
    if (storage := storage_of(tensor)) is not None:
        _is_host[storage] = True
    return tensor


def saved_location(storage: Any) -> str | None:
    """Tells `torch.save` which storages are the GPU's."""
    return "cuda:0" if storage.device.type == "cpu" and storage not in _is_host else None


def loaded_storage(storage: Any, location: str) -> Any:
    """Places a storage for `torch.load`. None leaves that to PyTorch."""
    if location == "cpu":
        _is_host[storage] = True
    return storage if location.startswith(("cpu", "cuda")) else None


def storage_address(storage: Any) -> int:
    """Stands in for `data_ptr`. The host's tensors keep real addresses, which ctypes may use."""
    is_real = storage in _is_host or storage.device.type != "cpu"
    return int(_cpu_address(storage)) if is_real else _gpu_address(storage)


def address_for_kernel(tensor: Any) -> int:
    """A kernel may be given the host's tensors too, as in a script for Triton's interpreter."""
    offset_bytes = tensor.storage_offset() * tensor.element_size()
    return _gpu_address(tensor.untyped_storage()) + int(offset_bytes)


def _gpu_address(storage: Any) -> int:
    if not storage.nbytes():
        return 0
    if storage not in _slot_of:
        _slot_of[storage] = slot = next(_free_slots)
        _in_slot[slot] = storage
    return _slot_of[storage] << _SPACING_BITS


class TensorMemory(GlobalMemory):
    """Has a module's variables. Each launch adds the `segments`."""

    nowhere = "no tensor that is alive"

    def nearest(self, address: int) -> Segment | None:
        found = super().nearest(address)
        return found if found and found.gap_bytes(address) < 1 << _SPACING_BITS - 1 else None


def segments(arguments: Mapping[str, Any]) -> Iterator[Segment]:
    """Yields each live storage whose address is known, since a kernel may load any pointer.

    Those of the `arguments`, which are tensors, have their names and types.
    """
    names: dict[int | None, list[str]] = {}
    for name, tensor in arguments.items():
        names.setdefault(_slot_of.get(tensor.untyped_storage()), []).append(name)
    for slot, storage in list(_in_slot.items()):
        if size_bytes := storage.nbytes():
            # `Tensor.numpy` would forbid the program to resize the storage.
            interface = {"data": (_cpu_address(storage), False), "shape": (size_bytes,)}
            owner = SimpleNamespace(
                __array_interface__=interface | {"typestr": "|u1", "version": 3}, storage=storage
            )
            name = " and ".join(names.get(slot, ["a tensor that is no argument"]))
            segment = TensorSegment(name, slot << _SPACING_BITS, np.asarray(owner))
            if slot in names:
                segment.element = _element_type(arguments[names[slot][0]].dtype)
            yield segment


def _element_type(torch_dtype: Any) -> str:
    try:
        return dtype(str(torch_dtype).removeprefix("torch.")).name
    except LayoutError:
        return f"u{8 * min(torch_dtype.itemsize, 8)}"
