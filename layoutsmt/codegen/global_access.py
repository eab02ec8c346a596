"""Predicated accesses to global memory (GMEM), printed for any size, proved for the real one.

An address is written once, over symbolic sizes and unbounded loop counters. The CUDA prints that
expression, and the claims are about the same expression with the problem's sizes substituted.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from layoutsmt.codegen.shared_access import Transfer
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
from layoutsmt.hardware.arch import Arch
from layoutsmt.hardware.instructions import INSTRUCTIONS, WIDE_GLOBAL_BYTES
from layoutsmt.ir.subjects import Access, IterationDomain, Loop, Storage
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import Shape, flatten

MAX_BLOCKS = 2**31 - 1
# The widest vector in shared memory, and the widest in global memory on every architecture.
WIDEST_BYTES = 16


def widest_vectors_bytes(arch: Arch) -> tuple[int, ...]:
    """Lists the limits on a global vector to search under. A wider one needs more registers."""
    return WIDEST_BYTES, *[WIDE_GLOBAL_BYTES] * arch.has("32-byte global accesses")


def size(name: str) -> Expr:
    """Returns the symbol for an extent that the kernel takes as an argument."""
    return variable(name, 1)


def counter(name: str) -> Expr:
    """Returns the symbol for a loop counter whose extent depends on the sizes."""
    return variable(name, 0)


def magnitude(*roots: Int) -> float:
    """Bounds the absolute value of every intermediate result in the C for these expressions."""
    sums = (terms(x) for x in (*nodes(*roots), *roots))
    return max(sum(bounds(x).magnitude * abs(weight) for x, weight in each) for each in sums)


class GlobalArray(NamedTuple):
    """A dense, row-major array. `sizes` gives the real value of each symbol in `shape`."""

    name: str
    shape: Shape
    dtype: DType
    sizes: Mapping[Expr, int] = {}

    def contains(self, at: Shape) -> Int:
        """Returns the bounds predicate for coordinates that are known not to be negative."""
        return all_of(*map(lt, at, self.shape))


@dataclass(frozen=True, eq=False)
class GlobalTransfer(Transfer):
    """A load or store between registers and global memory, predicated on `domain.when`.

    A loop of the domain may appear in the expressions as the `counter` of the same name.
    """

    macro = "global_access.global_transfer"

    name: str
    kind: Literal["ld", "st"]
    array: GlobalArray
    at: Shape
    width_bytes: int
    domain: IterationDomain
    covers: bool = True
    """Whether to claim that the launch touches every element of the array."""
    is_read_only: bool = True
    """Whether to use ld.global.nc, which the compiler may reorder with stores."""

    @cached_property
    def access(self) -> Access:  # type: ignore[override]  # Every function is frozen.
        """The access that is proved, with the problem's sizes and loop bounds substituted."""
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
    def parameters(self) -> list[str]:
        """The names of the sizes, loop counters, warp and lane that the function uses."""
        used = {x.name for x in variables(self.offset, self.domain.when)}
        return [x.name for x in (*self.array.sizes, *self.domain.variables) if x.name in used]

    @cached_property
    def index_type(self) -> str:
        """The C index type: `int`, for its far cheaper division, if constant sizes allow it."""
        return "int" if magnitude(self.offset, self.domain.when) < 2**31 else "i64"

    @cached_property
    def offset(self) -> Int:
        return flatten(self.at, self.array.shape)

    def c(self, x: Int) -> str:
        """Prints the offset, the predicate or a coordinate as C of the `index_type`."""
        # A user's map may shift, or choose between, literals alone, which C would do in 32 bits.
        needs_suffix = self.index_type == "i64" and not self.array.sizes
        return re.sub(r"\b\d+\b", r"\g<0>ll", to_c(x)) if needs_suffix else to_c(x)


def loops(**extents: int) -> tuple[Loop, ...]:
    return tuple(Loop(name, extent) for name, extent in extents.items())
