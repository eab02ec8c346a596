"""An expression that a kernel applies to each element, such as `silu(x * scale + bias)`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from layoutsmt.codegen.functions import ERROR, FUNCTIONS, Function

Axis = Literal["row", "col"]
# Results this small may be flushed to zero.
_TINY = 1e-35


@dataclass(frozen=True, slots=True)
class Variable:
    """An operand: a scalar if it has no `axes`, and else indexed by the element's coordinates."""

    name: str
    axes: tuple[Axis, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(self.axes)}]" if self.axes else self.name


@dataclass(frozen=True, slots=True)
class Apply:
    function: str
    args: "tuple[Node, ...]"

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.args))})"


Node = Variable | Apply | float
X = Variable("x")


@dataclass(frozen=True)
class Fusion:
    root: Node = X

    def __bool__(self) -> bool:
        return self.root != X

    def __str__(self) -> str:
        """Text that reads back to the same tree. It holds none of the user's but checked names."""
        return str(self.root)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Its operands other than `x`, in order of first use."""
        found = (node for node in _nodes(self.root) if isinstance(node, Variable) and node != X)
        return tuple(dict.fromkeys(found))

    @property
    def functions(self) -> dict[str, Function]:
        used = {node.function for node in _nodes(self.root) if isinstance(node, Apply)}
        return {name: function for name, function in FUNCTIONS.items() if name in used}

    def after(self, first: "Fusion") -> "Fusion":
        """This one, applied to the result of `first`."""

        def replaced(node: Node) -> Node:
            if isinstance(node, Apply):
                return Apply(node.function, tuple(map(replaced, node.args)))
            return first.root if node == X else node

        return Fusion(replaced(self.root))

    @property
    def cuda(self) -> str:
        """C over the floats `x` and `NAME_value`, which calls `fused_FUNCTION`."""
        return _cuda(self.root)

    def evaluate(self, values: Mapping[str, Any]) -> tuple[Any, Any]:
        """Its value on arrays that broadcast together, and how far a right kernel may be from it.

        The distance is the sum of the effects of each inexact function's error.
        """
        inexact = {
            node
            for node in _nodes(self.root)
            if isinstance(node, Apply) and not FUNCTIONS[node.function].is_exact
        }
        with np.errstate(all="ignore"):
            value = _evaluate(self.root, values, None, 0)
            slack = sum(
                np.nan_to_num(np.abs(_evaluate(self.root, values, node, sign) - value))
                for node in inexact
                for sign in (-1, 1)
            )
        return value, slack


def _nodes(root: Node) -> Iterator[Node]:
    yield root
    for arg in root.args if isinstance(root, Apply) else ():
        yield from _nodes(arg)


def _cuda(node: Node) -> str:
    if isinstance(node, Apply):
        return f"fused_{node.function}({', '.join(map(_cuda, node.args))})"
    if isinstance(node, Variable):
        return "x" if node == X else f"{node.name}_value"
    single = np.float32(node)
    return f"{single!s}f" if np.isfinite(single) else f"__uint_as_float({single.view('u4'):#x})"


def _evaluate(node: Node, values: Mapping[str, Any], nudged: Node | None, sign: int) -> Any:
    if not isinstance(node, Apply):
        return np.asarray(values[node.name] if isinstance(node, Variable) else node, np.float32)
    args = (_evaluate(arg, values, nudged, sign) for arg in node.args)
    value = np.asarray(FUNCTIONS[node.function].numpy(*args)).astype(np.float32, copy=False)
    return value * np.float32(1 + sign * ERROR) + sign * _TINY if node == nudged else value
