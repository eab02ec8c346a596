"""Gives a kernel's registers their slots and its variables their addresses."""

from collections.abc import Iterable, Mapping

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.machine import SPECIAL_REGISTERS, Footprint
from layoutsmt.ptx.memory import SHARED_BASE, GlobalMemory
from layoutsmt.ptx.scalars import Array, poison, round_up, storage
from layoutsmt.ptx.syntax import Kernel, Register, Variable
from layoutsmt.ptx.variables import map_variables

# The limits of sm_80 and sm_90, from the CUDA C++ Programming Guide.
_MAX_PARAM_BYTES = 32764
_MAX_LOCAL_BYTES = 512 * 1024


class Symbols:
    def __init__(self, kernel: Kernel, variables: Mapping[str, Array] | None = None) -> None:
        self.addresses: dict[Variable, int] = {}
        self._slots: dict[Register, int] = {}
        # A module's variables take room only in the kernels that use them.
        named = (item for statement in kernel.statements for item in statement.entities())
        used = {item for item in named if isinstance(item, Variable)}
        shared = [item for item in kernel.variables if item in used and item.space == "shared"]
        local = [item for item in kernel.variables if item in used and item.space == "local"]

        self.param_bytes = self._place(kernel.params, 0)
        self._local_bytes = self._place(local, 0)
        if self.param_bytes > _MAX_PARAM_BYTES or self._local_bytes > _MAX_LOCAL_BYTES:
            raise LayoutError("the kernel's parameters or local arrays are too large for a GPU")

        self.memory = GlobalMemory()
        self.addresses |= map_variables(kernel, used, variables or {}, self.memory)

        # All arrays of unstated size start at one address, after the static ones.
        dynamic = [item for item in shared if item.count == 0]
        static_end = self._place((item for item in shared if item.count != 0), SHARED_BASE)
        start = round_up(static_end, max((item.align_bytes for item in dynamic), default=1))
        self.addresses |= dict.fromkeys(dynamic, start)
        self._static_shared_bytes = start - SHARED_BASE

    def slot(self, register: Register) -> int:
        return self._slots.setdefault(register, len(SPECIAL_REGISTERS) + len(self._slots))

    def footprint(self) -> Footprint:
        """Complete once every instruction has been decoded."""
        types = [register.type_name for register in self._slots]
        initial = {type_name: _unwritten_register(type_name) for type_name in set(types)}
        registers = tuple(initial[type_name] for type_name in types)
        return Footprint(registers, self._static_shared_bytes, self._local_bytes)

    def _place(self, variables: Iterable[Variable], address: int) -> int:
        for variable in variables:
            self.addresses[variable] = round_up(address, variable.align_bytes)
            address = self.addresses[variable] + variable.size_bytes
        return address


def _unwritten_register(type_name: str) -> Array:
    if type_name == "pred":
        return np.ones(WARP_LANES, np.bool_)
    dtype = storage(type_name)
    return poison(WARP_LANES * dtype.itemsize).view(dtype)
