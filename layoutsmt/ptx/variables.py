"""Gives `__device__` and `__constant__` variables their memory and their first values."""

from collections.abc import Mapping

import numpy as np

from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.ptx.memory import GlobalMemory
from layoutsmt.ptx.scalars import Array, Bytes, storage
from layoutsmt.ptx.syntax import Function, Kernel, Pointer, Variable

# Our own limit, on a variable whose bytes the text need not list.
_MAX_BYTES = 1 << 26


def map_variables(
    kernel: Kernel,
    used: set[Variable],
    given: Mapping[str, Array],
    memory: GlobalMemory,
) -> dict[Variable, int]:
    """Their addresses. One whose first value is not understood gets none, so its use is refused.

    An array in `given` is that variable's memory, as if copied by `cudaMemcpyToSymbol` and back.
    """
    by_name = {item.name: item for item in kernel.variables if item.space in ("global", "const")}
    for name in given:
        if name not in by_name:
            raise unknown_name("variable", str(name), by_name)
    functions = {x.name: x.address for x in kernel.module.names.values() if isinstance(x, Function)}
    contents: dict[Variable, Bytes] = {}
    addresses: dict[Variable, int] = {}
    pending = [item for item in by_name.values() if item in used]
    for variable in pending:
        if variable in addresses:
            continue
        if variable.name in given:
            data = _given_bytes(variable, given[variable.name])
        elif (targets := _targets(variable, by_name, functions)) is not None:
            data = contents[variable] = np.zeros(variable.size_bytes, np.uint8)
            pending += targets
        else:
            continue
        view = data.view()
        view.flags.writeable = data.flags.writeable and variable.space == "global"
        addresses[variable] = memory.map(variable.name, view)
    pointers = functions | {item.name: address for item, address in addresses.items()}
    for variable, data in contents.items():
        _initialise(variable, data, pointers)
    return addresses


def _targets(
    variable: Variable, by_name: Mapping[str, Variable], functions: Mapping[str, int]
) -> list[Variable] | None:
    """The variables that its first value points at, or None if that value is not understood."""
    if variable.initial is None or not 0 < variable.size_bytes <= _MAX_BYTES:
        return None
    names = [item.name for item in variable.initial if isinstance(item, Pointer)]
    names = [name for name in names if name not in functions]
    return [by_name[name] for name in names] if all(name in by_name for name in names) else None


def _initialise(variable: Variable, data: Bytes, addresses: Mapping[str, int]) -> None:
    elements = data.view(storage(variable.type_name))
    for index, item in enumerate(variable.initial or ()):
        value = (
            addresses.get(item.name, 0) + item.offset_bytes if isinstance(item, Pointer) else item
        )
        elements[index] = value % (1 << 8 * elements.itemsize)


def _given_bytes(variable: Variable, array: object) -> Bytes:
    what = f"the variable {quote(variable.name)}"
    if not isinstance(array, np.ndarray) or not array.flags.c_contiguous or array.dtype.hasobject:
        raise LayoutError(f"{what} needs a C-contiguous numpy array of numbers")
    if variable.count != 0 and array.nbytes != variable.size_bytes:
        raise LayoutError(f"{what} has {variable.size_bytes} bytes, not {array.nbytes}")
    return array.reshape(-1).view(np.uint8)
