"""Prove GPU tile layouts and swizzles with an SMT solver, and search them for fast kernels.

The names in `__all__` are the public interface. The modules below this one are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from layoutsmt.errors import InexactError, LayoutError
from layoutsmt.layout.axis import AXES as _AXES
from layoutsmt.layout.axis import Axis
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.function import FunctionLayout
from layoutsmt.layout.indexing import symbol
from layoutsmt.layout.tirx.iters import Iter, R, S
from layoutsmt.layout.tirx.layouts import ComposeLayout, SwizzleLayout, TileLayout

if TYPE_CHECKING:
    from layoutsmt import cute, testing
    from layoutsmt.api.convert import Conversion, convert
    from layoutsmt.api.fix import fix
    from layoutsmt.api.parse import layout_transform, parse
    from layoutsmt.api.search import search
    from layoutsmt.api.show import show
    from layoutsmt.api.trace import trace
    from layoutsmt.api.verify import verify
    from layoutsmt.autotune.results import CompiledKernel, SearchProgress, SearchResult
    from layoutsmt.ir.finding import Verdict
    from layoutsmt.layout.index_map.map import IndexMap
    from layoutsmt.layout.index_map.partition import Partition, concat, split, stack
    from layoutsmt.picture.picture import Picture
    from layoutsmt.report.fixes import BufferFix, Fix
    from layoutsmt.report.records import Report, Result
    from layoutsmt.runtime.load import LoadedKernel, load
    from layoutsmt.sim import Fault, TensorMap, Trace, UnsupportedPtxError

__all__ = [
    "Axis",
    "Buffer",
    "BufferFix",
    "CompiledKernel",
    "ComposeLayout",
    "Conversion",
    "Fault",
    "Fix",
    "FunctionLayout",
    "IndexMap",
    "InexactError",
    "Iter",
    "LayoutError",
    "LoadedKernel",
    "Partition",
    "Picture",
    "R",
    "Report",
    "Result",
    "S",
    "SearchProgress",
    "SearchResult",
    "SwizzleLayout",
    "TensorMap",
    "TileLayout",
    "Trace",
    "UnsupportedPtxError",
    "Verdict",
    "concat",
    "convert",
    "cute",
    "fix",
    "layout_transform",
    "load",
    "parse",
    "search",
    "show",
    "split",
    "stack",
    "symbol",
    "testing",
    "trace",
    "verify",
]

# Loaded on first use, so that a proof does not wait for the simulator, nor a trace for z3.
_LAZY_MODULES = {
    "api.convert": ("Conversion", "convert"),
    "api.fix": ("fix",),
    "api.parse": ("layout_transform", "parse"),
    "api.search": ("search",),
    "api.show": ("show",),
    "api.trace": ("trace",),
    "api.verify": ("verify",),
    "autotune.results": ("CompiledKernel", "SearchProgress", "SearchResult"),
    "ir.finding": ("Verdict",),
    "layout.index_map.map": ("IndexMap",),
    "layout.index_map.partition": ("Partition", "concat", "split", "stack"),
    "picture.picture": ("Picture",),
    "report.fixes": ("BufferFix", "Fix"),
    "report.records": ("Report", "Result"),
    "runtime.load": ("LoadedKernel", "load"),
    "sim": ("Fault", "TensorMap", "Trace", "UnsupportedPtxError"),
}
_LAZY = {name: module for module, names in _LAZY_MODULES.items() for name in names}


def __getattr__(name: str) -> object:
    if name in _AXES:  # As in TVM: `4 @ layoutsmt.laneid`.
        return _AXES[name]
    if name in ("cute", "testing"):
        return import_module(f"layoutsmt.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"layoutsmt.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
