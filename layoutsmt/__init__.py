"""Prove GPU tile layouts and swizzles with an SMT solver, and search them for fast kernels.

The names in `__all__` are the public interface. The modules below this one are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.layout.axis import AXES as _AXES
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.iters import Iter, R, S
from layoutsmt.layout.swizzle import ComposeLayout, SwizzleLayout
from layoutsmt.layout.symbols import symbol
from layoutsmt.layout.tile import TileLayout

if TYPE_CHECKING:
    from layoutsmt import cute, testing
    from layoutsmt.ptx import TensorMap
    from layoutsmt.runtime.loader import load
    from layoutsmt.tasks.convert import convert
    from layoutsmt.tasks.fix import fix
    from layoutsmt.tasks.parse import parse
    from layoutsmt.tasks.show import show
    from layoutsmt.tasks.trace import trace
    from layoutsmt.tasks.transform import layout_transform
    from layoutsmt.tasks.verify import verify
    from layoutsmt.transform.partition import Partition, concat, split, stack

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
    "TensorMap": "layoutsmt.ptx",
    "convert": "layoutsmt.tasks.convert",
    "fix": "layoutsmt.tasks.fix",
    "load": "layoutsmt.runtime.loader",
    "parse": "layoutsmt.tasks.parse",
    "show": "layoutsmt.tasks.show",
    "trace": "layoutsmt.tasks.trace",
    "verify": "layoutsmt.tasks.verify",
    "layout_transform": "layoutsmt.tasks.transform",
    **dict.fromkeys(("Partition", "concat", "split", "stack"), "layoutsmt.transform.partition"),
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
