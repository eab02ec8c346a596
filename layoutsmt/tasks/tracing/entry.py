"""What a kernel's PTX says about its own launch."""

from collections.abc import Sequence

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.ptx.arguments import Argument
from layoutsmt.ptx.memory import SHARED_BASE
from layoutsmt.ptx.symbols import Symbols
from layoutsmt.ptx.syntax import Address, Kernel, Name, Variable

# Triton appends this many pointers to scratch memory, which few kernels use.
_HIDDEN_PARAMS = 2
_FLOATS: dict[str, type[np.generic]] = {"b32": np.float32, "b64": np.float64}


def required_block(kernel: Kernel) -> tuple[int, ...]:
    # `.maxntid` is only a bound, and says nothing of the block's shape.
    if not (block := kernel.directives.get(".reqntid")):
        raise LayoutError("the kernel does not state its block; give block, such as 256 or 32,8")
    return block


def shared_variables(kernel: Kernel) -> dict[Variable, int]:
    """Those that the kernel uses, each with its first byte in the block's shared memory."""
    placed = Symbols(kernel).addresses.items()
    return {item: address - SHARED_BASE for item, address in placed if item.space == "shared"}


def completed(kernel: Kernel, args: Sequence[Argument]) -> list[Argument]:
    """For PTX, whose parameters may be bare bits, and may end with some that are never read."""
    values: list[Argument] = list(args)
    for at, (value, param) in enumerate(zip(args, kernel.params, strict=False)):
        if isinstance(value, float) and param.type_name in _FLOATS and param.count is None:
            with np.errstate(over="ignore"):
                values[at] = _FLOATS[param.type_name](value)
    operands = (x for statement in kernel.statements for x in statement.operands)
    names = (x.base if isinstance(x, Address) else x for x in operands)
    read = {name.text for name in names if isinstance(name, Name)}
    rest = kernel.params[len(args) :]
    if len(rest) <= _HIDDEN_PARAMS and all(x.size_bytes == 8 and x.name not in read for x in rest):
        values += [0] * len(rest)
    return values
