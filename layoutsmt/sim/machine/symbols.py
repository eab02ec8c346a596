"""The symbol table: gives a kernel's registers their slots and its variables their memory."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeGuard

import numpy as np

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.integers import round_up
from layoutsmt.ptx.syntax import (
    Kernel,
    PtxFunction,
    Register,
    Scope,
    SymbolAddress,
    Variable,
    names_in,
)
from layoutsmt.ptx.types import Array, Bytes, poison, storage
from layoutsmt.sim.addresses import SHARED_BASE
from layoutsmt.sim.machine.hierarchy import SPECIAL_REGISTERS, Footprint
from layoutsmt.sim.machine.memory import GlobalMemory, Segment
from layoutsmt.text import quote

# Our own limit, on a variable whose bytes the text need not list.
_MAX_VARIABLE_BYTES = 1 << 26
# The limits of sm_80 and sm_90, from the CUDA C++ Programming Guide.
_MAX_PARAM_BYTES = 32764
_MAX_LOCAL_BYTES = 512 * 1024
_CLUSTER_DIRECTIVES = (".explicitcluster", ".reqnctapercluster")


class Symbols:
    """Lays out a kernel's variables. `memory` starts with the global and constant ones."""

    def __init__(self, kernel: Kernel, variables: "ModuleVariables | None" = None) -> None:
        self.addresses: dict[Variable, int] = {}
        self._slots: dict[Register, int] = {}
        # A module's variables take room only in the kernels that use them.
        named = (item for statement in kernel.statements for item in statement.entities())
        used = {item for item in named if isinstance(item, Variable)}
        shared = [item for item in kernel.variables if item in used and item.space == "shared"]
        # ptxas places the arrays of the module after those that the kernel declares.
        shared.sort(key=lambda item: kernel.module.names.get(item.name) is item)
        local = [item for item in kernel.variables if item in used and item.space == "local"]

        self.param_bytes = self._place(kernel.params, 0)
        self._local_bytes = self._place(local, 0)
        if self.param_bytes > _MAX_PARAM_BYTES or self._local_bytes > _MAX_LOCAL_BYTES:
            raise LayoutError("the kernel's parameters or local arrays are too large for a GPU")

        variables = variables or ModuleVariables()
        declared = {item.name: item for item in kernel.variables if is_global(item)}
        if strangers := [name for name in variables.given if name not in declared]:
            raise unknown_name("variable", str(strangers[0]), declared)
        variables.place((item for item in declared.values() if item in used), kernel.module)
        self.memory, placed = variables.memory, variables.placed
        self.addresses |= {x: placed[name].base for name, x in declared.items() if name in placed}
        moves = (x.operands[1:] for x in kernel.statements if x.opcode.mnemonic in ("mov", "cvt"))
        special = {name.text for sources in moves for name in names_in(sources)}
        self._uses_reserved_shared = "%reserved_smem_offset_1" in special
        self._has_cluster_directive = not kernel.directives.keys().isdisjoint(_CLUSTER_DIRECTIVES)
        self.syncs_grid = not special.isdisjoint(("%envreg1", "%envreg2"))

        # All arrays of unstated size start at one address, after the static ones.
        dynamic = [item for item in shared if item.count == 0]
        static_end = self._place((item for item in shared if item.count != 0), SHARED_BASE)
        start = round_up(static_end, max((item.align_bytes for item in dynamic), default=1))
        self.addresses |= dict.fromkeys(dynamic, start)
        self._static_shared_bytes = start - SHARED_BASE

    def slot(self, register: Register) -> int:
        return self._slots.setdefault(register, len(SPECIAL_REGISTERS) + len(self._slots))

    def footprint(self) -> Footprint:
        """Returns what the kernel needs. Its registers are all known only once it is decoded."""
        types = [register.type_name for register in self._slots]
        initial = {type_name: _unwritten_register(type_name) for type_name in set(types)}
        registers = tuple(initial[type_name] for type_name in types)
        needs = self._uses_reserved_shared, self._has_cluster_directive
        return Footprint(registers, self._static_shared_bytes, self._local_bytes, *needs)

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


class ModuleVariables:
    """A module's `__device__` and `__constant__` variables, each placed when it is first wanted.

    `placed` has the writable memory of each, by name. An array in `given` is that variable's
    memory, as if copied by `cudaMemcpyToSymbol` and back.
    """

    def __init__(
        self, memory: GlobalMemory | None = None, given: Mapping[str, Array] | None = None
    ) -> None:
        self.memory, self.given = memory or GlobalMemory(), given or {}
        self.placed: dict[str, Segment] = {}
        # A program's memory has a limit of its own.
        self._max_bytes = math.inf if memory else _MAX_VARIABLE_BYTES

    def place(self, wanted: Iterable[Variable], module: Scope) -> None:
        """Places and initializes some variables, and those that they point at.

        One whose initializer is not understood is left out, so its use is refused.
        """
        functions = {x.name: x.address for x in module.names.values() if isinstance(x, PtxFunction)}
        pending, fresh = list(wanted), []
        known = {x.name: x for x in (*module.names.values(), *pending) if is_global(x)}
        for variable in pending:
            if (name := variable.name) in self.placed:
                continue
            if name in self.given:
                segment = Segment(
                    name, self.memory.next_base, _given_bytes(variable, self.given[name])
                )
                self.memory.add(segment)
            elif variable.size_bytes > self._max_bytes:
                continue
            elif (targets := _targets(variable, known, functions)) is not None:
                segment = self.memory.allocate(name, variable.size_bytes)
                fresh.append(variable)
                pending += targets
            else:
                continue
            self.placed[name] = Segment(name, segment.base, segment.data)
            segment.data = segment.data.view()
            segment.data.flags.writeable &= variable.space == "global"
        pointers = functions | {name: segment.base for name, segment in self.placed.items()}
        for variable in fresh:
            elements = self.placed[variable.name].data.view(storage(variable.type_name))
            for index, item in enumerate(variable.initial or ()):
                if isinstance(item, SymbolAddress):
                    item = pointers.get(item.name, 0) + item.offset_bytes
                elements[index] = item % (1 << 8 * elements.itemsize)


def is_global(entity: object) -> TypeGuard[Variable]:
    return isinstance(entity, Variable) and entity.space in ("global", "const")


def _targets(
    variable: Variable, by_name: Mapping[str, Variable], functions: Mapping[str, int]
) -> list[Variable] | None:
    """Returns the variables that its initializer points at, or None if that is not understood."""
    if variable.initial is None or not variable.size_bytes:
        return None
    names = [item.name for item in variable.initial if isinstance(item, SymbolAddress)]
    names = [name for name in names if name not in functions]
    return [by_name[name] for name in names] if all(name in by_name for name in names) else None


def _given_bytes(variable: Variable, array: object) -> Bytes:
    what = f"the variable {quote(variable.name)}"
    if not isinstance(array, np.ndarray) or not array.flags.c_contiguous or array.dtype.hasobject:
        raise LayoutError(f"{what} needs a C-contiguous numpy array of numbers")
    if variable.count != 0 and array.nbytes != variable.size_bytes:
        raise LayoutError(f"{what} has {variable.size_bytes} bytes, not {array.nbytes}")
    return array.reshape(-1).view(np.uint8)
