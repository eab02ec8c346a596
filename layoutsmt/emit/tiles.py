"""Groups a kernel's shared accesses into tiles, and gives each tile a shape and a dtype."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from layoutsmt.cuda.names import demangled
from layoutsmt.emit.declarations import declarations
from layoutsmt.emit.patterns import Pattern, Use
from layoutsmt.hardware.banks import BANK_BYTES, WAVEFRONT_BYTES
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.ptx.debug_info import calls_to
from layoutsmt.ptx.syntax import Variable
from layoutsmt.tracing.launch import Finished

_SHORTEST_ROW_BYTES = 32


class Tile(NamedTuple):
    """A row-major array and its uses. `is_declared` says that the source has these extents."""

    name: str
    buffer: Buffer
    uses: Sequence[Use]
    is_declared: bool = False

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(x.variable for x in self.uses))

    @property
    def description(self) -> str:
        shape = self.buffer.shape
        array = f"{self.name}{''.join(f'[{extent}]' for extent in shape)}"
        if self.is_declared:
            return f"The source's {array}."
        rows = (
            f" In fix's C, r is the present index / {shape[-1]}, and c is that index % {shape[-1]}."
        )
        return f"Taken for {self.buffer.dtype} {array}, by its accesses.{rows * (len(shape) == 2)}"


def find_tiles(finished: Finished, uses: Sequence[Use]) -> Iterator[Tile]:
    starts, groups = finished.shared_starts, _overlapping(finished, uses)
    dynamic = [x for x in groups if x[1][0].variable.count == 0]
    for span, members in groups:
        variables = sorted(dict.fromkeys(x.variable for x in members), key=starts.__getitem__)
        names = (demangled(variable.name).rpartition("::")[2] for variable in variables)
        name = re.sub(r"\W", "_", "_and_".join(names))[:40]
        patterns = [x for x in members if isinstance(x, Pattern)]
        if variables[0].count == 0:
            widest = max((x.width_bytes for x in patterns), default=1)
            span = range(span.start // widest * widest, round_up(span.stop, widest))
            name += f"_at_{span.start}" * (len(dynamic) > 1)
        found = _declared(finished, variables[0], span, patterns) if len(variables) == 1 else None
        kind, shape = found or (min(map(_element, patterns), key=_bits, default=dtype("u8")), ())
        element_bytes = kind.bits // 8
        is_declared = len(shape) > 1 and _keeps_vectors(span, shape[-1] * element_bytes, patterns)
        if not is_declared:
            shape = (ceil_div(len(span), element_bytes),)
            if row_bytes := _row_bytes(span, element_bytes, patterns):
                shape = ceil_div(len(span), row_bytes), row_bytes // element_bytes
        yield Tile(name, Buffer(shape, kind, base=span.start), members, is_declared)


def _overlapping(finished: Finished, uses: Sequence[Use]) -> list[tuple[range, list[Use]]]:
    """Cuts shared memory between arrays, and a dynamic one wherever no statement reaches across.

    What one statement of the source reaches, as when two pointers swap, must have one layout.
    """

    def extent(x: Use) -> range:
        start = finished.shared_starts[x.variable]
        return x.span if x.variable.count == 0 else range(start, start + x.variable.size_bytes)

    def source(x: Use) -> Hashable:
        # A helper that is inlined for each of two arrays has two instructions, and so two choices.
        origin = finished.kernel.locations.origin(x.line)
        return (origin, x.opcode) if origin and x.variable.count == 0 else x.line

    statements: dict[Hashable, list[Use]] = defaultdict(list)
    for x in uses:
        statements[source(x), calls_to(x.line), x.is_barrier].append(x)
    groups: list[tuple[range, list[Use]]] = []
    for members in sorted(statements.values(), key=lambda own: min(extent(x).start for x in own)):
        start, stop = min(extent(x).start for x in members), max(extent(x).stop for x in members)
        if groups and start < groups[-1][0].stop:
            span, earlier = groups.pop()
            start, stop, members = span.start, max(span.stop, stop), earlier + members
        groups.append((range(start, max(stop, start + 1)), members))
    return groups


def _declared(
    finished: Finished, variable: Variable, span: range, patterns: Sequence[Pattern]
) -> tuple[DType, tuple[int, ...]] | None:
    """Takes the first declaration whose extents divide the array into plausible elements."""
    narrowest = min((x.width_bytes for x in patterns), default=8)
    for kind, shape in declarations(finished, variable):
        element_bytes, rest = divmod(len(span), math.prod(shape))
        if not rest and element_bytes in (1, 2, 4, 8) and element_bytes <= narrowest:
            is_known = kind and kind.bits == 8 * element_bytes
            return kind if kind and is_known else dtype(f"u{8 * element_bytes}"), shape
    return None


def _bits(kind: DType) -> int:
    return kind.bits


def _element(pattern: Pattern) -> DType:
    kind, bits = "u", 8 * min(pattern.width_bytes, BANK_BYTES)
    if (type_name := pattern.opcode.type_name)[1:] in ("8", "16", "32", "64"):
        kind, bits = type_name[0], min(int(type_name[1:]), 8 * pattern.width_bytes)
    return dtype(f"{'f' if kind == 'f' else 'u'}{bits}")


def _keeps_vectors(span: range, row_bytes: int, patterns: Sequence[Pattern]) -> bool:
    """Says whether each vector is within a row. One that is not would be split by a new layout."""
    for x in (x for x in patterns if math.gcd(span.start, row_bytes) % x.width_bytes):
        if x.table is None:
            return False
        if ((x.table[0][x.table[1]] - span.start) % row_bytes + x.width_bytes > row_bytes).any():
            return False
    return True


def _row_bytes(span: range, element_bytes: int, patterns: Sequence[Pattern]) -> int | None:
    """Guesses a row: the commonest long stride between neighbouring threads, or one wavefront."""
    strides: Counter[int] = Counter()
    for addresses, is_active in filter(None, (x.table for x in patterns)):
        steps = np.diff(addresses)[is_active[..., 1:] & is_active[..., :-1]]
        # Under a swizzle the long strides differ, and none of them is a row's.
        if len(np.unique(long := steps[steps >= _SHORTEST_ROW_BYTES])) == 1:
            strides[int(long[0])] += len(long)
    for stride in [*(stride for stride, _ in strides.most_common(4)), WAVEFRONT_BYTES]:
        is_row = stride < len(span) and not stride % element_bytes
        # The last row's padding is never touched, so a dynamic array seems that much shorter.
        if is_row and -len(span) % stride <= stride // 4 and _keeps_vectors(span, stride, patterns):
            return stride
    return None
