"""Prove GPU tile layouts and swizzles with an SMT solver, and search them for fast kernels.

The names in `__all__` are the public interface. The modules below this one are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.layout.axis import AXES as _AXES
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import symbol
from layoutsmt.layout.tirx.iters import Iter, R, S
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout

if TYPE_CHECKING:
    from layoutsmt import cute, testing
    from layoutsmt.api.convert import convert
    from layoutsmt.api.fix import fix
    from layoutsmt.api.parse import layout_transform, parse
    from layoutsmt.api.show import show
    from layoutsmt.api.trace import trace
    from layoutsmt.api.verify import verify
    from layoutsmt.layout.index_map.partition import Partition, concat, split, stack
    from layoutsmt.runtime.load import load
    from layoutsmt.sim import TensorMap

__all__ = [
    "Axis",
    "Buffer",
    "ComposeLayout",
    "InexactError",
    "Iter",
    "LayoutError",
    "Partition",
    "R",
    "S",
    "SwizzleLayout",
    "TensorMap",
    "TileLayout",
    "concat",
    "convert",
    "cute",
    "fix",
    "layout_transform",
    "load",
    "parse",
    "show",
    "split",
    "stack",
    "symbol",
    "testing",
    "trace",
    "verify",
]

# Loaded on first use, so that a proof does not wait for the interpreter, nor a trace for z3.
_LAZY = {
    "TensorMap": "layoutsmt.sim",
    "convert": "layoutsmt.api.convert",
    "fix": "layoutsmt.api.fix",
    "load": "layoutsmt.runtime.load",
    "parse": "layoutsmt.api.parse",
    "show": "layoutsmt.api.show",
    "trace": "layoutsmt.api.trace",
    "verify": "layoutsmt.api.verify",
    "layout_transform": "layoutsmt.api.parse",
    **dict.fromkeys(
        ("Partition", "concat", "split", "stack"), "layoutsmt.layout.index_map.partition"
    ),
}


def __getattr__(name: str) -> object:
    if name in _AXES:  # As in TVM: `4 @ layoutsmt.laneid`.
        return _AXES[name]
    if name in ("cute", "testing"):
        return import_module(f"layoutsmt.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
