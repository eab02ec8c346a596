"""Masked loads and stores of global memory, printed for any size and proved for the real one.

An address is written once, over unknown sizes and unbounded block and step numbers. The C is that
expression. The claims are about the same expression with the problem's numbers put in.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from layoutsmt.codegen.shared_access import Part
from layoutsmt.expr.printing import to_c
from layoutsmt.expr.tree import (
    Expr,
    Int,
    all_of,
    bounds,
    lt,
    nodes,
    substitute,
    terms,
    variable,
    variables,
)
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.integers import ceil_div
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage, Subject
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import Shape, flatten

MAX_BLOCKS = 2**31 - 1
WIDEST_BYTES = 16
_WORD_BYTES = 4


def size(name: str) -> Expr:
    """An extent that a kernel takes as an argument."""
    return variable(name, 1)


def counter(name: str) -> Expr:
    """A loop whose extent depends on the sizes."""
    return variable(name, 0)


def magnitude(*roots: Int) -> float:
    """A limit on every number that C meets on the way to these."""
    parts = (terms(x) for x in (*nodes(*roots), *roots))
    return max(sum(bounds(x).magnitude * abs(weight) for x, weight in part) for part in parts)


class GlobalArray(NamedTuple):
    """Dense and row-major. `sizes` has the real value of each unknown in `shape`."""

    name: str
    shape: Shape
    dtype: DType
    sizes: Mapping[Expr, int]

    def holds(self, at: Shape) -> Int:
        """For coordinates that are not negative."""
        return all_of(*map(lt, at, self.shape))


@dataclass(frozen=True, eq=False)
class GlobalTransfer(Part):
    """Between registers and global memory, where `schedule.when` holds.

    A loop of the schedule may stand in the expressions as the `counter` of its name.
    """

    macros = "global_parts"
    macro = "global_transfer"

    name: str
    kind: Literal["ld", "st"]
    array: GlobalArray
    at: Shape
    width_bytes: int
    domain: IterationDomain
    covers: bool = True
    is_read_only: bool = True
    """Whether to load as if nothing wrote the array, which frees the load to pass stores."""

    @cached_property
    def access(self) -> Access:
        array, domain = self.array, self.domain
        real: dict[Expr, Int] = {counter(x.name): x.variable for x in domain.loops}
        real |= array.sizes
        shape, at = (tuple(substitute(x, real) for x in xs) for xs in (array.shape, self.at))
        return Access(
            self.name,
            Storage(array.name, Buffer(shape, array.dtype, scope="global")),
            INSTRUCTIONS[self.kind],
            at,
            self.width_bytes,
            IterationDomain(domain.threads, domain.loops, substitute(domain.when, real)),
            along=len(shape) - 1,
            covers=self.covers,
        )

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return self.access.storage, self.access

    @property
    def words(self) -> int:
        return ceil_div(self.width_bytes, _WORD_BYTES)

    @property
    def parameters(self) -> list[str]:
        """The sizes, loops, warp and lane that it uses."""
        used = {x.name for x in variables(self._offset, self.domain.when)}
        return [x.name for x in (*self.array.sizes, *self.domain.variables) if x.name in used]

    @cached_property
    def index_type(self) -> str:
        """32 bits are far cheaper to divide, but are safe only if the sizes are constants."""
        return "int" if magnitude(self._offset, self.domain.when) < 2**31 else "i64"

    @property
    def offset(self) -> str:
        return self._printed(self._offset)

    @property
    def guard(self) -> str:
        return self._printed(self.domain.when)

    def coordinate(self, dim: int) -> str:
        return self._printed(self.at[dim])

    @cached_property
    def _offset(self) -> Int:
        return flatten(self.at, self.array.shape)

    def _printed(self, x: Int) -> str:
        # A user's map may shift, or choose between, literals alone, which C would do in 32 bits.
        is_risky = self.index_type == "i64" and not self.array.sizes
        return re.sub(r"\b\d+\b", r"\g<0>ll", to_c(x)) if is_risky else to_c(x)


def loops(**extents: int) -> tuple[Loop, ...]:
    return tuple(Loop(name, extent) for name, extent in extents.items())
