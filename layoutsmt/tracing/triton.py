"""Lowers a Triton kernel's arguments to the parameters of its PTX."""

from collections.abc import Sequence

import numpy as np

from layoutsmt.ptx.syntax import Kernel, names_in
from layoutsmt.sim.arguments import Argument

# Triton appends this many pointers to scratch memory, which few kernels use.
_HIDDEN_PARAMS = 2
_FLOATS: dict[str, type[np.generic]] = {"b32": np.float32, "b64": np.float64}


def ptx_arguments(kernel: Kernel, args: Sequence[Argument]) -> list[Argument]:
    """Gives floats the width of untyped parameters, and fills in Triton's unused pointers."""
    values = list(args)
    for at, (value, param) in enumerate(zip(args, kernel.params, strict=False)):
        if isinstance(value, float) and param.type_name in _FLOATS and param.count is None:
            with np.errstate(over="ignore"):
                values[at] = _FLOATS[param.type_name](value)
    read = {name.text for x in kernel.statements for name in names_in(x.operands)}
    rest = kernel.params[len(args) :]
    if len(rest) <= _HIDDEN_PARAMS and all(x.size_bytes == 8 and x.name not in read for x in rest):
        values += [0] * len(rest)
    return values
